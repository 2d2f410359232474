//! A spec that leaves shielding unset has it turned off, in the object too, if its boot image is
//! not UEFI compatible.

use serde_json::{Value, json};

use crate::api::openshift::provider::Provider;
use crate::model::gcp::{Shielding, Spec};
use crate::model::{LaunchSpec, Shared};

impl Provider {
    /// The spec cut down to what decides its shielding, if that is left to the image.
    pub fn shielding_question(&self) -> Option<Shared<LaunchSpec>> {
        let spec = self.undecided()?;
        Some(Shared::new(LaunchSpec::Gcp(Spec {
            disks: spec.disks.clone(),
            shielding: spec.shielding,
            ..Spec::default()
        })))
    }

    /// The merge patch that turns shielding off in a Machine spec that leaves it to the image.
    pub fn shielding_off(&self) -> Option<Value> {
        self.undecided().map(|_| {
            json!({"providerSpec": {"value": {"shieldedInstanceConfig": {
                "secureBoot": "Disabled",
                "virtualizedTrustedPlatformModule": "Disabled",
                "integrityMonitoring": "Disabled",
            }}}})
        })
    }

    fn undecided(&self) -> Option<&Spec> {
        match self.launch.as_deref() {
            Ok(LaunchSpec::Gcp(spec)) if spec.shielding == Shielding::ByImage => Some(spec),
            _ => None,
        }
    }
}
