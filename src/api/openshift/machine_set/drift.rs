//! Where what a Machine's VM was made from differs from its set's template.
//!
//! A Machine's own providerSpec says what that was, whichever controller made it. But a webhook may
//! have changed that spec, or a user since, so drover's sets also store a hash of the template.

use std::collections::BTreeSet;

use super::MachineSet;
use super::template_hash::{HASH_ANNOTATION, stamp_of};
use crate::api::openshift::machine::{Common, INSTANCE_TYPE_LABEL, Machine};
use crate::api::openshift::provider::VmFields;
use crate::model::{Difference, HashMap, Shared, Text, comma_list};

/// On a template, it outdates the Machines that do not have the same value.
pub const RESTART_ANNOTATION: &str = "drover.io/restarted-at";

impl MachineSet {
    /// Empty if either cannot be read.
    pub fn differences(&self, machine: &Machine) -> Vec<Difference> {
        let Some((own, wanted)) = machine.vm_fields.as_deref().zip(self.vm_fields.as_ref()) else {
            return Vec::new();
        };
        let difference = |field: &str, machine: Option<&str>, template: &str| Difference {
            field: field.to_owned(),
            machine: machine.map(String::from),
            template: Some(template.to_owned()),
        };
        let hash = stamp_of(machine).map(|(hash, _)| hash);
        let mut all = match hash == Some(&wanted.hash) {
            true => Vec::new(),
            false => own.differences(wanted),
        };
        if let Some(hash) =
            hash.filter(|it| all.is_empty() && *it != wanted.hash && !own.stems_from(it))
        {
            let field = format!("{HASH_ANNOTATION} (its providerSpec was edited since)");
            all.push(difference(&field, Some(hash), &wanted.hash));
        }
        if let Some(other) = self.other_type(machine, own, &wanted.instance_type) {
            all.insert(
                0,
                difference(wanted.type_field, Some(other), &wanted.instance_type),
            );
        }
        let restarted = machine.annotations.get(RESTART_ANNOTATION);
        if let Some(time) = self.restarted_at().filter(|it| restarted != Some(it)) {
            let own = restarted.map(Text::as_str);
            all.push(difference(RESTART_ANNOTATION, own, time));
        }
        all
    }

    fn restarted_at(&self) -> Option<&Text> {
        self.template.metadata.annotations.get(RESTART_ANNOTATION)
    }

    /// The type that was asked for, unless that or the VM's is the one that is `wanted`.
    fn other_type<'m>(
        &self,
        machine: &'m Machine,
        own: &'m VmFields,
        wanted: &str,
    ) -> Option<&'m str> {
        let live = machine.labels.get(INSTANCE_TYPE_LABEL).map(Text::as_str);
        let is_fallback = |name: &&str| {
            let listed = self.options.fallbacks.as_deref().map(comma_list);
            listed.is_some_and(|all| all.iter().any(|it| it == name))
        };
        // All that is known of another controller's VM is what the cloud says of it.
        let seen = live.filter(|it| !is_drovers(machine) && !it.is_empty() && !is_fallback(it));
        let asked = stamp_of(machine).map(|(_, name)| name).or(seen);
        let asked = asked.unwrap_or(&own.instance_type);
        let is_wanted = |name: &str| name.eq_ignore_ascii_case(wanted);
        (!is_wanted(asked) && !live.is_some_and(is_wanted)).then_some(asked)
    }
}

fn is_drovers(machine: &Machine) -> bool {
    machine.intent.as_ref().is_some_and(|it| it.attempt > 0)
}

/// Compares a set's Machines with its template, once for all that are alike.
pub struct Drift<'a> {
    set: &'a MachineSet,
    known: HashMap<(Shared<Common>, bool), Vec<Difference>>,
    /// How many have drifted, and in which fields, of those that are not being deleted.
    pub count: usize,
    pub fields: BTreeSet<String>,
}

impl<'a> Drift<'a> {
    pub fn new(set: &'a MachineSet) -> Self {
        Self {
            set,
            known: HashMap::default(),
            count: 0,
            fields: BTreeSet::new(),
        }
    }

    /// Returns whether it has drifted.
    pub fn add(&mut self, machine: &Machine) -> bool {
        let known = (self.known).entry((machine.common.clone(), is_drovers(machine)));
        let found = known.or_insert_with(|| self.set.differences(machine));
        if !found.is_empty() && machine.meta.deleted.is_none() {
            self.count += 1;
            for Difference { field, .. } in found.iter() {
                if !self.fields.contains(field) {
                    self.fields.insert(field.clone());
                }
            }
        }
        !found.is_empty()
    }
}
