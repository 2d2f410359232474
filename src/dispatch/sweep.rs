//! When to list the whole scope, and who is waiting for it. With nobody waiting there is no sweep.

use super::inventory::Inventory;
use super::queue::{Entry, Queue};
use crate::model::{CloudError, ErrorClass, Instance, Time, Timeouts};

/// Beyond either, the paging is taken to be endless.
const MAX_PAGES: usize = 2_000;
const MAX_INSTANCES: usize = 200_000;

#[derive(Default)]
pub struct Sweep {
    pub inventory: Inventory,
    /// Settled Machines, content with one sweep per refresh period.
    pub routine: Queue,
    /// Machines about to be created or released, which need to know of namesakes now.
    pub urgent: Queue,
    last: Option<Completed>,
    current: Option<Progress>,
    /// Direct look-ups made in place of a sweep since the last one.
    bypasses: usize,
    failures: u32,
    not_before: Time,
    /// When a sweep was first asked for.
    pub wanted: Option<Time>,
}

struct Completed {
    began: Time,
    ended: Time,
    pages: usize,
}

struct Progress {
    began: Time,
    next_page: Option<String>,
    pages: usize,
    in_flight: bool,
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

    /// When the next page is due.
    pub fn due(&self, timeouts: &Timeouts) -> Option<Time> {
        let start = match (&self.current, &self.last) {
            (Some(current), _) if current.in_flight => return None,
            (Some(_), _) => Time::EPOCH,
            _ if self.urgent.is_empty() && self.routine.is_empty() => return None,
            (None, None) => Time::EPOCH,
            (None, Some(last)) if self.urgent.is_empty() => last.began + timeouts.refresh_period,
            (None, Some(last)) => last.ended + timeouts.batch_window,
        };
        Some(start.max(self.not_before))
    }

    /// The urgent requests, if looking each up is cheaper than a sweep. Look-ups already made count
    /// too, so a steady trickle ends up sharing a sweep.
    pub fn bypass(&mut self, page_size: usize) -> Vec<Entry> {
        let pages = (self.routine.len() / page_size.max(1))
            .max(self.last.as_ref().map_or(0, |last| last.pages))
            .max(self.current.as_ref().map_or(0, |current| current.pages));
        // A look-up that finds nothing may take a second call, to prove its permission.
        if 2 * (self.bypasses + self.urgent.len()) >= pages {
            return Vec::new();
        }
        self.bypasses += self.urgent.len();
        self.urgent.take_all().collect()
    }

    /// Returns the token of the page to ask for.
    pub fn start_page(&mut self, now: Time) -> Option<String> {
        let current = self.current.get_or_insert_with(|| {
            self.inventory.begin();
            Progress {
                began: now,
                next_page: None,
                pages: 0,
                in_flight: false,
            }
        });
        current.in_flight = true;
        current.next_page.clone()
    }

    /// Returns whether the sweep is now complete.
    pub fn add_page(
        &mut self,
        page: Vec<Instance>,
        next_page: Option<String>,
        now: Time,
    ) -> Result<bool, CloudError> {
        let Some(current) = &mut self.current else {
            return Ok(false);
        };
        let is_endless = next_page == current.next_page || current.pages + 1 >= MAX_PAGES;
        if (next_page.is_some() && is_endless) || self.inventory.len() + page.len() > MAX_INSTANCES
        {
            // Only a complete sweep drops VMs, so each broken one would add to the last.
            (self.inventory, self.last) = Default::default();
            let message = format!(
                "the list of instances does not end within {MAX_PAGES} pages and {MAX_INSTANCES} instances"
            );
            return Err(CloudError::new(
                ErrorClass::Unrecognised,
                "EndlessPaging",
                message,
            ));
        }
        self.inventory.add(page);
        self.failures = 0;
        *current = Progress {
            began: current.began,
            next_page,
            pages: current.pages + 1,
            in_flight: false,
        };
        if current.next_page.is_some() {
            return Ok(false);
        }
        self.inventory.complete();
        self.last = Some(Completed {
            began: current.began,
            ended: now,
            pages: current.pages,
        });
        self.current = None;
        self.bypasses = 0;
        Ok(true)
    }

    /// Asks for the same page again when the limiter allows.
    pub fn repeat_page(&mut self) {
        if let Some(current) = &mut self.current {
            current.in_flight = false;
        }
    }

    /// Counts a failed page, and returns how many have failed in a row.
    pub fn page_failed(&mut self, timeouts: &Timeouts, now: Time) -> u32 {
        self.repeat_page();
        self.failures += 1;
        self.not_before = now
            + timeouts
                .retry
                .after(self.failures)
                .min(timeouts.refresh_period);
        self.failures
    }

    /// A sweep that broke off answers nobody.
    pub fn abandon(&mut self) {
        self.current = None;
    }

    pub fn take_waiting(&mut self) -> impl Iterator<Item = Entry> + use<> {
        self.urgent.take_all().chain(self.routine.take_all())
    }
}
