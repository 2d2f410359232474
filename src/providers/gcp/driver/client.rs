//! Authorised JSON calls about one zone of one project.

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::auth::Auth;
use super::errors::{self, invalid};
use super::exchange::{address, exchange, from_json};
use super::universe::Universe;
use super::wire;
use crate::cloud::denials::Denials;
use crate::cloud::transport::Sender;
use crate::cloud::wire::Page;
use crate::model::{Action, CloudResult, ErrorClass};
use crate::providers::gcp::spec;

/// The most that a list returns at once.
pub const PAGE_SIZE: usize = 500;

/// The scope, for the length of one driver call.
pub struct Zone<'a> {
    pub sender: Sender<'a>,
    pub auth: &'a Auth,
    pub denials: &'a Denials,
    pub universe: &'a Universe,
    pub project: &'a str,
    pub name: &'a str,
}

impl Zone<'_> {
    pub fn check(&self) -> CloudResult<()> {
        let Self { project, name, .. } = self;
        if !spec::is_project(project) {
            return Err(invalid(format!("{project:?} is not a project ID")));
        } else if !spec::is_name(name) {
            return Err(invalid(format!("{name:?} is not a zone")));
        }
        Ok(())
    }

    pub fn region(&self) -> &str {
        spec::region_of(self.name)
    }

    /// As in a link. Names come from users' objects, and none may reach another resource.
    pub fn path(&self, regional: bool, steps: &[&str]) -> CloudResult<String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        let is_unsafe = |step: &&&str| step.is_empty() || !step.chars().all(allowed);
        let (project, region, rest) = (self.project, self.region(), steps.join("/"));
        match steps.iter().find(is_unsafe) {
            Some(step) => Err(invalid(format!("{step:?} is not a Compute Engine name"))),
            None if regional => Ok(format!("projects/{project}/regions/{region}/{rest}")),
            None => Ok(format!("projects/{project}/zones/{}/{rest}", self.name)),
        }
    }

    /// Google's name for a call gives its method and path. A list or an insert takes no `name`.
    pub fn request(&self, action: Action, name: &str) -> CloudResult<Request<'_>> {
        let (collection, verb) = action.split_once('.').unwrap_or_default();
        let collection = match collection {
            "zoneOperations" | "regionOperations" => "operations",
            "regionBackendServices" => "backendServices",
            other => other,
        };
        let (method, steps): (_, &[_]) = match verb {
            "list" => (Method::GET, &[collection]),
            "insert" => (Method::POST, &[collection]),
            "get" => (Method::GET, &[collection, name]),
            "delete" => (Method::DELETE, &[collection, name]),
            "patch" => (Method::PATCH, &[collection, name]),
            _ => (Method::POST, &[collection, name, verb]),
        };
        self.at(action, method, &self.path(is_regional(action), steps)?)
    }

    /// `path` must have been checked.
    pub fn at(&self, action: Action, method: Method, path: &str) -> CloudResult<Request<'_>> {
        let mut url = self.address("compute", "/compute/v1")?;
        url.set_path(&format!("{}/{path}", url.path()));
        Ok(self.wrap(action, self.sender.context().http.request(method, url)))
    }

    pub fn tag_value(&self, name: &str) -> CloudResult<Request<'_>> {
        let url = self.address("cloudresourcemanager", "/v3/tagValues/namespaced")?;
        let request = self.wrap(
            "tagValues.getNamespaced",
            self.sender.context().http.get(url),
        );
        Ok(request.query("name", name))
    }

    fn address(&self, service: &str, path: &str) -> CloudResult<Url> {
        let endpoint = self.sender.context().settings.endpoint.as_ref();
        address(&self.universe.url(service, path), endpoint)
    }

    fn wrap(&self, action: Action, http: RequestBuilder) -> Request<'_> {
        let zone = self;
        Request { zone, action, http }.query("prettyPrint", false)
    }
}

/// Whether the resource lives under the region.
fn is_regional(action: Action) -> bool {
    action.starts_with("targetPools.") || action.starts_with("region")
}

pub struct Request<'a> {
    zone: &'a Zone<'a>,
    action: Action,
    pub http: RequestBuilder,
}

impl Request<'_> {
    /// `None` adds nothing.
    pub fn query(self, name: &str, value: impl Serialize) -> Self {
        let http = self.http.query(&[(name, value)]);
        Self { http, ..self }
    }

    pub fn body(self, body: &Value) -> Self {
        let http = self.http.json(body);
        Self { http, ..self }
    }

    /// Reads a full page that holds only these fields of each item.
    pub async fn page<T: DeserializeOwned>(
        self,
        token: Option<String>,
        fields: &str,
    ) -> CloudResult<Page<T>> {
        let fields = format!("nextPageToken,items({fields})");
        let request = self.query("maxResults", PAGE_SIZE).query("fields", fields);
        let page: wire::Page<T> = request.query("pageToken", token).send().await?;
        Ok((page.items, page.next_page_token.filter(|it| !it.is_empty())))
    }

    pub async fn send<T: DeserializeOwned>(self) -> CloudResult<T> {
        let Zone { sender, auth, .. } = *self.zone;
        let (token, is_new) = auth.token(sender).await?;
        if is_new {
            // It may be another account's, from a file that has been replaced.
            self.zone.denials.forget();
        }
        let refusal = |status, body: &[u8]| {
            let error = errors::immediate(status, body);
            if status == 401 {
                auth.tokens.forget(&token);
            }
            // A token may be revoked early, so only the refusal of a new one is believed.
            match status == 401 && !is_new {
                true => error.recast(ErrorClass::Auth, ErrorClass::Busy),
                false => error,
            }
        };
        let request = self.http.bearer_auth(&token);
        exchange(sender, self.action, request, from_json, refusal).await
    }
}
