//! One folder for each cloud, and the registry. Nothing outside these folders names a cloud.

pub mod alibaba;
pub mod aws;
pub mod azure;
mod entry;
pub mod gcp;
mod metadata;
pub mod openstack;
mod packet;

use std::sync::Arc;

use self::entry::Entry;
pub use self::metadata::Metadata;
use crate::api::{cluster_api, gardener, openshift};
use crate::cloud::{Driver, DriverContext, Provider};
use crate::model::{Cloud, CloudError, CloudResult, ErrorClass, Registered, Scope};

const REGISTRY: &[Entry] = &[
    alibaba::ENTRY,
    aws::ENTRY,
    azure::ENTRY,
    gcp::ENTRY,
    openstack::ENTRY,
    packet::ENTRY,
];

impl cluster_api::Registered for cluster_api::Registry {
    type Provider = gcp::cluster_api::Capg;
}

impl Registered for &'static dyn Provider {
    fn all() -> impl Iterator<Item = Self> {
        REGISTRY.iter().filter_map(|entry| entry.driver)
    }
}

impl Registered for Cloud {
    fn all() -> impl Iterator<Item = Self> {
        <&dyn Provider>::all().map(Provider::cloud)
    }
}

impl Registered for &'static dyn openshift::Provider {
    fn all() -> impl Iterator<Item = Self> {
        REGISTRY.iter().filter_map(|entry| entry.openshift)
    }
}

impl Registered for &'static gardener::Provider {
    fn all() -> impl Iterator<Item = Self> {
        REGISTRY.iter().filter_map(|entry| entry.gardener)
    }
}

/// Whether this cloud is about to take back the VM that drover runs on.
pub async fn has_termination_notice(cloud: Cloud, metadata: &Metadata) -> CloudResult<bool> {
    let is_it = |entry: &&Entry| entry.driver.is_some_and(|it| it.cloud() == cloud);
    match REGISTRY.iter().find(is_it).and_then(|entry| entry.notice) {
        Some(notice) => notice.is_given(metadata).await,
        None => Ok(false),
    }
}

/// The driver for a scope. It makes no call.
pub fn connect(scope: &Scope, context: DriverContext) -> CloudResult<Arc<dyn Driver>> {
    let cloud = scope.place.cloud;
    let message = format!("{cloud} has no driver");
    let unknown = || CloudError::new(ErrorClass::Auth, "NoDriver", message);
    let provider = cloud.provider().ok_or_else(unknown)?;
    provider.connect(scope, context)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn these_are_the_actions_that_change_something() {
        let changes = |provider: &dyn Provider| {
            let all = provider.actions().iter().copied();
            Vec::from_iter(all.filter(|it| !provider.is_read(it))).join(" ")
        };
        assert_eq!(
            changes(&alibaba::Alibaba),
            "RunInstances StopInstances DeleteInstances TagResources"
        );
        assert_eq!(
            changes(&aws::Aws),
            "RunInstances TerminateInstances CreateTags ModifyNetworkInterfaceAttribute \
             AssignIpv6Addresses AllocateHosts ReleaseHosts RegisterTargets DeregisterTargets \
             RegisterInstancesWithLoadBalancer"
        );
        assert_eq!(
            changes(&gcp::Gcp),
            "instances.insert instances.stop instances.delete instances.setLabels instanceGroups.insert \
             instanceGroups.addInstances instanceGroups.removeInstances targetPools.addInstance \
             targetPools.removeInstance regionBackendServices.patch"
        );
    }
}
