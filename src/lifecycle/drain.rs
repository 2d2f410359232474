//! One Node's drain, as a series of passes with a timer between them. A restart begins with the
//! first pass again.

use std::mem::{Discriminant, discriminant};

use crate::model::{Blocked, DrainPolicy, Time};
use crate::node::{DrainReport, DrainState, NodeRef, name_pods};

/// Pods that are only terminating are an ordinary wait for this many passes.
const QUIET_PASSES: u32 = 3;

#[derive(Debug, Default)]
pub struct Drain {
    pub(super) state: Box<DrainState>,
    /// Those that reached the Node.
    passes: u32,
    /// The kind of the latest report, and how many in a row were of that kind.
    streak: Option<(Discriminant<DrainReport>, u32)>,
    /// How many of the latest passes failed.
    failures: u32,
    in_flight: bool,
    next_pass: Time,
    obstacle: Option<String>,
    /// Since when no pod has been left.
    emptied: Option<Time>,
    /// When the drain ends, unless a pass finds something new.
    ends: Option<Time>,
}

#[derive(Debug, PartialEq)]
pub enum DrainStep {
    Pass(Box<DrainState>),
    Wait(Option<Time>),
    Finished,
    DeadlinePassed,
}

impl Drain {
    pub fn new(node: NodeRef, dry_run: bool) -> Self {
        Self {
            state: Box::new(DrainState::new(node, dry_run)),
            ..Self::default()
        }
    }

    pub fn hear(
        &mut self,
        report: DrainReport,
        state: Box<DrainState>,
        policy: &DrainPolicy,
        now: Time,
    ) {
        if !self.in_flight || (&state.node, state.dry_run) != (self.node(), self.is_dry_run()) {
            return;
        }
        (self.in_flight, self.state) = (false, state);
        if !matches!(report, DrainReport::NotBegun(_)) {
            self.passes = self.passes.saturating_add(1);
            self.failures = match report {
                DrainReport::Failed(_) => self.failures.saturating_add(1),
                _ => 0,
            };
        }
        // Once an obstacle has cleared, the rest of the drain does not pay for its back-off.
        let kind = discriminant(&report);
        let before = self.streak.filter(|(last, _)| *last == kind);
        let streak = before.map_or(1, |(_, streak)| streak.saturating_add(1));
        self.streak = Some((kind, streak));
        let emptied = self.emptied.take().unwrap_or(now);
        (self.obstacle, self.ends) = match report {
            DrainReport::Empty => (None, Some(now)),
            DrainReport::Detaching { may_stay } => {
                self.emptied = Some(emptied);
                let limit = may_stay.then_some(DrainPolicy::VOLUME_WAIT);
                let (wait, name) = (policy.volume_wait.or(limit), &self.node().name);
                let reason = format!("waiting for volumes to detach from Node {name}");
                (Some(reason), wait.map(|wait| emptied + wait))
            }
            DrainReport::Leaving(pods) => ((self.passes > QUIET_PASSES).then_some(pods), None),
            DrainReport::Blocked(reason)
            | DrainReport::Failed(reason)
            | DrainReport::NotBegun(reason) => (Some(reason), None),
        };
        // Volumes detach within seconds of one another, so that wait backs off little.
        let streak = self.emptied.map_or(streak, |_| streak.min(QUIET_PASSES));
        let next_pass = now + policy.retry.spread(streak, &self.node().uid);
        let due = self.state.due.filter(|due| *due > now);
        self.next_pass = due.map_or(next_pass, |due| due.min(next_pass));
    }

    /// Looks sooner after the first evictions, as pods that stop at once hold a rollout up.
    pub fn expedite(&mut self, now: Time) {
        if self.passes <= 2 && self.obstacle.is_none() {
            self.next_pass = now + (self.next_pass - now) / 8;
        }
    }

