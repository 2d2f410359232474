//! When a Machine's reconciler may be stepped, and how far the actor's copy of the Machine can be
//! trusted. Pure.

use crate::k8s::CONFIRMATION;
use crate::model::{Backoff, Meta, Sabotage, Time};

/// How the actor's copy of the Machine stands.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Freshness {
    #[default]
    Current,
    /// It is known to be out of date, so it is read before it is written.
    Stale,
    /// Another may have acted on it unseen, so it is read before anything is decided.
    Unread,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Duty {
    #[default]
    Acting,
    /// The Machine is not ours to change. It is watched and no more, and is taken up afterwards as
    /// it would be after a restart.
    Dormant,
    /// The Machine is gone. The watch can say so before the reply to the write that released it.
    Retired,
}

/// What the Machine job's last holder may have done that the watch has yet to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Takeover {
    Unknown,
    MayHaveWritten,
    Clean,
}

impl Takeover {
    /// `won_at` is the Machines' version when the Lease was won, once known, if there is a Lease.
    /// Only work on a VM that comes or goes could be done twice.
    pub fn of(machine: &Meta, has_vm: bool, won_at: Option<Option<u64>>) -> Self {
        match won_at.filter(|_| machine.deleted.is_some() || !has_vm) {
            _ if Sabotage::StaleTakeover.is_on() => Self::Clean,
            Some(None) => Self::Unknown,
            Some(Some(won_at)) if machine.version <= won_at => Self::MayHaveWritten,
            _ => Self::Clean,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Step,
    Wait,
    /// Withdraw what is open, and wait with a new reconciler.
    Reset,
}

/// The one request that is open, with the copy's version when it was sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Open {
    Read(u64),
    Write(u64),
}

#[derive(Default)]
pub struct State {
    pub copy: Freshness,
    pub duty: Duty,
    pub open: Option<Open>,
    /// This process has had the Machine job for it at some step.
    pub has_taken_over: bool,
    pub confirmed_until: Time,
    pub failures: u32,
    pub retry_at: Time,
}

impl State {
    /// `takeover` is `None` unless the Machine job is new to this Machine.
    /// `owed` is whether an answer of the cloud or of node sync is still to come.
    pub fn admit(&mut self, takeover: Option<Takeover>, covered: bool, owed: bool) -> Next {
        if takeover == Some(Takeover::Unknown) {
            return Next::Wait;
        }
        self.has_taken_over |= takeover.is_some();
        let mut reset = takeover == Some(Takeover::MayHaveWritten);
        if reset {
            self.copy = Freshness::Unread;
        }
        match self.duty {
            Duty::Acting if !covered => (self.duty, reset) = (Duty::Dormant, true),
            // A new reconciler must not hear the answers that the old one was owed.
            Duty::Dormant if covered && !owed => self.duty = Duty::Acting,
            _ => {}
        }
        match (self.duty, self.copy) {
            _ if reset => Next::Reset,
            (Duty::Acting, Freshness::Current | Freshness::Stale) => Next::Step,
            _ => Next::Wait,
        }
    }

    pub fn is_confirmed(&self, now: Time) -> bool {
        let is_recent = now < self.confirmed_until || Sabotage::NoConfirmation.is_on();
        is_recent && self.copy == Freshness::Current
    }

    /// Whether a request is called for, given whether the reconciler wants one.
    pub fn wants_request(&self, asked: bool) -> bool {
        let may_send = self.open.is_none() && self.duty == Duty::Acting;
        may_send && (asked || self.copy != Freshness::Current)
    }

    pub fn outdate(&mut self) {
        if self.copy == Freshness::Current {
            self.copy = Freshness::Stale;
        }
    }

    /// Another has written the Machine.
    pub fn changed(&mut self, now: Time) {
        (self.confirmed_until, self.retry_at) = (self.confirmed_until.min(now), Time::EPOCH);
    }

