//! `spec.providerSpec.value`, and what a cloud must say to serve this API.

mod dialect;
mod info;
mod vm_fields;

use std::fmt::Debug;

use itertools::Itertools;
use serde_json::{Map, Value, json};

pub use self::dialect::{Dialect, StatusKeys};
pub use self::info::{CaConfigMap, ProviderInfo};
pub use self::vm_fields::VmFields;
use crate::api::decode::{field, text};
use crate::api::schema::with;
use crate::api::validation::Review;
use crate::model::{
    Address, Cloud, Fault, Group, Instance, InstanceId, LaunchSpec, Meta, NAME_TAG, Naming, Owner,
    Place, Registered, Scope, Secret, Sensitive, Shared, Tags, Text,
};

pub const ROOT: &str = "spec.providerSpec.value";
pub const CREDENTIALS_SECRET: &str = "credentialsSecret";
pub const USER_DATA_SECRET: &str = "userDataSecret";
const USER_DATA_KEY: &str = "userData";

/// Top-level fields of a providerSpec.
pub type Fields = Map<String, Value>;

/// One cloud's side of the Machine API. It writes what that cloud's Go controller writes.
pub trait Provider: Debug + Sync {
    fn info(&self) -> &'static ProviderInfo;

    fn parse(&self, value: &Value) -> ProviderSpec;

    /// Of a spec with its defaults, which was `stated` without them. Faults are no obstacle.
    fn vm_fields(&self, whole: &Value, stated: &Value) -> VmFields;

    /// Those of a spec's tags that can be put on a VM that exists.
    fn tags(&self, spec: &LaunchSpec) -> Tags {
        spec.tags()
    }

    /// The fields that OpenShift's webhook would fill in or complete, each in whole and under the
    /// key that `value` has for it.
    fn defaults(&self, _value: &Value, _cluster_id: &str, _platform: &Value) -> Fields {
        Fields::new()
    }

    /// Whether the spec itself holds what a VM runs at boot.
    fn has_inline_user_data(&self, _value: &Value) -> bool {
        false
    }

    /// What OpenShift's webhook refuses and warns of, where `parse` and `tolerates` do not say.
    fn admission_rules(&self, _value: &Value) -> Review {
        Review::default()
    }

    /// Whether a Go controller may run a Machine with a fault at this path of its providerSpec,
    /// which is in lower case. The webhook must then admit it, unless a rule names that field.
    fn tolerates(&self, _value: &Value, _path: &str, _has_vm: bool) -> bool {
        true
    }

    /// `None` if there can be no such place.
    fn place(&self, project: &str, location: &str) -> Option<Place>;

    /// For a Machine that has none.
    fn provider_id(&self, place: &Place, instance: &Instance) -> Text;

    /// The VM's ID in providerStatus. Its last segment is what addresses the VM.
    fn status_id(&self, _: &Place, instance: &Instance) -> Text {
        instance.id.clone()
    }

    /// The fields that the spec leaves to its credentials or its cluster. They are stored before the
    /// first create, so that no later change of those can send a look-up elsewhere.
    fn inherited(&self, _: &ProviderSpec, _: &Scope) -> Fields {
        Fields::new()
    }

    /// What this Machine's VM runs at boot, from `bytes` of `secret`. The error says what is wrong
    /// with the Secret, and the remedy.
    fn user_data(
        &self,
        _secret: &Secret,
        bytes: &Sensitive,
        _: &Identity<'_>,
    ) -> Result<Sensitive, String> {
        Ok(bytes.clone())
    }

    /// Reads every form that a controller or a Node has used.
    fn parse_provider_id(&self, id: &str) -> Option<(Place, InstanceId)>;

    /// The tag of every VM of a cluster.
    fn cluster_tag(&self, namespace: &str, cluster_id: &str) -> (Text, Text);

    /// A Node may join only under a name that is listed here as `InternalDNS`.
    fn addresses(&self, machine_name: &str, instance: &Instance) -> Vec<Address>;

