//! Authorised JSON calls about one zone of one project.

use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use super::PAGE;
use super::auth::Auth;
use super::errors::{self, invalid};
use super::exchange::Line;
use crate::cloud::http::Transport;
use crate::cloud::{DriverContext, RatePermit};
use crate::model::{Action, CloudError, ErrorClass, Scope, Text};
use crate::providers::gcp::spec;

pub struct Client {
    context: DriverContext,
    transport: Transport,
    auth: Auth,
    zone: Text,
    /// Empty until the credentials have been asked, if the scope names none.
    project: OnceCell<Text>,
    compute: Url,
    resource_manager: Url,
}

impl Client {
    pub fn new(scope: &Scope, context: DriverContext) -> Result<Self, CloudError> {
        let endpoint = context.settings.endpoint.as_ref();
        let project = Some(scope.place.project.clone()).filter(|project| !project.is_empty());
        Ok(Self {
            transport: Transport::new(&context),
            auth: Auth::new(scope.credentials.as_deref(), &context)?,
            zone: scope.place.location.clone(),
            project: OnceCell::new_with(project),
            compute: address("https://compute.googleapis.com/compute/v1", endpoint)?,
            resource_manager: address(
                "https://cloudresourcemanager.googleapis.com/v3/tagValues/namespaced",
                endpoint,
            )?,
            context,
        })
    }

    pub async fn zone<'a>(&'a self, permit: &'a dyn RatePermit) -> Result<Zone<'a>, CloudError> {
        let line = Line {
            context: &self.context,
            transport: &self.transport,
            permit,
        };
        let own = || self.auth.project(line);
        let project = self.project.get_or_try_init(own).await?;
        if !spec::is_project(project) {
            return Err(invalid(format!("{project:?} is not a project ID")));
        }
        if !spec::is_name(&self.zone) {
            return Err(invalid(format!("{:?} is not a zone", self.zone)));
        }
        Ok(Zone {
            client: self,
            line,
            project,
            name: &self.zone,
        })
    }
}

/// Google's address for something, or the same path at the endpoint that replaces it.
pub fn address(google: &str, endpoint: Option<&Url>) -> Result<Url, CloudError> {
    let google = Url::parse(google).map_err(|_| invalid(format!("{google:?} is not a URL")))?;
    let Some(endpoint) = endpoint else {
        return Ok(google);
    };
    let prefix = endpoint.path().trim_end_matches('/');
    let prefix = prefix.strip_suffix(google.path()).unwrap_or(prefix);
    let mut url = endpoint.clone();
    url.set_path(&format!("{prefix}{}", google.path()));
    Ok(url)
}

/// The scope, for the length of one driver call.
pub struct Zone<'a> {
    client: &'a Client,
    line: Line<'a>,
    pub project: &'a str,
    pub name: &'a str,
}

impl Zone<'_> {
    pub fn region(&self) -> &str {
        spec::region_of(self.name)
    }

    pub fn zonal<const N: usize>(&self, steps: [&str; N]) -> Result<String, CloudError> {
        path(
            format!("projects/{}/zones/{}", self.project, self.name),
            &steps,
        )
    }

    pub fn regional<const N: usize>(&self, steps: [&str; N]) -> Result<String, CloudError> {
        path(
            format!("projects/{}/regions/{}", self.project, self.region()),
            &steps,
        )
    }

    pub fn get(&self, action: Action, path: &str) -> Request<'_> {
        self.request(action, Method::GET, path)
    }

    pub fn request(&self, action: Action, method: Method, path: &str) -> Request<'_> {
        let mut url = self.client.compute.clone();
        url.set_path(&format!("{}/{path}", self.client.compute.path()));
        self.at(action, method, url)
    }

    pub fn tag_value(&self, name: &str) -> Request<'_> {
        let url = self.client.resource_manager.clone();
        let request = self.at("tagValues.getNamespaced", Method::GET, url);
        request.query("name", name)
    }

    fn at(&self, action: Action, method: Method, url: Url) -> Request<'_> {
        let request = Request {
            zone: self,
            action,
            method,
            url,
            body: None,
        };
        request.query("prettyPrint", "false")
    }
}

/// Names come from users' objects, and none may reach another resource than its own.
fn path(mut base: String, steps: &[&str]) -> Result<String, CloudError> {
    for step in steps {
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if step.is_empty() || !step.chars().all(allowed) {
            return Err(invalid(format!("{step:?} is not a Compute Engine name")));
        }
        base.extend(["/", step]);
    }
    Ok(base)
}

pub struct Request<'a> {
    zone: &'a Zone<'a>,
    action: Action,
    method: Method,
    url: Url,
    body: Option<Value>,
}

impl Request<'_> {
    pub fn query(mut self, name: &str, value: &str) -> Self {
        self.url.query_pairs_mut().append_pair(name, value);
        self
    }

    /// Asks for a full page that holds only these fields of each item.
    pub fn page(self, token: Option<&str>, fields: &str) -> Self {
        let request = self.query("maxResults", &PAGE.to_string());
        let request = request.query("fields", &format!("nextPageToken,items({fields})"));
        match token {
            Some(token) => request.query("pageToken", token),
            None => request,
        }
    }

    pub fn body(mut self, body: Value) -> Self {
        self.body = Some(body);
        self
    }

    /// Whether the call's operation will live under the region.
    pub fn is_regional(&self) -> bool {
        self.action.starts_with("targetPools.") || self.action.starts_with("region")
    }

    pub async fn send<T: DeserializeOwned>(self) -> Result<T, CloudError> {
        let Zone { client, line, .. } = *self.zone;
        let token = client.auth.token(line).await?;
        let request = client.context.http.request(self.method.clone(), self.url);
        let request = match &self.body {
            Some(body) => request.json(body),
            // Google refuses a POST that states no length.
            None if self.method == Method::POST => request.header("content-length", "0"),
            None => request,
        };
        let request = request.bearer_auth(&token.value);
        let mut token_refused = false;
        let refusal = |status, body: &[u8]| {
            token_refused = status == 401;
            let error = errors::immediate(status, body);
            // A token may be revoked early, so only the refusal of a new one is believed.
            match token_refused && token.reused {
                true => errors::recast(ErrorClass::Auth, ErrorClass::Busy)(error),
                false => error,
            }
        };
        let reply = line.json(self.action, request, refusal).await;
        if token_refused {
            client.auth.forget(&token).await;
        }
        reply
    }
}
