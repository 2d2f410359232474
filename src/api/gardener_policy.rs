//! The settings that only Gardener has. The defaults are those of its own controller.

use std::time::Duration;

use crate::model::{Kubeconfig, Text, comma_list};

#[derive(Clone, Debug, PartialEq)]
pub struct GardenerPolicy {
    /// `control_kubeconfig`: The cluster of Machines, classes and their Secrets: a path, or
    /// `"inClusterConfig"`. If empty, that of `KUBECONFIG` or of the pod's account.
    pub control: Kubeconfig,
    /// `target_kubeconfig`: The cluster of Nodes, pods and bootstrap tokens: a path,
    /// `"inClusterConfig"` or `"none"`. If empty, the control cluster.
    pub target: Target,
    /// `creation_timeout`: From a Machine's creation until its Node must be healthy. Overridden by
    /// `spec.creationTimeout`, and that by the annotation
    /// `node.machine.sapcloud.io/effective-creation-timeout`.
    pub creation_timeout: Duration,
    /// `health_timeout`: How long a Machine may be `Unknown`. Overridden by `spec.healthTimeout`
    /// and `spec.disableHealthTimeout`.
    pub health_timeout: Duration,
    /// `drain_timeout`: How long until a drain is forced. Overridden by `spec.drainTimeout`.
    pub drain_timeout: Duration,
    /// `preserve_timeout`: How long a Machine is preserved. Overridden by
    /// `spec.machinePreserveTimeout`.
    pub preserve_timeout: Duration,
    /// `node_conditions`: Must be `False` where present. Overridden by `spec.nodeConditions`.
    pub node_conditions: Vec<Text>,
    /// `max_evict_retries`, `evict_retry_period`: A budget may refuse a pod for their product.
    /// The first is overridden by `spec.maxEvictRetries`.
    pub max_evict_retries: u32,
    pub evict_retry_period: Duration,
    /// `pv_detach_timeout`, `pv_reattach_timeout`: The waits for one pod's volumes.
    pub pv_detach_timeout: Duration,
    pub pv_reattach_timeout: Duration,
    /// `api_check_period`: How often the API servers are asked whether they are there.
    pub api_check_period: Duration,
    /// `api_check_timeout`: How long an API server may be away before all but deletion stops.
    pub api_check_timeout: Duration,
    /// `bootstrap_token_groups`: The `auth-extra-groups` of bootstrap tokens.
    pub bootstrap_token_groups: Vec<Text>,
    /// drover was started with the flags of the provider's sidecar.
    pub sidecar: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Control,
    Apart(Kubeconfig),
    /// The VMs join no cluster.
    None,
}

impl Default for GardenerPolicy {
    fn default() -> Self {
        let conditions = "KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable";
        Self {
            control: Kubeconfig::Inferred,
            target: Target::Control,
            creation_timeout: Duration::from_mins(20),
            health_timeout: Duration::from_mins(10),
            drain_timeout: Duration::from_hours(2),
            preserve_timeout: Duration::from_hours(96),
            node_conditions: comma_list(conditions),
            max_evict_retries: 360,
            evict_retry_period: Duration::from_secs(20),
            pv_detach_timeout: Duration::from_mins(2),
            pv_reattach_timeout: Duration::from_secs(90),
            api_check_period: Duration::from_secs(15),
            api_check_timeout: Duration::from_secs(30),
            bootstrap_token_groups: Vec::new(),
            sidecar: false,
        }
    }
}
