//! When to list the whole scope, and who is waiting for it. With nobody waiting there is no sweep.

use std::time::Duration;

use super::inventory::Inventory;
use super::queue::{Entry, Queue};
use super::routine::Routine;
use crate::model::{CloudError, CloudResult, ErrorClass::Unrecognised, Instance, Time, Timeouts};

/// Beyond either, the paging is taken to be endless.
const MAX_PAGES: usize = 5_000;
const MAX_INSTANCES: usize = 500_000;

#[derive(Default)]
pub struct Sweep {
    pub inventory: Inventory,
    /// Settled Machines, content with one sweep per refresh period.
    pub routine: Routine,
    /// Machines about to be created or released, which need to know of namesakes now.
    pub urgent: Queue,
    last: Option<Progress>,
    current: Option<Progress>,
    /// Direct look-ups made in place of a sweep since the last one.
    bypasses: usize,
    /// When a sweep was first asked for.
    pub wanted: Option<Time>,
}

#[derive(Default)]
struct Progress {
    began: Time,
    /// When the latest page came.
    ended: Time,
    pages: usize,
    next_page: Option<String>,
}

impl Sweep {
    /// When the last complete sweep began, if that was after `after` and it is still recent.
    pub fn covers(&self, after: Time, timeouts: &Timeouts, now: Time) -> Option<Time> {
        let last = self.last.as_ref()?;
        (last.began > after && now - last.ended < timeouts.refresh_period).then_some(last.began)
    }

    /// Since when there has been no complete sweep, if one was ever asked for.
    pub fn stale_since(&self) -> Option<Time> {
        self.last.as_ref().map(|last| last.ended).or(self.wanted)
    }

    /// When the next page is due. Urgent requests gather for `window` after a sweep.
    pub fn due(&self, timeouts: &Timeouts, window: Duration) -> Option<Time> {
        match (&self.current, &self.last) {
            (None, _) if self.urgent.is_empty() && self.routine.is_empty() => None,
            (Some(_), _) | (None, None) => Some(Time::EPOCH),
            (_, Some(last)) if self.urgent.is_empty() => Some(last.began + timeouts.refresh_period),
            (_, Some(last)) => Some(last.ended + window),
        }
    }

    /// The urgent requests, if looking each up is cheaper than a sweep. Look-ups already made count
    /// too, so a steady trickle ends up sharing a sweep.
    pub fn bypass(&mut self, page_size: usize) -> Vec<Entry> {
        let sweeps = self.last.iter().chain(&self.current).map(|it| it.pages);
        let pages = sweeps.fold(self.routine.len() / page_size.max(1), usize::max);
        // A look-up that finds nothing may take a second call, to prove its permission.
        if 2 * (self.bypasses + self.urgent.len()) >= pages {
            return Vec::new();
        }
        self.bypasses += self.urgent.len();
        self.urgent.take_all().collect()
    }

    /// Returns the token of the page to ask for.
    pub fn start_page(&mut self, now: Time) -> Option<String> {
        if self.current.is_none() {
            self.inventory.begin();
            self.current.insert(Progress::default()).began = now;
        }
        self.current.as_ref()?.next_page.clone()
    }

    /// Returns whether the sweep is now complete.
    pub fn add_page(
        &mut self,
        page: Vec<Instance>,
        next_page: Option<String>,
        now: Time,
    ) -> CloudResult<bool> {
        let Some(current) = &mut self.current else {
            return Ok(false);
        };
        current.pages += 1;
        let is_endless = next_page == current.next_page || current.pages >= MAX_PAGES;
        let is_too_long = self.inventory.len() + page.len() > MAX_INSTANCES;
        if (next_page.is_some() && is_endless) || is_too_long {
            // Only a complete sweep drops VMs, so each broken one would add to the last.
            (self.inventory, self.last) = Default::default();
            let bounds = format!("{MAX_PAGES} pages and {MAX_INSTANCES} instances");
            let message = format!("the list of instances does not end within {bounds}");
            return Err(CloudError::new(Unrecognised, "EndlessPaging", message));
        }
        self.inventory.add(page);
        (current.next_page, current.ended) = (next_page, now);
        if current.next_page.is_none() {
            self.inventory.complete();
            (self.last, self.bypasses) = (self.current.take(), 0);
        }
        Ok(self.current.is_none())
    }

    /// Ends the sweep, complete or broken off. Returns the urgent requests that waited for it.
    pub fn end(&mut self, failure: Option<CloudError>) -> impl Iterator<Item = Entry> + use<> {
        self.current = None;
        self.routine.end_sweep(failure);
        self.urgent.take_all()
    }
}
