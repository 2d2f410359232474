//! What etcd and the watch cache hold: the objects, one revision for all, and the latest changes.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use serde_json::Value;
use tokio::time::Instant;

use super::kinds::{Kind, Kinds, Target};
use super::refusal::{Refusal, Result};
use super::stored::Stored;

/// As in the watch cache, a change is forgotten once it is both this far back and this old.
const HISTORY: (usize, Duration) = (100, Duration::from_secs(75));

pub type Objects = BTreeMap<Arc<str>, Arc<Stored>>;

#[derive(Clone)]
pub struct Revision {
    pub collection: usize,
    pub version: u64,
    pub at: Instant,
    pub old: Option<Arc<Stored>>,
    pub new: Option<Arc<Stored>>,
    pub evicted: bool,
}

/// The objects of one kind.
#[derive(Default)]
pub struct Collection {
    pub objects: Objects,
    /// Every change after `oldest`.
    history: VecDeque<Revision>,
    pub oldest: u64,
}

impl Collection {
    /// How far its watch cache has come.
    pub fn version(&self) -> u64 {
        self.history.back().map_or(self.oldest, |it| it.version)
    }

    /// `None` if some are forgotten.
    pub fn changes_after(
        &self,
        version: u64,
    ) -> Option<impl DoubleEndedIterator<Item = &Revision>> {
        let first = self.history.partition_point(|it| it.version <= version);
        (version >= self.oldest).then(|| self.history.range(first..))
    }

    fn remember(&mut self, change: Revision) {
        while self.history.len() >= HISTORY.0
            && let Some(first) = (self.history).pop_front_if(|it| change.at - it.at > HISTORY.1)
        {
            self.oldest = first.version;
        }
        self.history.push_back(change);
    }
}

/// A snapshot of etcd.
#[derive(Clone)]
pub struct Backup {
    revision: u64,
    objects: Vec<Objects>,
}

pub struct Store {
    pub revision: u64,
    collections: Vec<Collection>,
    /// The changes that watches and listeners have yet to hear of.
    pub fresh: Vec<Revision>,
    /// Whether objects are kept [packed](Stored::packed), which costs each write a parse.
    pub packs: bool,
}

impl Store {
    pub fn new(kinds: &Kinds) -> Self {
        let empty = (0..kinds.collections()).map(|_| Collection::default());
        Self {
            revision: 0,
            collections: empty.collect(),
            fresh: Vec::new(),
            packs: false,
        }
    }

    pub fn collection(&self, kind: &Kind) -> Result<&Collection> {
        (self.collections.get(kind.collection)).ok_or_else(Refusal::not_served)
    }

    pub fn find(&self, target: Target) -> Option<Arc<Stored>> {
        let objects = &self.collections.get(target.kind.collection)?.objects;
        objects.get(target.key().as_str()).map(Stored::readable)
    }

    pub fn get(&self, target: Target) -> Result<Arc<Stored>> {
        self.find(target).ok_or_else(|| Refusal::not_found(target))
    }

    pub fn put(&mut self, kind: &Kind, key: Arc<str>, value: Value, evicted: bool) -> Arc<Stored> {
        let new = Stored::new(key, self.revision + 1, value);
        let kept = match self.packs {
            true => Stored::packed(new.key.clone(), new.version, kind, new.json(kind)),
            false => new.clone(),
        };
        self.commit(kind, &new.key, Some(kept), evicted);
        new
    }

    /// Adds an object at the next revision, and forgets the changes before it.
    pub fn load(&mut self, kind: &Kind, key: Arc<str>, json: Bytes) {
        self.revision += 1;
        if let Some(collection) = self.collections.get_mut(kind.collection) {
            let object = Stored::packed(key.clone(), self.revision, kind, json);
            collection.objects.insert(key, object);
        }
        self.compact();
    }

    pub fn remove(&mut self, kind: &Kind, key: &str, evicted: bool) {
        self.commit(kind, key, None, evicted);
    }

    fn commit(&mut self, kind: &Kind, key: &str, new: Option<Arc<Stored>>, evicted: bool) {
        let Some(collection) = self.collections.get_mut(kind.collection) else {
            return;
        };
        let old = match &new {
            Some(new) => collection.objects.insert(new.key.clone(), new.clone()),
            None => collection.objects.remove(key),
        };
        self.revision += 1;
        let change = Revision {
            collection: kind.collection,
            version: self.revision,
            at: Instant::now(),
            old,
            new,
            evicted,
        };
        collection.remember(change.clone());
        self.fresh.push(change);
    }

    pub fn compact(&mut self) {
        for collection in &mut self.collections {
            collection.history.clear();
            collection.oldest = self.revision;
        }
    }

    pub fn backup(&self) -> Backup {
        let objects = self.collections.iter().map(|it| it.objects.clone());
        Backup {
            revision: self.revision,
            objects: objects.collect(),
        }
    }

    pub fn restore(&mut self, backup: &Backup) {
        self.revision = backup.revision;
        for (collection, objects) in self.collections.iter_mut().zip(&backup.objects) {
            collection.objects.clone_from(objects);
        }
        self.compact();
    }
}