    /// Why the cloud would refuse a VM named after this Machine.
    fn name_problems(&self, spec: &LaunchSpec, machine_name: &str) -> Vec<String>;

    /// The launch spec with what the cluster and the Machine's labels add to it.
    fn launch_in(&self, spec: &Shared<LaunchSpec>, _: &Placement<'_>) -> Launchable {
        Ok(spec.clone())
    }

    /// The group through which the API's load balancer reaches a control-plane Machine.
    fn control_plane_group(&self, _cluster_id: &str, _: &Place) -> Option<Group> {
        None
    }

    /// The spec cut down to what decides its shielding, if that is left to the boot image.
    fn shielding_question(&self, _: &LaunchSpec) -> Option<Shared<LaunchSpec>> {
        None
    }

    /// The merge patch to a Machine spec that turns shielding off, if the spec leaves it to the
    /// boot image. With `resolved`, only if the cloud has answered the question so.
    fn shielding_off(&self, _: &LaunchSpec, _resolved: Option<&LaunchSpec>) -> Option<Value> {
        None
    }
}

impl PartialEq for dyn Provider {
    fn eq(&self, other: &Self) -> bool {
        self.info().cloud == other.info().cloud
    }
}

impl Eq for dyn Provider {}

impl std::hash::Hash for dyn Provider {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.info().cloud.hash(state);
    }
}

/// A launch spec, or all that is wrong with it.
pub type Launchable = Result<Shared<LaunchSpec>, Vec<Fault>>;

/// A Machine in its cluster.
pub struct Placement<'a> {
    pub cluster_id: &'a str,
    /// The Infrastructure object's `status.platformStatus`.
    pub platform: &'a Value,
    pub labels: &'a Tags,
}

/// What user data may ask about its Machine.
pub struct Identity<'a> {
    pub meta: &'a Meta,
    pub labels: &'a Tags,
}

/// All but `launch` is read on its own, so a broken spec never blocks a delete.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ProviderSpec {
    pub cloud: &'static dyn Provider,
    pub dialect: &'static Dialect,
    pub place: Option<Place>,
    /// Both Secrets are a name, or `namespace/name`.
    pub credentials_secret: Option<Text>,
    pub user_data_secret: Option<Text>,
    pub launch: Launchable,
    pub instance_type: Text,
    pub target_pools: Vec<Text>,
    /// Load balancers that drop a deleted VM by themselves.
    pub instance_groups: Vec<Text>,
    /// Those that were applied in reading it, and are still to be stored.
    pub defaults: Fields,
    /// The Secret to use if it exists, as the spec names none.
    pub default_credentials: Option<Text>,
}

impl ProviderSpec {
    /// With the fields that every cloud spells alike.
    pub fn new(
        cloud: &'static dyn Provider,
        dialect: &'static Dialect,
        value: &Value,
        launch: Launchable,
    ) -> Self {
        Self {
            cloud,
            dialect,
            place: None,
            credentials_secret: secret_name(value, CREDENTIALS_SECRET),
            user_data_secret: secret_name(value, USER_DATA_SECRET),
            launch,
            instance_type: text(value, "instanceType"),
            target_pools: Vec::new(),
            instance_groups: Vec::new(),
            defaults: Fields::new(),
            default_credentials: None,
        }
    }

    /// `None` if the spec is for a cloud that drover does not drive. `claimed` is the cloud that
    /// the Machine is already known to be on; any other `kind` is then a fault.
    pub fn parse(value: &Value, claimed: Option<Cloud>) -> Option<Self> {
        let named = recognise(value);
        let cloud = claimed.and_then(provider_of).or(named)?;
        let mut spec = cloud.parse(value);
        if named != Some(cloud) && !text(value, "kind").is_empty() {
            let problem = format!("must be {}", cloud.info().kind);
            let mut faults = vec![Fault::new(format!("{ROOT}.kind"), problem)];
            faults.extend(spec.launch.err().into_iter().flatten());
            spec.launch = Err(faults);
        }
        Some(spec)
    }

