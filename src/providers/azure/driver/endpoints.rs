//! Which of Microsoft's clouds is called, and at which addresses.

use serde::Deserialize;
use url::Url;

use super::actions::METADATA;
use super::{errors, wire};
use crate::cloud::errors::{refused, unreadable};
use crate::cloud::http::is_loopback;
use crate::cloud::transport::{Response, Sender};
use crate::model::{CloudResult, Tags, Text};
use crate::providers::azure::names::{ARM_ENDPOINT, CLOUD_NAME};

/// OpenShift's name, Gardener's, the token service and Resource Manager.
const CLOUDS: [[&str; 4]; 3] = [
    [
        "AzurePublicCloud",
        "AzurePublic",
        "https://login.microsoftonline.com",
        "https://management.azure.com",
    ],
    [
        "AzureUSGovernmentCloud",
        "AzureGovernment",
        "https://login.microsoftonline.us",
        "https://management.usgovcloudapi.net",
    ],
    [
        "AzureChinaCloud",
        "AzureChina",
        "https://login.chinacloudapi.cn",
        "https://management.chinacloudapi.cn",
    ],
];
const STACK_HUB: &str = "AzureStackCloud";

pub struct Endpoints {
    pub login: Url,
    /// Where calls go.
    pub manager: Url,
    /// What the cloud calls itself in links, which differs if the config replaces its address.
    own_manager: Url,
    /// Whom tokens are for.
    pub audience: String,
    pub is_stack_hub: bool,
    /// Stack Hub may have AD FS as its token service, which has no tenants.
    pub is_adfs: bool,
}

#[derive(Deserialize)]
struct Discovery {
    authentication: Authentication,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Authentication {
    login_endpoint: String,
    audiences: Vec<String>,
}

impl Endpoints {
    /// Only Stack Hub takes a call.
    pub async fn find(route: &Tags, sender: Sender<'_>) -> CloudResult<Self> {
        let settings = &sender.context().settings;
        let word = |key| route.get(key).map(Text::as_str);
        let name = word(CLOUD_NAME).unwrap_or("AzurePublicCloud");
        let is_stack_hub = name.eq_ignore_ascii_case(STACK_HUB);
        let is_named = |[one, other, ..]: &[&str; 4]| {
            [one, other].iter().any(|it| it.eq_ignore_ascii_case(name))
        };
        let (own_manager, login, audience) = match CLOUDS.into_iter().find(is_named) {
            Some([.., login, manager]) => {
                (secure(ARM_ENDPOINT, manager)?, login.into(), manager.into())
            }
            None if is_stack_hub => {
                let manager = secure(ARM_ENDPOINT, word(ARM_ENDPOINT).unwrap_or_default())?;
                let (login, audience) =
                    discover(settings.endpoint.as_ref().unwrap_or(&manager), sender).await?;
                (manager, login, audience)
            }
            None => {
                let known = CLOUDS.map(|[_, name, ..]| name).join(", ");
                return Err(refused(format!(
                    "no cloud is named {name:.40?}; choose one of {known}"
                )));
            }
        };
        let is_adfs = login.trim_end_matches('/').ends_with("/adfs");
        Ok(Self {
            login: match settings.token_service() {
                Some(own) if is_adfs => under(own, "/adfs"),
                Some(own) => own.clone(),
                None => secure("Stack Hub's loginEndpoint", &login)?,
            },
            manager: settings.endpoint.as_ref().unwrap_or(&own_manager).clone(),
            own_manager,
            audience,
            is_stack_hub,
            is_adfs,
        })
    }

    /// Where to follow a link from a reply. `None` if it would take the token to another host.
    pub fn link(&self, link: &str) -> Option<Url> {
        let link = Url::parse(link).ok()?;
        let mut url = match link.origin() {
            origin if origin == self.manager.origin() => self.manager.clone(),
            origin if origin == self.own_manager.origin() => self.manager.clone(),
            _ => return None,
        };
        let prefix = self.manager.path().trim_end_matches('/');
        url.set_path(
            &[
                prefix,
                link.path().strip_prefix(prefix).unwrap_or(link.path()),
            ]
            .concat(),
        );
        url.set_query(link.query());
        Some(url)
    }
}

pub fn under(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&[base.path().trim_end_matches('/'), path].concat());
    url
}

fn secure(what: &str, address: &str) -> CloudResult<Url> {
    let url = Url::parse(address)
        .ok()
        .filter(|it| it.scheme() == "https" || is_loopback(it));
    url.ok_or_else(|| refused(format!("{what} must be an https URL")))
}

/// Stack Hub's token service, and the audience that it takes.
async fn discover(manager: &Url, sender: Sender<'_>) -> CloudResult<(String, String)> {
    let mut url = under(manager, "/metadata/endpoints");
    url.set_query(Some("api-version=2015-01-01"));
    let read = |reply: &mut Response| {
        if !reply.status.is_success() {
            return Err(errors::token_refusal(reply, &[]));
        }
        let found = wire::parse(&reply.body).map(|it: Discovery| it.authentication);
        let found =
            found.and_then(|it| Some((it.login_endpoint, it.audiences.into_iter().next()?)));
        found.ok_or_else(|| unreadable("names no token service; check armEndpoint"))
    };
    sender
        .send(METADATA, |http| http.get(url), read)
        .await
        .map_err(|it| it.harmless())
}
