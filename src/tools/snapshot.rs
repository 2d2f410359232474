//! The objects that reconcilers refer to, each read once, when a reconciler first asks for it.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::family::{Machine, Roster};
use super::session::Session;
use crate::api::inspect::text;
use crate::api::{Absence, Related, World};
use crate::k8s::KubeError;
use crate::model::{Cloud, Meta, Metadata, Object, ObjectKey, Resource, SecretObject, Text, Time};

/// For more objects of a kind than this, their namespace is listed.
const MAX_SINGLE_READS: usize = 20;

/// A kind, whether it lives with the Nodes, and a namespace.
type Shelf = ((Resource, bool), Text);
/// An object's JSON if it exists, or why it cannot be read.
type Read = Result<Option<String>, String>;

pub struct Snapshot<'a> {
    session: &'a Session,
    wanted: RefCell<HashMap<Shelf, HashSet<Text>>>,
    read: RefCell<HashMap<(Resource, ObjectKey), Read>>,
    parsed: RefCell<HashMap<((TypeId, Resource), ObjectKey), Arc<dyn Any + Send + Sync>>>,
}

/// The cluster as one Machine's reconciler sees it.
pub struct View<'a> {
    pub session: &'a Session,
    pub roster: &'a Roster,
    pub asker: &'a Meta,
    snapshot: &'a Snapshot<'a>,
}

impl<'a> Snapshot<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self {
            session,
            wanted: RefCell::default(),
            read: RefCell::default(),
            parsed: RefCell::default(),
        }
    }

    pub fn view<'v>(&'v self, roster: &'v Roster, machine: &'v Machine) -> View<'v> {
        View {
            session: self.session,
            roster,
            asker: &machine.meta,
            snapshot: self,
        }
    }

    /// Makes an object appear to exist.
    pub fn pretend(&self, resource: Resource, object: &Value) {
        let key = ObjectKey::new(
            text(object, "/metadata/namespace"),
            text(object, "/metadata/name"),
        );
        self.read
            .borrow_mut()
            .insert((resource, key), Ok(Some(object.to_string())));
    }

    pub fn namespaces_of_secrets(&self) -> BTreeSet<Text> {
        let read = self.read.borrow();
        let secrets = read
            .keys()
            .filter(|(kind, _)| *kind == SecretObject::RESOURCE);
        secrets.map(|(_, key)| key.namespace.clone()).collect()
    }

    /// Asks `question` again until it has met no object that was still to be read.
    pub async fn settle<T>(&self, question: impl Fn() -> T) -> T {
        loop {
            let (answer, wanted) = (question(), self.wanted.take());
            if wanted.is_empty() {
                return answer;
            }
            let mut reads = Vec::new();
            for (shelf, names) in &wanted {
                match names.len() > MAX_SINGLE_READS {
                    true => reads.push(self.fetch(shelf, Vec::from_iter(names))),
                    false => reads.extend(names.iter().map(|name| self.fetch(shelf, vec![name]))),
                }
            }
            join_all(reads).await;
        }
    }

    /// By a list even for one, as that is all that the controller's role allows.
    async fn fetch(&self, (kind, namespace): &Shelf, names: Vec<&Text>) {
        #[derive(Deserialize)]
        struct Named {
            metadata: Metadata,
        }
        let only = match names.as_slice() {
            [name] => Some(("metadata.name", name.as_str())),
            _ => None,
        };
        let entry = |json: &str| {
            let named: Named = serde_json::from_str(json)?;
            Ok((named.metadata.meta().key.name, json.to_owned()))
        };
        let mut found = match self.session.list(*kind, Some(namespace), only, entry).await {
            Err(KubeError::NotFound(_)) => Ok(HashMap::new()),
            listed => listed.map(HashMap::from_iter),
        };
        for name in names {
            let read = match &mut found {
                Ok(found) => Ok(found.remove(name)),
                Err(error) => Err(error.to_string()),
            };
            let key = ObjectKey::new(namespace.clone(), name.clone());
            self.read.borrow_mut().insert((kind.0, key), read);
        }
    }
}

impl World for View<'_> {
    fn get_as<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T> {
        let Snapshot {
            wanted,
            read,
            parsed,
            ..
        } = self.snapshot;
        let slot = ((TypeId::of::<T>(), resource), key.clone());
        if let Some(Ok(known)) = parsed.borrow().get(&slot).cloned().map(Arc::downcast) {
            return Related::Found(known);
        }
        match read.borrow().get(&(resource, key.clone())) {
            None => {
                let shelf = ((resource, T::IN_TARGET), key.namespace.clone());
                wanted
                    .borrow_mut()
                    .entry(shelf)
                    .or_default()
                    .insert(key.name.clone());
                Related::Loading
            }
            Some(Err(reason)) => Related::Unreadable(reason.clone()),
            Some(Ok(None)) => Related::Missing,
            Some(Ok(Some(json))) => match T::parse(json).map(Arc::new) {
                Ok(object) => {
                    parsed.borrow_mut().insert(slot, object.clone());
                    Related::Found(object)
                }
                Err(error) => Related::Unreadable(error.to_string()),
            },
        }
    }

    fn confirm<T: Object>(&self, key: &ObjectKey, _: Time) -> Related<T> {
        self.get(key)
    }

    fn find<T: Object>(&self, _: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        None
    }

    /// A command deletes nothing, so it confirms no absence.
    fn confirm_all<T: Object>(&self, _: Time) -> Absence {
        Absence::Loading
    }

    fn endpoint(&self, cloud: Cloud) -> Option<Url> {
        self.session.config.cloud(cloud).settings.endpoint
    }
}
