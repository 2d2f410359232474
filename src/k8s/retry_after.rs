//! The API server's `Retry-After`: how long it wants to be left alone.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::response::Parts;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::system::headers::retry_after;

/// Twice the most that an API server asks for, so that no proxy can stop drover for long.
const LONGEST: Duration = Duration::from_secs(64);

/// Shared by its clones.
#[derive(Clone, Default)]
pub struct RetryAfter(Arc<Mutex<Option<Instant>>>);

impl RetryAfter {
    pub fn note(&self, reply: &Parts) {
        if let Some(wait) = asked_for(reply) {
            let mut until = self.0.lock();
            *until = until.max(Some(Instant::now() + wait));
        }
    }

    pub async fn wait(&self) {
        while let Some(until) = self.pending() {
            sleep_until(until).await;
        }
    }

    pub fn pending(&self) -> Option<Instant> {
        self.0.lock().filter(|until| *until > Instant::now())
    }
}

/// As in client-go: whole seconds, on a 429 or a server error.
fn asked_for(reply: &Parts) -> Option<Duration> {
    let counts = reply.status == StatusCode::TOO_MANY_REQUESTS || reply.status.is_server_error();
    counts.then_some(retry_after(&reply.headers)?.min(LONGEST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_longest_wait_asked_for_is_kept_within_a_bound() {
        for (replies, seconds) in [
            (&[(429, "3")][..], 3),
            (&[(503, "8"), (429, "1")], 8),
            (&[(429, "18446744073709551615")], 64),
            (&[(403, "3"), (429, "-1"), (429, "soon")], 0),
        ] {
            let (retry_after, began) = (RetryAfter::default(), Instant::now());
            for &(status, value) in replies {
                let reply = http::Response::builder().status(status);
                let reply = reply.header("retry-after", value).body(()).unwrap();
                retry_after.note(&reply.into_parts().0);
            }
            retry_after.wait().await;
            assert_eq!(began.elapsed().as_secs(), seconds, "{replies:?}");
        }
    }
}
