//! The Node of a VM that has no Machine to name it.

use serde_json::{Value, json};

use super::site::Listed;
use super::tracker::Kept;
use crate::model::Text;
use crate::node::{Node, Pod, instance_in, internal_ips};

/// On a Node that drover has cordoned in order to delete its VM, so that a restart can finish the
/// job. The value is the namespace of the cluster's Machines.
pub const CORDONED_LABEL: &str = "drover.io/orphan-vm";

impl Node {
    /// By the surest sign that the Node has, as two VMs may share a name, and in turn an address.
    /// Wider than [`is_on`](Self::is_on): with no Machine to go by, a missed Node is a lost workload.
    pub fn runs_on(&self, vm: &Listed) -> bool {
        let (instance, provider_id) = (&vm.instance, self.provider_id.trim());
        if instance.is_leftover() {
            return false;
        } else if !provider_id.is_empty() {
            // Where IDs are names, they recur in other zones.
            let is_zonal = instance.id == instance.name && instance.region.is_empty();
            let in_place = !is_zonal || provider_id.contains(&*instance.zone);
            return instance_in(provider_id) == instance.id && in_place;
        }
        let ips = internal_ips(&instance.addresses);
        if !self.internal_ips.is_empty() && !ips.is_empty() {
            return ips.iter().any(|ip| self.internal_ips.contains(ip));
        }
        let name = &self.meta.key.name;
        let host = name.split('.').next().unwrap_or_default();
        let serial = instance.id.strip_prefix("i-");
        [&instance.name, &vm.machine().name].contains(&name)
            || host == &*instance.name
            || serial.is_some_and(|serial| host.contains(serial))
    }

    /// Fails if the Node is in use, with these pods on it.
    pub fn check_idle(&self, vm: &Listed, pods: &[Pod]) -> Result<(), Kept> {
        let name = self.meta.key.name.clone();
        let machine = self.machine.as_ref();
        let namespace = machine
            .map(|it| it.namespace.as_str())
            .filter(|it| !it.is_empty());
        // A Node that is down never confirms that a pod has ended.
        let is_over = |pod: &Pod| pod.finished || (pod.meta.deleted.is_some() && !self.is_ready());
        let keeps_volumes = |pod: &Pod| pod.has_claims && !pod.finished;
        if namespace.is_some_and(|namespace| vm.site.namespace != namespace) {
            Err(Kept::NodeClaimed(name))
        } else if self.control_plane || pods.iter().any(|it| !it.bound_to_node && !is_over(it)) {
            Err(Kept::Workload(name))
        } else if self.has_volumes && self.is_ready() && !pods.iter().any(keeps_volumes) {
            Err(Kept::Unsure(format!(
                "volumes have yet to detach from Node {name}"
            )))
        } else {
            Ok(())
        }
    }

    pub fn is_cordoned_for(&self, namespace: &Text) -> bool {
        self.labels.has(CORDONED_LABEL, namespace)
    }

    /// The patch that cordons it on behalf of this namespace, or with none undoes that.
    pub fn cordon(&self, namespace: Option<&Text>) -> Value {
        json!({
            "metadata": {"uid": self.meta.uid, "labels": {CORDONED_LABEL: namespace}},
            "spec": {"unschedulable": namespace.map(|_| true)},
        })
    }
}
