//! The finalizers that keep a class while a Machine needs it, and a Secret while a class does.

use std::sync::Arc;

use serde_json::{Value, json};

use super::class::{Class, ClassKind, ClassProvider};
use crate::model::{HashSet, Meta, Object, ObjectKey, Resource, SecretObject, Text};

const ON_CLASS: &str = "machine.sapcloud.io/machine-controller-manager";
const ON_SECRET: &str = "machine.sapcloud.io/machine-controller";

/// A new list of finalizers for one version of an object.
#[derive(Debug, PartialEq)]
pub struct Update(pub Resource, pub Meta, pub Vec<Text>);

impl Update {
    /// The version protects a finalizer that someone has added since.
    pub fn patch(&self) -> Value {
        let Self(_, meta, finalizers) = self;
        json!({"metadata": {"resourceVersion": meta.version.to_string(), "finalizers": finalizers}})
    }
}

/// `used` has the class of every Machine of the namespace.
pub fn for_class(class: &Class, used: &HashSet<(ClassKind, &ObjectKey)>) -> Option<Update> {
    let finalizers = match used.contains(&(class.kind, &class.meta.key)) {
        _ if is_foreign(class) => None,
        true => with(&class.meta, &class.finalizers, ON_CLASS),
        false => without(&class.finalizers, &[ON_CLASS]),
    };
    finalizers.map(|list| Update(class.kind.resource(), class.meta.clone(), list))
}

/// Only a `complete` list of the namespace's classes shows that a Secret is not needed.
pub fn for_secret(secret: &SecretObject, all: &[Arc<Class>], complete: bool) -> Option<Update> {
    let names_it = |class: &&Arc<Class>| class.secrets().any(|key| *key == secret.meta.key);
    let finalizers = match Vec::from_iter(all.iter().filter(names_it)).as_slice() {
        // The legacy controller put the classes' finalizer on Secrets too.
        [] => without(&secret.finalizers, &[ON_SECRET, ON_CLASS]).filter(|_| complete),
        users if users.iter().all(|class| is_foreign(class)) => None,
        _ => with(&secret.meta, &secret.finalizers, ON_SECRET),
    };
    finalizers.map(|list| Update(SecretObject::RESOURCE, secret.meta.clone(), list))
}

/// Whether a Secret with these finalizers is kept for a class.
pub fn is_kept(finalizers: &[Text]) -> bool {
    without(finalizers, &[ON_SECRET, ON_CLASS]).is_some()
}

fn is_foreign(class: &Class) -> bool {
    matches!(class.provider, ClassProvider::Foreign)
}

/// An object that is being deleted takes no new finalizer.
fn with(meta: &Meta, finalizers: &[Text], ours: &str) -> Option<Vec<Text>> {
    let lacks = meta.deleted.is_none() && !finalizers.iter().any(|each| each == ours);
    lacks.then(|| [finalizers, &[ours.into()]].concat())
}

fn without(finalizers: &[Text], ours: &[&str]) -> Option<Vec<Text>> {
    let mut rest = finalizers.to_vec();
    rest.retain(|each| !ours.contains(&each.as_str()));
    (rest.len() < finalizers.len()).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metadata(finalizers: &[&str]) -> Value {
        json!({"name": "a", "namespace": "n", "finalizers": finalizers})
    }

    fn class(provider: &str, finalizers: &[&str]) -> Arc<Class> {
        let class = json!({"metadata": metadata(finalizers), "provider": provider, "secretRef": {"name": "a"}});
        Arc::new(Class::parse(ClassKind::MACHINE_CLASS, &class.to_string()).unwrap())
    }

    fn secret(finalizers: &[&str]) -> SecretObject {
        SecretObject::parse(&json!({"metadata": metadata(finalizers)}).to_string()).unwrap()
    }

    fn list(patch: Option<Update>) -> Option<String> {
        patch.map(|patch| patch.2.join(" "))
    }

    #[test]
    fn a_class_is_held_only_while_a_machine_names_its_kind_and_name() {
        let key = ObjectKey::new("n", "a");
        let used = HashSet::from_iter([(ClassKind::MACHINE_CLASS, &key)]);
        let namesake = HashSet::from_iter([(ClassKind::named("GCPMachineClass").unwrap(), &key)]);
        let (bare, held) = (class("GCP", &["x"]), class("GCP", &["x", ON_CLASS]));
        assert_eq!(list(for_class(&bare, &used)), Some(format!("x {ON_CLASS}")));
        assert_eq!(for_class(&held, &used), None);
        assert_eq!(list(for_class(&held, &namesake)), Some("x".into()));
    }

    #[test]
    fn what_is_another_controllers_is_left_as_it_is() {
        let foreign = [class("vSphere", &[ON_CLASS])];
        assert_eq!(for_class(&foreign[0], &HashSet::default()), None);
        assert_eq!(for_secret(&secret(&[]), &foreign, true), None);
        assert_eq!(for_secret(&secret(&[ON_SECRET]), &foreign, true), None);
    }

    #[test]
    fn a_secret_is_let_go_only_on_a_complete_view() {
        let added = for_secret(&secret(&[]), &[class("GCP", &[])], false);
        assert_eq!(list(added), Some(ON_SECRET.into()));
        let held = secret(&[ON_SECRET, "x", ON_CLASS]);
        assert_eq!(for_secret(&held, &[], false), None);
        assert_eq!(list(for_secret(&held, &[], true)), Some("x".into()));
    }
}
