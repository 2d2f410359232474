//! The promises, judged by what the API server and the cloud saw. Nothing here looks inside drover.

mod fact;
mod machines;
mod pool;
mod record;
mod requests;
mod rollouts;
mod settled;
mod types;
mod vms;

use std::time::Duration;

use self::machines::GivenUp;
use self::record::Record;
use self::requests::Rates;
use self::types::Offers;
use super::event::{Event, Sent};
use super::history::History;
use super::network::Network;
use super::objects::is_drover;
use super::report::{Promise, Verdict};

pub struct Judge<'a> {
    record: Record<'a>,
    given_up: GivenUp,
    offers: Offers,
    rates: Option<Rates>,
    /// When drover last asked for any change.
    pub last_change: Duration,
}

impl<'a> Judge<'a> {
    pub fn new(network: &'a Network, history: &History) -> Self {
        Self {
            record: Record::new(network),
            given_up: GivenUp::default(),
            offers: Offers::default(),
            rates: history.low_rates.then(Rates::default),
            last_change: Duration::ZERO,
        }
    }

    /// Each event is judged by what came before it.
    pub fn observe(&mut self, now: Duration, event: &Event) -> Verdict {
        self.record.now = now;
        let record = &self.record;
        match event {
            Event::Vm(change) if change.by_call => {
                vms::judge_call(record, change)?;
                if let (None, Some(vm)) = (&change.old, &change.new) {
                    self.offers.judge(record, vm)?;
                }
            }
            Event::Object(change) if is_drover(&change.user) => {
                vms::judge_write(record, change)?;
                rollouts::judge_write(record, change)?;
                machines::judge_write(record, change, &mut self.given_up)?;
            }
            Event::Sent(process, sent) => {
                self.rates
                    .iter_mut()
                    .try_for_each(|it| it.judge(record, process, *sent))?;
                if *sent != Sent::CloudRead {
                    self.last_change = now;
                    requests::judge_change(record, process, *sent)?;
                }
            }
            Event::Exit(process, Err(cause)) => {
                let is_due =
                    cause.contains("has passed to another holder") || cause.starts_with("cannot");
                Promise::NoCrash.is_broken_if(!is_due, || format!("{process} exits: {cause}"))?;
            }
            _ => {}
        }
        self.offers.note(record, event);
        self.record.note(event);
        Ok(())
    }

    /// Whether all is as it should be once the trouble has ended.
    pub fn is_settled(&self) -> Verdict {
        settled::judge(&self.record)?;
        rollouts::judge_settled(&self.record)
    }

    pub fn machines_ever(&self) -> usize {
        self.record.lives.len()
    }

    pub fn machines_left(&self) -> usize {
        self.record.machines().count()
    }
}
