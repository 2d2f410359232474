//! One replacement at a time in each group of Machines.
//!
//! The objects say who is unsettled, but they say it late. So the Machine that was given the turn
//! also holds it here, until it has gone or no longer asks.

use std::collections::HashMap;

use crate::model::Text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Standing {
    pub group: Text,
    /// False while the Machine is on its way in or out.
    pub settled: bool,
}

#[derive(Debug, Default)]
pub struct Turns {
    /// By UID.
    members: HashMap<Text, Standing>,
    unsettled: HashMap<Text, usize>,
    /// The UID of each group's holder.
    holders: HashMap<Text, Text>,
}

impl Turns {
    /// With no standing, the Machine is forgotten.
    pub fn observe(&mut self, uid: &Text, standing: Option<Standing>) {
        if let Some(old) = self.members.remove(uid).filter(|old| !old.settled)
            && let Some(others @ 1..) = self.unsettled.remove(&old.group).map(|all| all - 1)
        {
            self.unsettled.insert(old.group, others);
        }
        let Some(standing) = standing else {
            return self.release(uid);
        };
        if !standing.settled {
            *self.unsettled.entry(standing.group.clone()).or_default() += 1;
        }
        self.members.insert(uid.clone(), standing);
    }

    pub fn is_free_for(&self, uid: &Text) -> bool {
        self.members.get(uid).is_some_and(|Standing { group, .. }| {
            !self.unsettled.contains_key(group)
                && self.holders.get(group).is_none_or(|holder| holder == uid)
        })
    }

    pub fn take(&mut self, uid: &Text) {
        if let Some(standing) = self.members.get(uid) {
            self.holders.insert(standing.group.clone(), uid.clone());
        }
    }

    pub fn release(&mut self, uid: &Text) {
        self.holders.retain(|_, holder| holder != uid);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(group: &str, settled: bool) -> Option<Standing> {
        Some(Standing {
            group: group.into(),
            settled,
        })
    }

    #[test]
    fn the_next_turn_comes_when_the_last_machine_has_gone_and_its_successor_has_settled() {
        let [first, second, successor, stranger] = ["1", "2", "3", "4"].map(Text::new);
        let mut turns = Turns::default();
        turns.observe(&first, standing("pool", true));
        turns.observe(&second, standing("pool", true));
        turns.observe(&stranger, standing("other", true));
        assert!(turns.is_free_for(&second));

        turns.take(&first);
        assert!(!turns.is_free_for(&second), "no watch shows it yet");
        assert!(turns.is_free_for(&stranger));
        turns.observe(&first, standing("pool", false));
        turns.observe(&successor, standing("pool", false));
        turns.observe(&first, None);
        assert!(!turns.is_free_for(&second));
        turns.observe(&successor, standing("pool", true));
        assert!(turns.is_free_for(&second));
    }
}
