//! A simulated Alibaba Cloud: ECS, VPC, STS, Resource Manager and instance metadata on one port.
//! It shares no code with the driver, so that each checks the other.

mod catalog;
mod change;
mod describe;
mod identity;
mod metadata;
mod parameters;
mod run;
mod service;
mod signature;
#[cfg(test)]
mod tests;

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use jiff::SignedDuration;

pub use self::catalog::{Catalog, Image, ResourceGroup, SecurityGroup, VSwitch};
pub use self::identity::AccessKey;
use self::service::Service;
use crate::sim::cloud::{Core, Handler, Server, Settings, Vm};

// What every simulator starts with. Each account and region has the same catalog.
pub const ACCOUNT: &str = "1000000000000001";
pub const KEY_ID: &str = "LTAIsimulated";
pub const KEY_SECRET: &str = "simulated-secret";
pub const REGION: &str = "cn-hangzhou";
/// The zone of [`VSWITCH`] in [`REGION`].
pub const ZONE: &str = "cn-hangzhou-a";
pub const IMAGE: &str = "m-sim";
pub const VPC: &str = "vpc-sim";
/// `vsw-sim-b` and `vsw-sim-c` exist too. Each is tagged `Name` with its ID.
pub const VSWITCH: &str = "vsw-sim-a";
/// Tagged `Name` with its ID.
pub const SECURITY_GROUP: &str = "sg-sim";
pub const RESOURCE_GROUP: &str = "rg-sim";
pub const RESOURCE_GROUP_NAME: &str = "sim";
pub const INSTANCE_TYPE: &str = "ecs.g6.large";
/// The RAM role that the metadata service hands out.
pub const ROLE: &str = "sim";
pub const ROLE_ARN: &str = "acs:ram::1000000000000001:role/sim";
pub const OIDC_PROVIDER_ARN: &str = "acs:ram::1000000000000001:oidc-provider/sim";
pub const OIDC_TOKEN: &str = "simulated-oidc-token";

/// What is particular to ECS. Where the real behaviour is undocumented, both are on offer.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub catalog: Catalog,
    /// Treat every client token as new.
    pub forget_tokens: bool,
    /// Refuse a tag filter with over 1,000 matches, rather than cut it off.
    pub refuse_wide_tag_filters: bool,
    /// A delete or tag batch that fails still takes effect on its good members.
    pub partial_batches: bool,
    /// Zones and instance types that have no stock.
    pub sold_out: Vec<String>,
    /// Zones whose instances are shown only when asked for by ID.
    pub unlisted: Vec<String>,
    /// The most instances that may exist at once.
    pub quota: Option<usize>,
    /// How far the cloud's clock is ahead of ours.
    pub clock_skew: SignedDuration,
    /// How long temporary keys last, whatever the caller asks for.
    pub session_lifetime: Option<Duration>,
    /// The one token that `AssumeRoleWithOIDC` accepts; [`OIDC_TOKEN`] if unset.
    pub oidc_token: Option<String>,
    /// What `AssumeRole` must give as `ExternalId`.
    pub external_id: Option<String>,
}

/// A running simulator, which stops when dropped. It dereferences to its [`Core`].
pub struct Ecs {
    service: Arc<Service>,
    server: Server,
}

impl Ecs {
    /// Must be called within a tokio runtime.
    pub fn start(settings: Settings) -> io::Result<Self> {
        let service = Arc::new(Service::new(settings));
        let server = Server::start(service.clone())?;
        Ok(Self { service, server })
    }

    /// The address of every product, such as `http://127.0.0.1:9000`.
    pub fn endpoint(&self) -> String {
        self.server.endpoint()
    }

    pub fn core(&self) -> &Core {
        &self.service.core
    }

    pub fn handler(&self) -> Arc<dyn Handler> {
        self.service.clone()
    }

    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service.state.lock().options);
    }

    /// Adds a key, or replaces the one with its ID. An account exists as soon as it has a key.
    pub fn add_key(&self, key: AccessKey) {
        self.service.state.lock().keys.add(key);
    }

    pub fn revoke_key(&self, id: &str) {
        self.service.state.lock().keys.revoke(id);
    }

    /// The `credentials` file for the first key.
    pub fn credentials(&self) -> String {
        AccessKey::new(KEY_ID, KEY_SECRET, ACCOUNT).credentials()
    }
}

impl Deref for Ecs {
    type Target = Core;

    fn deref(&self) -> &Core {
        self.core()
    }
}

/// An instance in the first account, region and network, to tag and then [`Core::plant`].
pub fn instance(name: &str) -> Vm {
    let parameters = serde_json::json!({
        "ImageId": IMAGE,
        "VpcId": VPC,
        "VSwitchId": VSWITCH,
        "SecurityGroupId": SECURITY_GROUP,
        "ResourceGroupId": RESOURCE_GROUP,
    });
    Vm {
        zone: ZONE.into(),
        instance_type: INSTANCE_TYPE.into(),
        parameters: Arc::new(parameters),
        ..instance_in(ACCOUNT, REGION, name)
    }
}

/// `iZabcZ` for `i-abc`, in the lower case in which a kubelet reports it.
pub fn default_host_name(id: &str) -> String {
    format!("iz{}z", id.trim_start_matches("i-"))
}

/// A bare instance with an ID and a provider ID in the forms of ECS.
pub fn instance_in(account: &str, region: &str, name: &str) -> Vm {
    let vm = Vm::new(account, region, name);
    let id = format!("i-sim{:017x}", vm.serial);
    Vm {
        provider_id: format!("alicloud://{region}.{id}"),
        id,
        ..vm
    }
}
