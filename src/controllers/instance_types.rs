//! Asks a cloud about the types that a template may fall back on.

use std::rc::Rc;

use futures::future::join_all;

use crate::api::fallback::{Fallbacks, Sizes};
use crate::engine::Clouds;
use crate::model::{CloudError, ErrorClass, ObjectKey, Outcome, Request, Scope, Text};

/// Fails only with an error that may pass. Credentials need not be allowed to ask.
pub async fn measure(
    clouds: &Rc<Clouds>,
    scope: &Scope,
    list: &Fallbacks,
    about: &ObjectKey,
) -> Result<Sizes, CloudError> {
    let measure = async |name: &Text| {
        let request = Request::Measure(name.clone());
        match clouds.request(scope.clone(), request, about).await {
            Ok(Outcome::Measured(size)) => Ok((name.clone(), Ok(size))),
            Err(error) if !error.is_transient() => Ok((name.clone(), Err(error))),
            other => Err(other.err().unwrap_or_else(|| {
                CloudError::new(ErrorClass::Busy, CloudError::NOT_SENT, "it was withdrawn")
            })),
        }
    };
    Result::from_iter(join_all(list.names().map(measure)).await)
}