    /// As `parse`, with the webhook's defaults, for a VM that is yet to be made. A cluster with no
    /// webhook may lack OpenShift's Secrets, so neither is forced on a spec that can do without.
    pub fn parse_new(value: &Value, claimed: Option<Cloud>, cluster_id: &str) -> Option<Self> {
        let cloud = claimed.and_then(provider_of).or(recognise(value))?;
        let mut defaults = cloud.defaults(value, cluster_id, &Value::Null);
        if defaults.is_empty() {
            return Self::parse(value, claimed);
        }
        let default_credentials = secret_name(&defaults.clone().into(), CREDENTIALS_SECRET)
            .filter(|_| secret_name(value, CREDENTIALS_SECRET).is_none());
        defaults.retain(|key, _| !key.eq_ignore_ascii_case(CREDENTIALS_SECRET));
        if cloud.has_inline_user_data(value) {
            defaults.retain(|key, _| !key.eq_ignore_ascii_case(USER_DATA_SECRET));
        }
        let whole = with(value.clone(), defaults.clone().into());
        Some(Self {
            defaults,
            default_credentials,
            ..Self::parse(&whole, claimed)?
        })
    }

    /// The credentials Secret that the spec names, or else the default unless that is missing.
    /// With neither, credentials come from the environment.
    pub fn credentials(&self, is_missing: impl FnOnce(&Text) -> bool) -> Option<&Text> {
        let default = || {
            self.default_credentials
                .as_ref()
                .filter(|it| !is_missing(it))
        };
        self.credentials_secret.as_ref().or_else(default)
    }

    /// The merge patch that stores the defaults, if any, given the credentials Secret in use.
    /// A VM that may be there was not made with the others, but is only reached with that Secret.
    pub fn defaults_patch(&self, credentials: Option<&Text>, has_no_vm: bool) -> Option<Fields> {
        let mut patch = match has_no_vm {
            true => self.defaults.clone(),
            false => Fields::new(),
        };
        if let Some(name) = credentials.filter(|it| self.default_credentials.as_ref() == Some(it)) {
            patch.insert(CREDENTIALS_SECRET.into(), json!({ "name": name }));
        }
        (!patch.is_empty()).then_some(patch)
    }

    /// From the Secret that `user_data_secret` names.
    pub fn user_data(
        &self,
        secret: &Secret,
        machine: &Identity<'_>,
    ) -> Result<Option<Sensitive>, String> {
        let read = match secret.data.get(USER_DATA_KEY) {
            Some(bytes) => self.cloud.user_data(secret, bytes, machine).map(Some),
            None if self.dialect.user_data_optional => Ok(None),
            None => Err(format!(
                "has no key \"{USER_DATA_KEY}\"; put the user data there"
            )),
        };
        read.map_err(|problem| format!("secret {} {problem}", secret.key))
    }

    pub fn launch_in(&self, cluster_id: &str, platform: &Value, labels: &Tags) -> Launchable {
        let placement = Placement {
            cluster_id,
            platform,
            labels,
        };
        self.cloud
            .launch_in(self.launch.as_ref().map_err(Vec::clone)?, &placement)
    }

    /// The groups through which load balancers reach a Machine with these labels.
    pub fn groups(&self, cluster_id: &str, place: &Place, labels: &Tags) -> Vec<Group> {
        let role = labels.get("machine.openshift.io/cluster-api-machine-role");
        let master = role.filter(|role| *role == "master");
        let control_plane = master.and_then(|_| self.cloud.control_plane_group(cluster_id, place));
        let pools = self.target_pools.iter().cloned().map(Group::TargetPool);
        let group = |name: &Text| Group::Instances {
            name: name.clone(),
            backend_service: None,
        };
        let groups = self.instance_groups.iter().map(group);
        pools.chain(groups).chain(control_plane).collect()
    }

    pub fn naming(&self) -> Naming {
        self.cloud.info().cloud.semantics().naming
    }

