//! The kinds of class: MachineClass, and a legacy one for each cloud.

use crate::api::gardener::provider::{Provider, Rules};
use crate::model::{Registered, Resource};

/// Its kind and plural.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClassKind(&'static (&'static str, &'static str));

impl ClassKind {
    pub const MACHINE_CLASS: Self = Self(&("MachineClass", "machineclasses"));

    pub fn all() -> impl Iterator<Item = Self> {
        let legacy = <&Provider>::all().map(|provider| Self(&provider.legacy_class));
        [Self::MACHINE_CLASS].into_iter().chain(legacy)
    }

    /// From a Machine's `spec.class.kind`.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        self.0.0
    }

    pub const fn resource(self) -> Resource {
        Resource::new("machine.sapcloud.io/v1alpha1", self.0.0, self.0.1)
    }

    /// The cloud of a legacy kind.
    pub(super) fn vendor(self) -> Option<&'static Provider> {
        <&Provider>::all().find(|provider| provider.legacy_class == *self.0)
    }

    pub(super) fn rules(self) -> Rules {
        match self {
            Self::MACHINE_CLASS => Rules::Current,
            _ => Rules::Legacy,
        }
    }
}
