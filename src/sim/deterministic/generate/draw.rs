//! Random choices.

use fastrand::Rng;

use crate::sim::deterministic::history::Choice;

pub fn pick<T: Copy + Default>(rng: &mut Rng, among: &[T]) -> T {
    rng.choice(among).copied().unwrap_or_default()
}

pub fn any<T: Choice>(rng: &mut Rng) -> T {
    pick(rng, T::ALL)
}
