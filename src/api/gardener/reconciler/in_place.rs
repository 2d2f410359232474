//! Carries out an in-place [`update`].

use super::Reconcile;
use super::patch::Operation::{DrainNode, InPlaceUpdate};
use crate::api::gardener::machine::Phase;
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::update::{self, Progress};
use crate::api::{Lister, Method};
use crate::model::{Blocked, Holds, Time};

impl<W: Lister> Reconcile<'_, W> {
    /// Moves the Node's condition on. Returns the write for that, and whether the Node is drained
    /// and waits only for the phase.
    pub(super) fn advance_update(&mut self, node: &TargetNode) -> (Option<Method>, bool) {
        let (machine, now) = (self.machine, self.at.now);
        let store = |next: Progress| Some(Method::PatchStatus(next.store(node, now)));
        // The agent is let loose only once the stored phase has suspended the health checks.
        let is_updating = machine.phase() == Phase::InPlaceUpdating;
        match Progress::due(node) {
            Some(due) if Some(due) != Progress::stored(node) => return (store(due), false),
            Some(Progress::Selected) if self.drain_for_update(node) => {
                return (
                    is_updating.then(|| store(Progress::Drained)).flatten(),
                    true,
                );
            }
            Some(Progress::Drained) if self.at.policy.hold.deletes => {
                self.step.blocked = Some(Holds::DELETES);
            }
            Some(Progress::Drained) if is_updating => return (store(Progress::Ready), false),
            Some(Progress::Selected) => {}
            _ if machine.phase() == Phase::Running
                && machine.status.last_operation.kind == "DrainNode" =>
            {
                self.recover();
            }
            _ => {}
        }
        (None, false)
    }

    /// Returns whether the Node is empty.
    fn drain_for_update(&mut self, node: &TargetNode) -> bool {
        let (machine, name) = (self.machine, &node.core.meta.key);
        if matches!(machine.phase(), Phase::Pending | Phase::Failed) {
            self.step.blocked.get_or_insert(Blocked::InPlaceUpdate(format!(
                "Node {name} is selected for an in-place update, which begins once the Machine is Running"
            )));
            return false;
        }
        let since = update::since(node).unwrap_or(machine.meta.created);
        if self.empty_node(node, since, true) {
            return true;
        }
        let doing = format!("Draining Node {name} for an in-place update");
        let obstacle = self.step.blocked.as_ref();
        let description = obstacle.map_or(doing.clone(), |why| format!("{doing}: {why}"));
        self.patch.processing(DrainNode, &description);
        false
    }

    /// Shows the update on the Machine. Returns whether it has the say over the phase, in place of
    /// the health checks. `ailment` is why the Node is not healthy, if it is not.
    pub(super) fn show_update(
        &mut self,
        node: Option<&TargetNode>,
        ailment: Option<&str>,
        is_drained: bool,
        contact: Time,
    ) -> bool {
        let (stored, progress) = (self.machine.phase(), node.and_then(Progress::due));
        let is_agents_turn = !matches!(progress, Some(Progress::Selected | Progress::Drained));
        let phase = match update::phase(stored, node, ailment.is_none()) {
            _ if is_drained => Phase::InPlaceUpdating,
            Phase::InPlaceUpdating if is_agents_turn && self.is_update_overdue(node, contact) => {
                Phase::InPlaceUpdateFailed
            }
            phase => phase,
        };
        let name = self.inputs.node_name(None).unwrap_or_default();
        match phase {
            Phase::Running if stored != phase => self.recover(),
            _ if !phase.is_under_update() => return false,
            // The drain speaks for itself.
            _ if progress == Some(Progress::Selected) && !is_drained => {}
            Phase::InPlaceUpdating if is_agents_turn => {
                let wait = format!("Waiting for the node agent to update Node {name}");
                self.patch.processing(InPlaceUpdate, &wait);
                self.step.blocked = Some(Blocked::InPlaceUpdate(wait));
            }
            Phase::InPlaceUpdating => {
                let done = format!("Node {name} is drained for an in-place update");
                let obstacle = self.step.blocked.as_ref().map(Blocked::to_string);
                let obstacle = obstacle.or_else(|| self.memory.error());
                let description = obstacle.map_or(done.clone(), |why| format!("{done}; {why}"));
                self.patch.processing(InPlaceUpdate, &description);
            }
            Phase::InPlaceUpdateFailed => {
                let why = match node.filter(|_| progress == Some(Progress::Failed)) {
                    Some(node) => update::failure(node),
                    None => format!(
                        "The node agent had not updated Node {name} at the end of the in-place update timeout"
                    ),
                };
                self.patch.failed(InPlaceUpdate, &why, None);
                self.step.blocked = Some(Blocked::InPlaceUpdateFailed(why));
            }
            _ => {
                let done = format!("The node agent has updated Node {name}");
                let wait = ailment.map(|ailment| format!("{done}, but {ailment}"));
                self.patch
                    .succeeded(InPlaceUpdate, wait.as_ref().unwrap_or(&done));
                self.step.blocked = wait.map(Blocked::InPlaceUpdate);
            }
        }
        self.patch.set_phase(phase);
        true
    }

    /// The time is the agent's: a hold before it was told does not count, nor does an outage.
    fn is_update_overdue(&mut self, node: Option<&TargetNode>, contact: Time) -> bool {
        let told = node.and_then(update::since).unwrap_or_default();
        let since = self.machine.since().max(told).max(contact);
        self.machine.phase() == Phase::InPlaceUpdating
            && self.has_passed(since + self.inputs.update_timeout)
    }
}
