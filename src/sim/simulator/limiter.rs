//! The simulated cloud's own rate limits. Times count from when the cloud was started.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::Call;

const SECOND: Duration = Duration::from_secs(1);

/// A token bucket or a fixed window, for each account and region. A refused call takes no token.
#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    pub per_second: f64,
    /// The size of the bucket. A window has none.
    pub burst: f64,
    /// If set, all of a window's tokens come at its start, and those left at its end are lost.
    pub window: Option<Duration>,
    /// Over all actions if unset.
    pub action: Option<String>,
    /// If there are any, these actions share the limit, and `action` is the name of their group.
    pub members: Vec<String>,
    /// For every account if unset.
    pub account: Option<String>,
    /// A call takes a token for each VM that it is about, and not just one.
    pub counts_vms: bool,
    /// The share of the rate, from 0 to 1, that another client takes. It takes it all at once, at
    /// the start of each window or else of each second, and is never refused.
    pub other_client: f64,
    /// From each of these times on, which must rise, the rate beside it stands for `per_second`.
    pub changes: Vec<(Duration, f64)>,
}

impl Limit {
    /// A token bucket over all actions, with a second's worth of burst.
    pub fn per_second(per_second: f64) -> Self {
        Self {
            per_second,
            burst: per_second.max(1.0),
            window: None,
            action: None,
            members: Vec::new(),
            account: None,
            counts_vms: false,
            other_client: 0.0,
            changes: Vec::new(),
        }
    }

    /// How many calls it allowed drover between two readings of [`Core::age`](super::Core::age).
    /// A bucket is taken to be full at first. A window counts by the part of it that lies in the
    /// span, so a client that is early in each can use more than this.
    pub fn allowance(&self, from: Duration, to: Duration) -> f64 {
        let saved = self.fixed_window().map_or(self.burst, |_| 0.0);
        saved + self.earned(from, to) * (1.0 - self.other_client)
    }

    pub fn counts(&self, action: &str) -> bool {
        match self.members.as_slice() {
            [] => self.action.as_ref().is_none_or(|it| it == action),
            members => members.iter().any(|it| it == action),
        }
    }

    fn fixed_window(&self) -> Option<Duration> {
        self.window.filter(|length| !length.is_zero())
    }

    /// The tokens of a span, for all clients together.
    fn earned(&self, from: Duration, to: Duration) -> f64 {
        let (mut since, mut rate, mut tokens) = (from, self.per_second, 0.0);
        for &(at, next) in self.changes.iter().take_while(|(at, _)| *at < to) {
            tokens += rate * at.saturating_sub(since).as_secs_f64();
            (since, rate) = (since.max(at), next);
        }
        tokens + rate * to.saturating_sub(since).as_secs_f64()
    }

    /// What `bucket` holds at `now`.
    fn level(&self, bucket: Option<Bucket>, now: Duration) -> f64 {
        if let Some(length) = self.fixed_window() {
            let start = start_of(length, now);
            let current = bucket.filter(|it| it.filled >= start);
            return current.map_or_else(|| self.allowance(start, start + length), |it| it.tokens);
        }
        let (mut tokens, mut filled) =
            bucket.map_or((self.burst, now), |it| (it.tokens, it.filled));
        let refill = |tokens: f64, from, to| (tokens + self.earned(from, to)).min(self.burst);
        while self.other_client > 0.0 && filled < start_of(SECOND, now) {
            let next = start_of(SECOND, filled) + SECOND;
            let taken = self.other_client * self.earned(next, next + SECOND);
            (tokens, filled) = (refill(tokens, filled, next) - taken, next);
        }
        refill(tokens, filled, now)
    }

    /// How long until so many more tokens are due.
    fn wait(&self, missing: f64, now: Duration) -> Duration {
        match self.fixed_window() {
            Some(length) => start_of(length, now) + length - now,
            None => Duration::try_from_secs_f64(missing / self.earned(now, now + SECOND))
                .unwrap_or(SECOND),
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
        self.counts(&call.action)
            && self
                .account
                .as_ref()
                .is_none_or(|account| *account == call.account)
    }
}

/// When the period of this length began that `now` lies in.
fn start_of(length: Duration, now: Duration) -> Duration {
    now - Duration::from_nanos((now.as_nanos() % length.as_nanos()) as u64)
}

pub(super) struct Limiter {
    pub started: Instant,
    buckets: BTreeMap<(usize, String, String), Bucket>,
}

#[derive(Clone, Copy)]
struct Bucket {
    tokens: f64,
    filled: Duration,
}

impl Limiter {
    pub fn new() -> Self {
        Self {
            started: Instant::now(),
            buckets: BTreeMap::new(),
        }
    }

