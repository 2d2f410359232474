//! An in-place update: Gardener's node agent changes the Node's software, and the VM stays.
//!
//! The MachineDeployment or a person labels the Node a candidate, and then selects it. drover
//! drains it, and tells the agent through a condition. The agent answers with a label. All state is
//! on the Node and the Machine, so any controller can go on from any step.
//!
//! ```text
//! Candidate ─▶ Selected ─▶ Drained ─▶ Ready ─▶ Successful ─▶ Candidate, for the next update
//!                                       └─▶ Failed ─┘
//! ```

use serde_json::Value;

use super::machine::Phase;
use super::node::{Condition, IN_PLACE_UPDATE, Outcome, TargetNode};
use crate::model::Time;

/// The reason of the Node's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Candidate,
    Selected,
    Drained,
    Ready,
    Successful,
    Failed,
}

impl Progress {
    fn reason(self) -> &'static str {
        match self {
            Self::Candidate => "CandidateForUpdate",
            Self::Selected => "SelectedForUpdate",
            Self::Drained => "DrainSuccessful",
            Self::Ready => "ReadyForUpdate",
            Self::Successful => "UpdateSuccessful",
            Self::Failed => "UpdateFailed",
        }
    }

    pub fn stored(node: &TargetNode) -> Option<Self> {
        use Progress::*;
        let reason = node.condition(IN_PLACE_UPDATE)?.reason();
        let all = [Candidate, Selected, Drained, Ready, Successful, Failed];
        all.into_iter().find(|each| each.reason() == reason)
    }

    /// Where the labels take it from the stored step. The two steps after `Selected` are not the
    /// labels' to take: they follow the drain, and the phase that suspends health checks.
    pub fn due(node: &TargetNode) -> Option<Self> {
        use Progress::*;
        let (stored, outcome) = (Self::stored(node), node.outcome());
        Some(match (stored, outcome) {
            (None, _) | (Some(Successful), None) if node.is_candidate() => Candidate,
            (None, _) => return None,
            (Some(Candidate), _) if node.is_candidate() && node.is_selected() => Selected,
            (Some(Selected), _) => Selected,
            (_, Some(Outcome::Successful)) => Successful,
            (_, Some(Outcome::Failed(_))) => Failed,
            // Pods may have come since.
            (Some(Drained), None) if !node.core.cordoned => Selected,
            (Some(stored), None) => stored,
        })
    }

    /// Whether the agent may restart the Node at any moment.
    pub fn is_disruptive(self) -> bool {
        matches!(self, Self::Drained | Self::Ready)
    }

    /// The patch of the Node's status that stores this step.
    pub fn store(self, node: &TargetNode, now: Time) -> Value {
        let message = match self {
            Self::Candidate => "The Node waits to be selected",
            Self::Selected => "The Node is being drained",
            Self::Drained => "The Node is drained",
            Self::Ready => "The node agent may begin",
            Self::Successful => "The node agent has updated the Node",
            Self::Failed => &failure(node),
        };
        let condition = Condition::new(IN_PLACE_UPDATE, "True", self.reason(), message, now);
        node.with_condition(condition)
    }
}

/// Since when the Node has been at its stored step.
pub fn since(node: &TargetNode) -> Option<Time> {
    node.condition(IN_PLACE_UPDATE)?.last_transition_time
}

pub fn failure(node: &TargetNode) -> String {
    let name = &node.core.meta.key;
    match node.outcome() {
        Some(Outcome::Failed(why)) if !why.is_empty() => {
            format!("The node agent could not update Node {name}: {why}")
        }
        _ => format!("The node agent could not update Node {name}"),
    }
}

