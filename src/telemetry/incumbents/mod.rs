//! The series of the Go controllers that drover replaces, under their exact names, so that the
//! alerts written for those keep working. A label never holds an error's text. A counter that
//! they name without `_total`, or a gauge with it, is untyped here.

mod mapi;
mod mcm;
mod process;
#[cfg(test)]
mod tests;
mod workqueue;

use std::fmt;
use std::sync::{Arc, OnceLock};

pub use self::mapi::{CheckSample, Mapi, Operation};
pub use self::mcm::{MachineSample, Mcm, Milestone};
use self::workqueue::WorkQueues;
pub use self::workqueue::{Queue, Queued, Work};
use super::page::Page;

/// Each is absent until this process does that controller's job, so that a standby repeats nothing.
#[derive(Default)]
pub struct Incumbents {
    pub mapi: OnceLock<Mapi>,
    pub mcm: OnceLock<Mcm>,
}

impl Incumbents {
    /// `None` on any other API, where nothing is measured.
    pub fn queues(&self) -> Option<&Arc<WorkQueues>> {
        Some(&self.mcm.get()?.queues)
    }

    pub fn begin(&self, queue: Queue) -> Option<Work> {
        Some(self.queues()?.begin(queue))
    }

    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        process::write(page)?;
        self.mapi.get().map_or(Ok(()), |mapi| mapi.write(page))?;
        self.mcm.get().map_or(Ok(()), |mcm| mcm.write(page))
    }
}
