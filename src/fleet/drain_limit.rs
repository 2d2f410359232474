//! The cap on drains in progress. Machines get a place in the order in which they asked.

use indexmap::IndexSet;

use crate::model::{HashSet, Text};

#[derive(Debug, Default)]
pub struct DrainLimit {
    holders: HashSet<Text>,
    waiting: IndexSet<Text>,
}

impl DrainLimit {
    /// Whether the Machine has a place, which it keeps until it leaves, even if the cap is lowered.
    pub fn ask(&mut self, uid: &Text, cap: Option<usize>) -> bool {
        if self.holders.contains(uid) {
            return true;
        }
        let (position, _) = self.waiting.insert_full(uid.clone());
        let admitted = position < self.free(cap);
        if admitted {
            self.waiting.shift_remove_index(position);
            self.holders.insert(uid.clone());
        }
        admitted
    }

    /// Returns the Machines that would now get a place.
    pub fn leave(&mut self, uid: &Text, cap: Option<usize>) -> impl Iterator<Item = &Text> {
        self.holders.remove(uid);
        self.waiting.shift_remove(uid);
        self.waiting.iter().take(self.free(cap))
    }

    fn free(&self, cap: Option<usize>) -> usize {
        cap.map_or(usize::MAX, |cap| cap.saturating_sub(self.holders.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_go_in_order_and_a_lower_cap_takes_none_away() {
        let (mut slots, [a, b, c, d]) =
            (DrainLimit::default(), ["a", "b", "c", "d"].map(Text::new));
        let asked = [&a, &b, &c, &d].map(|uid| slots.ask(uid, Some(2)));
        assert_eq!(asked, [true, true, false, false]);
        assert!(slots.ask(&b, Some(1)));
        assert_eq!(slots.leave(&a, Some(1)).count(), 0);
        assert_eq!(Vec::from_iter(slots.leave(&b, Some(1))), [&c]);
        assert!(!slots.ask(&d, Some(1)) && slots.ask(&c, Some(1)));
        assert!(slots.ask(&d, None));
    }
}