    /// The error is the time until a token is due.
    pub fn admit(&mut self, limits: [&[Limit]; 2], call: &Call) -> Result<(), Duration> {
        let covering = || covering(limits, call);
        for (position, limit) in covering() {
            let bucket = self.bucket(position, limit, call);
            let missing = limit.price(call) - bucket.tokens;
            if missing > 0.0 {
                return Err(limit.wait(missing, bucket.filled));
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

    /// The calls that are left of each named limit that covers `call`.
    pub fn remaining(&mut self, limits: [&[Limit]; 2], call: &Call) -> Vec<(String, u32)> {
        let left = |(position, limit): (usize, &Limit)| {
            let tokens = self.bucket(position, limit, call).tokens;
            Some((limit.action.clone()?, tokens as u32))
        };
        covering(limits, call).filter_map(left).collect()
    }

    fn bucket(&mut self, position: usize, limit: &Limit, call: &Call) -> &mut Bucket {
        let key = (position, call.account.clone(), call.region.clone());
        let old = self.buckets.get(&key).copied();
        let now = call.at.saturating_duration_since(self.started);
        let filled = old.map_or(now, |it| it.filled.max(now));
        let tokens = limit.level(old, filled);
        let entry = self.buckets.entry(key);
        entry.insert_entry(Bucket { tokens, filled }).into_mut()
    }
}

fn covering<'a>(
    limits: [&'a [Limit]; 2],
    call: &'a Call,
) -> impl Iterator<Item = (usize, &'a Limit)> {
    let all = limits.into_iter().flatten().enumerate();
    all.filter(|(_, limit)| limit.covers(call))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many calls pass in each of `seconds`, of one that is made every millisecond.
    fn passed(limit: &Limit, seconds: u32) -> Vec<usize> {
        let (mut limiter, limits) = (Limiter::new(), [limit.clone()]);
        let mut call = Call::new("Run", "account", "region", Default::default());
        let mut passes = |millis: u32| {
            call.at = limiter.started + Duration::from_millis(millis.into());
            limiter.admit([&limits, &[]], &call).is_ok()
        };
        let second = |at| (0..1000).filter(|it| passes(at * 1000 + it)).count();
        (0..seconds).map(second).collect()
    }

    #[test]
    fn a_window_has_all_its_tokens_at_its_start() {
        let limit = Limit {
            window: Some(3 * SECOND),
            ..Limit::per_second(20.0)
        };
        assert_eq!(passed(&limit, 6), [60, 0, 0, 60, 0, 0]);
        assert_eq!(limit.wait(1.0, 4 * SECOND), 2 * SECOND);
    }

    #[test]
    fn the_allowance_is_what_a_client_gets_that_never_rests() {
        for (window, expected) in [(None, 320.0), (Some(5 * SECOND), 300.0)] {
            let limit = Limit {
                window,
                other_client: 0.25,
                changes: vec![(10 * SECOND, 4.0), (20 * SECOND, 16.0)],
                ..Limit::per_second(20.0)
            };
            assert_eq!(limit.allowance(Duration::ZERO, 30 * SECOND), expected);
            // The other client's first second has passed when a bucket is first used.
            let passed = passed(&limit, 30).iter().sum::<usize>() as f64;
            assert!((expected..expected + 5.0).contains(&passed), "{passed}");
        }
    }

    #[test]
    fn the_actions_of_a_group_share_its_bucket() {
        let limits = [Limit {
            action: Some("reads".into()),
            members: vec!["get".into(), "list".into()],
            burst: 2.0,
            ..Limit::per_second(0.001)
        }];
        let (mut limiter, limits) = (Limiter::new(), [&limits[..], &[]]);
        let call = |action| Call::new(action, "", "", Default::default());
        assert!(limiter.admit(limits, &call("get")).is_ok());
        let left = limiter.remaining(limits, &call("list"));
        assert_eq!(left, [("reads".into(), 1)]);
        let admitted = ["list", "get", "put"].map(|it| limiter.admit(limits, &call(it)).is_ok());
        assert_eq!(admitted, [true, false, true]);
    }
}
