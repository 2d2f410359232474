//! What the cloud holds besides its VMs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tokio::time::Instant;

use super::operation_log::Operations;
use super::request::{Answer, ApiCall, invalid};
use super::{Options, fields};
use crate::sim::simulator::Refusal;

pub type Change = Box<dyn FnOnce(&mut State) + Send>;

#[derive(Default)]
pub struct State {
    pub options: Options,
    /// Access tokens, and when each expires.
    pub tokens: BTreeMap<String, Instant>,
    pub operations: Operations,
    /// The paths of the VMs in each instance group and target pool.
    pub groups: BTreeMap<String, BTreeSet<String>>,
    pub backends: BTreeMap<String, Vec<Value>>,
    /// Changes to those two, each with the time when its operation ends.
    pub pending: Vec<(Instant, Change)>,
    /// The minute, and the calls made in it, by project, region and whether they are reads.
    pub spent: BTreeMap<(String, String, bool), (u128, usize)>,
}

impl State {
    /// Makes the changes whose operations have ended.
    pub fn advance(&mut self) {
        let now = Instant::now();
        let ended = Vec::from_iter(self.pending.extract_if(.., |(due, _)| *due <= now));
        ended.into_iter().for_each(|(_, change)| change(self));
    }

    pub fn page_size(&self, call: &ApiCall) -> Result<usize, Refusal> {
        let wanted = match call.parameter("maxResults") {
            "" | "0" => 500,
            text => (text.parse().ok().filter(|size| *size <= 500))
                .ok_or_else(|| invalid("maxResults", text))?,
        };
        Ok(self.options.page_size.min(wanted).max(1))
    }

    /// One page of `rest`, which yields each item's cursor with it. Empty lists are left out.
    pub fn page<T>(
        &self,
        call: &ApiCall,
        mut rest: impl Iterator<Item = (String, T)>,
        show: impl FnMut(T) -> Value,
    ) -> Answer {
        let size = self.page_size(call)?;
        let (mut cursors, page): (Vec<_>, Vec<_>) = rest.by_ref().take(size).unzip();
        let shown: Vec<Value> = page.into_iter().map(show).collect();
        let next = rest.next().and(cursors.pop());
        // `json!` would copy the items.
        let page = [
            ("items", Value::from(shown)),
            ("nextPageToken", next.into()),
        ];
        Ok(fields::tidy(Value::from_iter(page)))
    }
}
