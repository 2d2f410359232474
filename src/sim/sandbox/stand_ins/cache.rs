//! What the stand-ins know of one kind, from a watch and from the replies to their own writes.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use kube::Client;
use kube::api::DeleteParams;
use kube::runtime::watcher::Event;
use kube::runtime::{WatchStreamExt, watcher};
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api::schema::with;
use crate::model::{ObjectKey, Text};
use crate::sim::Result;
use crate::sim::objects::{Objects, part, text};

/// On all that a stand-in makes. No set lets go of anything else.
pub const LABEL: &str = "sandbox.drover.io/stand-in";

/// An API version and a kind.
pub type Kind = (&'static str, &'static str);
/// Nothing is sent until it is awaited.
pub type Write = BoxFuture<'static, Result<()>>;
pub type Entries<T> = BTreeMap<ObjectKey, Entry<T>>;

pub struct Entry<T> {
    pub key: ObjectKey,
    pub uid: Text,
    pub version: u64,
    /// The version at which it was first seen, which orders objects by age.
    pub first_version: u64,
    pub deleted: bool,
    /// The UID of its controller.
    pub owner: Option<Text>,
    /// Whether a stand-in made it.
    pub is_ours: bool,
    pub data: T,
}

/// Counts the changes in all caches, so that a stand-in with nothing new to look at can rest.
#[derive(Default)]
pub struct Changes {
    count: AtomicU64,
    unlisted: AtomicUsize,
}

impl Changes {
    /// `None` until every kind has been listed.
    pub fn count(&self) -> Option<u64> {
        (self.unlisted.load(SeqCst) == 0).then(|| self.count.load(SeqCst))
    }
}

/// Starts caches. Their watches end with `tasks`.
pub struct Watches {
    pub client: Client,
    pub changes: Arc<Changes>,
    pub tasks: JoinSet<()>,
}

impl Watches {
    /// Of each object that `only` selects, in any namespace, it keeps what `project` makes.
    pub fn start<T: Send + Sync + 'static>(
        &mut self,
        kind: Kind,
        only: watcher::Config,
        project: fn(&Value) -> T,
    ) -> Arc<Cache<T>> {
        let cache = Arc::new(Cache {
            kind,
            client: self.client.clone(),
            project,
            changes: self.changes.clone(),
            entries: RwLock::new(State {
                all: BTreeMap::new(),
                unseen: BTreeSet::new(),
            }),
        });
        self.changes.unlisted.fetch_add(1, SeqCst);
        self.tasks.spawn(cache.clone().follow(only));
        cache
    }

    /// For a kind with few objects.
    pub fn whole(&mut self, kind: Kind) -> Arc<Cache<Value>> {
        self.start(kind, watcher::Config::default(), Value::clone)
    }
}

/// Selects what the stand-ins have made.
pub fn ours() -> watcher::Config {
    watcher::Config::default().labels(LABEL)
}

pub struct Cache<T> {
    pub kind: Kind,
    client: Client,
    project: fn(&Value) -> T,
    changes: Arc<Changes>,
    entries: RwLock<State<T>>,
}

