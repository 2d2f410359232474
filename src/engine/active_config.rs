//! What this process may do at the moment: its config as last read, cut down to the Leases it holds.

use tracing::{info, warn};

use crate::api::Policy;
use crate::config::Config;
use crate::fleet::selector::Selector;
use crate::k8s::lease::Leadership;
use crate::model::{Controllers, Tags};

pub struct ActiveConfig {
    pub policy: Policy,
    pub act_on: Selector,
    /// Whether its jobs come with Leases, which another process may have held.
    pub is_elected: bool,
}

impl ActiveConfig {
    pub fn new(config: &Config, leadership: &Leadership) -> Self {
        Self {
            policy: Policy {
                controllers: leadership.jobs,
                ..config.policy.clone()
            },
            act_on: config.act_on.clone(),
            is_elected: !leadership.leases.is_empty(),
        }
    }

    /// Logs what the operator has changed since `before`.
    pub fn announce(&self, before: &Self) {
        for ((what, on), (_, was)) in self
            .policy
            .hold
            .each()
            .into_iter()
            .zip(before.policy.hold.each())
        {
            match (was, on) {
                (false, true) => warn!("{what}: on hold"),
                (true, false) => info!("{what}: no longer on hold"),
                _ => {}
            }
        }
        match &self.act_on {
            act_on if *act_on == before.act_on => {}
            act_on if act_on.is_empty() => info!("acting on every Machine"),
            act_on => warn!("acting only on Machines that match {act_on}"),
        }
    }

    pub fn is_standby(&self) -> bool {
        self.policy.controllers == Controllers::NONE
    }

    /// Whether an object with these labels may be changed.
    pub fn covers(&self, labels: &Tags) -> bool {
        !self.is_standby() && self.act_on.matches(labels)
    }
}
