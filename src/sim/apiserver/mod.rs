//! A Kubernetes API server in memory, for a paused clock or a real one.
//!
//! `tests/it/conformance` holds it to the answers of kube-apiserver. From a CRD it takes the names,
//! scope, served versions, subresources, defaults and what to prune. It validates by no schema,
//! and runs no webhooks, so what depends on those is tested on the real server. It drops every
//! null, keeps no `managedFields`, and gives built-in kinds only the defaults that drover reads.
//! As in [`envtest`], no controller runs: nothing collects garbage or writes a budget's status.
//! It answers as one server whose cache never lags; only watches can be made late.

mod built_in;
mod call;
mod delete;
mod filter;
mod json;
mod kinds;
mod list;
mod listeners;
mod patch;
mod pods;
mod rbac;
mod refusal;
mod schema;
mod served;
mod state;
mod store;
mod stored;
mod stream;
#[cfg(test)]
mod tests;
mod watch;
mod write;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use k8s_openapi::api::rbac::v1::PolicyRule;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::delete::DeleteOptions;
use self::json::{at, text};
pub use self::kinds::Kinds;
use self::kinds::Target;
pub use self::listeners::Change;
use self::listeners::Listeners;
use self::patch::Patch;
pub use self::refusal::Refusal;
use self::refusal::Result;
pub use self::served::Served;
use self::state::{Answer, State};
pub use self::store::Backup;
use self::stream::WatchBody;
use self::write::Writer;
use super::envtest::{self, ADMIN};

const NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

/// Its clones are one server.
#[derive(Clone)]
pub struct ApiServer {
    kinds: Arc<Kinds>,
    state: Arc<Mutex<State>>,
    listeners: Arc<Listeners>,
}

impl ApiServer {
    pub fn new(crds: &[Value]) -> Self {
        Self::with_kinds(Arc::new(Kinds::new(crds)))
    }

    pub fn with_kinds(kinds: Arc<Kinds>) -> Self {
        let server = Self {
            state: Arc::new(Mutex::new(State::new(&kinds))),
            listeners: Arc::default(),
            kinds,
        };
        for name in NAMESPACES {
            // An empty store has no reason to refuse.
            let _ = server.create(
                json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
            );
        }
        server.compact();
        server
    }

    /// Must be called within a tokio runtime.
    pub fn client(&self, user: &str) -> kube::Client {
        let shared = Arc::new((self.clone(), user.to_owned()));
        let service = tower::service_fn(move |request: Request<kube::client::Body>| {
            let shared = shared.clone();
            async move {
                let ((server, user), (head, body)) = (&*shared, request.into_parts());
                let request = Request::from_parts(head, body.collect_bytes().await?);
                Ok::<_, kube::Error>(server.handle(user, request))
            }
        });
        kube::Client::new(service, "default")
    }

    /// The request takes effect now. Only the body of a watch comes later.
    pub fn handle(&self, user: &str, request: Request<Bytes>) -> Response<Body> {
        match self.change(user, |state| state.serve(&self.kinds, user, &request)) {
            Ok(Answer::Json(code, json)) => respond(code, json.into()),
            Ok(Answer::Watch(id)) => {
                Response::new(Body::from_stream(WatchBody::new(self.state.clone(), id)))
            }
            Err(refusal) => {
                let code = StatusCode::from_u16(refusal.code).unwrap_or_default();
                let mut response = respond(code, refusal.status().to_string().into());
                if let Some(seconds) = at(&refusal.details, "retryAfterSeconds").as_u64() {
                    response.headers_mut().insert(RETRY_AFTER, seconds.into());
                }
                response
            }
        }
    }

    fn change<T>(&self, user: &str, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let State { store, watches, .. } = &mut *state;
        if store.fresh.is_empty() {
            return outcome;
        }
        for revision in store.fresh.drain(..) {
            watches.note(&revision);
            self.listeners.push(|| Change {
                user: user.into(),
                old: revision.old.map(|it| it.value().clone()),
                new: revision.new.map(|it| it.value().clone()),
                evicted: revision.evicted,
            });
        }
        drop(state);
        self.listeners.tell();
        outcome
    }
}

fn respond(code: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response
}

/// Requests by [`ADMIN`], under the same rules but without HTTP. `like` is any manifest or stored
/// object: its kind, namespace and name say which object is meant.
impl ApiServer {
    pub fn create(&self, manifest: Value) -> Result<Arc<Value>> {
        let kind = self
            .kinds
            .by_name(text(&manifest, "apiVersion"), text(&manifest, "kind"));
        let namespace = text(&manifest, "metadata.namespace").to_owned();
        let target = Target::new(kind.ok_or_else(Refusal::not_served)?, &namespace, "");
        Ok(self
            .write(|it| it.create(target, manifest))?
            .value()
            .clone())
    }

    pub fn get(&self, like: &Value) -> Option<Arc<Value>> {
        let target = self.target(like).ok()?;
        Some(self.state.lock().store.find(target)?.value_as(target.kind))
    }

