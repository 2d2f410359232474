//! Authorised JSON calls about one resource group.

use std::time::Duration;

use http::StatusCode;
use parking_lot::{Mutex, MutexGuard};
use reqwest::{Method, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::credentials::Credentials;
use super::endpoints::{Endpoints, under};
use super::errors::{self, invalid};
use super::kind::{Kind, Versions};
use super::memory::Memory;
use super::wire::{self, Resource};
use super::{actions, auth};
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{optional, unreadable};
use crate::cloud::transport::{Response, Sender};
use crate::cloud::wire::{Page, endless};
use crate::model::{Action, CloudResult, ErrorClass};
use crate::providers::azure::names;
use crate::system::headers::retry_after;

/// Azure chooses the size of a page, and 50 has been seen.
const MAX_PAGES: usize = 2000;
/// Where a VM's request holds what no message may repeat.
const SECRETS: [&str; 2] = [
    "/properties/osProfile/adminPassword",
    "/properties/osProfile/customData",
];

/// The scope, for the length of one driver call.
pub struct Arm<'a> {
    pub sender: Sender<'a>,
    pub credentials: &'a Credentials,
    pub tokens: &'a CredentialCache<String>,
    pub endpoints: &'a Endpoints,
    pub denials: &'a Denials,
    pub memory: &'a Mutex<Memory>,
    pub group: &'a str,
    pub location: &'a str,
}

/// A success.
pub struct Answer<T> {
    pub status: StatusCode,
    pub body: T,
    pub operation: Option<String>,
    pub location: Option<String>,
    pub retry_after: Option<Duration>,
}

pub struct Request<'a> {
    arm: &'a Arm<'a>,
    action: Action,
    http: RequestBuilder,
    hidden: Vec<&'a str>,
}

impl Arm<'_> {
    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock()
    }

    /// Names come from users' objects, and none may reach another resource.
    pub fn path(&self, steps: &[&str]) -> CloudResult<String> {
        match steps
            .iter()
            .flat_map(|it| it.split('/'))
            .find(|it| !names::is_name(it))
        {
            Some(step) => Err(invalid(format!(
                "{step:.90?} is not a name that Azure takes"
            ))),
            None => Ok(format!(
                "/subscriptions/{}/{}",
                self.credentials.subscription,
                steps.join("/")
            )),
        }
    }

    /// The ID of a resource of the scope's group.
    pub fn id(&self, kind: &str, name: &str) -> CloudResult<String> {
        let name = Some(name)
            .filter(|it| !it.contains('/'))
            .unwrap_or_default();
        self.path(&["resourceGroups", self.group, "providers", kind, name])
    }

    /// Whether a resource ID is that of this resource of the group, or of something under it.
    pub fn is_under(&self, id: &str, kind: Kind, name: &str) -> bool {
        let own = self.id(kind.calls().path, name);
        own.is_ok_and(|own| {
            format!("{id}/")
                .to_lowercase()
                .starts_with(&format!("{own}/").to_lowercase())
        })
    }

    /// `path` must have been checked.
    pub fn url(&self, path: &str, [usual, on_stack_hub]: Versions) -> Url {
        let version = if self.endpoints.is_stack_hub {
            on_stack_hub
        } else {
            usual
        };
        let mut url = under(&self.endpoints.manager, path);
        url.query_pairs_mut().append_pair("api-version", version);
        url
    }

    pub fn url_of(&self, kind: Kind, name: &str) -> CloudResult<Url> {
        Ok(self.url(&self.id(kind.calls().path, name)?, kind.calls().versions))
    }

    /// The verb in an action's name gives its method.
    pub fn request(&self, action: Action, url: Url) -> Request<'_> {
        let method = match action.rsplit('.').next() {
            Some("put") => Method::PUT,
            Some("patch") => Method::PATCH,
            Some("delete") => Method::DELETE,
            Some("query" | "deallocate") => Method::POST,
            _ => Method::GET,
        };
        Request {
            arm: self,
            action,
            http: self.sender.context().http.request(method, url),
            hidden: Vec::new(),
        }
    }

    /// `None` also if the whole group has gone. A VM comes with its instance view.
    pub async fn get(&self, kind: Kind, name: &str) -> CloudResult<Option<Resource>> {
        let Ok(mut url) = self.url_of(kind, name) else {
            return Ok(None);
        };
        if kind == Kind::Vm {
            url.query_pairs_mut().append_pair("$expand", "instanceView");
        }
        optional(self.request(kind.calls().get, url).read().await)
    }

    /// `None` if it may not be read. OpenShift's credentials may delete disks, and read none.
    pub async fn get_if_permitted(
        &self,
        kind: Kind,
        name: &str,
    ) -> CloudResult<Option<Option<Resource>>> {
        match kind {
            Kind::Disk => {
                self.denials
                    .if_permitted(kind.calls().get, self.get(kind, name))
                    .await
            }
            _ => self.get(kind, name).await.map(Some),
        }
    }

    pub fn list_url(&self, kind: Kind) -> CloudResult<Url> {
        let path = self.path(&["resourceGroups", self.group, "providers", kind.calls().path])?;
        Ok(self.url(&path, kind.calls().versions))
    }

    /// The first page, or the one that `link` leads to. A group that has gone lists nothing.
    pub async fn page<T: DeserializeOwned>(
        &self,
        action: Action,
        first: Url,
        link: Option<&str>,
    ) -> CloudResult<Page<T>> {
        let url = link.map_or(Some(first), |it| self.endpoints.link(it));
        let url =
            url.ok_or_else(|| unreadable(format!("to {action} links to a page on another host")))?;
        match self.request(action, url).read::<wire::Page<T>>().await {
            Ok(page) => Ok((page.value, page.next_link.filter(|it| !it.is_empty()))),
            Err(error) if error.code == "ResourceGroupNotFound" && link.is_none() => {
                Ok(Page::default())
            }
            Err(error) => Err(error),
        }
    }

    /// Hands over a list's items page by page, as the whole may be large.
    pub async fn each<T: DeserializeOwned>(
        &self,
        action: Action,
        first: Url,
        mut visit: impl FnMut(T),
    ) -> CloudResult<()> {
        let mut link = None;
        for read in 1..=MAX_PAGES {
            let (items, next) = self.page(action, first.clone(), link.as_deref()).await?;
            items.into_iter().for_each(&mut visit);
            match next {
                None => {
                    self.memory().pages.insert(action, read);
                    return Ok(());
                }
                next if next == link => break,
                next => link = next,
            }
        }
        Err(endless(action))
    }

    /// Those of the group's resources that are `wanted`.
    pub async fn list(
        &self,
        kind: Kind,
        wanted: impl Fn(&Resource) -> bool,
    ) -> CloudResult<Vec<Resource>> {
        let mut kept = Vec::new();
        let keep = |it: Resource| kept.extend(wanted(&it).then_some(it));
        self.each(kind.calls().list, self.list_url(kind)?, keep)
            .await?;
        Ok(kept)
    }

    /// Whether these lists are cheaper than so many gets. A page counts double, as it is slow and
    /// has a small bucket.
    pub fn prefers(&self, lists: &[Action], gets: usize) -> bool {
        let memory = self.memory();
        gets > 2 * lists.iter().map(|it| memory.pages_of(it)).sum::<usize>()
    }
}

