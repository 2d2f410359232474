//! What the cloud holds besides its VMs.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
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

    /// The reply with one page of `rest`, which yields each item's cursor with it. `show` is given
    /// the mask for an item. Empty lists are left out.
    pub fn page<T, Item: Serialize>(
        &self,
        call: &ApiCall,
        mut rest: impl Iterator<Item = (String, T)>,
        mut show: impl FnMut(T, &str) -> Item,
    ) -> Answer {
        let size = self.page_size(call)?;
        let (mut cursors, items): (Vec<_>, Vec<_>) = rest.by_ref().take(size).unzip();
        let mask = |field| fields::below(call.parameter("fields"), field);
        let show_all = |mask: String| items.into_iter().map(|item| show(item, &mask)).collect();
        let page = Page {
            items: mask("items").map(show_all).unwrap_or_default(),
            next_page_token: mask("nextPageToken").and(rest.next()).and(cursors.pop()),
        };
        Ok(serde_json::to_string(&page).unwrap_or_default().into())
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Page<Item> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    items: Vec<Item>,
    #[serde(skip_serializing_if = "Option::is_none")]
    next_page_token: Option<String>,
}