    /// `started` is what the deadline counts from.
    pub fn advance(&mut self, started: Time, policy: &DrainPolicy, now: Time) -> DrainStep {
        if self.in_flight {
            return DrainStep::Wait(None);
        }
        if self.ends.is_some_and(|ends| ends <= now) {
            return DrainStep::Finished;
        }
        // Even a drain that is past its deadline waits for its turn, and asks the pods to leave once.
        let deadline = policy.deadline.filter(|_| self.passes > 0);
        let deadline = deadline.map(|deadline| started + deadline);
        if deadline.is_some_and(|deadline| deadline <= now) {
            return DrainStep::DeadlinePassed;
        }
        if self.next_pass <= now {
            self.in_flight = true;
            return DrainStep::Pass(self.state.clone());
        }
        let times = [Some(self.next_pass), self.ends, deadline];
        DrainStep::Wait(times.into_iter().flatten().min())
    }

    pub fn node(&self) -> &NodeRef {
        &self.state.node
    }

    pub fn is_dry_run(&self) -> bool {
        self.state.dry_run
    }

    pub fn has_begun(&self) -> bool {
        self.in_flight || self.streak.is_some()
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }

    pub fn has_failed(&self) -> bool {
        self.failures > 0
    }

    pub fn blocked(&self) -> Option<Blocked> {
        Some(Self::blocked_by(self.obstacle.clone()?, self.failures))
    }

    /// One failure may be a lost packet, or a budget's status that is about to change.
    pub fn blocked_by(obstacle: String, failures: u32) -> Blocked {
        match failures {
            0 | 1 => Blocked::Drain(obstacle),
            _ => Blocked::DrainFailed(obstacle),
        }
    }