struct State<T> {
    all: Entries<T>,
    /// While a listing is under way: the objects that have not been seen since it began.
    unseen: BTreeSet<ObjectKey>,
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub fn read(&self) -> MappedRwLockReadGuard<'_, Entries<T>> {
        RwLockReadGuard::map(self.entries.read(), |state| &state.all)
    }

    /// `manifest` needs no API version and no kind.
    pub fn create(
        self: &Arc<Self>,
        manifest: Value,
    ) -> impl Future<Output = Result<Value>> + Send + use<T> {
        let (cache, (api_version, kind)) = (self.clone(), self.kind);
        let mut manifest = with(manifest, json!({ "apiVersion": api_version, "kind": kind }));
        let label = json!({ "metadata": { "labels": { LABEL: "" } } });
        json_patch::merge(&mut manifest, &label);
        async move {
            let objects = Objects::like(&cache.client, &manifest);
            let made = objects.create(&manifest).await?;
            cache.put(&made);
            Ok(made)
        }
    }

    /// A merge patch of the object, or of its status if `patch` has one.
    pub fn patch(self: &Arc<Self>, key: &ObjectKey, patch: Value) -> Write {
        let (cache, objects, name) = (self.clone(), self.objects(key), key.name.clone());
        async move {
            let patched = match patch.get("status") {
                Some(_) => objects.patch_subresource("status", &name, &patch).await?,
                None => objects.patch(&name, &patch).await?,
            };
            cache.update(&patched);
            Ok(())
        }
        .boxed()
    }

    pub fn delete(self: &Arc<Self>, key: &ObjectKey, options: DeleteParams) -> Write {
        let (cache, objects, key) = (self.clone(), self.objects(key), key.clone());
        async move {
            objects.delete_with(&key.name, &options).await?;
            if let Some(entry) = cache.entries.write().all.get_mut(&key) {
                entry.deleted = true;
            }
            Ok(())
        }
        .boxed()
    }

    /// Those in the namespace of `key`.
    pub fn objects(&self, key: &ObjectKey) -> Objects {
        let namespace = Some(key.namespace.as_str()).filter(|it| !it.is_empty());
        Objects::new(&self.client, self.kind.0, self.kind.1, namespace)
    }

    async fn follow(self: Arc<Self>, only: watcher::Config) {
        let api = self.objects(&ObjectKey::default()).api().clone();
        let events = watcher(api, only).default_backoff();
        let mut events = pin!(events.modify(|object| object.metadata.managed_fields = None));
        let mut is_listed = false;
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {
                    let mut state = self.entries.write();
                    state.unseen = state.all.keys().cloned().collect();
                }
                Ok(Event::InitApply(object) | Event::Apply(object)) => self.put(&json!(object)),
                Ok(Event::InitDone) => {
                    let mut state = self.entries.write();
                    let unseen = std::mem::take(&mut state.unseen);
                    state.all.retain(|key, _| !unseen.contains(key));
                    if !std::mem::replace(&mut is_listed, true) {
                        self.changes.unlisted.fetch_sub(1, SeqCst);
                    }
                }
                Ok(Event::Delete(object)) => {
                    self.entries.write().all.remove(&key_of(&json!(object)));
                }
                Err(_) => continue,
            }
            self.changes.count.fetch_add(1, SeqCst);
        }
    }

    fn put(&self, object: &Value) {
        let (mut state, entry) = (self.entries.write(), self.entry(object));
        state.unseen.remove(&entry.key);
        match state.all.get_mut(&entry.key) {
            Some(known) => known.advance(entry),
            None => _ = state.all.insert(entry.key.clone(), entry),
        }
    }

    /// The watch may have reported its end already, as a patch can take the last finalizer off.
    fn update(&self, object: &Value) {
        if let Some(known) = self.entries.write().all.get_mut(&key_of(object)) {
            known.advance(self.entry(object));
        }
    }

    fn entry(&self, object: &Value) -> Entry<T> {
        let metadata = part(object, "/metadata");
        let version = text(metadata, "/resourceVersion").parse().unwrap_or(0);
        let owners = part(metadata, "/ownerReferences").as_array();
        let mut owners = owners.into_iter().flatten();
        let owner = owners.find(|it| part(it, "/controller") == true);
        Entry {
            key: key_of(object),
            uid: text(metadata, "/uid").into(),
            version,
            first_version: version,
            deleted: metadata.get("deletionTimestamp").is_some(),
            owner: owner.map(|it| text(it, "/uid").into()),
            is_ours: part(metadata, "/labels").get(LABEL).is_some(),
            data: (self.project)(object),
        }
    }
}

impl Cache<Value> {
    /// Writes the fields of `status` unless the object has them all, and only over the version
    /// that was seen.
    pub fn report(self: &Arc<Self>, object: &Entry<Value>, status: Value) -> Option<Write> {
        let stored = |field| {
            part(&object.data, "/status")
                .get(field)
                .unwrap_or(&Value::Null)
        };
        let mut fields = status.as_object().into_iter().flatten();
        let differs = fields.any(|(field, value)| stored(field) != value);
        let metadata = json!({ "resourceVersion": object.version.to_string() });
        differs.then(|| {
            self.patch(
                &object.key,
                json!({ "metadata": metadata, "status": status }),
            )
        })
    }
}

impl<T> Entry<T> {
    /// A reply and the watch may come in either order.
    fn advance(&mut self, mut next: Self) {
        if next.uid == self.uid {
            next.first_version = self.first_version;
            next.deleted |= self.deleted;
        }
        if next.version >= self.version {
            *self = next;
        }
    }

    /// The key of an object in its namespace.
    pub fn beside(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.key.namespace.clone(), name)
    }

    /// As the objects that it controls name it.
    pub fn reference(&self, (api_version, kind): Kind) -> Value {
        let (name, uid) = (&self.key.name, &self.uid);
        json!({ "apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true })
    }
}

fn key_of(object: &Value) -> ObjectKey {
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|at| text(object, at));
    ObjectKey::new(namespace, name)
}
