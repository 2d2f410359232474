//! What an operation under the region will have done when it ends. OpenShift's credentials may
//! start such operations but not read them, so they are followed by their effect.

use std::collections::hash_map::Entry;

use serde::{Deserialize, Serialize};

use super::client::Zone;
use super::members::{self, BackendService, Paths};
use crate::cloud::errors::optional;
use crate::model::{CloudResult, HashMap, Text};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Pool(Text),
    Service(Text),
}

#[derive(Serialize, Deserialize)]
pub struct Effect {
    pub target: Target,
    /// One stands for the batch. The change is sent again at the end, which checks them all.
    pub member: String,
    pub joins: bool,
}

/// The targets that one poll has read.
pub type Seen = HashMap<Target, Paths>;

impl Effect {
    pub async fn shows(&self, zone: &Zone<'_>, seen: &mut Seen) -> CloudResult<bool> {
        let members = match seen.entry(self.target.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unread) => {
                let read = match &self.target {
                    Target::Pool(name) => members::of_pool(zone, name).await,
                    Target::Service(name) => {
                        (BackendService::read(zone, name).await).map(|it| it.groups())
                    }
                };
                // Nothing more will show on a target that has gone.
                let Some(members) = optional(read)? else {
                    return Ok(true);
                };
                unread.insert(members)
            }
        };
        Ok(members.contains(&self.member) == self.joins)
    }
}
