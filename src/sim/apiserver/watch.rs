//! The open watches: which events each has yet to send, and when.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use axum::body::Bytes;
use serde_json::json;
use tokio::time::Instant;

use super::call::Query;
use super::filter::Filter;
use super::kinds::{Kind, Target};
use super::refusal::{Refusal, Result};
use super::store::{Revision, Store};

pub enum Next {
    Line(Bytes),
    /// Nothing before then, unless the waker is woken.
    Wait(Option<Instant>),
    End,
    Cut,
}

#[derive(Default)]
pub struct Watches {
    open: BTreeMap<u64, Watch>,
    opened: u64,
    /// By user and plural. The last that applies counts.
    delays: Vec<(String, Option<String>, Duration)>,
}

struct Watch {
    user: String,
    kind: Arc<Kind>,
    filter: Filter,
    after: u64,
    /// The last change of its kind, selected or not, if a bookmark is to tell of it.
    bookmark: Option<u64>,
    wants_bookmark: bool,
    lines: VecDeque<(Instant, Bytes)>,
    ends: Option<Instant>,
    waker: Option<Waker>,
}

impl Watches {
    /// Returns the number by which to ask for its events.
    pub fn open(
        &mut self,
        store: &Store,
        user: &str,
        target: Target,
        query: &Query,
    ) -> Result<u64> {
        let kind = target.kind;
        let (collection, now) = (store.collection(kind)?, Instant::now());
        let from = query.version.filter(|it| *it != 0);
        let mut watch = Watch {
            user: user.into(),
            kind: kind.clone(),
            filter: Filter::new(target, query)?,
            after: from.unwrap_or(store.revision),
            bookmark: None,
            wants_bookmark: query.bookmarks,
            lines: VecDeque::new(),
            ends: (query.timeout_seconds).map(|it| now + Duration::from_secs(it.into())),
            waker: None,
        };
        if from.is_none() {
            let present = watch.filter.select(&collection.objects, "");
            watch.lines = present
                .map(|it| (now, line("ADDED", &it.json(kind))))
                .collect();
        } else if let Some(changes) = collection.changes_after(watch.after) {
            changes.for_each(|change| watch.note(change, now));
        } else {
            let (after, oldest) = (watch.after, collection.oldest);
            let message = format!("too old resource version: {after} ({oldest})");
            let status = Refusal::new(410, "Expired", message).status().to_string();
            (watch.lines).push_back((now, line("ERROR", status.as_bytes())));
            (watch.after, watch.ends) = (u64::MAX, Some(now));
        }
        self.opened += 1;
        self.open.insert(self.opened, watch);
        Ok(self.opened)
    }

    pub fn note(&mut self, change: &Revision) {
        let open = self.open.values_mut();
        for watch in open.filter(|it| it.kind.collection == change.collection) {
            watch.note(change, change.at);
        }
    }

    pub fn next(&mut self, id: u64, waker: &Waker) -> Next {
        let Some(watch) = self.open.get_mut(&id) else {
            return Next::Cut;
        };
        let delay = self.delays.iter().rfind(|(user, plural, _)| {
            *user == watch.user && plural.as_ref().is_none_or(|it| *it == watch.kind.plural)
        });
        let delay = delay.map_or(Duration::ZERO, |it| it.2);
        let due = watch.lines.front().map(|it| it.0).or(watch.ends);
        let due = due.and_then(|it| it.checked_add(delay));
        if due.is_none_or(|it| it > Instant::now()) {
            watch.waker = Some(waker.clone());
            return Next::Wait(due);
        }
        let next = watch.lines.pop_front().map(|it| it.1);
        (next.or_else(|| watch.take_bookmark())).map_or(Next::End, Next::Line)
    }

    /// The plural that each is about.
    pub fn plurals(&self) -> impl Iterator<Item = &str> {
        self.open.values().map(|it| it.kind.plural.as_str())
    }

    pub fn close(&mut self, id: u64) {
        self.open.remove(&id);
    }

    /// It also applies to the events that are on their way.
    pub fn delay(&mut self, user: &str, plural: Option<&str>, delay: Duration) {
        (self.delays).retain(|it| it.0 != user || plural.is_some() && it.1.as_deref() != plural);
        (self.delays).push((user.into(), plural.map(Into::into), delay));
        let open = self.open.values_mut();
        open.filter(|it| it.user == user).for_each(Watch::wake);
    }

    /// Those of one user, or all.
    pub fn cut(&mut self, user: Option<&str>) {
        let is_meant = |_: &u64, it: &mut Watch| user.is_none_or(|user| user == it.user);
        (self.open.extract_if(.., is_meant)).for_each(|(_, mut watch)| watch.wake());
    }
}

impl Watch {
    fn note(&mut self, change: &Revision, now: Instant) {
        if change.version <= self.after || self.ends.is_some_and(|end| end < now) {
            return;
        }
        self.bookmark = self.wants_bookmark.then_some(change.version);
        let [old, new] = [&change.old, &change.new]
            .map(|object| object.as_ref().filter(|it| self.filter.matches(it)));
        let (event, object) = match (old, new) {
            (None, None) => return,
            (None, Some(new)) => ("ADDED", new.clone()),
            (Some(_), Some(new)) => ("MODIFIED", new.clone()),
            (Some(old), None) => ("DELETED", old.readable().deleted_at(change.version)),
        };
        (self.lines).push_back((now, line(event, &object.json(&self.kind))));
        self.wake();
    }

    fn take_bookmark(&mut self) -> Option<Bytes> {
        let metadata = json!({ "resourceVersion": self.bookmark.take()?.to_string() });
        let object = format!(r#"{}"metadata":{metadata}}}"#, self.kind.head);
        Some(line("BOOKMARK", object.as_bytes()))
    }

    fn wake(&mut self) {
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

fn line(event: &str, object: &[u8]) -> Bytes {
    let parts: [&[u8]; 5] = [
        br#"{"type":""#,
        event.as_bytes(),
        br#"","object":"#,
        object,
        b"}\n",
    ];
    parts.concat().into()
}
