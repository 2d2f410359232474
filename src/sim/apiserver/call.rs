//! What an HTTP request asks for.

use std::borrow::Cow;
use std::str::FromStr;

use http::{Method, Uri};
use percent_encoding::percent_decode_str;

use super::refusal::{Refusal, Result};

#[derive(Default)]
pub struct Call<'a> {
    /// As RBAC names it.
    pub verb: &'a str,
    pub api_version: &'a str,
    pub group: &'a str,
    /// Empty for discovery.
    pub plural: &'a str,
    pub subresource: &'a str,
    pub namespace: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub query: Query<'a>,
}

#[derive(Default)]
pub struct Query<'a> {
    pub labels: Cow<'a, str>,
    pub fields: Cow<'a, str>,
    pub version: Option<u64>,
    pub limit: Option<usize>,
    pub next: Cow<'a, str>,
    pub timeout_seconds: Option<u32>,
    pub bookmarks: bool,
    pub dry_run: bool,
    watch: bool,
}

impl<'a> Call<'a> {
    pub fn parse(method: &Method, uri: &'a Uri) -> Result<Self> {
        let (group, api_version, path) = split(uri.path()).ok_or_else(Refusal::not_served)?;
        let (mut parts, mut rest) = ([""; 5], path.split('/'));
        parts.fill_with(|| rest.next().unwrap_or_default());
        let [namespace, plural, name, subresource] = match parts {
            _ if rest.next().is_some() => return Err(Refusal::not_served()),
            ["namespaces", namespace, plural, name, sub] if !matches!(plural, "" | "status") => {
                [namespace, plural, name, sub]
            }
            [plural, name, sub, "", ""] => ["", plural, name, sub],
            _ => return Err(Refusal::not_served()),
        };
        let query = Query::parse(uri.query().unwrap_or_default())?;
        let verb = match (method.as_str(), name.is_empty()) {
            ("GET", true) if query.watch => "watch",
            ("GET", true) if !plural.is_empty() => "list",
            ("GET", _) => "get",
            ("POST", _) => "create",
            ("PUT", false) => "update",
            ("PATCH", false) => "patch",
            ("DELETE", false) => "delete",
            ("DELETE", true) => "deletecollection",
            _ => return Err(Refusal::not_allowed()),
        };
        Ok(Self {
            verb,
            api_version,
            group,
            plural,
            subresource,
            namespace: percent_decode_str(namespace).decode_utf8_lossy(),
            name: percent_decode_str(name).decode_utf8_lossy(),
            query,
        })
    }

    /// To RBAC and the audit log, a list or watch that selects one name is about that object.
    pub fn object_name(&self) -> &str {
        let mut terms = self.query.fields.split(',');
        match terms.find_map(|it| it.strip_prefix("metadata.name=")) {
            Some(name) if self.name.is_empty() => name.trim_start_matches('='),
            _ => &self.name,
        }
    }
}

/// The group, the group with its version, and what follows.
fn split(path: &str) -> Option<(&str, &str, &str)> {
    let (group, path) = match path.strip_prefix("/apis/") {
        Some(path) => (path.split_once('/')?.0, path),
        None => ("", path.strip_prefix("/api/")?),
    };
    let mut slashes = path.match_indices('/').map(|(at, _)| at);
    let end = slashes.nth(usize::from(!group.is_empty()));
    let (api_version, rest) = path.split_at_checked(end.unwrap_or(path.len()))?;
    Some((group, api_version, rest.trim_start_matches('/')))
}

impl<'a> Query<'a> {
    fn parse(text: &'a str) -> Result<Self> {
        let mut query = Self::default();
        for (key, value) in url::form_urlencoded::parse(text.as_bytes()) {
            match &*key {
                _ if value.is_empty() => {}
                "labelSelector" => query.labels = value,
                "fieldSelector" => query.fields = value,
                "resourceVersion" => query.version = Some(number(&value)?),
                "limit" => query.limit = Some(number(&value)?).filter(|it| *it > 0),
                "continue" => query.next = value,
                "timeoutSeconds" => {
                    query.timeout_seconds = Some(number(&value)?).filter(|it| *it > 0);
                }
                "allowWatchBookmarks" => query.bookmarks = value == "true",
                "dryRun" => query.dry_run = true,
                "watch" => query.watch = value == "true" || value == "1",
                _ => {}
            }
        }
        Ok(query)
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    let refuse = |_| Refusal::bad_request(format!("{text:?} is not a number"));
    text.parse().map_err(refuse)
}
