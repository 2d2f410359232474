//! Carries out a Machine's [`Preservation`].

use super::Reconcile;
use crate::api::gardener::machine::Phase;
use crate::api::gardener::node::{Preserve, TargetNode};
use crate::api::gardener::preservation::{self, Drain, Preservation};
use crate::api::{Lister, Method, Related};
use crate::model::{Blocked, ObjectKey, Time};

impl<W: Lister> Reconcile<'_, W> {
    /// Returns the write that its Node needs next.
    pub(super) fn preserve(&mut self, node: Option<&TargetNode>) -> Option<Method> {
        let (machine, now) = (self.machine, self.at.now);
        let word = preservation::request(machine, node);
        self.memory.saw_preserve |= word.is_some();
        if word == Some(Preserve::Other) {
            self.step.blocked = Some(Blocked::Invalid(format!(
                "the annotation {} of the Machine or its Node must be now, when-failed, auto-preserved or false; until then preservation neither begins nor ends early",
                Preserve::ANNOTATION
            )));
        }
        match Preservation::of(machine, node, now) {
            Preservation::None => self.store_words(node, false),
            Preservation::Begins => self.begin_preserving(),
            Preservation::Until(expiry) => {
                self.step.wake_by(Some(expiry));
                self.store_words(node, false);
                return self.keep(node?, expiry);
            }
            Preservation::Ends { is_spent: false } if self.may_have_lost_word(node) => {
                let expiry = machine.status.current_status.preserve_expiry_time;
                self.step.wake_by(expiry);
            }
            Preservation::Ends { .. } if !self.has_current_words(node) => {}
            Preservation::Ends { is_spent } => {
                let write = node.and_then(|node| preservation::release(node, is_spent, now));
                if write.is_some() {
                    return write;
                }
                self.store_words(node, is_spent);
                self.patch.preserve_until(None);
            }
        }
        None
    }

    /// The expiry goes in the same write, as the MachineSet would not wait for a second.
    pub(super) fn fail(&mut self, node: Option<&TargetNode>) {
        self.patch.set_phase(Phase::Failed);
        let is_asked = preservation::request(self.machine, node).is_some_and(|it| it.applies(true));
        if is_asked && !self.machine.is_preserved(self.at.now) {
            self.begin_preserving();
        } else if is_asked {
            self.patch.keep_expiry();
        }
    }

    fn begin_preserving(&mut self) {
        let expiry = self.at.now + self.inputs.preserve_timeout;
        self.patch.preserve_until(Some(expiry));
    }

    fn keep(&mut self, node: &TargetNode, expiry: Time) -> Option<Method> {
        let (machine, now) = (self.machine, self.at.now);
        preservation::protect(machine, node, now).or_else(|| {
            let is_due = preservation::needs_drain(machine, node);
            let is_empty = is_due && self.empty_node(node, machine.since(), false);
            let drain = match self.step.blocked {
                _ if is_empty => Drain::Finished,
                Some(Blocked::Drain(_) | Blocked::DrainFailed(_)) => Drain::Blocked,
                _ => Drain::Unfinished,
            };
            preservation::announce(machine, node, drain, expiry, now)
        })
    }

    fn store_words(&mut self, node: Option<&TargetNode>, is_spent: bool) {
        let machine = self.machine;
        let [own, nodes] = preservation::words(machine, node, is_spent);
        if own != machine.preserve && !self.has_current_words(node) {
            return;
        }
        for (key, old, new) in [
            (Preserve::ANNOTATION, machine.preserve, own),
            (Preserve::RECORD, machine.node_preserve, nodes),
        ] {
            if old != new {
                self.patch.annotate(key, new.and_then(Preserve::word));
            }
        }
    }

    /// Whether the annotation may have gone with its Node, unrecorded, and not by a person's hand.
    fn may_have_lost_word(&self, node: Option<&TargetNode>) -> bool {
        let had_node = !self.machine.status.conditions.is_empty();
        node.is_none() && had_node && !self.memory.saw_preserve
    }

    /// A late watch could end a preservation that is still wanted, so live reads must agree.
    fn has_current_words(&mut self, node: Option<&TargetNode>) -> bool {
        let (at, inputs) = (self.at, self.inputs);
        self.provisioner.orders.confirm |= !at.confirmed;
        let name = inputs.node_name(None).filter(|_| inputs.has_target);
        let read = |name| at.lister.confirm(&ObjectKey::new("", name), Time::EPOCH);
        let live = name.map_or(Related::Missing, read).if_any("its Node");
        let word = |node: &TargetNode| node.preserve;
        at.confirmed
            && live.is_ok_and(|live| self.ours(live.as_deref()).map(word) == node.map(word))
    }
}
