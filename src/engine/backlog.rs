//! Bounds the requests for Machines that are built and not yet answered.
//!
//! An outage of a cloud has every Machine write its status. Past the bound a Machine waits in line as
//! its UID alone, and works its patch out when it has a place. Credentials take turns, so that one
//! account's flood of new Machines keeps no other's waiting.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::k8s::spawn_critical;
use crate::model::{Scope, Text};

/// It is free again when this is dropped.
pub type Place = OwnedSemaphorePermit;

/// Names the Machines that wait in one line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Flow(u32);

impl Flow {
    pub fn of(scope: &Scope) -> Self {
        let secret = scope.credentials.as_ref().map(|it| &it.key);
        Self(BuildHasherDefault::<DefaultHasher>::new().hash_one(secret) as u32)
    }
}

pub struct Backlog {
    places: Arc<Semaphore>,
    arrivals: mpsc::UnboundedSender<(Flow, Text)>,
}

impl Backlog {
    /// `admit` hands a place to a Machine that has waited for one.
    pub fn start(places: usize, admit: impl Fn(&Text, Place) + 'static) -> Self {
        let places = Arc::new(Semaphore::new(places));
        let ((arrivals, mut arriving), all) = (mpsc::unbounded_channel(), places.clone());
        spawn_critical(async move {
            let mut lines = Lines::default();
            loop {
                if lines.waiting.is_empty() {
                    let Some(first) = arriving.recv().await else {
                        return;
                    };
                    lines.push(first);
                }
                let Ok(place) = all.clone().acquire_owned().await else {
                    return;
                };
                std::iter::from_fn(|| arriving.try_recv().ok()).for_each(|it| lines.push(it));
                lines.pop().inspect(|uid| admit(uid, place));
            }
        });
        Self { places, arrivals }
    }

    pub fn try_enter(&self) -> Option<Place> {
        self.places.clone().try_acquire_owned().ok()
    }

    pub fn wait(&self, flow: Flow, uid: &Text) {
        let _ = self.arrivals.send((flow, uid.clone()));
    }
}

#[derive(Default)]
struct Lines {
    /// No line is empty.
    waiting: BTreeMap<Flow, VecDeque<Text>>,
    last_served: Flow,
}

impl Lines {
    fn push(&mut self, (flow, uid): (Flow, Text)) {
        self.waiting.entry(flow).or_default().push_back(uid);
    }

    fn pop(&mut self) -> Option<Text> {
        let later = self.waiting.range((Excluded(self.last_served), Unbounded));
        self.last_served = *later.chain(&self.waiting).next()?.0;
        let mut line = self.waiting.remove(&self.last_served)?;
        let uid = line.pop_front();
        if !line.is_empty() {
            self.waiting.insert(self.last_served, line);
        }
        uid
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use tokio::task::{LocalSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn past_the_bound_flows_take_turns_and_an_unused_place_passes_on() {
        let test = async {
            let admitted = Rc::new(RefCell::new(Vec::new()));
            let heard = admitted.clone();
            let backlog = Backlog::start(3, move |uid, place| {
                heard.borrow_mut().push((uid.clone(), place))
            });
            let mut places = Vec::from_iter(std::iter::from_fn(|| backlog.try_enter()));
            assert_eq!(places.len(), 3);
            for (flow, uid) in [(1, "a"), (1, "b"), (1, "c"), (2, "x"), (2, "y")] {
                backlog.wait(Flow(flow), &Text::new(uid));
            }
            yield_now().await;
            assert!(admitted.borrow().is_empty());
            places.pop();
            for expected in ["a", "x", "b", "y", "c"] {
                assert!(backlog.try_enter().is_none());
                yield_now().await;
                let told = Vec::from_iter(admitted.take().into_iter().map(|it| it.0));
                assert_eq!(told, [expected]);
            }
            assert!(backlog.try_enter().is_some());
        };
        LocalSet::new().run_until(test).await;
    }
}
