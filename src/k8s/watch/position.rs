//! How far a watch has come, and whether the API server agrees.

/// Where a listing and the events since have led.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub version: u64,
    pub objects: usize,
}

/// What a listing of one object tells of them all.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Of the whole store, so a watch of one kind need never reach it.
    pub revision: u64,
    /// Of the object listed.
    pub version: u64,
    pub objects: Option<usize>,
}

impl Sample {
    /// `before` is where the watch stood when the sample was taken.
    pub fn shows_restore(&self, before: Position) -> bool {
        self.revision < before.version
    }

    /// `after` is where the watch stands once it has had time to catch up.
    pub fn shows_loss(&self, before: Position, after: Position) -> bool {
        let miscounted = self.objects.is_some_and(|count| count != before.objects);
        self.version > after.version || miscounted && after == before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_tells_a_quiet_watch_from_one_that_misses_events() {
        let at = |version, objects| Position { version, objects };
        let before = at(50, 3);
        for (case, (revision, version, objects), after, expected) in [
            ("other kinds changed", (90, 40, Some(3)), before, ""),
            ("no count is given", (90, 40, None), before, ""),
            ("an update came", (90, 60, Some(3)), at(60, 3), ""),
            ("an update did not", (90, 60, Some(3)), at(55, 3), "loss"),
            ("an addition came", (90, 40, Some(4)), at(70, 4), ""),
            ("an addition did not", (90, 40, Some(4)), before, "loss"),
            ("a removal did not", (90, 0, Some(0)), before, "loss"),
            ("versions went back", (49, 40, Some(3)), before, "restore"),
        ] {
            let sample = Sample {
                revision,
                version,
                objects,
            };
            assert_eq!(
                sample.shows_restore(before),
                expected == "restore",
                "{case}"
            );
            assert_eq!(
                sample.shows_loss(before, after),
                expected == "loss",
                "{case}"
            );
        }
    }
}
