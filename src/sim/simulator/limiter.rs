//! The simulated cloud's own rate limits.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Call;

/// A token bucket for each account and region. A refused call takes no token.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub per_second: f64,
    pub burst: f64,
    /// Over all actions if unset.
    pub action: Option<String>,
    /// For every account if unset.
    pub account: Option<String>,
}

impl Limit {
    /// Over all actions, with a second's worth of burst.
    pub fn per_second(per_second: f64) -> Self {
        Self {
            per_second,
            burst: per_second.max(1.0),
            action: None,
            account: None,
        }
    }

    fn covers(&self, call: &Call) -> bool {
        self.action
            .as_ref()
            .is_none_or(|action| *action == call.action)
            && self
                .account
                .as_ref()
                .is_none_or(|account| *account == call.account)
    }
}

#[derive(Default)]
pub(super) struct Limiter(BTreeMap<(usize, String, String), Bucket>);

struct Bucket {
    tokens: f64,
    filled: Instant,
}

impl Limiter {
    /// The error is the time until a token is due.
    pub fn admit(&mut self, limits: &[Limit], call: &Call) -> Result<(), Duration> {
        let covering = || {
            limits
                .iter()
                .enumerate()
                .filter(|(_, limit)| limit.covers(call))
        };
        for (position, limit) in covering() {
            let missing = 1.0 - self.bucket(position, limit, call).tokens;
            if missing > 0.0 {
                let wait = Duration::try_from_secs_f64(missing / limit.per_second);
                return Err(wait.unwrap_or(Duration::from_secs(1)));
            }
        }
        for (position, limit) in covering() {
            self.bucket(position, limit, call).tokens -= 1.0;
        }
        Ok(())
    }

    fn bucket(&mut self, position: usize, limit: &Limit, call: &Call) -> &mut Bucket {
        let key = (position, call.account.clone(), call.region.clone());
        let bucket = self.0.entry(key).or_insert(Bucket {
            tokens: limit.burst,
            filled: call.at,
        });
        let earned = call
            .at
            .saturating_duration_since(bucket.filled)
            .as_secs_f64()
            * limit.per_second;
        bucket.tokens = (bucket.tokens + earned).min(limit.burst);
        bucket.filled = bucket.filled.max(call.at);
        bucket
    }
}
