//! The settings that only this simulator has.

use std::time::Duration;

use smart_default::SmartDefault;

use super::defaults::*;

/// Where the real behaviour is undocumented, both are on offer.
#[derive(Clone, Debug, SmartDefault)]
pub struct Options {
    #[default(names(&[GROUP, NETWORK_GROUP]))]
    pub groups: Vec<String>,
    /// Names of images, in any gallery, and of marketplace offers.
    #[default(names(&[IMAGE, ARM_IMAGE, OFFER_WITH_PLAN, "aro4"]))]
    pub images: Vec<String>,
    /// Names of virtual networks, subnets, security groups and load balancers, in any group.
    #[default(names(&[
        VNET, SUBNET, DUAL_STACK_SUBNET, SECURITY_GROUP, APPLICATION_GROUP,
        PUBLIC_BALANCER, INTERNAL_BALANCER, DUAL_STACK_BALANCER,
    ]))]
    pub networks: Vec<String>,
    /// Zones and sizes whose VMs are accepted, and then fail for lack of stock.
    pub sold_out: Vec<String>,
    /// Nothing has stock.
    pub all_sold_out: bool,
    /// Sizes that are refused at once, with `SkuNotAvailable`.
    pub restricted: Vec<String>,
    /// The most VMs that a location may hold.
    pub quota: Option<usize>,
    /// So many writes of interfaces from now on are accepted, and then fail.
    pub failing_interfaces: usize,
    /// Zones whose VMs are shown only when asked for by name.
    pub unlisted: Vec<String>,
    /// How long an interface cannot be deleted after its VM's create has failed.
    #[default(Duration::from_secs(180))]
    pub reservation: Duration,
    /// How long it takes to write or delete an interface, address or disk. If unset, a twentieth of
    /// a VM's boot or deletion.
    pub part_time: Option<Duration>,
    /// How far Resource Graph is behind. If unset, by the read lag.
    pub graph_lag: Option<Duration>,
    /// An operation that begins is never shown to end.
    pub operations_stick: bool,
    pub ignore_if_none_match: bool,
    /// Enforce the limits on the calls about one VM or one operation.
    #[default(true)]
    pub limit_each_resource: bool,
    #[default(50)]
    pub page_size: usize,
    #[default(1000)]
    pub graph_page_size: usize,
    /// Every list begins with a page that has nothing but a link.
    pub empty_first_page: bool,
    #[default(Duration::from_secs(3599))]
    pub token_lifetime: Duration,
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

pub fn has(names: &[String], name: &str) -> bool {
    names.iter().any(|it| it.eq_ignore_ascii_case(name))
}
