//! Lists, a page at a time.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use itertools::{EitherOrBoth, Itertools};
use serde_json::json;

use super::call::{Query, number};
use super::filter::Filter;
use super::json::at;
use super::kinds::{Kind, Target};
use super::refusal::{Refusal, Result};
use super::store::{Collection, Store};
use super::stored::Stored;

const PARTIAL: (&str, &str) = ("meta.k8s.io/v1", "PartialObjectMetadata");
const EXPIRED: &str = "The provided continue parameter is too old to display a consistent list \
    result. You can start a new list without the continue parameter.";

pub struct Page {
    pub items: Vec<Arc<Stored>>,
    version: u64,
    has_more: bool,
    /// Not counted under a selector.
    remaining: Option<usize>,
}

impl Page {
    pub fn read(store: &Store, target: Target, query: &Query) -> Result<Self> {
        let (collection, filter) = (store.collection(target.kind)?, Filter::new(target, query)?);
        // The token has the count of what is left, so that only the first page counts.
        let token = query.next.splitn(3, '-').collect_tuple();
        let (version, last, limit) = match (token, query.version) {
            (Some((version, _, last)), _) => (number(version)?, last, query.limit),
            _ if !query.next.is_empty() => {
                return Err(Refusal::bad_request("invalid continue token"));
            }
            // The watch cache answers this, and does not page.
            (_, Some(0)) => (collection.version(), "", None),
            (_, wanted) => (store.revision.max(wanted.unwrap_or(0)), "", query.limit),
        };
        if version > store.revision {
            let current = store.revision;
            let message =
                format!("Timeout: Too large resource version: {version}, current: {current}");
            return Err(Refusal::new(504, "Timeout", message));
        }
        let expired = || Refusal::new(410, "Expired", EXPIRED);
        let earlier = changed_since(collection, version).ok_or_else(expired)?;
        let mut selected = filter
            .range(&collection.objects, last)
            .merge_join_by(filter.range(&earlier, last), |now, then| now.0.cmp(then.0))
            .filter_map(|entry| match entry {
                EitherOrBoth::Left((_, unchanged)) => Some(unchanged),
                EitherOrBoth::Right((_, then)) | EitherOrBoth::Both(_, (_, then)) => *then,
            })
            .filter(|it| filter.matches(it))
            .peekable();
        let page = selected.by_ref().take(limit.unwrap_or(usize::MAX));
        let (items, has_more): (Vec<_>, _) = (page.cloned().collect(), selected.peek().is_some());
        let remaining = match token {
            _ if !has_more || filter.has_selectors() => None,
            Some((_, left, _)) => Some(number::<usize>(left)?.saturating_sub(items.len())),
            None => Some(selected.count()),
        };
        Ok(Self {
            items,
            version,
            has_more,
            remaining,
        })
    }

    pub fn json(&self, kind: &Kind, only_metadata: bool) -> Vec<u8> {
        let size = |it: &Arc<Stored>| kind.head.len() + it.tail(kind).len() + 1;
        let mut json = Vec::with_capacity(256 + self.items.iter().map(size).sum::<usize>());
        // Writing to memory cannot fail.
        let _ = self.write(&mut json, kind, only_metadata);
        json
    }

    fn write(&self, out: &mut Vec<u8>, kind: &Kind, only_metadata: bool) -> std::io::Result<()> {
        let (api_version, name) = match only_metadata {
            true => PARTIAL,
            false => (&*kind.api_version, &*kind.name),
        };
        let version = self.version;
        write!(
            out,
            r#"{{"apiVersion":"{api_version}","kind":"{name}List","#
        )?;
        write!(out, r#""metadata":{{"resourceVersion":"{version}""#)?;
        if let Some(last) = self.items.last().filter(|_| self.has_more) {
            out.write_all(br#","continue":"#)?;
            let (left, last) = (self.remaining.unwrap_or(0), &last.key);
            serde_json::to_writer(&mut *out, &format_args!("{version}-{left}-{last}"))?;
        }
        if let Some(remaining) = self.remaining {
            write!(out, r#","remainingItemCount":{remaining}"#)?;
        }
        out.write_all(br#"},"items":["#)?;
        for (index, item) in self.items.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if only_metadata {
                let item = item.readable();
                let metadata = at(item.value(), "metadata");
                let part = json!({ "apiVersion": api_version, "kind": name, "metadata": metadata });
                serde_json::to_writer(&mut *out, &part)?;
            } else {
                // The items of a built-in kind do not repeat it.
                let head = if kind.is_custom { &kind.head } else { "{" };
                out.write_all(head.as_bytes())?;
                out.write_all(item.tail(kind))?;
            }
        }
        out.write_all(b"]}")
    }
}

/// What each object that has changed since `version` was then, as all pages of a list show the
/// moment of the first.
fn changed_since(
    collection: &Collection,
    version: u64,
) -> Option<BTreeMap<Arc<str>, Option<&Arc<Stored>>>> {
    let mut earlier = BTreeMap::new();
    for change in collection.changes_after(version)? {
        let key = &change.old.as_ref().or(change.new.as_ref())?.key;
        earlier.entry(key.clone()).or_insert(change.old.as_ref());
    }
    Some(earlier)
}
