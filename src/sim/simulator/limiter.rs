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
    /// A call takes a token for each VM that it is about, and not just one.
    pub counts_vms: bool,
}

impl Limit {
    /// Over all actions, with a second's worth of burst.
    pub fn per_second(per_second: f64) -> Self {
        Self {
            per_second,
            burst: per_second.max(1.0),
            action: None,
            account: None,
            counts_vms: false,
        }
    }

    fn price(&self, call: &Call) -> f64 {
        if self.counts_vms {
            call.vms as f64
        } else {
            1.0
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
    pub fn admit(&mut self, limits: [&[Limit]; 2], call: &Call) -> Result<(), Duration> {
        let covering = || covering(limits, call);
        for (position, limit) in covering() {
            let missing = limit.price(call) - self.bucket(position, limit, call).tokens;
            if missing > 0.0 {
                let wait = Duration::try_from_secs_f64(missing / limit.per_second);
                return Err(wait.unwrap_or(Duration::from_secs(1)));
            }
        }
        for (position, limit) in covering() {
            self.bucket(position, limit, call).tokens -= limit.price(call);
        }
        Ok(())
    }

    /// The VMs of a call that was admitted and then refused do not count.
    pub fn refund(&mut self, limits: [&[Limit]; 2], call: &Call) {
        for (position, limit) in covering(limits, call).filter(|(_, it)| it.counts_vms) {
            self.bucket(position, limit, call).tokens += limit.price(call);
        }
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

fn covering<'a>(
    limits: [&'a [Limit]; 2],
    call: &'a Call,
) -> impl Iterator<Item = (usize, &'a Limit)> {
    let all = limits.into_iter().flatten().enumerate();
    all.filter(|(_, limit)| limit.covers(call))
}
