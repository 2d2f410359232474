//! Bounds the requests for Machines that are built and not yet answered.
//!
//! An outage of a cloud has every Machine write its status. Past the bound a Machine waits in line as
//! its UID alone, and works its patch out when it has a place.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::k8s::spawn_critical;
use crate::model::Text;

const PLACES: usize = 1024;

/// It is free again when this is dropped.
pub type Place = OwnedSemaphorePermit;

pub struct Backlog {
    places: Arc<Semaphore>,
    line: mpsc::UnboundedSender<Text>,
}

impl Backlog {
    /// `admit` hands a place to a Machine that has waited for one.
    pub fn start(admit: impl Fn(&Text, Place) + 'static) -> Self {
        let places = Arc::new(Semaphore::new(PLACES));
        let ((line, mut waiting), all) = (mpsc::unbounded_channel(), places.clone());
        spawn_critical(async move {
            while let Some(uid) = waiting.recv().await
                && let Ok(place) = all.clone().acquire_owned().await
            {
                admit(&uid, place);
            }
        });
        Self { places, line }
    }

    pub fn try_enter(&self) -> Option<Place> {
        self.places.clone().try_acquire_owned().ok()
    }

    pub fn wait(&self, uid: &Text) {
        let _ = self.line.send(uid.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::rc::Rc;

    use tokio::task::{LocalSet, yield_now};

    use super::*;

    #[tokio::test]
    async fn past_the_bound_machines_get_their_places_in_order_and_an_unused_one_passes_on() {
        let test = async {
            let admitted = Rc::new(RefCell::new(Vec::new()));
            let heard = admitted.clone();
            let backlog =
                Backlog::start(move |uid, place| heard.borrow_mut().push((uid.clone(), place)));
            let mut places = Vec::from_iter(std::iter::from_fn(|| backlog.try_enter()));
            assert_eq!(places.len(), PLACES);
            ["a", "b"]
                .iter()
                .for_each(|uid| backlog.wait(&Text::new(uid)));
            yield_now().await;
            assert!(admitted.borrow().is_empty());
            places.pop();
            for expected in ["a", "b"] {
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