    /// The tags of every VM of the cluster. With no cluster ID there are none.
    pub fn marks(&self, namespace: &str, cluster_id: &str) -> Tags {
        Tags::from_iter(
            (!cluster_id.is_empty()).then(|| self.cloud.cluster_tag(namespace, cluster_id)),
        )
    }

    /// The tags to put back on a VM so that a look-up by name finds it, and those of `own` that
    /// it lacks and has room for.
    pub fn repair_tags(&self, owner: &Owner, instance: &Instance, own: Tags) -> Tags {
        let mut lacking = Tags::clone(&owner.marks);
        lacking.retain(|key, value| instance.tags.get(key) != Some(value));
        if owner.naming == Naming::NameTag && instance.name_tag.as_ref() != Some(&owner.name) {
            lacking.insert(NAME_TAG.into(), owner.name.clone());
        }
        let apart = instance.name_tag.iter().chain(&instance.uid_tag).count();
        let mut room = (self.cloud.info().max_tags)
            .saturating_sub(instance.tags.len() + apart + lacking.len());
        for (key, value) in own {
            match instance.tags.get(&key) {
                Some(live) if *live == value => continue,
                None if room == 0 => continue,
                None => room -= 1,
                Some(_) => {}
            }
            lacking.insert(key, value);
        }
        if let Some(&(key, value)) = self.dialect.extra_tags.first()
            && room > 0
            && !instance.tags.contains_key(key)
        {
            lacking.insert(key.into(), value.into());
        }
        lacking
    }

    pub fn attached_gpus(&self) -> u32 {
        self.launch.as_ref().map_or(0, |spec| spec.attached_gpus())
    }

    pub fn name_faults(&self, machine_name: &str) -> Vec<Fault> {
        let problems = self
            .launch
            .iter()
            .flat_map(|spec| self.cloud.name_problems(spec, machine_name));
        problems
            .map(|problem| Fault::new("metadata.name", problem))
            .collect()
    }

    pub fn shielding_question(&self) -> Option<Shared<LaunchSpec>> {
        self.cloud.shielding_question(self.launch.as_ref().ok()?)
    }

    pub fn shielding_off(&self, resolved: Option<&LaunchSpec>) -> Option<Value> {
        self.cloud
            .shielding_off(self.launch.as_ref().ok()?, resolved)
    }
}

/// The cloud that a providerSpec is for, if drover drives it.
pub fn recognise(value: &Value) -> Option<&'static dyn Provider> {
    let scored = <&dyn Provider>::all().map(|it| (it.info().likeness(value), it));
    let (score, provider) = scored.max_by_key(|(score, _)| *score)?;
    (score > 0).then_some(provider)
}

pub fn provider_of(cloud: Cloud) -> Option<&'static dyn Provider> {
    <&dyn Provider>::all().find(|it| it.info().cloud == cloud)
}

/// The kinds of providerSpec that drover reads, for a message.
pub fn kinds() -> String {
    <&dyn Provider>::all().map(|it| it.info().kind).join(" or ")
}

/// Where the VM with this providerID lives.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    <&dyn Provider>::all().find_map(|it| it.parse_provider_id(id.trim()))
}

/// As `namespace/name` if it states a namespace, for a cloud whose Go controller honours that.
pub fn secret_ref(value: &Value, key: &str) -> Option<Text> {
    let name = secret_name(value, key)?;
    Some(match text(field(value, key)?, "namespace").trim() {
        "" => name,
        namespace => format!("{namespace}/{name}").into(),
    })
}

/// A bare name is a fault in the launch spec, but still says whose credentials were meant.
fn secret_name(value: &Value, key: &str) -> Option<Text> {
    let reference = field(value, key)?;
    let name = reference
        .as_str()
        .map_or_else(|| text(reference, "name"), Text::from);
    // A slash in a name must not pass for a namespace.
    let name = match name.contains('/') {
        true => format!("/{name}").into(),
        false => name,
    };
    (!name.is_empty()).then_some(name)
}
