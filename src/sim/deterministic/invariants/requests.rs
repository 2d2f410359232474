//! Only the leader asks for changes, and no process exceeds its rates.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::record::Record;
use crate::sim::deterministic::event::Sent;
use crate::sim::deterministic::history::{Action, Edit, Hold};
use crate::sim::deterministic::replicas::LOW_RATE;
use crate::sim::deterministic::report::{Promise, Verdict};

/// A restore can give a Lease back to an earlier holder, and the leader learns so only as it renews.
const LONGEST_LEASE: Duration = Duration::from_secs(137);
/// OpenShift has a Lease for each.
const OTHER_JOBS: [&str; 3] = ["nodelink", "machineset", "healthcheck"];
/// Between the limiter and the network.
const JITTER: Duration = Duration::from_millis(10);

pub fn judge_change(record: &Record, process: &str, sent: Sent) -> Verdict {
    let is_for_vms = |lease: &str| !OTHER_JOBS.iter().any(|job| lease.contains(job));
    let mut held = record
        .holders
        .iter()
        .filter(|(_, it)| it.split('_').any(|part| part == process));
    let leads = held.any(|(lease, _)| sent == Sent::Write || is_for_vms(lease));
    let is_unsure = record.restored >= Some(record.ago(LONGEST_LEASE));
    Promise::OneLeader.is_broken_if(!leads && !is_unsure, || {
        format!("{process} sends a {sent:?}, and holds no Lease")
    })?;
    let stops = |action| {
        action == Action::Hold(Hold::All)
            || (action == Action::Hold(Hold::Creates) && sent == Sent::CloudCreate)
    };
    let is_held =
        record.in_force(record.known(), stops) || record.hibernating.throughout(record.known());
    Promise::HandsOff.is_broken_if(is_held, || {
        format!("{process} sends a {sent:?}, and should stand by")
    })
}

/// By process, and by whether it is the API server's: when its bucket will be full again.
#[derive(Default)]
pub struct Rates(BTreeMap<(Arc<str>, bool), Duration>);

impl Rates {
    pub fn judge(&mut self, record: &Record, process: &Arc<str>, sent: Sent) -> Verdict {
        // A cloud's limit is for each credential and region.
        let adds_scope = |action| {
            matches!(
                action,
                Action::Credentials(_)
                    | Action::Edit {
                        how: Edit::Relocate,
                        ..
                    }
            )
        };
        if sent == Sent::WorkloadWrite
            || (sent != Sent::Write && record.met(Duration::ZERO, adds_scope))
        {
            return Ok(());
        }
        let (interval, burst) = (Duration::from_secs(1) / LOW_RATE.0, LOW_RATE.1);
        let full = self
            .0
            .entry((process.clone(), sent == Sent::Write))
            .or_default();
        *full = record.now.max(*full) + interval;
        // Until a process has signed in, it cannot know which account's limit applies, and its
        // calls may wait a second for that.
        let sign_in = if sent == Sent::Write {
            0
        } else {
            2 + LOW_RATE.0
        };
        let is_over = *full > record.now + interval * (burst + sign_in) + JITTER;
        Promise::Limits.is_broken_if(is_over, || {
            format!("{process} sends a {sent:?} beyond its rate limit")
        })
    }
}
