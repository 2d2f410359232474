//! The settings that only this simulator has.

use std::time::Duration;

use super::{BIOS_IMAGE, IMAGE, NETWORK, PROJECT};

/// What is particular to Compute Engine. Where the real behaviour is undocumented, both are on
/// offer.
#[derive(Clone, Debug)]
pub struct Options {
    /// The domain of a sovereign cloud, which has no OAuth service.
    pub universe: Option<String>,
    pub projects: Vec<String>,
    /// Names of images and image families, in any project.
    pub images: Vec<String>,
    /// Names of networks and subnetworks, in any project.
    pub networks: Vec<String>,
    /// Resource tags, as `parent/key/value`.
    pub resource_tags: Vec<String>,
    /// Zones and machine types whose inserts are accepted, and then fail for lack of stock.
    pub sold_out: Vec<String>,
    /// Nothing has stock.
    pub all_sold_out: bool,
    /// Zones whose lists of VMs are empty.
    pub unlisted: Vec<String>,
    /// The most VMs that a zone may hold. Further inserts are accepted, and then fail.
    pub quota: Option<usize>,
    /// The regional limit for each GPU type.
    pub gpu_quota: u32,
    /// How long an operation lasts if it fails, or is not about a VM's state.
    pub operation_time: Duration,
    /// For each project and region. Both refill all at once, when a `minute` begins.
    pub reads_per_minute: Option<usize>,
    pub writes_per_minute: Option<usize>,
    pub minute: Duration,
    pub page_size: usize,
    pub token_lifetime: Duration,
    /// Treat every request ID as new.
    pub forget_request_ids: bool,
    /// Lose each operation as soon as it ends.
    pub forget_operations: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            universe: None,
            projects: vec![PROJECT.into()],
            images: vec![IMAGE.into(), BIOS_IMAGE.into()],
            networks: vec![NETWORK.into()],
            resource_tags: Vec::new(),
            sold_out: Vec::new(),
            all_sold_out: false,
            unlisted: Vec::new(),
            quota: None,
            gpu_quota: 8,
            operation_time: Duration::ZERO,
            reads_per_minute: None,
            writes_per_minute: None,
            minute: Duration::from_secs(60),
            page_size: 500,
            token_lifetime: Duration::from_secs(3600),
            forget_request_ids: false,
            forget_operations: false,
        }
    }
}
