//! Machine classes: what VM to make, where, and with which Secrets.

mod alicloud;
mod driverless;
mod gcp;
mod identity;
mod kind;
mod secrets;
#[cfg(test)]
mod tests;
mod vendor;

use serde::Deserialize;
use serde_json::Value;

pub use self::identity::{error_code, node_name, parse_provider_id, provider_id};
pub use self::kind::{ClassKind, KindVisitor, Stored, class};
use self::vendor::Vendor;
use crate::api::Metadata;
use crate::api::check::Check;
use crate::api::decode::{decode, field, from_json, text};
use crate::model::{Cloud, Fault, LaunchSpec, Meta, ObjectKey, Place, Shared, Tags, Text};

#[derive(Debug)]
pub struct Class {
    pub kind: ClassKind,
    pub meta: Meta,
    pub finalizers: Vec<Text>,
    pub secret_ref: Option<ObjectKey>,
    pub credentials_ref: Option<ObjectKey>,
    pub virtual_capacity: Tags,
    pub provider: ClassProvider,
    vendor: Option<Vendor>,
}

#[derive(Debug)]
pub enum ClassProvider {
    /// Another controller's.
    Foreign,
    NoDriver {
        message: String,
        faults: Vec<Fault>,
    },
    Driven(Driven),
}

/// The place and marks are read apart from the launch spec, so a broken class can still delete.
#[derive(Debug)]
pub struct Driven {
    pub cloud: Cloud,
    pub place: Option<Place>,
    /// The cluster and role tags. Empty unless there are both, as one alone matches strangers.
    pub marks: Shared<Tags>,
    pub launch: Result<Shared<LaunchSpec>, Vec<Fault>>,
}

/// Which rules a class is held to.
#[derive(Clone, Copy, PartialEq)]
enum Rules {
    Current,
    Legacy,
}

impl Rules {
    /// The field that describes the VM.
    fn root(self) -> &'static str {
        match self {
            Self::Current => "providerSpec",
            Self::Legacy => "spec",
        }
    }
}

impl ClassKind {
    /// The fields that are read from this manifest's description of the VM, if it has a driver.
    pub fn shape(self, manifest: &Value) -> Option<Value> {
        let named = || Vendor::named(part(manifest, "provider").as_str()?);
        match self.vendor().or_else(named)? {
            Vendor::Alicloud => Some(alicloud::shape()),
            Vendor::Gcp => Some(gcp::shape()),
            _ => None,
        }
    }
}

impl Class {
    pub fn parse(kind: ClassKind, json: &str) -> serde_json::Result<Self> {
        let object: Value = from_json(json)?;
        let metadata = Metadata::deserialize(part(&object, "metadata"))?;
        let meta = metadata.meta();
        let rules = kind.rules();
        let spec = part(&object, rules.root());
        let (vendor, holder, path) = match kind.vendor() {
            Some(vendor) => (Some(vendor), spec, "spec"),
            None => {
                let name = part(&object, "provider").as_str();
                (name.and_then(Vendor::named), &object, "")
            }
        };
        let mut check = Check::new(path, Vec::new());
        let mut refer = |name, required| reference(&mut check, holder, name, required, &meta.key);
        let secret_ref = refer("secretRef", rules == Rules::Legacy);
        let credentials_ref = refer("credentialsSecretRef", false);
        let virtual_capacity = node_template(&mut check, &object);
        let provider = match vendor {
            None => ClassProvider::Foreign,
            Some(Vendor::Alicloud) => {
                ClassProvider::Driven(alicloud::read(spec, rules, check.faults))
            }
            Some(Vendor::Gcp) => ClassProvider::Driven(gcp::read(spec, rules, check.faults)),
            Some(vendor) => driverless::read(vendor, spec, rules, check.faults),
        };
        Ok(Self {
            kind,
            meta,
            finalizers: metadata.finalizers,
            secret_ref,
            credentials_ref,
            virtual_capacity,
            provider,
            vendor,
        })
    }

    pub fn secrets(&self) -> impl Iterator<Item = &ObjectKey> {
        self.secret_ref.iter().chain(&self.credentials_ref)
    }
}

fn part<'a>(value: &'a Value, key: &str) -> &'a Value {
    field(value, key).unwrap_or(&Value::Null)
}

/// Decodes the description of the VM, and goes on from the faults found so far.
fn begin<T>(spec: &Value, rules: Rules, mut faults: Vec<Fault>) -> (T, Check)
where
    T: serde::de::DeserializeOwned + Default,
{
    let (config, undecoded) = decode(spec, rules.root());
    faults.extend(undecoded);
    (config, Check::new(rules.root(), faults))
}

/// Without a namespace, the Secret is the class's neighbour.
fn reference(
    check: &mut Check,
    holder: &Value,
    path: &str,
    required: bool,
    class: &ObjectKey,
) -> Option<ObjectKey> {
    let [name, namespace] = ["name", "namespace"].map(|key| text(part(holder, path), key));
    let (name, namespace) = (name.as_str(), namespace.as_str());
    if required {
        check.require(&format!("{path}.name"), name);
        check.require(&format!("{path}.namespace"), namespace);
    }
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let sound = namespace.len() <= 63 && namespace.chars().all(allowed);
    let problem = "must be a namespace: up to 63 lower-case letters, digits and hyphens";
    check.refuse(&format!("{path}.namespace"), !sound, problem);
    let namespace = match namespace {
        "" => &class.namespace,
        named => named,
    };
    (sound && !name.is_empty()).then(|| ObjectKey::new(namespace, name))
}

/// Checks what the autoscaler needs to scale from zero, and returns the virtual capacity.
fn node_template(check: &mut Check, object: &Value) -> Tags {
    let Some(template) = field(object, "nodeTemplate") else {
        return Tags::new();
    };
    for name in ["instanceType", "region", "zone"] {
        check.require(&format!("nodeTemplate.{name}"), &text(template, name));
    }
    for name in ["cpu", "gpu", "memory"] {
        let missing = field(part(template, "capacity"), name).is_none();
        let path = format!("nodeTemplate.capacity.{name}");
        check.refuse(&path, missing, "is required; it may be 0");
    }
    let amounts = part(template, "virtualCapacity").as_object();
    let amounts = amounts.into_iter().flatten();
    let amounts = amounts.filter_map(|(name, amount)| match amount {
        Value::String(text) => Some((name.into(), text.trim().into())),
        Value::Number(number) => Some((name.into(), number.to_string().into())),
        _ => None,
    });
    amounts.collect()
}

/// What the keys of a cloud's cluster tag and role tag contain.
struct Marking([&'static str; 2]);

impl Marking {
    const SLASHED: Self = Self(["kubernetes.io/cluster/", "kubernetes.io/role/"]);
    const DOTTED: Self = Self(["kubernetes.io-cluster-", "kubernetes.io-role-"]);
    const DASHED: Self = Self(["kubernetes-io-cluster-", "kubernetes-io-role-"]);

    fn is_mark(&self, key: &str) -> bool {
        self.0.iter().any(|part| key.contains(part))
    }

    /// Whether both are among `keys`.
    fn check<'a>(&self, check: &mut Check, keys: impl Iterator<Item = &'a Text> + Clone) -> bool {
        let missing = self.0.iter();
        let missing = missing.filter(|part| !keys.clone().any(|key| key.contains(**part)));
        let missing: Vec<String> = missing.map(|part| format!("{part}<name>")).collect();
        let problem = format!("must include {}", missing.join(" and "));
        check.refuse("tags", !missing.is_empty(), &problem);
        missing.is_empty()
    }
}
