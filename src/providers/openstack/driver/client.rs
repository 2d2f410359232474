//! Authorised JSON calls to the services of one project in one region.

use std::collections::BTreeMap;
use std::sync::Arc;

use reqwest::RequestBuilder;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::actions::{collection, has_detail, method};
use super::auth::{Auth, Session};
use super::catalog::Service;
use super::errors::refusal;
use super::memory::Memory;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{invalid, unreadable};
use crate::cloud::transport::{Response, Sender};
use crate::model::{Action, CloudResult, ErrorClass};

/// Queens. It tags a server at its creation, and attaches any type of volume.
const MICROVERSION: &str = "compute 2.60";

/// The scope, for the length of one driver call.
pub struct Api<'a> {
    pub sender: Sender<'a>,
    pub auth: &'a Auth,
    pub session: Arc<Session>,
    /// Whether its token was obtained for this very call.
    pub is_new: bool,
    pub denials: &'a Denials,
    pub memory: &'a Memory,
}

impl Api<'_> {
    /// `steps` follow the collection in the path. They may come from users' objects, and none may
    /// reach another resource.
    pub fn request(&self, action: Action, steps: &[&str]) -> CloudResult<Request<'_>> {
        if let Some(step) = steps.iter().find(|it| matches!(**it, "" | "." | "..")) {
            return Err(invalid("InvalidName", format!("{step:?} is no name or ID")));
        }
        let ((service, path, _), context) = (collection(action), self.sender.context());
        let is_compute = service == Service::Compute;
        let replaced = context.settings.endpoint.as_ref().filter(|_| is_compute);
        let mut url = self.session.catalog.url(service, replaced)?;
        if let Ok(mut all) = url.path_segments_mut() {
            all.pop_if_empty().push(path).extend(steps);
            all.extend(has_detail(action).then_some("detail"));
        }
        let request = Request {
            api: self,
            action,
            http: context.http.request(method(action), url),
        };
        let request = request.header("Accept", "application/json");
        Ok(match is_compute {
            true => request.header("OpenStack-API-Version", MICROVERSION),
            false => request,
        })
    }
}

pub struct Request<'a> {
    api: &'a Api<'a>,
    action: Action,
    http: RequestBuilder,
}

/// The top-level fields of a reply, each still to be read.
pub struct Fields<'a>(BTreeMap<&'a str, &'a RawValue>);

impl Fields<'_> {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_str(self.0.get(key)?.get()).ok()
    }
}

impl Request<'_> {
    pub fn query(self, pairs: &[(&str, &str)]) -> Self {
        let http = self.http.query(pairs);
        Self { http, ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        let http = self.http.header(name, value);
        Self { http, ..self }
    }

    pub fn body(self, body: &Value) -> Self {
        let http = self.http.json(body);
        Self { http, ..self }
    }

    /// For a reply that says nothing more than its status.
    pub async fn send(self) -> CloudResult<()> {
        self.exchange(|_| Some(())).await
    }

    /// What the reply has under `key`.
    pub async fn field<T: DeserializeOwned>(self, key: &str) -> CloudResult<T> {
        self.read(|fields| fields.get(key)).await
    }

    pub async fn read<T>(self, parse: impl FnOnce(Fields<'_>) -> Option<T>) -> CloudResult<T> {
        self.exchange(|body| parse(Fields(serde_json::from_slice(body).ok()?)))
            .await
    }

    async fn exchange<T>(self, parse: impl FnOnce(&[u8]) -> Option<T>) -> CloudResult<T> {
        let Self { api, action, http } = self;
        let token = &api.session.token;
        let read = |reply: &mut Response| {
            let id = reply.headers.get("x-openstack-request-id");
            reply.request_id = id.and_then(|it| Some(it.to_str().ok()?.into()));
            if reply.status.is_success() {
                let malformed = || unreadable(format!("to {action} is malformed"));
                return parse(&reply.body).ok_or_else(malformed);
            }
            let error = refusal(reply, &[token]);
            if reply.status != 401 {
                return Err(error);
            }
            // A token may be revoked early, so only the refusal of a new one is believed.
            api.auth.sessions.forget(&api.session);
            Err(match api.is_new {
                true => error,
                false => error.with_class(ErrorClass::Busy),
            })
        };
        let build = |_: &_| http.header("X-Auth-Token", token);
        api.sender.send(action, build, read).await
    }
}

/// Without the fields that are null or empty text, which OpenStack refuses where it takes none.
pub fn stated(mut value: Value) -> Value {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, it| !it.is_null() && it != "");
    }
    value
}
