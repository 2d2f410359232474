//! Rollouts and shortages. Each takes several steps in order, so they are laid over a history whole,
//! and begin around its other steps so that they meet its faults.

use fastrand::Rng;

use super::draw::{any, pick};
use crate::sim::deterministic::history::{
    Action, Bound, Fault, LONGEST_TROUBLE, PoolEdit, Step, Types, Who, seconds,
};
use crate::sim::fleet::{Api, keeps_sets};

struct Story<'a> {
    rng: &'a mut Rng,
    steps: &'a mut Vec<Step>,
    pool: u8,
    at: u16,
}

pub fn add(rng: &mut Rng, api: Api, steps: &mut Vec<Step>) {
    let rolls = keeps_sets(api) && rng.u8(..3) > 0;
    let falls_back = api != Api::ClusterApi && rng.bool();
    let mut story = Story {
        pool: rng.u8(..3),
        at: 0,
        rng,
        steps,
    };
    if rolls {
        story.tell(Story::rollout);
    }
    if falls_back {
        story.tell(Story::shortage);
    }
    steps.retain(|step| seconds(step.at) < LONGEST_TROUBLE);
    steps.sort_by_key(|step| step.at);
}

impl Story<'_> {
    fn tell(&mut self, episode: fn(&mut Self)) {
        for _ in 0..self.rng.usize(1..4) {
            let near = self.rng.choice(self.steps.iter()).map_or(0, |it| it.at);
            self.at = near.saturating_sub(self.rng.u16(..60));
            episode(self);
            if self.rng.u8(..3) == 0 {
                self.pool = self.rng.u8(..3);
            }
        }
    }

    /// Adds a step, up to `gap` seconds after the last.
    fn then(&mut self, gap: u16, action: Action) {
        self.at += self.rng.u16(..=gap);
        let longest = pick(self.rng, &[20, 120, 400, 900]);
        self.steps.push(Step {
            at: self.at,
            after: 0,
            action,
            lasts: self.rng.u16(longest / 4..longest),
        });
    }

    fn edit(&self, how: PoolEdit) -> Action {
        let pool = self.pool;
        Action::EditPool { pool, how }
    }

    fn strategy(&mut self) -> Action {
        let mut bound = || match self.rng.u8(..3) {
            0 => Bound::Unstated,
            _ => any(self.rng),
        };
        Action::Roll {
            surge: bound(),
            unavailable: bound(),
            pool: self.pool,
        }
    }

    fn scale(&mut self) -> Action {
        Action::Scale {
            pool: self.pool,
            replicas: self.rng.u8(1..8),
        }
    }

    fn rollout(&mut self) {
        let (pool, strategy) = (self.pool, self.strategy());
        self.then(0, strategy);
        if self.rng.u8(..4) == 0 {
            self.then(0, Action::NodesJoinLate);
        }
        let change = match self.rng.u8(..5) {
            0 => Action::BreakTemplate { pool },
            1 => self.edit(PoolEdit::Restart),
            2 => self.edit(PoolEdit::SmallerType),
            _ => self.edit(PoolEdit::LargerType),
        };
        self.then(5, change);
        for _ in 0..self.rng.usize(..5) {
            let (how, gap) = (any(self.rng), pick(self.rng, &[3, 40, 200]));
            let next = match self.rng.u8(..8) {
                0 => self.strategy(),
                1 => self.scale(),
                2 => self.edit(PoolEdit::SampleType),
                _ => self.edit(how),
            };
            self.then(gap, next);
        }
    }

    fn shortage(&mut self) {
        let pool = self.pool;
        let types = pick(
            self.rng,
            &[Types::Larger, Types::LargerAndSmaller, Types::All],
        );
        self.then(0, Action::Fallbacks { pool, types });
        if self.rng.u8(..3) == 0 {
            self.then(0, self.edit(PoolEdit::Autoscale));
        }
        if self.rng.bool() {
            let seconds = pick(self.rng, &[30, 120, 240]);
            self.then(0, Action::ReadLag { seconds });
        }
        let out = [
            Types::Sample,
            Types::Sample,
            Types::SampleAndLarger,
            Types::All,
        ];
        let out = Action::SoldOut(pick(self.rng, &out));
        // Otherwise the type runs out under a create that may be in doubt.
        let is_out_first = self.rng.bool();
        if is_out_first {
            self.then(0, out);
        }
        let replicas = self.rng.u8(4..9);
        self.then(2, Action::Scale { pool, replicas });
        self.upset_a_create();
        if !is_out_first {
            self.then(8, out);
        }
        for _ in 0..self.rng.usize(..4) {
            let (types, gap) = (any(self.rng), pick(self.rng, &[3, 40, 200]));
            let next = match self.rng.u8(..6) {
                0 => self.scale(),
                1 => self.edit(PoolEdit::LargerType),
                2 => Action::SoldOut(types),
                _ => Action::Fallbacks { pool, types },
            };
            self.then(gap, next);
        }
    }

    fn upset_a_create(&mut self) {
        let kinds = [
            Fault::LostReply,
            Fault::Error,
            Fault::Hang,
            Fault::UnknownCode,
        ];
        let (kind, percent) = (pick(self.rng, &kinds), pick(self.rng, &[50, 100]));
        let action = match self.rng.u8(..3) {
            0 => Action::Crash(Who::Leader),
            _ => Action::CloudFaults { kind, percent },
        };
        self.steps.push(Step {
            at: self.at,
            after: self.rng.u16(1..30),
            action,
            lasts: self.rng.u16(1..15),
        });
    }
}
