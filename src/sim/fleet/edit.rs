//! Changes that a user makes to a sample Machine, in words that suit every API and cloud.

use serde_json::{Value, json};

use super::{Api, CLUSTER, Scenario, gardener};
use crate::api::cluster_api::Infra;
use crate::sim::simulator::descriptor::{ClusterApiSamples, ProviderSpec};

/// A merge patch, and the sample manifest that it is for: the Machine, its owner, or the class
/// that it shares with the others.
#[derive(Clone, Debug)]
pub struct Edit {
    pub object: Value,
    pub patch: Value,
}

impl Edit {
    /// The manifest with the change made, to create in place of the sample.
    pub fn applied(mut self) -> Value {
        json_patch::merge(&mut self.object, &self.patch);
        self.object
    }
}

impl Scenario {
    /// Makes a load balancer in the cloud for the Machine to join, if this API has any there.
    pub fn join_balancer(&self, machine: &str) -> Option<Edit> {
        let Some(spec) = self.provider_spec() else {
            Infra::provision_cluster(&*self.simulator, CLUSTER, &Infra::cluster(&self.namespace));
            let labels = json!({ "cluster.x-k8s.io/control-plane": "" });
            return Some(self.edit_owner(machine, json!({ "metadata": { "labels": labels } })));
        };
        Some(self.edit_spec(machine, (spec.balancer_fields?)(&*self.simulator)))
    }

    /// Names an image that will never exist.
    pub fn break_image(&self, machine: &str) -> Edit {
        let fields = match self.provider_spec() {
            Some(spec) => spec.image_fields,
            None => Infra::image_fields,
        };
        self.edit_spec(machine, fields("missing"))
    }

    /// Names the second of the cloud's `locations`.
    pub fn relocate(&self, machine: &str) -> Edit {
        let [_, there] = self.descriptor.locations;
        match self.provider_spec() {
            Some(spec) => self.edit_spec(machine, (spec.location_fields)(there)),
            None => self.edit_owner(machine, json!({ "spec": { "failureDomain": there } })),
        }
    }

    /// Names this instance type, if the API has a providerSpec.
    pub fn retype(&self, machine: &str, instance_type: &str) -> Option<Edit> {
        let fields = (self.provider_spec()?.type_fields)(instance_type);
        Some(self.edit_spec(machine, fields))
    }

    /// Cluster API has none.
    pub fn provider_spec(&self) -> Option<&'static ProviderSpec> {
        match self.api {
            Api::Openshift => Some(&self.descriptor.openshift.spec),
            Api::Gardener => Some(&self.descriptor.gardener.spec),
            Api::ClusterApi => None,
        }
    }

    fn edit_spec(&self, machine: &str, fields: Value) -> Edit {
        let (object, patch) = match self.api {
            Api::Openshift => (
                self.machine(machine),
                json!({ "spec": { "providerSpec": { "value": fields } } }),
            ),
            Api::Gardener => (
                gardener::class(self, gardener::CLASS),
                json!({ "providerSpec": fields }),
            ),
            Api::ClusterApi => (self.machine(machine), json!({ "spec": fields })),
        };
        Edit { object, patch }
    }

    fn edit_owner(&self, machine: &str, patch: Value) -> Edit {
        let object = self.owner(machine).unwrap_or_default();
        Edit { object, patch }
    }
}
