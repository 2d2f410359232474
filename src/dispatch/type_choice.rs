//! Which of its instance types a Machine should ask for.

use itertools::{Itertools, chain};

use super::dispatcher::Dispatcher;
use super::queue::Entry;
use crate::model::{
    Call, CloudError, ErrorClass, Origin, Outcome, Reply, Shared, Text, Time, TypeChoice, Verb,
};

impl Dispatcher {
    /// Answers with the first type that is not known to be refused.
    pub(super) fn choose(&mut self, choice: &TypeChoice, entry: Entry, now: Time) {
        let latest = choice.refusals.last();
        if latest.is_some_and(|it| self.shortages.note(&choice.spec, it, now)) {
            self.revoke_ruled_out(now);
        }
        let (own, mut refused) = (choice.spec.instance_type(), Vec::new());
        for name in chain([own], &choice.fallbacks).unique() {
            let spec = Shared::new(choice.spec.with_instance_type(name));
            let tried = choice.refusals.iter().find(|it| it.instance_type == *name);
            if let Some(refusal) = tried.or(self.shortages.of(&spec, now)) {
                refused.push((name, refusal.error.clone()));
                continue;
            }
            match self.architectures(own, name, now) {
                Err(call) => return self.lookups.wait(Verb::Measure, call, entry),
                Ok(Some((own, other))) if own != other => {
                    let message = format!("it is {other}, and not {own}");
                    let class = ErrorClass::InvalidConfig;
                    refused.push((name, CloudError::new(class, "Architecture", message)));
                }
                Ok(_) => return self.answer(&entry, Ok(Outcome::Chosen(name.clone()))),
            }
        }
        self.answer(&entry, Err(all_out(&refused)));
    }

    /// `None` if the cloud will not say. The names have been compared already, so that is no
    /// obstacle. Fails with the call that has to come first.
    fn architectures(
        &self,
        own: &Text,
        other: &Text,
        now: Time,
    ) -> Result<Option<(Text, Text)>, Call> {
        if own == other {
            return Ok(None);
        }
        let of = |name: &Text| {
            let call = Call::Measure(name.clone());
            Ok(match self.lookups.get(&call, now).ok_or(call)? {
                Ok(Reply::Capacity(size)) => size.architecture,
                _ => None,
            })
        };
        // A failure is cached so briefly that two might never be known at once.
        let Some(own) = of(own)? else { return Ok(None) };
        Ok(of(other)?.map(|other| (own, other)))
    }

    fn revoke_ruled_out(&mut self, now: Time) {
        let queued = self.lanes.get(&Verb::Create).into_iter();
        let queued = queued.flat_map(|lane| lane.queue.entries());
        let is_doomed = |it: &&Entry| {
            it.launch()
                .is_some_and(|it| self.shortages.rule_out(it, now))
        };
        for ticket in queued.filter(is_doomed).map(|it| it.ticket).collect_vec() {
            self.lane(Verb::Create).queue.remove(ticket);
            self.answer_ticket(ticket, Ok(Outcome::Revoked));
        }
    }
}

/// A shortage goes by its code alone, as its message may count what is left.
fn all_out(refused: &[(&Text, CloudError)]) -> CloudError {
    let describe = |(name, error): &(&Text, CloudError)| match error.is_shortage() {
        true => format!("{name} ({})", error.code),
        false => format!("{name} ({:.200})", error.to_string()),
    };
    let message = format!(
        "none of its instance types is to be had: {}",
        refused.iter().map(describe).join(", ")
    );
    let class = refused.first().map(|(_, error)| error.class);
    let class = class.filter(|it| *it == ErrorClass::Quota);
    CloudError {
        origin: Origin::Preparation,
        ..CloudError::new(
            class.unwrap_or(ErrorClass::Capacity),
            CloudError::ALL_TYPES_OUT,
            message,
        )
    }
}
