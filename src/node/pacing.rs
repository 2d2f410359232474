//! A paced drain, as Gardener's: pods with volumes leave one at a time, and a budget's refusals are
//! borne for a limited time. [`Pacing`] is what one pass leaves for the next.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::Pod;
use crate::model::{Meta, ObjectKey, Text, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pacing {
    pub pace: Pace,
    /// When a budget first refused each pod, by UID.
    refused: BTreeMap<Text, Time>,
    moving: Option<Move>,
    /// The pods that the latest pass deleted, whatever their budgets say.
    pub deleted: Vec<ObjectKey>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Pace {
    /// When the drain began, or went on after a hold.
    pub started: Time,
    /// Every pod is deleted at once, with no grace.
    pub forced: bool,
    /// Something other than a cordon keeps new pods away.
    pub skip_cordon: bool,
    /// How long a budget may refuse a pod before it is deleted.
    pub patience: Duration,
    /// On top of the pod's grace period.
    pub detach: Duration,
    pub reattach: Duration,
}

/// The volumes of the pod that left last.
#[derive(Clone, Debug, PartialEq)]
struct Move {
    volumes: Vec<Text>,
    detached: bool,
    /// When the wait for them to detach, or else to attach, runs out.
    until: Time,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClaimingPod {
    pub pod: Pod,
    pub priority: i64,
    pub grace: Duration,
    /// Its PersistentVolumeClaims.
    pub claims: Vec<ObjectKey>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub meta: Meta,
    pub node: Text,
    pub volume: Text,
    pub attached: bool,
}

impl Pacing {
    /// The pods with volumes, in the order in which they are asked to leave. None is while another
    /// is still on its way.
    pub fn queue<'a>(&self, pods: &'a [ClaimingPod]) -> Vec<&'a ClaimingPod> {
        let mut queue = Vec::from_iter(pods.iter().filter(|_| self.moving.is_none()));
        queue.retain(|each| !each.pod.bound_to_node && !each.claims.is_empty());
        queue.retain(|each| each.pod.meta.deleted.is_none());
        queue.sort_by_key(|each| (Reverse(each.priority), &each.pod.meta.key));
        queue
    }

    /// Notes a budget's refusal, and says when refusals will have gone on for too long.
    pub fn patience_ends(&mut self, pod: &Pod, now: Time) -> Time {
        let first = *self.refused.entry(pod.meta.uid.clone()).or_insert(now);
        first.max(self.pace.started) + self.pace.patience
    }

    /// No volume can detach before its pod has ended, which may take all of `grace`.
    pub fn begin_move(&mut self, volumes: Vec<Text>, grace: Duration, now: Time) {
        self.moving = Some(Move {
            volumes,
            detached: false,
            until: now + grace + self.pace.detach,
        });
    }

    pub fn is_moving(&self) -> bool {
        self.moving.is_some()
    }

    /// Follows the volumes that are moving off `node`. Returns what is still awaited.
    pub fn follow(&mut self, node: &str, attachments: &[Attachment], now: Time) -> Option<String> {
        let moving = self.moving.as_mut()?;
        let here = || attachments.iter().filter(|it| it.node == node);
        let is_here = |volume: &&Text| here().any(|it| it.volume == **volume);
        if !moving.detached {
            match moving.volumes.iter().find(is_here) {
                Some(volume) if now < moving.until => {
                    return Some(format!("waiting for volume {volume} to detach"));
                }
                // It cannot attach elsewhere while it is stuck here.
                Some(_) => moving.volumes.clear(),
                None => (moving.detached, moving.until) = (true, now + self.pace.reattach),
            }
        }
        let elsewhere = || {
            attachments
                .iter()
                .filter(|it| it.attached && it.node != node)
        };
        let is_loose = |volume: &&Text| elsewhere().all(|it| it.volume != **volume);
        let loose = moving.volumes.iter().find(is_loose);
        let awaited = loose.filter(|_| now < moving.until);
        let reason = awaited.map(|it| format!("waiting for volume {it} to attach to another Node"));
        self.moving.take_if(|_| reason.is_none());
        reason
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn pacing() -> Pacing {
        let pace = Pace {
            started: Time::EPOCH,
            forced: false,
            skip_cordon: false,
            patience: MINUTE,
            detach: MINUTE,
            reattach: MINUTE,
        };
        Pacing {
            pace,
            ..Pacing::default()
        }
    }

    fn on(node: &str) -> [Attachment; 1] {
        [Attachment {
            node: node.into(),
            volume: "pv".into(),
            attached: true,
            ..Attachment::default()
        }]
    }

    #[test]
    fn the_next_pod_waits_until_the_volume_has_detached_and_attached_elsewhere() {
        let pods = [1, 9].map(|priority| ClaimingPod {
            priority,
            claims: vec![ObjectKey::default()],
            ..ClaimingPod::default()
        });
        let (mut pacing, now) = (pacing(), Time::EPOCH);
        assert_eq!(pacing.queue(&pods)[0].priority, 9);
        pacing.begin_move(vec!["pv".into()], Duration::ZERO, now);
        assert!(
            pacing
                .follow("here", &on("here"), now)
                .unwrap()
                .contains("detach")
        );
        assert!(
            pacing
                .follow("here", &[], now)
                .unwrap()
                .contains("another Node")
        );
        assert!(pacing.queue(&pods).is_empty());
        assert_eq!(pacing.follow("here", &on("there"), now), None);
        assert_eq!(pacing.queue(&pods).len(), 2);
    }

    #[test]
    fn a_volume_that_is_stuck_or_never_wanted_again_holds_the_drain_for_its_timeout_only() {
        for attachments in [&on("here")[..], &[]] {
            let mut pacing = pacing();
            pacing.begin_move(vec!["pv".into()], Duration::ZERO, Time::EPOCH);
            assert!(pacing.follow("here", attachments, Time::EPOCH).is_some());
            assert_eq!(
                pacing.follow("here", attachments, Time::EPOCH + MINUTE),
                None
            );
        }
    }

    #[test]
    fn patience_counts_from_the_first_refusal_however_many_follow() {
        let (mut pacing, pod) = (pacing(), Pod::default());
        for later in [MINUTE, MINUTE, MINUTE * 9] {
            let end = pacing.patience_ends(&pod, Time::EPOCH + later);
            assert_eq!(end, Time::EPOCH + MINUTE * 2);
        }
    }

    #[test]
    fn the_wait_for_a_detach_is_the_grace_period_plus_the_timeout() {
        let mut pacing = pacing();
        pacing.begin_move(vec!["pv".into()], MINUTE * 10, Time::EPOCH);
        let mut waits_at = |after| {
            pacing
                .follow("here", &on("here"), Time::EPOCH + after)
                .is_some()
        };
        assert!(waits_at(MINUTE * 11 - Duration::from_secs(1)));
        assert!(!waits_at(MINUTE * 11));
    }

    #[test]
    fn only_pods_with_claims_that_can_move_and_are_not_yet_leaving_take_a_turn() {
        let claiming = ClaimingPod {
            claims: vec![ObjectKey::default()],
            ..ClaimingPod::default()
        };
        let (mut daemon, mut leaving) = (claiming.clone(), claiming.clone());
        (daemon.pod.bound_to_node, leaving.pod.meta.deleted) = (true, Some(Time::EPOCH));
        let pods = [claiming, daemon, leaving, ClaimingPod::default()];
        assert_eq!(pacing().queue(&pods), [&pods[0]]);
    }

    #[test]
    fn a_volume_has_not_moved_while_it_is_only_wanted_elsewhere() {
        let (mut pacing, mut there) = (pacing(), on("there"));
        pacing.begin_move(vec!["pv".into()], Duration::ZERO, Time::EPOCH);
        for attached in [false, true] {
            there[0].attached = attached;
            pacing.follow("here", &there, Time::EPOCH);
            assert_eq!(pacing.is_moving(), !attached);
        }
    }
}
