//! The settings that only this simulator has.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Zones and instance types that have no stock.
    pub sold_out: Vec<String>,
    pub all_sold_out: bool,
    /// The most instances that may exist at once. A launch gets as many as fit.
    pub quota: Option<usize>,
    /// So many launches from now on succeed, and their instances then die for lack of capacity.
    pub doomed: usize,
    /// Zones whose instances are shown only when asked for by ID.
    pub unlisted: Vec<String>,
    /// The `domain-name` of the VPC's DHCP options; the region's if unset.
    pub domain_name: Option<String>,
    /// How long temporary keys last.
    pub session_lifetime: Option<Duration>,
    /// More IDs of images, subnets and groups, and more names of the first subnet and group.
    pub aliases: Vec<String>,
}
