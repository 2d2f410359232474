//! The bounds of a rollout, and the least time that they allow. The product's own arithmetic is what
//! is checked, so none of it is used here.

use std::time::Duration;

/// A value of `drover.io/max-surge` or `drover.io/max-unavailable`.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
pub enum Amount {
    Count(usize),
    #[display("{_0}%")]
    Percent(usize),
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub max_surge: Amount,
    pub max_unavailable: Amount,
}

impl Bounds {
    pub fn surge(self, replicas: usize) -> usize {
        match self.max_surge {
            Amount::Count(count) => count,
            Amount::Percent(percent) => (replicas * percent).div_ceil(100),
        }
    }

    pub fn unavailable(self, replicas: usize) -> usize {
        match self.max_unavailable {
            Amount::Count(count) => count,
            Amount::Percent(percent) => replicas * percent / 100,
        }
    }

    /// How many Machines may be booting or going at a time.
    pub fn at_once(self, replicas: usize) -> usize {
        self.surge(replicas) + self.unavailable(replicas)
    }

    pub fn rounds(self, replicas: usize) -> usize {
        replicas.div_ceil(self.at_once(replicas).max(1))
    }

    /// What a controller would take that acts in no time, when a new VM takes `boot` to serve and an
    /// old one `removal` to go.
    pub fn least_time(self, replicas: usize, boot: Duration, removal: Duration) -> Duration {
        let earlier = self.rounds(replicas).saturating_sub(1);
        let left = replicas - earlier * self.at_once(replicas);
        // So few that each can be made and removed at once, on the strength of both bounds.
        let last = match left <= self.surge(replicas).min(self.unavailable(replicas)) {
            true => boot.max(removal),
            false => boot + removal,
        };
        (boot + removal).saturating_mul(u32::try_from(earlier).unwrap_or(u32::MAX)) + last
    }
}

#[cfg(test)]
mod tests {
    use itertools::iproduct;

    use super::*;

    #[test]
    fn a_surge_rounds_up_and_unavailability_down() {
        let bounds = Bounds {
            max_surge: Amount::Percent(10),
            max_unavailable: Amount::Percent(10),
        };
        assert_eq!((bounds.surge(15), bounds.unavailable(15)), (2, 1));
    }

    #[test]
    fn the_least_time_is_that_of_making_and_deleting_each_machine_as_early_as_allowed() {
        let times = [(10, 2), (1, 5), (3, 0)];
        for (replicas, surge, unavailable, (boot, removal)) in iproduct!(1..12, 0..5, 0..5, times) {
            if surge + unavailable == 0 {
                continue;
            }
            // When the nth new Machine is ready and the nth old one has gone, by turns until neither moves.
            let (mut ready, mut gone) = (vec![0; replicas], vec![0; replicas]);
            for (_, nth) in iproduct!(0..2 * replicas, 0..replicas) {
                ready[nth] = boot + nth.checked_sub(surge).map_or(0, |it| gone[it]);
                gone[nth] = removal + nth.checked_sub(unavailable).map_or(0, |it| ready[it]);
            }
            let bounds = Bounds {
                max_surge: Amount::Count(surge),
                max_unavailable: Amount::Count(unavailable),
            };
            let [boot, removal] = [boot, removal].map(Duration::from_secs);
            assert_eq!(
                bounds.least_time(replicas, boot, removal).as_secs(),
                ready[replicas - 1].max(gone[replicas - 1]),
                "{replicas} within {bounds:?}"
            );
        }
    }
}
