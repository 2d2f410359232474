//! One folder per cloud. A driver makes HTTP calls one at a time, never retries, and knows nothing
//! of Kubernetes. Queueing, batching and caching happen before it, in `dispatch`.

mod alibaba;
pub mod gcp;
pub mod http;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use url::Url;

pub use self::http::client;
use crate::model::{
    Action, Call, Cloud, CloudError, Cost, ErrorClass, Launch, LaunchSpec, Reply, Scope, Text, Verb,
};

#[async_trait]
pub trait Driver: Send + Sync {
    fn cost(&self, verb: Verb) -> Cost;

    async fn call(&self, call: &Call, turn: &dyn Turn) -> Result<Reply, CloudError>;

    /// Asks whether a create would be accepted, and makes nothing. `spec` is resolved.
    async fn rehearse(
        &self,
        _: &Launch,
        _spec: &LaunchSpec,
        _: &dyn Turn,
    ) -> Result<(), CloudError> {
        let message = "this cloud has no dry run, so the permission to create is not checked";
        Err(CloudError::new(
            ErrorClass::Unrecognised,
            NO_DRY_RUN,
            message,
        ))
    }
}

/// The code with which a cloud that has no dry run answers [`Driver::rehearse`].
pub const NO_DRY_RUN: &str = "NoDryRun";

/// The rate limit, as a driver sees it. Every HTTP call, for tokens and look-ups too, sits between
/// `wait` and `report`.
#[async_trait]
pub trait Turn: Send + Sync {
    /// Returns when the call may go. Sign afterwards, as signatures expire.
    async fn wait(&self, action: Action) -> Result<(), CloudError>;

    fn report(&self, action: Action, request_id: Option<&str>, error: Option<&CloudError>);
}

/// How to reach one cloud.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Replaces the vendor's address for every product of the cloud.
    pub endpoint: Option<Url>,
    /// Replaces the token service's address; `endpoint` if unset.
    pub token_endpoint: Option<Url>,
    /// Replaces the metadata service's address; a loopback `endpoint` if unset.
    pub metadata_endpoint: Option<Url>,
    pub signature: Signature,
}

/// How Alibaba calls are signed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Signature {
    #[default]
    V3,
    HmacSha1,
}

/// What a driver takes from the process.
#[derive(Clone)]
pub struct Context {
    pub http: reqwest::Client,
    pub timeout: Duration,
    pub settings: Settings,
    /// The environment variables, where credentials come from when no Secret is named.
    pub environment: Arc<BTreeMap<Text, String>>,
}

/// Makes no call. Credentials that cannot be read are an `Auth` error naming the Secret.
pub fn connect(scope: &Scope, context: Context) -> Result<Arc<dyn Driver>, CloudError> {
    match scope.place.cloud {
        Cloud::Alibaba => Ok(Arc::new(alibaba::Ecs::connect(scope, &context)?)),
        Cloud::Gcp => gcp::connect(scope, context),
    }
}

/// Every action that the cloud's driver may send, which are those that a limit may name.
pub fn actions(cloud: Cloud) -> &'static [Action] {
    match cloud {
        Cloud::Alibaba => alibaba::ACTIONS,
        Cloud::Gcp => gcp::ACTIONS,
    }
}

/// Whether an action changes nothing. One that is not named like a read is taken to be a change.
pub fn is_read(action: Action) -> bool {
    const READS: [&str; 7] = [
        "describe",
        "list",
        "get",
        "assumerole",
        "token",
        "generateaccesstoken",
        "metadata",
    ];
    let verb = action.rsplit('.').next().unwrap_or(action).to_lowercase();
    READS.iter().any(|read| verb.starts_with(read))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn these_are_the_actions_that_change_something() {
        let changes = |cloud| {
            Vec::from_iter(actions(cloud).iter().copied().filter(|it| !is_read(it))).join(" ")
        };
        assert_eq!(
            changes(Cloud::Alibaba),
            "RunInstances StopInstances DeleteInstances TagResources"
        );
        assert_eq!(
            changes(Cloud::Gcp),
            "instances.insert instances.stop instances.delete instances.setLabels instanceGroups.insert \
             instanceGroups.addInstances instanceGroups.removeInstances targetPools.addInstance \
             targetPools.removeInstance regionBackendServices.patch"
        );
    }
}
