//! What Compute Engine would refuse, so that it is all named before any call.

use std::collections::BTreeSet;

use super::fields::{Entry, ResourceTag};
use crate::api::check::Check;
use crate::model::{Tags, Text};
use crate::providers::gcp::spec::{self, Confidential, Maintenance, Shielding, Spec};

pub fn labels(check: &mut Check, path: &str, labels: &Tags) {
    for (key, value) in labels {
        check.note(&format!("{path}[{key:?}]"), spec::label_problem(key, value));
    }
}

pub fn names(check: &mut Check, path: &str, names: &[Text]) {
    check.each(path, names, |it, name| {
        it.note("", spec::name_problem(name))
    });
}

pub fn metadata(check: &mut Check, path: &str, entries: &[Entry]) {
    let mut keys = BTreeSet::new();
    check.each(path, entries, |check, Entry { key, value }| {
        check.note("", spec::metadata_problem(key, value.as_bytes()));
        check.refuse("", !keys.insert(key), "repeats an earlier key; keep one");
    });
}

pub fn resource_tags(check: &mut Check, tags: &[ResourceTag]) {
    check.each("resourceManagerTags", tags, |check, tag| {
        check.require("parentID", &tag.parent_id);
        check.require("key", &tag.key);
        check.require("value", &tag.value);
    });
}

pub fn scheduling(check: &mut Check, spec: &Spec) {
    let scheduling = &spec.scheduling;
    let restarts = scheduling.is_interruptible() && scheduling.automatic_restart == Some(true);
    let problem = "must be Never for a preemptible or Spot VM";
    check.refuse("restartPolicy", restarts, problem);
    // Of confidential VMs, only those with plain SEV can migrate.
    let is_sealed = matches!(
        spec.confidential,
        Some(Confidential::SevSnp | Confidential::Tdx)
    );
    let pinned = scheduling.is_interruptible() || !spec.gpus.is_empty() || is_sealed;
    let migrates = scheduling.on_host_maintenance == Some(Maintenance::Migrate);
    let problem = "must be Terminate for a preemptible, Spot, GPU, SEV-SNP or TDX VM";
    check.refuse("onHostMaintenance", pinned && migrates, problem);
    let blind = matches!(spec.shielding, Shielding::Set { vtpm, integrity_monitoring, .. }
        if integrity_monitoring && !vtpm);
    let problem = "must be Disabled when virtualizedTrustedPlatformModule is";
    check.refuse("shieldedInstanceConfig.integrityMonitoring", blind, problem);
}
