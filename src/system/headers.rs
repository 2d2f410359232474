//! The HTTP headers that the API server and the clouds have in common.

use std::time::Duration;

use http::HeaderMap;
use http::header::RETRY_AFTER;

/// `Retry-After`, which they all give in seconds. It is cut to what a clock can add.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let seconds: u64 = headers.get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds.min(u32::MAX.into())))
}