    /// Of all namespaces, in the order of their keys.
    pub fn list(&self, api_version: &str, kind: &str) -> Vec<Arc<Value>> {
        let Some(kind) = self.kinds.by_name(api_version, kind) else {
            return Vec::new();
        };
        let state = self.state.lock();
        let objects = state
            .store
            .collection(kind)
            .into_iter()
            .flat_map(|it| it.objects.values());
        objects.map(|it| it.value_as(kind)).collect()
    }

    pub fn patch(&self, like: &Value, merge: &Value) -> Result<Arc<Value>> {
        self.merge(self.target(like)?, merge)
    }

    pub fn patch_status(&self, like: &Value, merge: &Value) -> Result<Arc<Value>> {
        match self.target(like)? {
            target if target.kind.has_status => self.merge(target.status(), merge),
            _ => Err(Refusal::not_served()),
        }
    }

    pub fn delete(&self, like: &Value, grace_seconds: Option<u32>) -> Result<()> {
        let options = DeleteOptions {
            grace_period_seconds: grace_seconds,
            ..DeleteOptions::default()
        };
        let target = self.target(like)?;
        self.write(|it| it.delete(target, &options)).map(drop)
    }

    /// A delete that read the object before its finalizer was stored: it goes at once, as it is.
    pub fn delete_overtaking(&self, like: &Value) {
        self.write(|writer| {
            if let Ok(target) = self.target(like)
                && let Some(last) = writer.store.find(target)
            {
                writer.remove(target.kind, &last);
            }
        });
    }

    /// Stores what `copy` makes of an object's JSON as `name`, with none of the work of a create.
    /// No watch hears of it: all are cut, and must list again.
    pub fn load_copy(&self, like: &Value, name: &str, copy: impl Fn(&str) -> String) -> Result<()> {
        let target = self.target(like)?;
        let State { store, watches, .. } = &mut *self.state.lock();
        let original = store.get(target)?;
        let field = |version: u64| format!(r#""resourceVersion":"{version}""#);
        let json = copy(&String::from_utf8_lossy(&original.json(target.kind)))
            .replace(&field(original.version), &field(store.revision + 1));
        let key = Target::new(target.kind, target.namespace, name).key();
        store.load(
            target.kind,
            key.into(),
            Bytes::copy_from_slice(json.as_bytes()),
        );
        watches.cut(None);
        Ok(())
    }

    fn merge(&self, target: Target, patch: &Value) -> Result<Arc<Value>> {
        let (patched, _) = self.write(|it| it.patch(target, Patch::Merge, patch))?;
        Ok(patched.value_as(target.kind))
    }

    fn target<'a>(&'a self, like: &'a Value) -> Result<Target<'a>> {
        let kind = self
            .kinds
            .by_name(text(like, "apiVersion"), text(like, "kind"));
        Ok(Target::of(kind.ok_or_else(Refusal::not_served)?, like))
    }

    fn write<T>(&self, write: impl FnOnce(&mut Writer) -> T) -> T {
        self.change(ADMIN, |state| write(&mut state.writer(&self.kinds)))
    }
}

/// What a test observes, and the faults that it can bring about.
impl ApiServer {
    /// The listener is called after every stored change, in order, and may use the server.
    /// A restore is no change.
    pub fn on_change(&self, listener: impl Fn(&Change) + Send + Sync + 'static) {
        self.listeners.add(Arc::new(listener));
    }

    pub fn record_requests(&self) {
        self.state.lock().requests.get_or_insert_default();
    }

    /// Oldest first. A watch counts from its start.
    pub fn requests(&self, user: &str) -> Vec<envtest::Request> {
        let state = self.state.lock();
        let recorded = state.requests.as_ref().and_then(|it| it.get(user));
        recorded.cloned().unwrap_or_default()
    }

    /// A user may do everything until its first grant, and then what its grants allow.
    pub fn grant(&self, user: &str, rules: &[PolicyRule]) {
        self.state.lock().rbac.grant(user, rules);
    }

    /// Takes back all of its grants. Open watches go on.
    pub fn revoke(&self, user: &str) {
        self.state.lock().rbac.revoke(user);
    }

    /// Overrides the grants. A subresource is named as in a rule: `pods/eviction`. Open watches go on.
    pub fn forbid(&self, user: &str, verb: &str, plural: &str, forbidden: bool) {
        self.state.lock().rbac.forbid(user, verb, plural, forbidden);
    }

    /// Events come this late, and so does the end of a watch. `None` sets it for all kinds.
    pub fn delay_watches(&self, user: &str, plural: Option<&str>, delay: Duration) {
        self.state.lock().watches.delay(user, plural, delay);
    }

    /// Resets their connections. The events that were on their way are lost.
    pub fn cut_watches(&self, user: &str) {
        self.state.lock().watches.cut(Some(user));
    }

    /// From now on a watch or a page from an older version gets 410.
    pub fn compact(&self) {
        self.state.lock().store.compact();
    }

    pub fn backup(&self) -> Backup {
        self.state.lock().store.backup()
    }

    /// Objects and versions go back, and all watches are cut.
    pub fn restore(&self, backup: &Backup) {
        let mut state = self.state.lock();
        state.store.restore(backup);
        state.watches.cut(None);
    }
}
