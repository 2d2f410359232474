//! What a cloud implements, and what it is given.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use url::Url;

use super::http::{Http, is_loopback};
use crate::model::ErrorClass::{InvalidConfig, Unrecognised};
use crate::model::{
    Action, Call, Cloud, CloudError, CloudResult, Cost, Launch, LaunchSpec, Limits, Registered,
    Reply, Scope, Text, Verb, VmSpec,
};

/// A cloud that drover drives.
pub trait Provider: Sync {
    fn cloud(&self) -> Cloud;

    /// Every action that its driver may send, which are those that a limit may name.
    fn actions(&self) -> &'static [Action];

    /// Whether an action changes nothing, and so may be sent in shadow mode.
    fn is_read(&self, action: Action) -> bool;

    /// Its default rate limits.
    fn limits(&self) -> Limits {
        Limits::default()
    }

    fn ids(&self) -> Ids;

    /// The keys under `[clouds.<name>]` that only this cloud has.
    fn options(&self) -> &'static [CloudOption] {
        &[]
    }

    /// Makes no call. Credentials that cannot be read are an `Auth` error naming the Secret.
    fn connect(&self, scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>>;
}

impl Cloud {
    pub fn provider(self) -> Option<&'static dyn Provider> {
        <&dyn Provider>::all().find(|it| it.cloud() == self)
    }

    pub fn is_read(self, action: Action) -> bool {
        self.provider().is_some_and(|it| it.is_read(action))
    }
}

/// What the IDs of a cloud's accounts and regions look like, to tell a limit that can match none.
pub struct Ids {
    pub is_account: fn(&str) -> bool,
    /// What to write for an account. It follows the word "use".
    pub account: &'static str,
    /// The region that a name is, or that it is a zone of. It goes by the form, as regions are added.
    pub region_of: fn(&str) -> Option<&str>,
    /// An example.
    pub region: &'static str,
}

pub struct CloudOption {
    pub key: &'static str,
    /// The first is the default.
    pub values: &'static [&'static str],
    /// For the generated reference, which a test writes and checks.
    #[allow(dead_code)]
    pub help: &'static str,
}

#[async_trait]
pub trait Driver: Send + Sync {
    fn cost(&self, verb: Verb) -> Cost;

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> CloudResult<Reply>;

    /// Asks whether a create of this resolved spec would be accepted, and makes nothing.
    async fn dry_run(&self, _: &Launch, _: &LaunchSpec, _: &dyn RatePermit) -> CloudResult<()> {
        let message = "this cloud has no dry run, so the permission to create is not checked";
        Err(CloudError::new(Unrecognised, NO_DRY_RUN, message))
    }
}

/// The code with which a cloud that has no dry run answers [`Driver::dry_run`].
pub const NO_DRY_RUN: &str = "NoDryRun";

/// The rate limit. The transport puts every HTTP call, for tokens too, between `wait` and `report`.
#[async_trait]
pub trait RatePermit: Send + Sync {
    /// Returns when the call may go.
    async fn wait(&self, action: Action) -> CloudResult<()>;

    fn report(&self, action: Action, request_id: Option<&str>, error: Option<&CloudError>);

    /// The cloud says that it will take only so many more calls of this action, or of this
    /// [group](Limits::groups) of actions, before its bucket is empty.
    fn remaining(&self, _limit: Action, _calls: u32) {}
}

/// How to reach one cloud.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// Replaces the vendor's address for every product of the cloud.
    pub endpoint: Option<Url>,
    pub token_endpoint: Option<Url>,
    pub metadata_endpoint: Option<Url>,
    /// The cloud's own [keys](Provider::options), where they differ from the default.
    pub options: BTreeMap<&'static str, &'static str>,
}

impl Settings {
    /// What replaces the vendor's token service.
    pub fn token_service(&self) -> Option<&Url> {
        self.token_endpoint.as_ref().or(self.endpoint.as_ref())
    }

    /// What replaces the instance metadata service. Only a simulator on loopback stands for both.
    pub fn metadata_service(&self) -> Option<&Url> {
        let simulator = self.endpoint.as_ref().filter(|url| is_loopback(url));
        self.metadata_endpoint.as_ref().or(simulator)
    }
}

/// What a driver takes from the process.
#[derive(Clone)]
pub struct DriverContext {
    pub http: Http,
    pub timeout: Duration,
    pub settings: Settings,
    /// The environment variables, where credentials come from when no Secret is named.
    pub environment: Arc<BTreeMap<Text, String>>,
}

/// A launch spec in a driver's own type.
pub fn own_spec<T: VmSpec>(spec: &LaunchSpec) -> CloudResult<&T> {
    let message = "the launch spec is for another cloud";
    let foreign = || CloudError::new(InvalidConfig, "WrongCloud", message);
    spec.get().ok_or_else(foreign)
}
