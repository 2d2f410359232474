//! The settings that only this simulator has.

use std::time::Duration;

use jiff::SignedDuration;

use super::catalog::Catalog;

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
    /// Nothing has stock.
    pub all_sold_out: bool,
    /// Zones whose instances are shown only when asked for by ID.
    pub unlisted: Vec<String>,
    /// The most instances that may exist at once.
    pub quota: Option<usize>,
    /// How far the cloud's clock is ahead of ours.
    pub clock_skew: SignedDuration,
    /// How long temporary keys last, whatever the caller asks for.
    pub session_lifetime: Option<Duration>,
    /// The one token that `AssumeRoleWithOIDC` accepts; `OIDC_TOKEN` if unset.
    pub oidc_token: Option<String>,
    /// What `AssumeRole` must give as `ExternalId`.
    pub external_id: Option<String>,
}
