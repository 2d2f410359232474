//! One Node's drain, as a series of passes with a timer between them. Only its end is stored on
//! the Machine; a restart begins with the first pass again.

use std::mem::{Discriminant, discriminant};

use crate::model::{DrainPolicy, Time};
use crate::node::{DrainReport, LinkedNode};

/// Pods that are only terminating are an ordinary wait for this many passes.
const QUIET_PASSES: u32 = 3;

#[derive(Debug, Default)]
pub struct Drain {
    /// Those that reached the Node.
    passes: u32,
    /// The kind of the latest report, and how many in a row were of that kind.
    streak: Option<(Discriminant<DrainReport>, u32)>,
    in_flight: bool,
    next_pass: Time,
    obstacle: Option<String>,
    emptied: Option<Time>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum DrainStep {
    Pass,
    Wait(Option<Time>),
    Finished,
    DeadlinePassed,
}

impl Drain {
    pub fn hear(&mut self, report: DrainReport, policy: &DrainPolicy, uid: &str, now: Time) {
        self.in_flight = false;
        if !matches!(report, DrainReport::NotBegun(_)) {
            self.passes = self.passes.saturating_add(1);
        }
        // Once an obstacle has cleared, the rest of the drain does not pay for its back-off.
        let kind = discriminant(&report);
        let before = self.streak.filter(|(last, _)| *last == kind);
        let streak = before.map_or(1, |(_, streak)| streak.saturating_add(1));
        self.streak = Some((kind, streak));
        self.next_pass = now + policy.retry.spread(streak, uid);
        self.emptied = (report == DrainReport::Empty).then_some(now);
        self.obstacle = match report {
            DrainReport::Empty => None,
            DrainReport::Leaving(pods) => (self.passes > QUIET_PASSES).then_some(pods),
            DrainReport::Blocked(reason) | DrainReport::NotBegun(reason) => Some(reason),
        };
    }

    pub fn advance(
        &mut self,
        node: &LinkedNode,
        deleted: Time,
        policy: &DrainPolicy,
        now: Time,
    ) -> DrainStep {
        // Even a drain that is past its deadline waits for its turn, and asks the pods to leave once.
        let deadline = policy.deadline.filter(|_| self.passes > 0);
        let deadline = deadline.map(|deadline| deleted + deadline);
        let wake = match (self.emptied, policy.volume_wait) {
            (Some(emptied), Some(wait)) if node.holds_volumes && now < emptied + wait => {
                self.obstacle = Some(format!(
                    "waiting for volumes to detach from Node {}",
                    node.name
                ));
                Some(emptied + wait)
            }
            (Some(_), _) => return DrainStep::Finished,
            (None, _) if self.in_flight => return DrainStep::Wait(None),
            (None, _) => Some(self.next_pass),
        };
        if deadline.is_some_and(|deadline| deadline <= now) {
            return DrainStep::DeadlinePassed;
        }
        if self.emptied.is_none() && self.next_pass <= now {
            self.in_flight = true;
            return DrainStep::Pass;
        }
        DrainStep::Wait(Time::earliest(wake, deadline))
    }

    pub fn has_begun(&self) -> bool {
        self.in_flight || self.streak.is_some()
    }

    pub fn obstacle(&self) -> Option<&str> {
        self.obstacle.as_deref()
    }
}

/// When a drain's time limit starts. Time on hold or in line does not count, or a Node would be
/// forced the moment that its turn came.
#[derive(Debug, Default)]
pub struct Countdown {
    paused: bool,
    resumed: Time,
}

impl Countdown {
    pub fn pause(&mut self) {
        self.paused = true;
    }

    pub fn start(&mut self, deleted: Time, now: Time) -> Time {
        if std::mem::take(&mut self.paused) {
            self.resumed = now;
        }
        deleted.max(self.resumed)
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
        node: LinkedNode,
        policy: DrainPolicy,
        now: Time,
    }

    impl Run {
        fn new(deadline: Option<u32>, volume_wait: Option<u32>) -> Self {
            Self {
                drain: Drain::default(),
                node: crate::node::Node::default().linked(),
                policy: DrainPolicy {
                    deadline: deadline.map(|seconds| SECOND * seconds),
                    volume_wait: volume_wait.map(|seconds| SECOND * seconds),
                    ..DrainPolicy::default()
                },
                now: Time::EPOCH,
            }
        }

        fn step(&mut self) -> DrainStep {
            self.drain
                .advance(&self.node, Time::EPOCH, &self.policy, self.now)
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
            self.drain.hear(report, &self.policy, "uid", self.now);
        }

        /// Returns how long the pass was waited for.
        fn pass(&mut self, report: DrainReport) -> Duration {
            let before = self.now;
            assert_eq!(self.next(), DrainStep::Pass);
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
        for (deadline, volume_wait, end, seconds) in [
            (None, None, DrainStep::Finished, 0),
            (None, Some(45), DrainStep::Finished, 45),
            (Some(30), Some(45), DrainStep::DeadlinePassed, 30),
        ] {
            let mut run = Run::new(deadline, volume_wait);
            run.node.holds_volumes = true;
            run.pass(DrainReport::Empty);
            assert_eq!(run.next(), end);
            assert_eq!(run.now, Time::EPOCH + SECOND * seconds);
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_drain_ends_only_when_empty_or_overdue_and_has_one_pass_at_a_time(
            reports in prop::collection::vec(prop::sample::select(vec![blocked(), leaving(), not_begun()]), 0..20),
            deadline in prop::option::of(0..300_u32),
            volume_wait in prop::option::of(0..60_u32),
            holds_volumes: bool,
        ) {
            let mut run = Run::new(deadline, volume_wait);
            run.node.holds_volumes = holds_volumes;
            let mut reports = reports.into_iter().chain([DrainReport::Empty]);
            let mut asked = false;
            let end = loop {
                match run.next() {
                    DrainStep::Pass => prop_assert_eq!(run.step(), DrainStep::Wait(None)),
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