    /// The open request has brought this version. Returns whether it is to replace our copy.
    pub fn replied(&mut self, ours: &Meta, version: u64, retry: Backoff, now: Time) -> bool {
        let open = self.open.take();
        match open {
            // A write that changed nothing, as of a field that the CRD prunes, would be sent for ever.
            Some(Open::Write(sent)) if sent == version => self.back_off(ours, retry, now),
            Some(Open::Write(_)) => self.failures = 0,
            _ => {}
        }
        // A read may go back, as after a restore of etcd, unless the watch has overtaken it.
        let overtaken =
            !matches!(open, Some(Open::Read(at) | Open::Write(at)) if at == ours.version);
        let was_current = std::mem::take(&mut self.copy) == Freshness::Current;
        let replaces = version >= ours.version || !(was_current || overtaken);
        if replaces {
            self.confirmed_until = now + CONFIRMATION;
        }
        // What the watch has shown since that read was taken for stale, so there is one more.
        if replaces && version < ours.version {
            self.outdate();
        }
        replaces
    }

    /// The open request has failed.
    pub fn failed(&mut self) {
        self.open = None;
        self.outdate();
    }

    pub fn back_off(&mut self, ours: &Meta, retry: Backoff, now: Time) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at = now + retry.spread(self.failures, &ours.uid);
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const NOW: Time = Time::EPOCH;
    const RETRY: Backoff = Backoff {
        min: Duration::from_secs(1),
        max: Duration::from_secs(9),
    };

    fn at(version: u64) -> Meta {
        Meta {
            version,
            ..Meta::default()
        }
    }

    #[test]
    fn a_new_leader_decides_nothing_before_it_has_read_what_the_last_may_have_written() {
        let mut state = State::default();
        assert_eq!(
            state.admit(Some(Takeover::Unknown), true, false),
            Next::Wait
        );
        assert!(!state.has_taken_over && !state.wants_request(false));
        assert_eq!(
            state.admit(Some(Takeover::MayHaveWritten), true, false),
            Next::Reset
        );
        assert!(state.has_taken_over && state.wants_request(false));
        state.failed();
        assert_eq!(state.admit(None, true, false), Next::Wait);
        state.open = Some(Open::Read(4));
        assert!(state.replied(&at(4), 5, RETRY, NOW) && state.is_confirmed(NOW));
        assert_eq!(state.admit(None, true, false), Next::Step);
    }

    #[test]
    fn only_a_machine_in_motion_and_no_newer_than_the_win_is_doubted() {
        for (version, has_vm, won_at, takeover) in [
            (5, false, Some(None), Takeover::Unknown),
            (5, false, Some(Some(5)), Takeover::MayHaveWritten),
            (6, false, Some(Some(5)), Takeover::Clean),
            (5, true, Some(None), Takeover::Clean),
            (5, false, None, Takeover::Clean),
        ] {
            assert_eq!(Takeover::of(&at(version), has_vm, won_at), takeover);
        }
    }

    #[test]
    fn a_machine_that_was_left_out_is_taken_up_once_no_answer_is_owed() {
        let mut state = State::default();
        assert_eq!(state.admit(None, false, true), Next::Reset);
        assert_eq!(state.admit(None, false, false), Next::Wait);
        assert_eq!(state.admit(None, true, true), Next::Wait);
        assert!(!state.wants_request(true));
        assert_eq!(state.admit(None, true, false), Next::Step);
    }

    #[test]
    fn an_older_reply_counts_only_for_a_stale_copy_that_the_watch_has_not_moved() {
        for (copy, ours, replaces) in [
            (Freshness::Stale, 7, true),
            (Freshness::Stale, 8, false),
            (Freshness::Current, 7, false),
        ] {
            let open = Some(Open::Read(7));
            let mut state = State {
                copy,
                open,
                ..State::default()
            };
            assert_eq!(state.replied(&at(ours), 3, RETRY, NOW), replaces);
            assert_eq!(state.wants_request(false), replaces, "one more read");
        }
    }

    #[test]
    fn a_write_that_changes_nothing_backs_off_until_there_is_news() {
        let mut state = State {
            open: Some(Open::Write(7)),
            ..State::default()
        };
        state.replied(&at(7), 7, RETRY, NOW);
        assert!(state.failures == 1 && state.retry_at > NOW);
        state.changed(NOW);
        assert!(state.retry_at <= NOW && !state.is_confirmed(NOW));
    }
}
