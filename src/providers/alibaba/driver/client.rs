//! Signed calls in one region, and their pages.

use std::sync::Arc;

use futures::TryFutureExt;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use super::credentials::Source;
use super::gateway::Gateway;
use super::{auth, wire};
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{blame_credentials, fits};
use crate::cloud::fields::Key;
use crate::cloud::form::Parameters;
use crate::cloud::wire::{Page, all_pages, endless};
use crate::model::{Action, CloudResult, ErrorClass};

pub const INSTANCES_PER_PAGE: usize = 100;
/// The largest page that all the other lists allow.
const PAGE_SIZE: usize = 50;

/// The driver, for the length of one call.
pub struct Client<'a> {
    pub gateway: Gateway<'a>,
    pub source: &'a Source,
    pub keys: &'a CredentialCache<Key>,
    pub denials: &'a Denials,
}

impl Client<'_> {
    pub async fn key(&self) -> CloudResult<Arc<Key>> {
        let grant = auth::grant(self.source, self.gateway).inspect_ok(|_| self.denials.forget());
        self.keys.get(grant.map_err(blame_credentials)).await
    }

    pub async fn send<T: DeserializeOwned>(
        &self,
        action: Action,
        parameters: impl Into<Parameters>,
    ) -> CloudResult<T> {
        let (key, is_fixed) = (self.key().await?, matches!(self.source, Source::Fixed(_)));
        let reply = self.gateway.call(action, parameters.into(), Some(&key));
        reply.await.map_err(|error| {
            if is_fixed || !fits("InvalidSecurityToken* InvalidAccessKeyId*", &error.code) {
                return error;
            }
            self.keys.forget(&key);
            // A key may expire early, in a long queue or by a wrong clock.
            match error.code.ends_with(".Expired") {
                true => error.recast(ErrorClass::Auth, ErrorClass::Busy),
                false => error,
            }
        })
    }

    /// `None` if the credentials may not send the action that `call` sends.
    pub async fn if_permitted<T>(
        &self,
        action: Action,
        call: impl Future<Output = CloudResult<T>>,
    ) -> CloudResult<Option<T>> {
        // Apart, so that a role that cannot be assumed is not taken for a refused action.
        self.key().await?;
        self.denials.if_permitted(action, call).await
    }

    /// ECS gives a caller without permission an empty list. Only a dry run tells the two apart.
    pub async fn check_permission(&self, action: Action) -> CloudResult<()> {
        let passed = self.send::<IgnoredAny>(action, json!({"DryRun": true}));
        passed.await.map(drop).map_err(blame_credentials)
    }

    pub async fn all<T: DeserializeOwned>(
        &self,
        action: Action,
        filter: impl Into<Parameters>,
    ) -> CloudResult<Vec<T>> {
        let filter = filter.into();
        all_pages(action, |cursor| self.page(action, filter.clone(), cursor)).await
    }

    pub async fn page<T: DeserializeOwned>(
        &self,
        action: Action,
        filter: Parameters,
        cursor: Option<String>,
    ) -> CloudResult<Page<T>> {
        let size = match action {
            "DescribeInstances" => INSTANCES_PER_PAGE,
            "DescribeSecurityGroups" => PAGE_SIZE,
            // Those two are losing their page numbers, and the others have no tokens.
            _ => {
                let number = cursor.and_then(|text| text.parse().ok()).unwrap_or(1_usize);
                let parameters = filter.with(json!({"PageSize": PAGE_SIZE, "PageNumber": number}));
                let page: wire::Page<T> = self.send(action, parameters).await?;
                let next = (page.list.items.len() >= PAGE_SIZE).then(|| (number + 1).to_string());
                return Ok((page.list.items, next));
            }
        };
        let parameters = filter.with(json!({"MaxResults": size, "NextToken": cursor}));
        let page: wire::Page<T> = self.send(action, parameters).await?;
        match page.next_token.filter(|next| !next.is_empty()) {
            next @ Some(_) if next == cursor => Err(endless(action)),
            next => Ok((page.list.items, next)),
        }
    }
}
