//! Calls that a driver can do without, and that its credentials may not make.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::model::{Action, CloudError, CloudResult, HashMap};

/// Long enough that the refusals do not look like broken credentials.
pub const ASK_AGAIN: Duration = Duration::from_mins(30);

pub struct Denials {
    /// Whether an error says that the one action is not permitted.
    is_denial: fn(&CloudError) -> bool,
    until: Mutex<HashMap<Action, Instant>>,
}

impl Denials {
    pub fn new(is_denial: fn(&CloudError) -> bool) -> Self {
        let until = Mutex::default();
        Self { is_denial, until }
    }

    /// `None` if the action is denied. It is then not sent for a while.
    pub async fn if_permitted<T>(
        &self,
        action: Action,
        call: impl Future<Output = CloudResult<T>>,
    ) -> CloudResult<Option<T>> {
        let until = self.until.lock().get(action).copied();
        if until > Some(Instant::now()) {
            return Ok(None);
        }
        match call.await {
            Err(error) if (self.is_denial)(&error) => {
                self.until.lock().insert(action, Instant::now() + ASK_AGAIN);
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// For new credentials, and for when work is stuck until a permission is granted.
    pub fn forget(&self) {
        self.until.lock().clear();
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use super::*;
    use crate::model::ErrorClass::Auth;

    #[tokio::test(start_paused = true)]
    async fn only_a_denied_action_is_skipped_and_only_for_a_while() {
        let denials = Denials::new(|error| error.code == "denied");
        let error = |code: &str| Err::<u8, _>(CloudError::new(Auth, code, ""));
        let ask = |action, reply| denials.if_permitted(action, ready(reply));
        assert!(ask("a", error("bad key")).await.is_err());
        assert_eq!(ask("a", Ok(1)).await, Ok(Some(1)));
        assert_eq!(ask("a", error("denied")).await, Ok(None));
        assert_eq!(ask("a", Ok(1)).await, Ok(None));
        assert_eq!(ask("b", Ok(1)).await, Ok(Some(1)));
        tokio::time::advance(ASK_AGAIN).await;
        assert_eq!(ask("a", Ok(1)).await, Ok(Some(1)));
    }
}
