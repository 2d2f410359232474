//! A request as the methods read it, and the replies and refusals that they share.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded::Serializer;

use crate::sim::objects::{part, text};
use crate::sim::simulator::Refusal;

pub type Answer = Result<Reply, Refusal>;

pub struct Reply {
    pub status: u16,
    pub body: String,
    /// For `X-Subject-Token`.
    pub token: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Keystone,
    Nova,
    Neutron,
    Cinder,
    Glance,
}

pub struct ApiCall {
    pub service: Service,
    pub action: &'static str,
    /// That of its token, if it has a valid one.
    pub project: String,
    pub region: String,
    pub token: String,
    /// Scheme and host.
    pub base: String,
    /// The URL of the service, without a version.
    pub root: String,
    /// What stood for each `*` of the route.
    pub ids: Vec<String>,
    /// Nova's microversion is 2 and this.
    pub version: u32,
    pub if_match: String,
    pub query: Vec<(String, String)>,
    pub parameters: Arc<Value>,
}

impl ApiCall {
    /// Where its resources are.
    pub fn place(&self) -> String {
        place(&self.project, &self.region)
    }

    pub fn id(&self) -> &str {
        self.ids.first().map_or("", String::as_str)
    }

    pub fn last_id(&self) -> &str {
        self.ids.last().map_or("", String::as_str)
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        let pairs = self.query.iter().filter(move |(key, _)| key == name);
        pairs.map(|(_, value)| &**value)
    }

    /// The last, if it was given twice.
    pub fn value<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).last()
    }

    pub fn body(&self) -> &Value {
        part(&self.parameters, "/body")
    }

    pub fn path(&self) -> &str {
        text(&self.parameters, "/path")
    }

    /// A larger `limit` than `most` is cut in silence.
    pub fn limit(&self, most: usize) -> Result<usize, Refusal> {
        let given = self.value("limit").unwrap_or("0");
        match given.parse() {
            Ok(0) => Ok(most.max(1)),
            Ok(limit) => Ok(most.max(1).min(limit)),
            Err(_) => Err(bad_query("limit", given, "does not match '^[0-9]*$'")),
        }
    }

    /// The query for the page after this marker.
    pub fn query_after(&self, marker: &str) -> String {
        let kept = self.query.iter().filter(|(key, _)| key != "marker");
        let mut query = Serializer::new(String::new());
        query.extend_pairs(kept).append_pair("marker", marker);
        query.finish()
    }

    /// A full page links to the next, even if that is empty.
    pub fn page<T: Serialize>(&self, key: &str, items: &[T], last: Option<&str>) -> Answer {
        let items = serde_json::to_string(items).unwrap_or_default();
        let links = last.map(|marker| {
            let href = format!("{}{}?{}", self.base, self.path(), self.query_after(marker));
            let links = serde_json::json!([{ "rel": "next", "href": href }]);
            format!(r#","{key}_links":{links}"#)
        });
        let links = links.unwrap_or_default();
        written(200, format!(r#"{{"{key}":{items}{links}}}"#))
    }
}

pub fn place(project: &str, region: &str) -> String {
    format!("{project}/{region}")
}

pub fn reply(status: u16, body: Value) -> Answer {
    written(status, body.to_string())
}

pub fn empty(status: u16) -> Answer {
    written(status, String::new())
}

fn written(status: u16, body: String) -> Answer {
    let token = None;
    Ok(Reply {
        status,
        body,
        token,
    })
}

pub fn items<'a>(value: &'a Value, pointer: &str) -> &'a [Value] {
    part(value, pointer).as_array().map_or(&[], Vec::as_slice)
}

pub fn texts<'a>(value: &'a Value, pointer: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let all = part(value, pointer).as_array();
    all.into_iter().flatten().filter_map(Value::as_str)
}

/// Replaces these fields of an object, each as a whole.
pub fn set(object: &mut Value, fields: Value) {
    *object = crate::api::schema::with(object.take(), fields);
}

pub fn in_seconds(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// Nova and Cinder write some times with no zone.
pub fn zoneless(time: Timestamp) -> String {
    format!("{time:.6}").replace('Z', "")
}

/// The one key of an error body of Nova or Cinder.
pub fn fault_name(status: u16) -> &'static str {
    match status {
        400 => "badRequest",
        401 => "unauthorized",
        403 => "forbidden",
        404 => "itemNotFound",
        405 => "badMethod",
        409 => "conflictingRequest",
        413 | 429 => "overLimit",
        503 => "serviceUnavailable",
        _ => "computeFault",
    }
}

/// A refusal by any service but Neutron, which has codes of its own.
pub fn fault(status: u16, message: impl Into<String>) -> Refusal {
    Refusal::new(status, fault_name(status), message)
}

pub fn unauthorized() -> Refusal {
    fault(401, "The request you have made requires authentication.")
}

pub fn bad_query(name: &str, value: &str, why: &str) -> Refusal {
    let start = "Invalid input for query parameters";
    fault(
        400,
        format!("{start} {name}. Value: {value}. '{value}' {why}"),
    )
}

pub fn require(holds: bool, refusal: impl FnOnce() -> Refusal) -> Result<(), Refusal> {
    holds.then_some(()).ok_or_else(refusal)
}
