//! The APIs, and every setting that their decisions depend on.

use std::time::Duration;

use smart_default::SmartDefault;

use crate::fleet::brake::Settings;
use crate::model::{
    BrakePolicy, Controllers, DrainPolicy, Holds, Kubeconfig, OrphanPolicy, Text, Timeouts,
    comma_list,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(clippy::enum_variant_names, reason = "it is that project's name")]
pub enum Api {
    Openshift,
    Gardener,
    ClusterApi,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub timeouts: Timeouts,
    pub drain: DrainPolicy,
    pub brake: BrakePolicy,
    pub controllers: Controllers,
    pub gardener: GardenerPolicy,
    pub orphans: OrphanPolicy,
    // Not in `gardener`, whose keys choose that API: files for every API have this one.
    /// `gardener.orphans.delete`: `true` also deletes VMs with a class's tags that drover did not
    /// make, and `false` deletes none.
    pub gardener_orphans: Option<bool>,
    pub hold: Holds,
}

impl Policy {
    pub fn for_brake(&self) -> Settings {
        Settings {
            brake: self.brake.clone(),
            hold: self.hold,
            jobs: self.controllers,
            refresh_period: self.timeouts.refresh_period,
        }
    }
}

/// The settings that only Gardener has. The defaults are those of its own controller.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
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
    #[default(Duration::from_mins(20))]
    pub creation_timeout: Duration,
    /// `health_timeout`: How long a Machine may be `Unknown`. Overridden by `spec.healthTimeout`
    /// and `spec.disableHealthTimeout`.
    #[default(Duration::from_mins(10))]
    pub health_timeout: Duration,
    /// `drain_timeout`: When a drain is forced, from its start. Overridden by `spec.drainTimeout`.
    #[default(Duration::from_hours(2))]
    pub drain_timeout: Duration,
    /// `in_place_update_timeout`: How long the node agent has for an in-place update. Overridden by
    /// `spec.inPlaceUpdateTimeout`.
    #[default(Duration::from_mins(20))]
    pub in_place_update_timeout: Duration,
    /// `preserve_timeout`: How long a Machine is preserved. Overridden by
    /// `spec.machinePreserveTimeout`.
    #[default(Duration::from_hours(96))]
    pub preserve_timeout: Duration,
    /// `node_conditions`: Must be `False` where present. Overridden by `spec.nodeConditions`.
    #[default(comma_list("KernelDeadlock,ReadonlyFilesystem,DiskPressure,NetworkUnavailable"))]
    pub node_conditions: Vec<Text>,
    /// `max_evict_retries`: Tries to evict a pod. Overridden by `spec.maxEvictRetries`.
    #[default(360)]
    pub max_evict_retries: u32,
    /// `evict_retry_period`: A budget may refuse a pod for this times `max_evict_retries`.
    #[default(Duration::from_secs(20))]
    pub evict_retry_period: Duration,
    /// `pv_detach_timeout`, `pv_reattach_timeout`: The waits for one pod's volumes.
    #[default(Duration::from_mins(2))]
    pub pv_detach_timeout: Duration,
    #[default(Duration::from_secs(90))]
    pub pv_reattach_timeout: Duration,
    /// `api_check_period`: How often the API servers are asked whether they are there.
    #[default(Duration::from_secs(15))]
    pub api_check_period: Duration,
    /// `api_check_timeout`: How long an API server may be away before all but deletion stops.
    #[default(Duration::from_secs(30))]
    pub api_check_timeout: Duration,
    /// `bootstrap_token_groups`: The `auth-extra-groups` of bootstrap tokens.
    pub bootstrap_token_groups: Vec<Text>,
    /// drover was started with the flags of the provider's sidecar.
    pub sidecar: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    #[default]
    Control,
    Apart(Kubeconfig),
    /// The VMs join no cluster.
    None,
}
