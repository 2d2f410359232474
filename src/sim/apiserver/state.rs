//! All that a server holds, and the verb that each request is passed to.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::body::Bytes;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Request, StatusCode};
use serde_json::{Value, json};

use super::built_in::delete_returns_object;
use super::call::Call;
use super::delete::DeleteOptions;
use super::json::at;
use super::kinds::{Kinds, Target};
use super::list::Page;
use super::patch::Patch;
use super::rbac::{REVIEWS, Rbac};
use super::refusal::{Refusal, Result};
use super::store::Store;
use super::stored::Stored;
use super::watch::Watches;
use super::write::{Writer, scale, scale_paths};
use crate::sim::envtest;
use crate::system;

pub enum Answer {
    Json(StatusCode, Bytes),
    Watch(u64),
}

pub struct State {
    pub store: Store,
    pub watches: Watches,
    pub rbac: Rbac,
    /// By user, once they are recorded.
    pub requests: Option<BTreeMap<String, Vec<envtest::Request>>>,
}

impl State {
    pub fn new(kinds: &Kinds) -> Self {
        Self {
            store: Store::new(kinds),
            watches: Watches::default(),
            rbac: Rbac::default(),
            requests: None,
        }
    }

    pub fn writer<'a>(&'a mut self, kinds: &'a Kinds) -> Writer<'a> {
        Writer {
            store: &mut self.store,
            kinds,
            dry_run: false,
            is_evicting: false,
        }
    }

    pub fn serve(&mut self, kinds: &Kinds, user: &str, request: &Request<Bytes>) -> Result<Answer> {
        let call = Call::parse(request.method(), request.uri())?;
        let answer = self.answer(kinds, user, &call, request);
        if let Some(requests) = &mut self.requests {
            let entry = envtest::Request {
                verb: call.verb.into(),
                resource: call.plural.into(),
                subresource: call.subresource.into(),
                namespace: call.namespace.to_string(),
                name: match (call.verb, call.object_name()) {
                    ("create", "") => name_in(request.body()),
                    (_, name) => name.into(),
                },
                code: match &answer {
                    Ok(Answer::Json(code, _)) => code.as_u16(),
                    Ok(Answer::Watch(_)) => 200,
                    Err(refusal) => refusal.code,
                },
                received: system::now(),
            };
            requests.entry(user.into()).or_default().push(entry);
        }
        answer
    }

    fn answer(
        &mut self,
        kinds: &Kinds,
        user: &str,
        call: &Call,
        request: &Request<Bytes>,
    ) -> Result<Answer> {
        self.rbac.check(user, call)?;
        match (call.verb, call.plural) {
            ("get", "") => {
                let served = kinds.discover(call.api_version);
                return Ok(value(
                    StatusCode::OK,
                    &served.ok_or_else(Refusal::not_served)?,
                ));
            }
            ("create", REVIEWS) => {
                let review = self.rbac.review(user, body(request)?);
                return Ok(value(StatusCode::CREATED, &review));
            }
            _ => {}
        }
        let target = target(kinds, call).ok_or_else(Refusal::not_served)?;
        match (call.verb, call.subresource) {
            ("get", "" | "status" | "scale") => {
                Ok(object(target, (self.store.get(target)?, false)))
            }
            ("list", _) => {
                let only_metadata =
                    header(request, ACCEPT).contains("as=PartialObjectMetadataList");
                let page = Page::read(&self.store, target, &call.query)?;
                Ok(Answer::Json(
                    StatusCode::OK,
                    page.json(target.kind, only_metadata).into(),
                ))
            }
            ("watch", _) => {
                (self.watches.open(&self.store, user, target, &call.query)).map(Answer::Watch)
            }
            _ if target.kind.is_namespaced && target.namespace.is_empty() => {
                Err(Refusal::not_allowed())
            }
            _ => write(self.writer(kinds), target, call, request),
        }
    }
}

fn target<'a>(kinds: &'a Kinds, call: &'a Call) -> Option<Target<'a>> {
    let kind = kinds.by_plural(call.api_version, call.plural)?;
    let is_in_scope = match kind.is_namespaced {
        true => !call.namespace.is_empty() || call.name.is_empty(),
        false => call.namespace.is_empty(),
    };
    let subresource = call.subresource;
    let is_served = subresource.is_empty() || kind.subresources().any(|it| it.0 == subresource);
    (is_in_scope && is_served).then(|| Target {
        subresource,
        ..Target::new(kind, &call.namespace, &call.name)
    })
}

fn write(
    mut writer: Writer,
    target: Target,
    call: &Call,
    request: &Request<Bytes>,
) -> Result<Answer> {
    writer.dry_run = call.query.dry_run;
    let options = || match request.body().is_empty() {
        true => Ok(DeleteOptions::default()),
        false => serde_json::from_slice(request.body()),
    };
    let written = match (call.verb, call.subresource) {
        ("create", "") if target.name.is_empty() => (writer.create(target, body(request)?)?, true),
        ("create", "eviction") => return writer.evict(target, &body(request)?).map(created),
        ("create", "binding") => return writer.bind(target, &body(request)?).map(created),
        ("update", "" | "status" | "scale") => writer.replace(target, body(request)?)?,
        ("patch", "" | "status" | "scale") => {
            let how = Patch::of(target.kind, header(request, CONTENT_TYPE))?;
            writer.patch(target, how, &body(request)?)?
        }
        ("delete", "") => match writer.delete(target, &options()?)? {
            (last, true) if !delete_returns_object(target.kind) => {
                let details = json!({ "name": target.name, "kind": target.kind.plural, "uid": at(last.value(), "metadata.uid") });
                return Ok(success(StatusCode::OK, "details", details));
            }
            (last, _) => (last, false),
        },
        ("deletecollection", _) => {
            let (page, options) = (Page::read(writer.store, target, &call.query)?, options()?);
            for item in &page.items {
                writer.delete(Target::of(target.kind, item.value()), &options)?;
            }
            return Ok(Answer::Json(
                StatusCode::OK,
                page.json(target.kind, false).into(),
            ));
        }
        _ => return Err(Refusal::not_allowed()),
    };
    Ok(object(target, written))
}

fn header(request: &Request<Bytes>, name: http::HeaderName) -> &str {
    let value = request.headers().get(name);
    value.and_then(|it| it.to_str().ok()).unwrap_or_default()
}

fn body(request: &Request<Bytes>) -> Result<Value> {
    Ok(Value::Object(serde_json::from_slice(request.body())?))
}

fn name_in(body: &[u8]) -> String {
    let object = serde_json::from_slice(body).unwrap_or_default();
    super::json::text(&object, "metadata.name").to_owned()
}

fn object(target: Target, (object, is_new): (Arc<Stored>, bool)) -> Answer {
    let code = if is_new {
        StatusCode::CREATED
    } else {
        StatusCode::OK
    };
    match scale_paths(target) {
        Some(paths) => value(code, &scale(paths, object.value())),
        None => Answer::Json(code, object.json(target.kind)),
    }
}

fn created((): ()) -> Answer {
    success(StatusCode::CREATED, "code", 201.into())
}

fn success(code: StatusCode, key: &str, more: Value) -> Answer {
    let status = json!({ "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Success", key: more });
    value(code, &status)
}

fn value(code: StatusCode, value: &Value) -> Answer {
    Answer::Json(code, value.to_string().into())
}
