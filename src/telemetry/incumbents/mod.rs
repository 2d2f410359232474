//! The series of the Go controllers that drover replaces, under their exact names, so that the
//! alerts written for those keep working. A label never holds an error's text. A counter that
//! they name without `_total`, or a gauge with it, is untyped here.

mod mapi;
mod mcm;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::OnceLock;

pub use self::mapi::{CheckSample, Mapi, Operation};
pub use self::mcm::{MachineSample, Mcm, Milestone};
use super::page::Page;

/// Each is absent until this process does that controller's job, so that a standby repeats nothing.
#[derive(Default)]
pub struct Incumbents {
    pub mapi: OnceLock<Mapi>,
    pub mcm: OnceLock<Mcm>,
}

impl Incumbents {
    pub(super) fn write(&self, page: &mut Page<'_>) -> fmt::Result {
        self.mapi.get().map_or(Ok(()), |mapi| mapi.write(page))?;
        self.mcm.get().map_or(Ok(()), |mcm| mcm.write(page))
    }
}
