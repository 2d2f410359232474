//! Signed calls in one region, and their pages.

use std::sync::Arc;

use futures::TryFutureExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::auth;
use super::credentials::Source;
use super::gateway::Gateway;
use super::service::Service;
use super::wire;
use crate::cloud::credential_cache::CredentialCache;
use crate::cloud::denials::Denials;
use crate::cloud::errors::{blame_credentials, fits};
use crate::cloud::fields::Key;
use crate::cloud::form::Parameters;
use crate::cloud::wire::{Page, all_pages, endless};
use crate::model::{Action, CloudResult, ErrorClass};

/// The most values that the filters of one call may have.
pub const MAX_FILTER_VALUES: usize = 200;

/// The driver, for the length of one call.
pub struct Client<'a> {
    pub gateway: Gateway<'a>,
    pub source: &'a Source,
    pub keys: &'a CredentialCache<Key>,
    pub denials: &'a Denials,
}

/// An entry of the parameter `Filter`.
pub fn filter(name: &str, values: impl serde::Serialize) -> Value {
    json!({"Name": name, "Value": values})
}

impl Client<'_> {
    pub async fn key(&self) -> CloudResult<Arc<Key>> {
        let grant = auth::grant(self.source, self.gateway).inspect_ok(|_| self.denials.forget());
        self.keys.get(grant.map_err(blame_credentials)).await
    }

    /// To EC2.
    pub async fn send<T: DeserializeOwned>(
        &self,
        action: Action,
        parameters: impl Into<Parameters>,
    ) -> CloudResult<T> {
        self.send_to(Service::Ec2, action, parameters).await
    }

    pub async fn send_to<T: DeserializeOwned>(
        &self,
        service: Service,
        action: Action,
        parameters: impl Into<Parameters>,
    ) -> CloudResult<T> {
        let (key, is_fixed) = (self.key().await?, matches!(self.source, Source::Fixed(_)));
        let reply = self
            .gateway
            .call((service, action), parameters.into(), Some(&key));
        reply.await.map_err(|error| {
            // A key may expire early, in a long queue or by a wrong clock.
            let has_expired = fits("ExpiredToken* RequestExpired", &error.code);
            if !is_fixed && (has_expired || fits("AuthFailure InvalidClientTokenId", &error.code)) {
                self.keys.forget(&key);
            }
            match has_expired && !is_fixed {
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

    /// All that one of EC2's lists has for these filters.
    pub async fn all<T: DeserializeOwned>(
        &self,
        action: Action,
        filters: &[Value],
    ) -> CloudResult<Vec<T>> {
        all_pages(action, |cursor| {
            self.page(action, json!({"Filter": filters}), cursor)
        })
        .await
    }

    pub async fn page<T: DeserializeOwned>(
        &self,
        action: Action,
        parameters: Value,
        cursor: Option<String>,
    ) -> CloudResult<Page<T>> {
        let parameters = Parameters::from(parameters).with(json!({"NextToken": cursor}));
        let page: wire::Page<T> = self.send(action, parameters).await?;
        match page.next_token.filter(|next| !next.is_empty()) {
            next @ Some(_) if next == cursor => Err(endless(action)),
            next => Ok((page.list.item, next)),
        }
    }
}
