//! When a Node is written, and when its drain may begin. Pure.

use crate::model::{HashMap, Text};
use crate::node::{Links, Node};

/// The writes that claims call for, by Machine. A Node is written once per version: the watch
/// brings the next, after a success as after a conflict.
#[derive(Default)]
pub struct Writes(HashMap<Text, (Progress, u32)>);

/// The Node's version, and whether it is to be deleted.
type Attempt = (u64, bool);

#[derive(Clone, Copy, Default, PartialEq)]
enum Progress {
    #[default]
    Due,
    /// Or it has failed, and waits for its retry.
    InFlight(Attempt),
    Done(Attempt),
}

impl Writes {
    /// Whether to send now what is `needed`.
    pub fn begin(&mut self, uid: &Text, needed: Option<Attempt>) -> bool {
        match (self.0.get(uid).map(|it| it.0), needed) {
            (Some(Progress::InFlight(_)), _) => {}
            (_, None) => self.forget(uid),
            (Some(Progress::Done(done)), Some(attempt)) if done == attempt => {}
            (_, Some(attempt)) => {
                self.0.entry(uid.clone()).or_default().0 = Progress::InFlight(attempt);
                return true;
            }
        }
        false
    }

    pub fn done(&mut self, uid: &Text) {
        if let Some((progress, _)) = self.0.get_mut(uid)
            && let Progress::InFlight(attempt) = *progress
        {
            *progress = Progress::Done(attempt);
        }
    }

    /// Returns how many have failed, unless the claim has been withdrawn.
    pub fn failed(&mut self, uid: &Text) -> Option<u32> {
        let (_, failures) = self.0.get_mut(uid)?;
        *failures = failures.saturating_add(1);
        Some(*failures)
    }

    pub fn retry(&mut self, uid: Text) {
        self.0.entry(uid).and_modify(|it| it.0 = Progress::Due);
    }

    pub fn forget(&mut self, uid: &Text) {
        self.0.remove(uid);
    }
}

/// Why a control-plane Node may not be cordoned yet.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum NotItsTurn {
    #[error("a watch is stale, and only one control-plane Node may be cordoned at a time")]
    Blind,
    #[error("control-plane Node {0} is cordoned, and only one may be at a time")]
    Other(Text),
}

/// The Machine whose control-plane Node is being drained. The watch shows a cordon too late.
#[derive(Default)]
pub struct ControlPlaneTurn(Option<Text>);

impl ControlPlaneTurn {
    pub fn take(
        &mut self,
        uid: &Text,
        node: &Node,
        links: &Links,
        blind: bool,
    ) -> Result<(), NotItsTurn> {
        if !node.control_plane || node.cordoned {
            return Ok(());
        }
        let in_turn = self.0.as_ref().filter(|turn| *turn != uid);
        let cordoned = links.nodes().filter(|it| it.control_plane && it.cordoned);
        let in_turn = in_turn.and_then(|turn| links.node_of(turn));
        match in_turn.or_else(|| cordoned.min_by_key(|it| &it.meta.key)) {
            _ if blind => return Err(NotItsTurn::Blind),
            Some(other) => return Err(NotItsTurn::Other(other.meta.key.name.clone())),
            None => self.0 = Some(uid.clone()),
        }
        Ok(())
    }

    pub fn leave(&mut self, uid: &Text) {
        self.0.take_if(|turn| turn == uid);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::Object;

    #[test]
    fn a_node_is_written_once_per_version_and_again_after_a_failure() {
        let (mut writes, uid) = (Writes::default(), Text::from("m"));
        assert!(writes.begin(&uid, Some((1, false))));
        assert!(!writes.begin(&uid, Some((2, false))), "one is in flight");
        writes.done(&uid);
        assert!(!writes.begin(&uid, Some((1, false))));
        assert!(writes.begin(&uid, Some((1, true))));
        assert_eq!(writes.failed(&uid), Some(1));
        assert!(
            !writes.begin(&uid, Some((2, true))),
            "it waits for the retry"
        );
        writes.retry(uid.clone());
        assert!(writes.begin(&uid, Some((1, true))));
        writes.forget(&uid);
        assert_eq!(writes.failed(&uid), None);
    }

    #[test]
    fn a_control_plane_node_waits_while_another_is_cordoned_or_may_be() {
        let node = |name: &str, control_plane, cordoned| {
            let mut node =
                Node::parse(&format!(r#"{{"metadata": {{"name": "{name}"}}}}"#)).unwrap();
            (node.control_plane, node.cordoned) = (control_plane, cordoned);
            node
        };
        let (mut links, uid) = (Links::default(), Text::from("m"));
        let take = |node: Node, links: &Links, blind| {
            ControlPlaneTurn::default().take(&uid, &node, links, blind)
        };
        assert_eq!(take(node("a", true, false), &links, false), Ok(()));
        assert_eq!(
            take(node("a", true, false), &links, true),
            Err(NotItsTurn::Blind)
        );
        links.put(Arc::new(node("b", true, true)));
        assert_eq!(
            take(node("a", true, false), &links, false),
            Err(NotItsTurn::Other("b".into()))
        );
        assert_eq!(take(node("b", true, true), &links, true), Ok(()));
        assert_eq!(take(node("worker", false, false), &links, true), Ok(()));
    }
}
