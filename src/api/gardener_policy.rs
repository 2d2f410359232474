//! The settings that only Gardener has. The defaults are those of its own controller.

use std::time::Duration;

use crate::model::Kubeconfig;
use crate::model::Text;

#[derive(Clone, Debug, PartialEq)]
pub struct GardenerPolicy {
    /// Where Machines, classes and their Secrets are.
    pub control: Kubeconfig,
    /// Where Nodes, Pods and bootstrap tokens are.
    pub target: Target,
    pub creation_timeout: Duration,
    pub health_timeout: Duration,
    pub drain_timeout: Duration,
    pub preserve_timeout: Duration,
    /// The Node conditions that must be `False`.
    pub node_conditions: Vec<Text>,
    pub max_evict_retries: u32,
    pub evict_retry_period: Duration,
    pub pv_detach_timeout: Duration,
    pub pv_reattach_timeout: Duration,
    pub api_check_period: Duration,
    /// How long an API server may be unreachable before all but deletion stops.
    pub api_check_timeout: Duration,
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
        let conditions = [
            "KernelDeadlock",
            "ReadonlyFilesystem",
            "DiskPressure",
            "NetworkUnavailable",
        ];
        Self {
            control: Kubeconfig::Inferred,
            target: Target::Control,
            creation_timeout: Duration::from_mins(20),
            health_timeout: Duration::from_mins(10),
            drain_timeout: Duration::from_hours(2),
            preserve_timeout: Duration::from_hours(96),
            node_conditions: conditions.map(Text::new).into(),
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
