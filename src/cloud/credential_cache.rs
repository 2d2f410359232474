//! Keeps a token or a temporary key at hand, and renews it before it expires.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::transport::{NO_REPLY, UNREACHABLE};
use crate::model::{CloudError, CloudResult};

/// The pause between failed renewals while the old credential still works.
const PAUSE: Duration = Duration::from_secs(10);

/// A new credential, and how long it lasts.
pub type Grant<T> = CloudResult<(T, Duration)>;

pub struct CredentialCache<T> {
    /// How long before its expiry a credential is renewed, unless that is over half its life.
    margin: Duration,
    held: Mutex<Option<Held<T>>>,
    /// Locked for a renewal. Keeps the last one that got no answer, and when it gave up.
    renewal: tokio::sync::Mutex<Option<(Instant, CloudError)>>,
}

struct Held<T> {
    value: Arc<T>,
    renew: Instant,
    expires: Instant,
}

impl<T> CredentialCache<T> {
    pub fn new(margin: Duration) -> Self {
        Self {
            margin,
            held: Mutex::default(),
            renewal: tokio::sync::Mutex::default(),
        }
    }

    /// One caller awaits its `grant`. The others go on with the old credential, or wait if it has
    /// expired. An error is never `OutcomeUnknown`, as the call that wanted it was not made.
    pub async fn get(&self, grant: impl Future<Output = Grant<T>>) -> CloudResult<Arc<T>> {
        let asked = Instant::now();
        if let Some(value) = self.before(|held| held.renew) {
            return Ok(value);
        }
        let mut unanswered = match (self.renewal.try_lock(), self.before(|held| held.expires)) {
            (Ok(guard), _) => guard,
            (Err(_), Some(value)) => return Ok(value),
            (Err(_), None) => self.renewal.lock().await,
        };
        if let Some(value) = self.before(|held| held.renew) {
            return Ok(value);
        }
        // Those who queued behind a timeout share it, or each would sit through its own.
        if let Some((_, error)) = unanswered.as_ref().filter(|(ended, _)| *ended > asked) {
            return Err(error.clone());
        }
        let start = Instant::now();
        match grant.await.map_err(CloudError::harmless) {
            Ok((value, life)) => {
                let held = Held {
                    value: Arc::new(value),
                    renew: start + life.saturating_sub(self.margin).max(life / 2),
                    expires: start + life,
                };
                Ok(self.held.lock().insert(held).value.clone())
            }
            Err(error) => {
                let silent = [NO_REPLY, UNREACHABLE].contains(&error.code.as_str());
                *unanswered = silent.then(|| (Instant::now(), error.clone()));
                if let Some(held) = self.held.lock().as_mut() {
                    held.renew = held.expires.min(Instant::now() + PAUSE);
                }
                self.before(|held| held.expires).ok_or(error)
            }
        }
    }

    /// Drops a credential that the cloud has refused, unless it has been replaced since.
    pub fn forget(&self, refused: &Arc<T>) {
        let mut held = self.held.lock();
        held.take_if(|held| Arc::ptr_eq(&held.value, refused));
    }

    fn before(&self, deadline: fn(&Held<T>) -> Instant) -> Option<Arc<T>> {
        let held = self.held.lock();
        let good = held.as_ref().filter(|it| Instant::now() < deadline(it))?;
        Some(good.value.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::{join, join_all};
    use tokio::time::{advance, sleep};

    use super::*;
    use crate::model::ErrorClass::{Auth, Busy, OutcomeUnknown};

    const MINUTE: Duration = Duration::from_mins(1);

    async fn slowly(value: u8) -> Grant<u8> {
        sleep(Duration::from_secs(1)).await;
        Ok((value, 10 * MINUTE))
    }

    #[tokio::test(start_paused = true)]
    async fn others_use_the_old_credential_while_one_renews_and_a_late_refusal_keeps_the_new() {
        let cache = CredentialCache::new(2 * MINUTE);
        let old = cache.get(slowly(1)).await.unwrap();
        advance(9 * MINUTE).await;
        let (renewer, other) = join(cache.get(slowly(2)), cache.get(slowly(3))).await;
        assert_eq!((*renewer.unwrap(), *other.unwrap()), (2, 1));
        cache.forget(&old);
        let new = cache.get(slowly(4)).await.unwrap();
        assert_eq!(*new, 2);
        cache.forget(&new);
        assert_eq!(*cache.get(slowly(5)).await.unwrap(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_timeout_but_not_a_refusal() {
        for (class, code, told, tries) in
            [(OutcomeUnknown, NO_REPLY, Busy, 1), (Auth, "No", Auth, 5)]
        {
            let (cache, count) = (CredentialCache::<u8>::new(MINUTE), Cell::new(0));
            let fail = async || {
                count.set(count.get() + 1);
                sleep(MINUTE).await;
                Err(CloudError::new(class, code, ""))
            };
            for result in join_all((0..5).map(|_| cache.get(fail()))).await {
                assert_eq!(result.unwrap_err().class, told);
            }
            assert_eq!(count.get(), tries);
        }
    }
}
