//! `spec.providerSpec.value`: one parser per cloud, and what differs between their controllers.

mod alibaba;
mod dialect;
mod gcp;
mod recognise;

use serde_json::Value;

pub use self::dialect::Dialect;
pub use self::gcp::Platform;
use self::recognise::cloud_of;
use crate::api::decode::{field, text};
use crate::model::{
    Cloud, Fault, Group, InstanceId, LaunchSpec, Place, Secret, Sensitive, Shared, Tags, Text,
};

const OS_LABEL: &str = "machine.openshift.io/os-id";
const ROLE_LABEL: &str = "machine.openshift.io/cluster-api-machine-role";
const USER_DATA_KEY: &str = "userData";
const ROOT: &str = "spec.providerSpec.value";

/// A providerSpec. All but `launch` is read on its own, so a broken spec never blocks a delete.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Provider {
    pub cloud: Cloud,
    pub place: Option<Place>,
    pub credentials_secret: Option<Text>,
    pub user_data_secret: Option<Text>,
    /// Whether a user data Secret without its key deserves only a warning.
    pub user_data_optional: bool,
    pub launch: Result<Shared<LaunchSpec>, Vec<Fault>>,
    pub instance_type: Text,
    pub target_pools: Vec<Text>,
    pub dialect: Dialect,
}

impl Provider {
    pub const KINDS: [&str; 2] = [alibaba::KIND, gcp::KIND];

    /// The fields that are read from a spec like this one.
    pub fn shape(value: &Value) -> Option<Value> {
        Some(match cloud_of(value)? {
            Cloud::Alibaba => alibaba::shape(),
            Cloud::Gcp => gcp::shape(),
        })
    }

    /// `None` if the spec is for a cloud that drover does not drive. `claimed` is the cloud that
    /// the Machine is already known to be on; any other `kind` is then a fault.
    pub fn parse(value: &Value, claimed: Option<Cloud>) -> Option<Self> {
        let named = cloud_of(value);
        let cloud = claimed.or(named)?;
        let (mut provider, kind) = match cloud {
            Cloud::Alibaba => (alibaba::parse(value), alibaba::KIND),
            Cloud::Gcp => (gcp::parse(value), gcp::KIND),
        };
        if named != Some(cloud) && !text(value, "kind").is_empty() {
            let mut faults = vec![fault("kind", format!("must be {kind}"))];
            faults.extend(provider.launch.err().into_iter().flatten());
            provider.launch = Err(faults);
        }
        Some(provider)
    }

    /// From the Secret that `user_data_secret` names.
    pub fn user_data(&self, secret: &Secret) -> Result<Option<Sensitive>, String> {
        match secret.data.get(USER_DATA_KEY) {
            None if !self.user_data_optional => Err(format!(
                "secret {} has no key \"{USER_DATA_KEY}\"; put the user data there",
                secret.key
            )),
            found => Ok(found.cloned()),
        }
    }

    /// Whether a launch depends on the Infrastructure object.
    pub fn needs_platform(&self) -> bool {
        self.cloud == Cloud::Gcp
    }

    /// The launch spec with what the cluster and the Machine's labels add to it.
    pub fn launch_in(
        &self,
        cluster_id: &str,
        platform: &Platform,
        labels: &Tags,
    ) -> Result<Shared<LaunchSpec>, Vec<Fault>> {
        let Ok(LaunchSpec::Gcp(spec)) = self.launch.as_deref() else {
            return self.launch.clone();
        };
        let windows = labels.get(OS_LABEL).is_some_and(|os| os == "Windows");
        let spec = gcp::for_cluster(spec, cluster_id, platform, windows)?;
        Ok(Shared::new(LaunchSpec::Gcp(spec)))
    }

    /// The groups through which load balancers reach a Machine with these labels.
    pub fn groups(&self, cluster_id: &str, place: &Place, labels: &Tags) -> Vec<Group> {
        let pools = self.target_pools.iter().cloned().map(Group::TargetPool);
        let master =
            self.cloud == Cloud::Gcp && labels.get(ROLE_LABEL).is_some_and(|role| role == "master");
        let control_plane = master.then(|| gcp::control_plane_group(cluster_id, place));
        pools.chain(control_plane).collect()
    }

    /// The GPUs that the spec adds to its instance type.
    pub fn attached_gpus(&self) -> u32 {
        match self.launch.as_deref() {
            Ok(LaunchSpec::Gcp(spec)) => spec.gpus.first().map_or(0, |gpu| gpu.count),
            _ => 0,
        }
    }

    /// Why the cloud would refuse a VM named after this Machine.
    pub fn name_faults(&self, machine_name: &str) -> Vec<Fault> {
        let problems = match self.launch.as_deref() {
            Ok(LaunchSpec::Gcp(_)) => {
                let problem = crate::model::gcp::name_problem(machine_name);
                return Vec::from_iter(problem.map(|problem| Fault::new("metadata.name", problem)));
            }
            Ok(LaunchSpec::Alibaba(spec)) => alibaba::name_problems(spec, machine_name),
            Err(_) => Vec::new(),
        };
        let fault = |problem| Fault::new("metadata.name", format!("{problem}; use another name"));
        problems.into_iter().map(fault).collect()
    }
}

/// Where the VM with this providerID lives, in any form that a controller or Node has used.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    alibaba::parse_provider_id(id.trim()).or_else(|| gcp::parse_provider_id(id.trim()))
}

fn fault(path: &str, problem: impl Into<String>) -> Fault {
    Fault::new(format!("{ROOT}.{path}"), problem)
}

/// A bare name is a fault in the launch spec, but still says whose credentials were meant.
fn secret_name(value: &Value, key: &str) -> Option<Text> {
    let reference = field(value, key)?;
    let name = reference
        .as_str()
        .map_or_else(|| text(reference, "name"), Text::from);
    (!name.is_empty()).then_some(name)
}
