//! Machine classes: what VM to make, where, and with which Secrets.

mod kind;
mod secrets;
#[cfg(test)]
mod tests;

use serde::Deserialize;
use serde_json::Value;

pub use self::kind::ClassKind;
use super::provider::{Driven, Provider, Rules, Support};
use crate::api::check::Check;
use crate::api::decode::{field, from_json, or, text};
use crate::api::fallback::{Fallbacks, Promised};
use crate::api::quantity::{amount, mebibytes};
use crate::model::{
    CloudError, ErrorClass, Fault, Meta, Metadata, Object, ObjectKey, Resource, Tags, Text,
};

#[derive(Debug)]
pub struct Class {
    pub kind: ClassKind,
    pub meta: Meta,
    pub finalizers: Vec<Text>,
    pub secret_ref: Option<ObjectKey>,
    pub credentials_ref: Option<ObjectKey>,
    pub virtual_capacity: Tags,
    pub promised: Promised,
    /// As its annotation lists them.
    pub fallback_types: Option<Text>,
    pub provider: ClassProvider,
    vendor: Option<&'static Provider>,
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

impl ClassKind {
    /// The fields that are read from this manifest's description of the VM, if it has a driver.
    pub fn shape(self, manifest: &Value) -> Option<Value> {
        let named = || Provider::named(part(manifest, "provider").as_str()?);
        Some((self.vendor().or_else(named)?.driver()?.shape)())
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
                (name.and_then(Provider::named), &object, "")
            }
        };
        let mut check = Check::new(path);
        let mut refer = |name, required| {
            check.within(name, |it| {
                reference(it, part(holder, name), required, &meta.key)
            })
        };
        let secret_ref = refer("secretRef", rules == Rules::Legacy);
        let credentials_ref = refer("credentialsSecretRef", false);
        let virtual_capacity = node_template(&mut check, &object);
        let provider = vendor.map_or(ClassProvider::Foreign, |it| read(it, spec, rules, check));
        Ok(Self {
            kind,
            meta,
            fallback_types: Fallbacks::stated(&metadata.annotations),
            finalizers: metadata.finalizers,
            secret_ref,
            credentials_ref,
            virtual_capacity,
            promised: promised(&object, &provider),
            provider,
            vendor,
        })
    }

    /// `None` if it lists none, or makes no VM.
    pub fn fallbacks(&self) -> Option<Result<Fallbacks, Fault>> {
        let ClassProvider::Driven(driven) = &self.provider else {
            return None;
        };
        let (stated, spec) = self
            .fallback_types
            .as_ref()
            .zip(driven.launch.as_ref().ok())?;
        Some(Fallbacks::read(stated, driven.driver.cloud, spec))
    }

    pub fn secrets(&self) -> impl Iterator<Item = &ObjectKey> {
        self.secret_ref.iter().chain(&self.credentials_ref)
    }
}

/// Watched under each kind's own [`Resource`], so an object says which kind it is.
impl Object for Class {
    const RESOURCE: Resource = ClassKind::MACHINE_CLASS.resource();
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            #[serde(default)]
            kind: Text,
        }
        let Head { kind } = serde_json::from_str(json)?;
        Self::parse(
            ClassKind::named(&kind).unwrap_or(ClassKind::MACHINE_CLASS),
            json,
        )
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

fn read(provider: &Provider, spec: &Value, rules: Rules, mut check: Check) -> ClassProvider {
    let (validate, discontinued) = match provider.support {
        Support::Driven(driver) => return ClassProvider::Driven((driver.read)(spec, rules, check)),
        Support::Validated {
            check,
            discontinued,
        } => (check, discontinued),
    };
    if rules == Rules::Legacy {
        validate(spec, &mut check);
    }
    ClassProvider::NoDriver {
        message: discontinued.into(),
        faults: check.faults,
    }
}

fn part<'a>(value: &'a Value, key: &str) -> &'a Value {
    field(value, key).unwrap_or(&Value::Null)
}

/// Without a namespace, the Secret is the class's neighbour.
fn reference(
    check: &mut Check,
    given: &Value,
    required: bool,
    class: &ObjectKey,
) -> Option<ObjectKey> {
    let [name, namespace] = ["name", "namespace"].map(|key| text(given, key));
    if required {
        check.require("name", &name);
        check.require("namespace", &namespace);
    }
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let sound = namespace.len() <= 63 && namespace.chars().all(allowed);
    let problem = "must be a namespace: up to 63 lower-case letters, digits and hyphens";
    check.refuse("namespace", !sound, problem);
    (sound && !name.is_empty()).then(|| ObjectKey::new(or(&namespace, &class.namespace), name))
}

fn promised(object: &Value, provider: &ClassProvider) -> Promised {
    let capacity = part(part(object, "nodeTemplate"), "capacity");
    let attached = match provider {
        ClassProvider::Driven(Driven {
            launch: Ok(spec), ..
        }) => spec.attached_gpus(),
        _ => 0,
    };
    Promised {
        cpus: amount(&text(capacity, "cpu")),
        memory_mib: mebibytes(&text(capacity, "memory")),
        gpus: amount(&text(capacity, "gpu")).map(|all| all - f64::from(attached)),
    }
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

/// For `lastOperation.errorCode`. On `ResourceExhausted` the autoscaler turns to another pool.
pub fn error_code(error: &CloudError) -> &'static str {
    match error.class {
        ErrorClass::Throttled(_) | ErrorClass::Busy | ErrorClass::OutcomeUnknown => "Unavailable",
        _ if error.unavailable => "ResourceExhausted",
        _ => "Internal",
    }
}
