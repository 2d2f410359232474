//! Collects what Compute Engine would refuse, so that it is all named before any call.

use std::collections::BTreeSet;

use super::{Entry, ResourceTag};
use crate::api::check::Check;
use crate::model::{Tags, Text};
use crate::providers::gcp::spec::{self, Confidential, Maintenance, Shielding, Spec};

impl Check {
    pub fn labels(&mut self, path: &str, labels: &Tags) {
        for (key, value) in labels {
            self.note(&format!("{path}[{key:?}]"), spec::label_problem(key, value));
        }
    }

    pub fn names(&mut self, path: &str, names: &[Text]) {
        for (index, name) in names.iter().enumerate() {
            self.note(&format!("{path}[{index}]"), spec::name_problem(name));
        }
    }

    pub fn metadata(&mut self, path: &str, entries: &[Entry]) {
        let mut keys = BTreeSet::new();
        for (index, Entry { key, value }) in entries.iter().enumerate() {
            let path = format!("{path}[{index}]");
            self.note(&path, spec::metadata_problem(key, value.as_bytes()));
            self.refuse(&path, !keys.insert(key), "repeats an earlier key; keep one");
        }
    }

    pub fn resource_tags(&mut self, tags: &[ResourceTag]) {
        for (index, tag) in tags.iter().enumerate() {
            for (field, value) in [
                ("parentID", &tag.parent_id),
                ("key", &tag.key),
                ("value", &tag.value),
            ] {
                self.require(&format!("resourceManagerTags[{index}].{field}"), value);
            }
        }
    }

    pub fn scheduling(&mut self, spec: &Spec) {
        let scheduling = &spec.scheduling;
        let both = scheduling.preemptible && scheduling.model.is_some();
        self.refuse(
            "preemptible",
            both,
            "excludes provisioningModel: Spot; keep one",
        );
        let restarts = scheduling.is_interruptible() && scheduling.automatic_restart == Some(true);
        self.refuse(
            "restartPolicy",
            restarts,
            "must be Never for a preemptible or Spot VM",
        );
        // Of confidential VMs, only those with plain SEV can migrate.
        let pinned = scheduling.is_interruptible()
            || !spec.gpus.is_empty()
            || matches!(
                spec.confidential,
                Some(Confidential::SevSnp | Confidential::Tdx)
            );
        let migrates = scheduling.on_host_maintenance == Some(Maintenance::Migrate);
        let problem = "must be Terminate for a preemptible, Spot, GPU, SEV-SNP or TDX VM";
        self.refuse("onHostMaintenance", pinned && migrates, problem);
        let blind = matches!(
            spec.shielding,
            Shielding::Set {
                vtpm: false,
                integrity_monitoring: true,
                ..
            }
        );
        let problem = "must be Disabled when virtualizedTrustedPlatformModule is";
        self.refuse("shieldedInstanceConfig.integrityMonitoring", blind, problem);
    }
}
