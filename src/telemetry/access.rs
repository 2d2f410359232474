//! Who may read a route that is served off loopback. The API server says, and is believed for a
//! short while.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::response::{IntoResponse, Response};
use axum::{BoxError, middleware::Next};
use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use smart_default::SmartDefault;
use tokio::time::{Instant, timeout};
use tracing::warn;

const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(5);
/// How long a caller stays allowed while no review can be had. The metrics that tell of an outage
/// must reach Prometheus during it.
const GRACE: Duration = Duration::from_mins(30);
const MAX_REMEMBERED: usize = 1024;
/// Within a scrape's usual timeout.
const PATIENCE: Duration = Duration::from_secs(5);
/// Strangers must not reach the API server through drover any faster.
const REVIEWS: Quota =
    Quota::per_second(NonZeroU32::new(10).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());

/// Whether a token's user may read a path; `None` if the token is nobody's.
type Verdict = Option<bool>;
type Reviewer =
    dyn Fn(String, String) -> BoxFuture<'static, Result<Verdict, BoxError>> + Send + Sync;

#[derive(SmartDefault)]
pub struct Access {
    reviewer: OnceLock<Box<Reviewer>>,
    #[default(RateLimiter::direct(REVIEWS))]
    limit: DefaultDirectRateLimiter,
    /// By a hash of the token and the path.
    verdicts: Mutex<HashMap<[u8; 32], (Verdict, Instant)>>,
    logged: Mutex<String>,
}

impl Access {
    /// Until this is called, nobody is let in. `review` is given a token and a path.
    pub fn set_reviewer<
        E: Into<BoxError> + 'static,
        F: Future<Output = Result<Verdict, E>> + Send + 'static,
    >(
        &self,
        review: impl Fn(String, String) -> F + Send + Sync + 'static,
    ) {
        let review = Box::new(move |token, path| review(token, path).map_err(Into::into).boxed());
        let _ = self.reviewer.set(review);
    }

    async fn check(&self, token: &str, path: &str) -> Result<Verdict, StatusCode> {
        let key = Sha256::digest(format!("{path} {token}")).into();
        let known = self.verdicts.lock().get(&key).copied();
        let known = known.map(|(verdict, at)| (verdict, at.elapsed()));
        match known {
            Some((Some(true), age)) if age < ALLOWED_FOR => return Ok(Some(true)),
            Some((verdict, age)) if age < REFUSED_FOR => return Ok(verdict),
            _ => {}
        }
        match (self.review(token, path).await, known) {
            (Ok(verdict), _) => {
                self.remember(key, verdict);
                Ok(verdict)
            }
            (Err(_), Some((Some(true), age))) if age < GRACE => Ok(Some(true)),
            (Err(status), _) => Err(status),
        }
    }

    async fn review(&self, token: &str, path: &str) -> Result<Verdict, StatusCode> {
        let reviewer = self.reviewer.get().ok_or(StatusCode::SERVICE_UNAVAILABLE)?;
        self.limit.check().or(Err(StatusCode::TOO_MANY_REQUESTS))?;
        let answer = timeout(PATIENCE, reviewer(token.into(), path.into())).await;
        let answer = answer.unwrap_or_else(|_| Err("the API server did not answer in time".into()));
        answer.map_err(|cause| {
            if std::mem::replace(&mut *self.logged.lock(), cause.to_string()) != cause.to_string() {
                warn!("cannot ask who may read the metrics: {cause}");
            }
            StatusCode::SERVICE_UNAVAILABLE
        })
    }

    /// Refusals make room first, so that strangers cannot push out those who are allowed.
    fn remember(&self, key: [u8; 32], verdict: Verdict) {
        let mut verdicts = self.verdicts.lock();
        verdicts.insert(key, (verdict, Instant::now()));
        if verdicts.len() > MAX_REMEMBERED
            && let Some((&least, _)) = verdicts.iter().min_by_key(|(_, known)| **known)
        {
            verdicts.remove(&least);
        }
    }
}

pub async fn guard(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    let header = request.headers().get(AUTHORIZATION);
    let verdict = match header.and_then(|value| bearer(value.to_str().ok()?)) {
        Some(token) => access.check(token, path).await,
        None => Ok(None),
    };
    match verdict {
        Ok(Some(true)) => next.run(request).await,
        Ok(Some(false)) => {
            let why = format!("this user may not get the nonResourceURL {path}\n");
            (StatusCode::FORBIDDEN, why).into_response()
        }
        Ok(None) => {
            let why = "send a bearer token that the API server accepts\n";
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            (StatusCode::UNAUTHORIZED, challenge, why).into_response()
        }
        Err(status) => (status, "the token cannot be checked now\n").into_response(),
    }
}

fn bearer(header: &str) -> Option<&str> {
    let (scheme, token) = header.trim().split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    /// What the API server answers next, and how often it has been asked.
    type Script = Arc<Mutex<(Result<Verdict, String>, usize)>>;

    fn scripted(first: Verdict) -> (Access, Script) {
        let (access, script) = (Access::default(), Arc::new(Mutex::new((Ok(first), 0))));
        let shared = script.clone();
        access.set_reviewer(move |_, _| {
            let mut script = shared.lock();
            script.1 += 1;
            std::future::ready(script.0.clone())
        });
        (access, script)
    }

    #[tokio::test(start_paused = true)]
    async fn a_verdict_holds_briefly_and_for_one_token_and_path() {
        let (access, script) = scripted(Some(true));
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(true)));
        script.lock().0 = Ok(Some(false));
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(true)));
        assert_eq!(access.check("a", "/machines/n/m").await, Ok(Some(false)));
        assert_eq!(access.check("b", "/metrics").await, Ok(Some(false)));
        advance(ALLOWED_FOR).await;
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(false)));
        script.lock().0 = Ok(Some(true));
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(false)));
        advance(REFUSED_FOR).await;
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(true)));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_lets_in_only_who_was_allowed_and_not_for_ever() {
        let away = Err(StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(Access::default().check("a", "/metrics").await, away);
        let (access, script) = scripted(Some(true));
        access.check("a", "/metrics").await.unwrap();
        script.lock().0 = Err("away".into());
        advance(ALLOWED_FOR).await;
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(true)));
        assert_eq!(access.check("b", "/metrics").await, away);
        advance(GRACE).await;
        assert_eq!(access.check("a", "/metrics").await, away);
    }

    #[tokio::test]
    async fn many_unknown_tokens_cost_few_reviews_and_lock_nobody_out() {
        let (access, script) = scripted(Some(true));
        access.check("a", "/metrics").await.unwrap();
        script.lock().0 = Ok(None);
        for number in 0..2 * MAX_REMEMBERED {
            let token = number.to_string();
            assert_ne!(access.check(&token, "/metrics").await, Ok(Some(true)));
            access.remember(Sha256::digest(token).into(), None);
        }
        assert!(script.lock().1 < MAX_REMEMBERED);
        assert_eq!(access.verdicts.lock().len(), MAX_REMEMBERED);
        assert_eq!(access.check("a", "/metrics").await, Ok(Some(true)));
    }
}
