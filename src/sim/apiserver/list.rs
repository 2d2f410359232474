//! Lists, a page at a time.

use std::borrow::Cow;
use std::io::Write;
use std::sync::Arc;

use serde_json::json;

use super::call::{Query, number};
use super::filter::Filter;
use super::json::at;
use super::kinds::{Kind, Target};
use super::refusal::{Refusal, Result};
use super::store::{Collection, Objects, Store};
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
        let (version, last, limit) = match (query.next.split_once('-'), query.version) {
            (Some((version, last)), _) => (number(version)?, last, query.limit),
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
        let objects =
            as_of(collection, version).ok_or_else(|| Refusal::new(410, "Expired", EXPIRED))?;
        let mut selected = filter.select(&objects, last);
        let page = selected.by_ref().take(limit.unwrap_or(usize::MAX));
        let (items, remaining) = (page.cloned().collect(), selected.count());
        Ok(Self {
            items,
            version,
            has_more: remaining > 0,
            remaining: (remaining > 0 && !filter.has_selectors()).then_some(remaining),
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
            serde_json::to_writer(&mut *out, &format_args!("{version}-{}", last.key))?;
        }
        if let Some(remaining) = self.remaining {
            write!(out, r#","remainingItemCount":{remaining}"#)?;
        }
        out.write_all(br#"},"items":["#)?;
        for (index, item) in self.items.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            if only_metadata {
                let metadata = at(&item.value, "metadata");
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

/// All pages of a list show the moment of the first.
fn as_of(collection: &Collection, version: u64) -> Option<Cow<'_, Objects>> {
    let mut objects = Cow::Borrowed(&collection.objects);
    for change in collection.changes_after(version)?.rev() {
        if let Some(new) = &change.new {
            objects.to_mut().remove(&new.key);
        }
        if let Some(old) = &change.old {
            objects.to_mut().insert(old.key.clone(), old.clone());
        }
    }
    Some(objects)
}
