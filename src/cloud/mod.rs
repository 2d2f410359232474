//! What every provider shares. A driver makes HTTP calls one at a time, never retries, and knows
//! nothing of Kubernetes. Queueing, batching and caching happen before it, in `dispatch`.

pub mod http;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use url::Url;

pub use self::http::client;
use crate::model::VmSpec;
use crate::model::{
    Action, Call, Cloud, CloudError, Cost, ErrorClass, Launch, LaunchSpec, Reply, Scope, Text, Verb,
};

/// A cloud that drover drives.
pub trait Provider: Sync {
    fn cloud(&self) -> Cloud;

    /// Every action that its driver may send, which are those that a limit may name.
    fn actions(&self) -> &'static [Action];

    /// The keys under `[clouds.<name>]` that only this cloud has.
    fn options(&self) -> &'static [CloudOption] {
        &[]
    }

    /// Makes no call. Credentials that cannot be read are an `Auth` error naming the Secret.
    fn connect(&self, scope: &Scope, context: DriverContext)
    -> Result<Arc<dyn Driver>, CloudError>;
}

pub struct CloudOption {
    pub key: &'static str,
    /// The first is the default.
    pub values: &'static [&'static str],
    #[allow(dead_code, reason = "for the generated reference")]
    pub help: &'static str,
}

#[async_trait]
pub trait Driver: Send + Sync {
    fn cost(&self, verb: Verb) -> Cost;

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> Result<Reply, CloudError>;

    /// Asks whether a create would be accepted, and makes nothing. `spec` is resolved.
    async fn dry_run(
        &self,
        _: &Launch,
        _spec: &LaunchSpec,
        _: &dyn RatePermit,
    ) -> Result<(), CloudError> {
        let message = "this cloud has no dry run, so the permission to create is not checked";
        Err(CloudError::new(
            ErrorClass::Unrecognised,
            NO_DRY_RUN,
            message,
        ))
    }
}

/// The code with which a cloud that has no dry run answers [`Driver::dry_run`].
pub const NO_DRY_RUN: &str = "NoDryRun";

/// The rate limit, as a driver sees it. Every HTTP call, for tokens and look-ups too, sits between
/// `wait` and `report`.
#[async_trait]
pub trait RatePermit: Send + Sync {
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
    /// The cloud's own [keys](Provider::options), where they differ from the default.
    pub options: BTreeMap<&'static str, &'static str>,
}

/// What a driver takes from the process.
#[derive(Clone)]
pub struct DriverContext {
    pub http: reqwest::Client,
    pub timeout: Duration,
    pub settings: Settings,
    /// The environment variables, where credentials come from when no Secret is named.
    pub environment: Arc<BTreeMap<Text, String>>,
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

/// A launch spec in a driver's own type.
pub fn own_spec<T: VmSpec>(spec: &LaunchSpec) -> Result<&T, CloudError> {
    let message = "the launch spec is for another cloud";
    spec.get()
        .ok_or_else(|| CloudError::new(ErrorClass::InvalidConfig, "WrongCloud", message))
}
