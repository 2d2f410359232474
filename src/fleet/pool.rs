//! A pool is the Machines that one owner keeps at a size, and so replaces.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{HashMap, Text, Time, grouped};

/// Where a Machine belongs, and how far it has come. Most Machines of a pool share one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PoolStatus {
    pub namespace: Text,
    pub fleet: Text,
    /// Empty if nothing would replace it.
    pub pool: Text,
    /// Empty if the Machine does not say.
    pub zone: Text,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Stage {
    /// It has no VM yet.
    Creating,
    /// It has no VM, and the last try to make one failed.
    Refused,
    /// It has a VM, and no Node yet.
    Booting,
    /// Its Node has joined, whatever that says now.
    #[default]
    Running,
    /// Failed after it had a VM.
    Lost,
    /// Failed, and kept with its VM, so that no replacement comes.
    Preserved,
    Deleting,
}

/// One Machine of a pool, at one moment.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub uid: &'a Text,
    pub created: Time,
    pub status: &'a PoolStatus,
    pub suspect: bool,
}

impl Peer<'_> {
    pub fn is_healthy(&self) -> bool {
        self.status.stage == Stage::Running && !self.suspect
    }
}

/// A fleet's Machines, by pool and then by UID.
#[derive(Default)]
pub struct Pools<'a> {
    peers: HashMap<&'a Text, Vec<Peer<'a>>>,
    /// Those that have a healthy Machine, and so are not cut off.
    pub reachable: BTreeSet<Text>,
    /// Those that have a suspect.
    pub troubled: BTreeSet<Text>,
}

impl<'a> Pools<'a> {
    /// `peers` come in the order of their UIDs.
    pub fn of(peers: impl Iterator<Item = Peer<'a>>) -> Self {
        let mut pools = Self {
            peers: grouped(peers.map(|peer| (&peer.status.pool, peer))),
            ..Self::default()
        };
        pools.reachable = pools.names_with(|peer| peer.is_healthy());
        pools.troubled = pools.names_with(|peer| peer.suspect);
        pools
    }

    /// The pools that have such a Machine.
    pub fn names_with(&self, test: impl Fn(&Peer<'_>) -> bool) -> BTreeSet<Text> {
        let pools = self.peers.iter().filter(|(_, pool)| pool.iter().any(&test));
        pools.map(|(name, _)| Text::clone(name)).collect()
    }

    pub fn get(&self, name: &Text) -> &[Peer<'a>] {
        self.peers.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn find(&self, name: &Text, uid: &Text) -> Option<Peer<'a>> {
        let pool = self.get(name);
        let found = pool.binary_search_by_key(&uid, |peer| peer.uid).ok()?;
        pool.get(found).copied()
    }
}

/// Tells the Machines that a pool had from those made later, by the API server's clock alone.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watermark {
    newest: Time,
    /// Those made at `newest`, which is cut to whole seconds.
    uids: BTreeSet<Text>,
}

impl Watermark {
    pub fn of(pool: &[Peer<'_>]) -> Self {
        let newest = pool.iter().map(|peer| peer.created).max();
        let newest = newest.unwrap_or_default();
        let last = pool.iter().filter(|peer| peer.created == newest);
        Self {
            newest,
            uids: last.map(|peer| peer.uid.clone()).collect(),
        }
    }

    pub fn is_new(&self, peer: &Peer<'_>) -> bool {
        peer.created >= self.newest && !self.uids.contains(peer.uid)
    }
}