/// The phase that the Node calls for. It is never `Failed`: an update costs no VM.
pub fn phase(phase: Phase, node: Option<&TargetNode>, is_healthy: bool) -> Phase {
    use Phase::{InPlaceUpdateFailed, InPlaceUpdateSuccessful, InPlaceUpdating};
    let is_selected = node.is_some_and(TargetNode::is_selected);
    let is_open = matches!(phase, InPlaceUpdating | InPlaceUpdateFailed);
    match (phase, node.and_then(Progress::due)) {
        (Phase::Failed, _) => phase,
        (_, Some(Progress::Successful)) if is_open => InPlaceUpdateSuccessful,
        (_, Some(Progress::Failed)) if is_open || is_selected => InPlaceUpdateFailed,
        // Its time ran out, and the agent may yet answer.
        (InPlaceUpdateFailed, Some(Progress::Ready)) => phase,
        (_, Some(progress)) if progress.is_disruptive() => InPlaceUpdating,
        (InPlaceUpdateSuccessful, _) if is_healthy => Phase::Running,
        // Someone has called the update off.
        (_, None | Some(Progress::Candidate)) if is_open && is_healthy && !is_selected => {
            Phase::Running
        }
        _ => phase,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Progress::*;
    use super::*;
    use crate::model::Object;

    /// `marks` are words: `candidate`, `selected`, `successful`, `failed` and `open` (not cordoned).
    fn node(stored: Option<Progress>, marks: &str) -> TargetNode {
        let label = |word| match word {
            "candidate" | "selected" => (format!("{word}-for-update"), ""),
            "successful" | "failed" => ("update-result".to_owned(), word),
            _ => (word.to_owned(), ""),
        };
        let labels = marks.split_whitespace().map(label);
        let labels = labels.map(|(key, value)| (format!("node.machine.sapcloud.io/{key}"), value));
        let condition = |it: Progress| json!({"type": "InPlaceUpdate", "status": "True", "reason": it.reason()});
        let node = json!({
            "metadata": {
                "name": "n",
                "labels": Value::from_iter(labels),
                "annotations": {"node.machine.sapcloud.io/update-failed-reason": "é".repeat(9000)},
            },
            "spec": {"unschedulable": !marks.contains("open")},
            "status": {"conditions": Vec::from_iter(stored.map(condition))},
        });
        TargetNode::parse(&node.to_string()).unwrap()
    }

    #[test]
    fn the_labels_move_the_condition_on_and_never_past_the_drain() {
        for (stored, marks, due) in [
            (None, "", None),
            (None, "selected", None),
            (None, "candidate selected", Some(Candidate)),
            (Some(Candidate), "candidate", Some(Candidate)),
            (Some(Candidate), "candidate selected", Some(Selected)),
            (Some(Selected), "candidate selected failed", Some(Selected)),
            (Some(Drained), "candidate selected", Some(Drained)),
            (Some(Drained), "candidate selected open", Some(Selected)),
            (Some(Ready), "candidate selected open", Some(Ready)),
            (Some(Ready), "candidate selected failed", Some(Failed)),
            (Some(Ready), "candidate successful", Some(Successful)),
            (Some(Failed), "candidate selected", Some(Failed)),
            (Some(Failed), "candidate successful", Some(Successful)),
            (Some(Successful), "candidate successful", Some(Successful)),
            (Some(Successful), "", Some(Successful)),
            (Some(Successful), "candidate", Some(Candidate)),
        ] {
            let found = Progress::due(&node(stored, marks));
            assert_eq!(found, due, "{stored:?} with {marks:?}");
        }
    }

    #[test]
    fn the_phase_follows_the_node_from_whatever_another_controller_left() {
        use Phase::{
            InPlaceUpdateFailed as Stuck, InPlaceUpdateSuccessful as Done,
            InPlaceUpdating as Updating, Running, Unknown,
        };
        let (up, down) = (true, false);
        for (from, stored, marks, is_healthy, to) in [
            (Running, Selected, "candidate selected", up, Running),
            (Running, Drained, "candidate selected", up, Updating),
            (Unknown, Ready, "candidate selected", down, Updating),
            (Updating, Selected, "candidate selected", up, Updating),
            (Updating, Ready, "candidate selected", down, Updating),
            (Updating, Ready, "selected successful", down, Done),
            (Updating, Ready, "selected failed", up, Stuck),
            (Updating, Candidate, "candidate selected", up, Updating),
            (Running, Failed, "selected failed", up, Stuck),
            (Stuck, Ready, "candidate selected", up, Stuck),
            (Stuck, Failed, "selected successful", up, Done),
            (Stuck, Successful, "", up, Done),
            (Stuck, Candidate, "candidate", down, Stuck),
            (Stuck, Candidate, "candidate", up, Running),
            (Done, Successful, "successful", down, Done),
            (Done, Successful, "successful", up, Running),
            (Running, Ready, "selected successful", up, Running),
            (Phase::Failed, Ready, "selected", up, Phase::Failed),
        ] {
            let found = phase(from, Some(&node(Some(stored), marks)), is_healthy);
            assert_eq!(found, to, "{from:?} at {stored:?} with {marks:?}");
        }
        for under_update in [Updating, Stuck, Done] {
            assert_eq!(phase(under_update, None, down), under_update);
        }
    }

    #[test]
    fn the_agents_reason_is_cut_to_what_a_status_can_hold() {
        let message = failure(&node(Some(Ready), "failed"));
        assert!(message.contains("Node n: éé") && message.len() < 1200);
    }
}
