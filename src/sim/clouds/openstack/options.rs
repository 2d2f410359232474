//! The settings that only this simulator has.

use std::time::Duration;

use smart_default::SmartDefault;

use super::catalog::Catalog;
use super::defaults::{CREDENTIAL_SECRET, PASSWORD};

/// What an operator of OpenStack can choose, and what can go wrong in it.
#[derive(Clone, Debug, SmartDefault)]
pub struct Options {
    pub catalog: Catalog,
    pub quotas: Quotas,
    #[default(PASSWORD.into())]
    pub password: String,
    #[default(CREDENTIAL_SECRET.into())]
    pub credential_secret: String,
    #[default(Duration::from_hours(1))]
    pub token_lifetime: Duration,
    /// What URLs in replies begin with, in place of the host that the request names.
    pub base_url: Option<String>,
    /// Cinder's type in the service catalog. With none, it is not listed.
    #[default(Some("volumev3"))]
    pub volume_service: Option<&'static str>,
    /// Nova's newest microversion is 2 and this.
    #[default(104)]
    pub newest_version: u32,
    /// Of every service.
    #[default(1000)]
    pub page_size: usize,
    /// Nova takes a deleted server as a marker, as it does until it has archived the row.
    pub keeps_markers: bool,
    /// Neutron has `tag-ports-during-bulk-creation`. Without it, a new port's tags are dropped in
    /// silence. `tag-creation`, which it always has, is only about `POST …/tags`.
    #[default(true)]
    pub tags_at_creation: bool,
    #[default(true)]
    pub trunks: bool,
    /// A new floating IP may name its address. By default only an administrator's may.
    pub may_choose_floating_ip: bool,
    /// If set, a deleted server that has run is `SOFT_DELETED` for this long, and keeps its ports.
    pub soft_delete: Option<Duration>,
    /// Zones and flavors whose creates are accepted, and then find no host.
    pub sold_out: Vec<String>,
    /// Nothing finds a host.
    pub all_sold_out: bool,
    /// Every build ends in `ERROR` with this message.
    pub build_fault: Option<String>,
    /// Zones whose cell cannot be reached, so that lists leave out their servers.
    pub unlisted: Vec<String>,
    /// How long a volume takes to make and to delete. If unset, a quarter of what a VM takes.
    pub volume_time: Option<Duration>,
    /// A volume's size is rounded up to a multiple of this, as by some back ends.
    #[default(1)]
    pub volume_step_gib: u64,
    /// New volumes end in `error`.
    pub volumes_fail: bool,
    /// No subnet has an address left.
    pub out_of_addresses: bool,
}

/// For each project and region. By default there are none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quotas {
    pub instances: Option<usize>,
    pub server_groups: Option<usize>,
    pub group_members: Option<usize>,
    pub ports: Option<usize>,
    pub floating_ips: Option<usize>,
    pub volumes: Option<usize>,
}
