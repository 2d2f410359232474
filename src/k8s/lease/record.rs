//! What a Lease says, and what to write in it. Like client-go, it trusts no other host's clock: a
//! Lease has run out when it has been seen unchanged for its whole duration.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use tokio::time::Instant;

/// Begins the identity of every drover.
pub const PREFIX: &str = "drover_";
/// Left by a leader that stops. A Go controller waits for it to run out, and a drover does not.
pub const SUCCESSOR: &str = "drover_successor";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Nobody,
    Me,
    Drover(String),
    Foreign(String),
}

/// A Lease's record, and since when it has read so.
pub struct Sighting {
    spec: LeaseSpec,
    since: Instant,
}

impl Sighting {
    pub fn after(before: Option<Self>, spec: LeaseSpec, now: Instant) -> Self {
        let unchanged = before.filter(|before| before.spec == spec);
        unchanged.unwrap_or(Self { spec, since: now })
    }

    /// What stands in for the Lease once it is deleted. Another holder does not know of that yet.
    pub fn remains(&self, me: &str) -> Option<LeaseSpec> {
        (identity(&self.spec) != me).then(|| LeaseSpec {
            renew_time: None,
            ..self.spec.clone()
        })
    }

    /// When it runs out. `usual` is the duration of a Lease that states none.
    pub fn expiry(&self, usual: Duration) -> Instant {
        let stated = self.spec.lease_duration_seconds;
        let stated = stated.and_then(|seconds| u64::try_from(seconds).ok());
        self.since + stated.map_or(usual, Duration::from_secs)
    }

    pub fn holder(&self, me: &str, usual: Duration, now: Instant) -> Holder {
        let expired = now >= self.expiry(usual);
        match identity(&self.spec) {
            name if name == me => Holder::Me,
            "" | SUCCESSOR => Holder::Nobody,
            _ if expired => Holder::Nobody,
            name if name.starts_with(PREFIX) => Holder::Drover(name.to_owned()),
            name => Holder::Foreign(name.to_owned()),
        }
    }
}

pub fn identity(spec: &LeaseSpec) -> &str {
    spec.holder_identity.as_deref().unwrap_or_default()
}

/// The record that gives the Lease to `holder`, or renews it.
pub fn held_by(holder: &str, old: LeaseSpec, duration: Duration, now: MicroTime) -> LeaseSpec {
    let passes = identity(&old) != holder;
    let counts = passes && old.holder_identity.is_some() && identity(&old) != SUCCESSOR;
    let transitions = old.lease_transitions.unwrap_or_default();
    LeaseSpec {
        holder_identity: Some(holder.to_owned()),
        lease_duration_seconds: Some(duration.as_secs_f64().ceil() as i32),
        acquire_time: old.acquire_time.filter(|_| !passes).or(Some(now.clone())),
        renew_time: Some(now),
        lease_transitions: Some(transitions.saturating_add(counts.into())),
        ..old
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn record(holder: &str, seconds: u32, renewed: i64) -> LeaseSpec {
        let now = serde_json::json!(format!("2001-01-01T00:00:{renewed:02}.000000Z"));
        let now = serde_json::from_value(now).unwrap();
        held_by(holder, LeaseSpec::default(), SECOND * seconds, now)
    }

    #[test]
    fn a_lease_runs_out_by_its_own_duration_and_our_clock() {
        let start = Instant::now();
        let at = |seconds: u32| start + SECOND * seconds;
        let go = Holder::Foreign("go".into());
        let seen = Sighting::after(None, record("go", 120, 0), start);
        let seen = Sighting::after(Some(seen), record("go", 120, 0), at(100));
        assert_eq!(seen.holder("drover_a", SECOND, at(119)), go);
        assert_eq!(seen.holder("drover_a", SECOND, at(120)), Holder::Nobody);
        let renewed = Sighting::after(Some(seen), record("go", 120, 1), at(119));
        assert_eq!(renewed.holder("drover_a", SECOND, at(238)), go);
    }

    #[test]
    fn a_deleted_lease_stays_its_holders_for_one_duration() {
        let start = Instant::now();
        let mut seen = Sighting::after(None, record("go", 15, 0), start);
        let go = || Holder::Foreign("go".into());
        for (seconds, holder) in [(2, go()), (16, go()), (17, Holder::Nobody)] {
            let (now, remains) = (start + SECOND * seconds, seen.remains("drover_a").unwrap());
            seen = Sighting::after(Some(seen), remains, now);
            assert_eq!(seen.holder("drover_a", SECOND, now), holder);
        }
        assert_eq!(seen.remains("go"), None);
    }

    #[test]
    fn a_released_or_handed_over_lease_is_free_at_once() {
        let now = Instant::now();
        for (name, holder) in [
            ("", Holder::Nobody),
            (SUCCESSOR, Holder::Nobody),
            ("drover_a", Holder::Me),
            ("drover_b", Holder::Drover("drover_b".into())),
        ] {
            let seen = Sighting::after(None, record(name, 15, 0), now);
            assert_eq!(seen.holder("drover_a", SECOND, now), holder);
        }
    }
}
