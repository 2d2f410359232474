//! Bounds the watches on single objects, as each takes a connection. An object that finds no place
//! is listed again now and then instead.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore, SemaphorePermit};
use tokio::time::sleep;

use crate::model::Text;

const WATCHES: usize = 100;
/// Between two such listings, of whichever objects.
const BETWEEN_POLLS: Duration = Duration::from_millis(200);

/// The one object that a watch is for.
pub struct Named {
    pub name: Text,
    pub budget: Arc<Budget>,
}

#[derive(smart_default::SmartDefault)]
pub struct Budget {
    #[default(Semaphore::new(WATCHES))]
    places: Semaphore,
    polls: Mutex<()>,
}

impl Budget {
    pub fn try_watch(&self) -> Option<SemaphorePermit<'_>> {
        self.places.try_acquire().ok()
    }

    pub async fn await_poll(&self, period: Duration) {
        sleep(period).await;
        let _turn = self.polls.lock().await;
        sleep(BETWEEN_POLLS).await;
    }
}
