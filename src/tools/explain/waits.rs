//! What a Machine waits for, each thing once.

use serde::Serialize;

use super::way_out::{Command, Situation, WayOut};
use crate::model::{Obstacle, Time, Wait};

/// Each with where it was learned, and the commands that only its finder knows.
#[derive(Default)]
pub struct Waits(Vec<(Wait, &'static str, Vec<Command>)>);

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub wait: Wait,
    source: &'static str,
    #[serde(flatten)]
    pub way_out: WayOut,
}

impl Waits {
    pub fn add(&mut self, source: &'static str, waits: impl IntoIterator<Item = Wait>) {
        waits
            .into_iter()
            .for_each(|wait| self.add_with(source, wait, Vec::new()));
    }

    /// A wait that is already listed keeps its place, and takes the earlier time.
    pub fn add_with(&mut self, source: &'static str, wait: Wait, commands: Vec<Command>) {
        let is_same = |known: &Wait| {
            let (one, other) = (&known.message, &wait.message);
            !one.is_empty() && !other.is_empty() && (one.contains(other) || other.contains(one))
        };
        match self.0.iter_mut().find(|(known, ..)| is_same(known)) {
            Some((known, ..)) => known.since = Time::earliest(known.since, wait.since),
            None => self.0.push((wait, source, commands)),
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&Wait) -> bool) {
        self.0.retain(|(wait, ..)| keep(wait));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What only a deletion waits for has held it up from its start, unless a later time is known.
    pub fn finish(self, situation: &Situation<'_>, deleted: Option<Time>) -> Vec<Entry> {
        use Obstacle::*;
        let entry = |(mut wait, source, commands): (Wait, _, _)| {
            if let Hook | Drain | DrainFailed | DrainCap | Budget | Protected | Finalizer =
                wait.obstacle()
            {
                wait.since = wait.since.or(deleted);
            }
            let mut way_out = situation.way_out(wait.obstacle());
            way_out.commands.splice(..0, commands);
            Entry {
                wait,
                source,
                way_out,
            }
        };
        self.0.into_iter().map(entry).collect()
    }
}
