//! Where a VM differs from what drover would ask for today.

use serde::Serialize;

use super::{Instance, LaunchSpec, NAME_TAG, Owner, Tags, Text};

/// One field in which a Machine is not like its set's template.
#[derive(Clone, Debug, PartialEq, Serialize, derive_more::Display)]
#[display(
    "{field}: {}, where the template has {}",
    quoted(machine),
    quoted(template)
)]
pub struct Difference {
    pub field: String,
    /// `None` if it is unset.
    pub machine: Option<String>,
    pub template: Option<String>,
}

fn quoted(value: &Option<String>) -> String {
    (value.as_ref()).map_or("none".to_owned(), |it| format!("{it:?}"))
}

/// One line for each setting that differs, as far as a listing shows it. `spec` must be resolved.
pub fn drift(spec: &LaunchSpec, owner: &Owner, instance: &Instance) -> Vec<String> {
    let spot = ("spot", spec.is_spot().to_string());
    let live = |name: &str| match name {
        "instance type" => Some(instance.instance_type.to_string()),
        "zone" => Some(instance.zone.to_string()),
        "spot" => Some(instance.interruptible.to_string()),
        "deletion protection" => Some(instance.deletion_protected.to_string()),
        name => instance.settings.get(name).map(Text::to_string),
    };
    // What a create leaves out is the cloud's to choose.
    let stated = spec
        .settings()
        .into_iter()
        .chain([spot])
        .filter(|(_, value)| !value.is_empty());
    let settings = stated.filter_map(|(name, value)| {
        let live = live(name).filter(|live| *live != value)?;
        Some(format!("{name}: {value:?}, where the VM has {live:?}"))
    });
    let tags: Tags = spec
        .tags()
        .into_iter()
        .chain(Tags::clone(&owner.marks))
        .collect();
    let tags = tags.iter().filter(|(key, _)| **key != NAME_TAG);
    let tags = tags.filter_map(|(key, value)| match instance.tags.get(key) {
        Some(live) if live == value => None,
        Some(live) => Some(format!("tag {key}: {value:?}, where the VM has {live:?}")),
        None => Some(format!("tag {key}: {value:?}, which the VM lacks")),
    });
    settings.chain(tags).collect()
}
