//! The objects that reconcilers refer to, each read once, when a reconciler first asks for it.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::session::Session;
use crate::api::Related;
use crate::api::inspect::text;
use crate::k8s::{KubeError, named};
use crate::model::{Object, ObjectKey, Parts, Resource, SecretObject, Text};

/// For more objects of a kind than this, their namespace is listed.
const MAX_SINGLE_READS: usize = 20;

/// A kind, whether it lives with the Nodes, and a namespace.
type Collection = (Resource, bool, Text);
type Key = (Resource, ObjectKey);

#[derive(Default)]
pub struct ObjectCache {
    wanted: RefCell<HashMap<Collection, HashSet<Text>>>,
    json: RefCell<HashMap<Key, Related<String>>>,
    parsed: RefCell<HashMap<(TypeId, Key), Arc<dyn Any + Send + Sync>>>,
}

impl ObjectCache {
    pub fn get<T: Object>(&self, resource: Resource, key: &ObjectKey) -> Related<T> {
        let typed = (TypeId::of::<T>(), (resource, key.clone()));
        if let Some(Ok(known)) = self.parsed.borrow().get(&typed).cloned().map(Arc::downcast) {
            return Related::Found(known);
        }
        match self.json.borrow().get(&typed.1) {
            None | Some(Related::Loading) => {
                let mut wanted = self.wanted.borrow_mut();
                let names = wanted.entry((resource, T::IN_TARGET, key.namespace.clone()));
                names.or_default().insert(key.name.clone());
                Related::Loading
            }
            Some(Related::Unreadable(reason)) => Related::Unreadable(reason.clone()),
            Some(Related::Missing) => Related::Missing,
            Some(Related::Found(json)) => match T::parse(json).map(Arc::new) {
                Ok(object) => {
                    self.parsed.borrow_mut().insert(typed, object.clone());
                    Related::Found(object)
                }
                Err(error) => Related::Unreadable(error.to_string()),
            },
        }
    }

    /// Makes an object appear to exist.
    pub fn pretend(&self, resource: Resource, object: &Value) {
        let name = text(object, "/metadata/name");
        let key = ObjectKey::new(text(object, "/metadata/namespace"), name);
        let found = Related::Found(object.to_string().into());
        self.json.borrow_mut().insert((resource, key), found);
    }

    /// The JSON of every object of this kind that has been read. `group` ends in a slash.
    pub fn all(&self, group: &str, kind: &str) -> Vec<Arc<String>> {
        let found = |((resource, _), json): (&Key, &Related<String>)| match json {
            Related::Found(json)
                if resource.kind == kind && resource.api_version.starts_with(group) =>
            {
                Some(json.clone())
            }
            _ => None,
        };
        self.json.borrow().iter().filter_map(found).collect()
    }

    pub fn has_read(&self, resource: Resource, name: &str) -> bool {
        (self.json.borrow().keys()).any(|it| it.0 == resource && it.1.name == name)
    }

    pub fn namespaces_of_secrets(&self) -> BTreeSet<Text> {
        let json = self.json.borrow();
        let secrets = json.keys().filter(|it| it.0 == SecretObject::RESOURCE);
        secrets.map(|(_, key)| key.namespace.clone()).collect()
    }

    /// Asks `question` again until it has met no object that was still to be read.
    pub async fn settle<T>(&self, session: &Session, question: impl Fn() -> T) -> T {
        loop {
            let (answer, wanted) = (question(), self.wanted.take());
            if wanted.is_empty() {
                return answer;
            }
            let mut reads = Vec::new();
            for (collection, names) in &wanted {
                let read = |names| self.read(session, collection, names);
                match names.len() > MAX_SINGLE_READS {
                    true => reads.push(read(Vec::from_iter(names))),
                    false => reads.extend(names.iter().map(|name| read(vec![name]))),
                }
            }
            join_all(reads).await;
        }
    }

    /// By a list even for one, as that is all that the controller's role allows.
    async fn read(&self, session: &Session, collection: &Collection, names: Vec<&Text>) {
        let (resource, in_target, namespace) = collection;
        let only = names.first().filter(|_| names.len() == 1);
        let entry = |json: &str| {
            let parts: Parts<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
            Ok((parts.metadata.meta().key.name, Arc::new(json.to_owned())))
        };
        let api = session.api(*resource, *in_target, Some(namespace));
        let listed = api.list(named(only.map(|it| it.as_str())), entry).await;
        let mut listed = listed.map(HashMap::<_, _>::from_iter);
        for name in names {
            let json = match listed.as_mut().map(|found| found.remove(name)) {
                Ok(Some(json)) => Related::Found(json),
                Ok(None) | Err(KubeError::NotFound(_)) => Related::Missing,
                Err(error) => Related::Unreadable(error.to_string()),
            };
            let key = ObjectKey::new(namespace.clone(), name.clone());
            self.json.borrow_mut().insert((*resource, key), json);
        }
    }
}
