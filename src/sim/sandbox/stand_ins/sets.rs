//! Keeps the number of Machines or pods that each set asks for. It rolls nothing out.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures::FutureExt;
use itertools::Itertools;
use serde_json::{Value, json};

use super::cache::{Cache, Entry, Kind, Watches, Write};
use crate::model::ObjectKey;
use crate::sim::Result;
use crate::sim::objects::part;

pub const MAX_MACHINES: u16 = 50_000;
/// The most writes of one sort in a pass, so that a change of mind is soon seen.
pub const BATCH: usize = 500;

/// In the order in which a set that shrinks lets its members go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    Failed,
    Starting,
    Ready,
}

/// What makes and judges the members of sets.
pub trait Members {
    type Data: Send + Sync + 'static;

    fn cache(&self) -> &Arc<Cache<Self::Data>>;

    fn health(member: &Self::Data) -> Health;

    /// Makes a member with this metadata. Fails if the set must wait for something.
    fn make(&self, set: &Entry<Value>, metadata: Value) -> Result<Write>;

    /// Whether the set is to have members at all.
    fn is_wanted(&self, _set: &Entry<Value>) -> bool {
        true
    }
}

pub struct Sets {
    pub kinds: Vec<Arc<Cache<Value>>>,
    /// The number of each set's next member. No name is used twice.
    serials: HashMap<ObjectKey, usize>,
}

impl Sets {
    pub fn watch(watches: &mut Watches, kinds: &[Kind]) -> Self {
        Self {
            kinds: kinds.iter().map(|kind| watches.whole(*kind)).collect(),
            serials: HashMap::new(),
        }
    }

    pub fn keep<M: Members>(&mut self, members: &M) -> Vec<Write> {
        let (cache, health) = (members.cache(), |it: &Entry<M::Data>| M::health(&it.data));
        let (all, mut writes) = (cache.read(), Vec::new());
        let live = all.values().filter(|it| it.is_ours && !it.deleted);
        let mut by_set = live
            .filter_map(|it| Some((it.owner.clone()?, it)))
            .into_group_map();
        let mut unwanted = Vec::new();
        for sets in &self.kinds {
            for set in sets.read().values().filter(|it| !it.deleted) {
                let mut own = by_set.remove(&set.uid).unwrap_or_default();
                let ready = own.iter().filter(|it| health(it) == Health::Ready).count();
                writes.extend(sets.report(set, status(&set.data, own.len(), ready)));
                let wanted = replicas(&set.data) * usize::from(members.is_wanted(set));
                unwanted.extend(own.extract_if(.., |it| health(it) == Health::Failed));
                if own.len() > wanted {
                    own.sort_by_key(|it| (Reverse(health(it)), it.first_version));
                    unwanted.extend(own.drain(wanted..));
                }
                let serial = self.serials.entry(set.key.clone()).or_default();
                for _ in (own.len()..wanted).take(BATCH) {
                    match members.make(set, metadata(sets.kind, set, *serial)) {
                        Ok(write) => writes.push(write),
                        Err(error) => {
                            writes.push(async { Err(error) }.boxed());
                            break;
                        }
                    }
                    *serial += 1;
                }
            }
        }
        // What is left has lost its set, and no garbage collector runs here.
        let unwanted = unwanted.into_iter().chain(by_set.into_values().flatten());
        let delete = |it: &Entry<M::Data>| cache.delete(&it.key, Default::default());
        writes.extend(unwanted.take(BATCH).map(delete));
        writes
    }
}

pub fn replicas(set: &Value) -> usize {
    let stated = part(set, "/spec/replicas").as_u64().unwrap_or(1);
    u16::try_from(stated)
        .map_or(MAX_MACHINES, |it| it.min(MAX_MACHINES))
        .into()
}

fn metadata(kind: Kind, set: &Entry<Value>, serial: usize) -> Value {
    let stated = part(&set.data, "/spec/template/metadata");
    json!({
        "name": format!("{}-{serial}", set.key.name),
        "namespace": set.key.namespace,
        "labels": stated.get("labels"),
        "annotations": stated.get("annotations"),
        "ownerReferences": [set.reference(kind)],
    })
}

fn status(set: &Value, members: usize, ready: usize) -> Value {
    // Kubernetes' own kinds store a zero as no field.
    let count = |count: usize| (count > 0).then_some(count);
    json!({
        "observedGeneration": part(set, "/metadata/generation"),
        "replicas": count(members),
        "updatedReplicas": count(members),
        "readyReplicas": count(ready),
        "availableReplicas": count(ready),
    })
}