impl<'a> Request<'a> {
    pub fn body(self, body: &'a Value) -> Self {
        let hidden = SECRETS
            .iter()
            .filter_map(|it| body.pointer(it)?.as_str())
            .collect();
        Self {
            http: self.http.json(body),
            hidden,
            ..self
        }
    }

    /// `None` adds nothing.
    pub fn header(self, name: &str, value: Option<&str>) -> Self {
        let http = value
            .into_iter()
            .fold(self.http, |http, it| http.header(name, it));
        Self { http, ..self }
    }

    pub async fn read<T: DeserializeOwned>(self) -> CloudResult<T> {
        Ok(self.send().await?.body)
    }

    pub async fn send<T: DeserializeOwned>(self) -> CloudResult<Answer<T>> {
        let Self {
            arm,
            action,
            http,
            hidden,
        } = self;
        let mut is_new = false;
        let grant = auth::grant(&arm.credentials.identity, arm.endpoints, arm.sender);
        let token = arm
            .tokens
            .get(async { grant.await.inspect(|_| is_new = true) })
            .await?;
        let read = |reply: &mut Response| {
            let header = |name| Some(reply.headers.get(name)?.to_str().ok()?.to_owned());
            let (operation, location) = (header("azure-asyncoperation"), header("location"));
            reply.request_id = header("x-ms-request-id");
            for (bucket, calls) in actions::remaining(action, &reply.headers) {
                arm.sender.permit.remaining(bucket, calls);
            }
            if reply.status == StatusCode::UNAUTHORIZED {
                arm.tokens.forget(&token);
            }
            if !reply.status.is_success() {
                let error = errors::immediate(reply, &[&hidden[..], &[token.as_str()]].concat());
                // A token may be revoked early, so only the refusal of a new one is believed.
                return Err(match reply.status == StatusCode::UNAUTHORIZED && !is_new {
                    true => error.recast(ErrorClass::Auth, ErrorClass::Busy),
                    false => error,
                });
            }
            Ok(Answer {
                status: reply.status,
                body: wire::parse(&reply.body)
                    .ok_or_else(|| unreadable(format!("to {action} is malformed")))?,
                operation,
                location,
                retry_after: retry_after(&reply.headers),
            })
        };
        arm.sender
            .send(action, |_| http.bearer_auth(&token), read)
            .await
    }
}