    /// What a drain that has ended leaves to go down with the VM.
    pub fn leftovers(&self) -> Option<String> {
        let pods = name_pods(&self.state.left);
        let pods = (!pods.is_empty())
            .then(|| format!("pods that came late, came back or never ended ({pods})"));
        let volumes = self.emptied.and(Some("volumes that have not detached"));
        let all = Vec::from_iter(pods.as_deref().into_iter().chain(volumes)).join(", and ");
        (!all.is_empty()).then(|| format!("Node {} goes with {all}", self.node().name))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The drain of a Machine that was deleted at the epoch.
    struct Run {
        drain: Drain,
        policy: DrainPolicy,
        now: Time,
    }

    impl Run {
        fn new(deadline: Option<u32>, volume_wait: Option<u32>) -> Self {
            Self {
                drain: Drain::new(NodeRef::default(), false),
                policy: DrainPolicy {
                    deadline: deadline.map(|seconds| SECOND * seconds),
                    volume_wait: volume_wait.map(|seconds| SECOND * seconds),
                    ..DrainPolicy::default()
                },
                now: Time::EPOCH,
            }
        }

        fn step(&mut self) -> DrainStep {
            self.drain.advance(Time::EPOCH, &self.policy, self.now)
        }

        /// Sleeps through any waits.
        fn next(&mut self) -> DrainStep {
            loop {
                match self.step() {
                    DrainStep::Wait(Some(wake)) => {
                        assert!(wake > self.now, "a timer in the past would spin");
                        self.now = wake;
                    }
                    step => return step,
                }
            }
        }

        fn hear(&mut self, report: DrainReport) {
            self.drain
                .hear(report, Box::default(), &self.policy, self.now);
        }

        /// Returns how long the pass was waited for.
        fn pass(&mut self, report: DrainReport) -> Duration {
            let before = self.now;
            assert_eq!(self.next(), DrainStep::Pass(Box::default()));
            self.hear(report);
            self.now - before
        }
    }

    fn blocked() -> DrainReport {
        DrainReport::Blocked("budget".into())
    }

    fn leaving() -> DrainReport {
        DrainReport::Leaving("pods".into())
    }

    fn not_begun() -> DrainReport {
        DrainReport::NotBegun("turn".into())
    }

    #[test]
    fn f13_refusals_back_off_and_the_drain_ends_soon_after_the_budget_opens() {
        let mut run = Run::new(None, None);
        let mut passes = 0;
        while run.now < Time::EPOCH + Duration::from_mins(30) {
            run.pass(blocked());
            passes += 1;
        }
        assert!((30..50).contains(&passes), "{passes}");
        assert_eq!(run.drain.obstacle(), Some("budget"));
        assert!(run.pass(leaving()) <= run.policy.retry.max);
        assert!(run.pass(DrainReport::Empty) <= run.policy.retry.min);
        assert_eq!(run.step(), DrainStep::Finished);
    }

    #[test]
    fn only_a_fault_that_repeats_is_more_than_a_wait() {
        let mut run = Run::new(None, None);
        let failed = || DrainReport::Failed("fault".into());
        for (report, expected) in [
            (blocked(), Blocked::Drain("budget".into())),
            (blocked(), Blocked::Drain("budget".into())),
            (failed(), Blocked::Drain("fault".into())),
            (failed(), Blocked::DrainFailed("fault".into())),
            (leaving(), Blocked::Drain("pods".into())),
        ] {
            run.pass(report);
            assert_eq!(run.drain.blocked(), Some(expected));
        }
    }

    #[test]
    fn pods_that_are_leaving_are_an_obstacle_only_once_they_linger() {
        let mut run = Run::new(None, None);
        for _ in 0..QUIET_PASSES {
            run.pass(leaving());
            assert_eq!(run.drain.obstacle(), None);
        }
        run.pass(leaving());
        assert_eq!(run.drain.obstacle(), Some("pods"));
    }

    #[test]
    fn a_deadline_does_not_let_a_node_skip_its_turn() {
        let mut run = Run::new(Some(5), None);
        for _ in 0..10 {
            run.pass(not_begun());
        }
        assert!(run.now > Time::EPOCH + SECOND * 5);
        run.pass(blocked());
        assert_eq!(run.step(), DrainStep::DeadlinePassed);
    }

    #[test]
    fn f14_the_wait_for_volumes_ends_at_the_nearer_limit() {
        for (deadline, volume_wait, may_stay, end, seconds) in [
            (None, Some(0), false, DrainStep::Finished, 0),
            (None, Some(45), false, DrainStep::Finished, 45),
            (Some(30), Some(45), false, DrainStep::DeadlinePassed, 30),
            (Some(900), None, false, DrainStep::DeadlinePassed, 900),
            (None, None, true, DrainStep::Finished, 300),
        ] {
            let mut run = Run::new(deadline, volume_wait);
            let last = loop {
                match run.next() {
                    DrainStep::Pass(_) => run.hear(DrainReport::Detaching { may_stay }),
                    last => break last,
                }
            };
            assert_eq!((last, run.now), (end, Time::EPOCH + SECOND * seconds));
        }
    }

    #[test]
    fn a_pass_is_due_when_the_wait_for_a_pod_runs_out() {
        let mut run = Run::new(None, None);
        (0..10).for_each(|_| _ = run.pass(leaving()));
        assert!(matches!(run.next(), DrainStep::Pass(_)));
        let mut state = Box::<DrainState>::default();
        state.due = Some(run.now + SECOND);
        run.drain.hear(leaving(), state, &run.policy, run.now);
        assert_eq!(run.step(), DrainStep::Wait(Some(run.now + SECOND)));
    }

    #[test]
    fn the_report_of_a_pass_over_another_node_is_ignored() {
        let mut run = Run::new(None, None);
        assert!(matches!(run.next(), DrainStep::Pass(_)));
        let other = NodeRef {
            name: "a".into(),
            uid: "earlier".into(),
        };
        let state = Box::new(DrainState::new(other, false));
        run.drain
            .hear(DrainReport::Empty, state, &run.policy, run.now);
        assert_eq!(run.step(), DrainStep::Wait(None));
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_drain_ends_only_when_empty_or_overdue_and_has_one_pass_at_a_time(
            reports in prop::collection::vec(prop::sample::select(vec![blocked(), leaving(), not_begun()]), 0..20),
            deadline in prop::option::of(0..300_u32),
            volume_wait in prop::option::of(0..60_u32),
        ) {
            let mut run = Run::new(deadline, volume_wait);
            let mut reports = reports.into_iter().chain([DrainReport::Empty]);
            let mut asked = false;
            let end = loop {
                match run.next() {
                    DrainStep::Pass(_) => prop_assert_eq!(run.step(), DrainStep::Wait(None)),
                    end => break end,
                }
                let report = reports.next().unwrap();
                asked |= report != not_begun();
                run.hear(report);
            };
            if end == DrainStep::Finished {
                prop_assert_eq!(reports.next(), None);
            } else {
                prop_assert_eq!(end, DrainStep::DeadlinePassed);
                prop_assert!(asked && run.now - Time::EPOCH >= run.policy.deadline.unwrap());
            }
        }
    }
}
