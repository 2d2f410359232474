//! The APIs, and every setting that their decisions depend on.

use super::GardenerPolicy;
use crate::fleet::brake::Settings;
use crate::model::{BrakePolicy, Controllers, DrainPolicy, Holds, OrphanPolicy, Timeouts};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[allow(clippy::enum_variant_names, reason = "it is that project's name")]
pub enum Api {
    Openshift,
    Gardener,
    ClusterApi,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    pub timeouts: Timeouts,
    pub drain: DrainPolicy,
    pub brake: BrakePolicy,
    pub controllers: Controllers,
    pub gardener: GardenerPolicy,
    pub orphans: OrphanPolicy,
    pub hold: Holds,
}

impl Policy {
    pub fn for_brake(&self) -> Settings {
        Settings {
            brake: self.brake.clone(),
            hold: self.hold,
            refresh_period: self.timeouts.refresh_period,
        }
    }
}
