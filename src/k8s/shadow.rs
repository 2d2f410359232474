//! What shadow mode would have changed. A change is reported once it has been wanted twice, some
//! time apart, as the controller in charge is usually about to make it too.

use std::fmt;
use std::time::Duration;

use http::Method;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::Value;
use tokio::time::Instant;

use super::error::GateClosed;
use crate::model::{HashMap, Timeouts};

/// Fields that differ from one try to the next.
const VOLATILE: [&str; 7] = [
    "resourceVersion",
    "lastUpdated",
    "lastUpdateTime",
    "lastTransitionTime",
    "lastProbeTime",
    "lastHeartbeatTime",
    "preserveExpiryTime",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Difference {
    /// Such as `machines/status namespace/name`.
    pub object: String,
    /// An HTTP method, a cloud's action, or `create differently`.
    pub action: String,
    pub detail: String,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.detail.is_empty() { "" } else { ": " };
        let (action, object) = (&self.action, &self.object);
        write!(f, "would {action} {object}{colon}{}", self.detail)
    }
}

pub type Reporter = Box<dyn Fn(&Difference) + Send + Sync>;

pub struct Shadow {
    report: Reporter,
    patience: Duration,
    /// Longer than any pause between two tries.
    memory: Duration,
    wanted: Mutex<HashMap<Difference, Wanted>>,
}

struct Wanted {
    first: Instant,
    last: Instant,
    reported: bool,
}

impl Shadow {
    pub fn new(report: Reporter, timeouts: &Timeouts) -> Self {
        Self {
            report,
            patience: (timeouts.poll * 10).min(timeouts.refresh_period),
            memory: (timeouts.retry.max + timeouts.refresh_period) * 3,
            wanted: Mutex::default(),
        }
    }

    pub fn would(&self, difference: Difference) {
        self.note(difference, self.patience);
    }

    /// For what no other controller will put right.
    pub fn found(&self, difference: Difference) {
        self.note(difference, Duration::ZERO);
    }

    pub(super) fn would_send(&self, method: &Method, url: &str, body: Option<&Value>) {
        let object = object_at(url);
        // Whole objects hold providerSpecs with passwords, and bootstrap tokens.
        let shown = body.filter(|_| method == Method::PATCH && !object.starts_with("secrets"));
        let detail = shown.map_or_else(String::new, |patch| steady(patch).to_string());
        // A Machine would say that the gate refused its cloud call, which is reported already.
        if !object.starts_with("events") && !detail.contains(&GateClosed::Shadow.to_string()) {
            let action = method.as_str().to_lowercase().replace("post", "create");
            self.would(Difference {
                object,
                action,
                detail,
            });
        }
    }

    /// How many of the reported differences remain.
    pub fn count(&self) -> usize {
        let mut wanted = self.wanted.lock();
        wanted.retain(|_, wanted| wanted.last.elapsed() < self.memory);
        wanted.values().filter(|wanted| wanted.reported).count()
    }

    fn note(&self, difference: Difference, patience: Duration) {
        let (mut all, now) = (self.wanted.lock(), Instant::now());
        let wanted = all.entry(difference.clone()).or_insert(Wanted {
            first: now,
            last: now,
            reported: false,
        });
        wanted.last = now;
        if now - wanted.first >= patience && !std::mem::replace(&mut wanted.reported, true) {
            (self.report)(&difference);
        }
    }
}

fn object_at(url: &str) -> String {
    let path = url.split('?').next().unwrap_or_default();
    let skipped = if path.starts_with("/apis/") { 4 } else { 3 };
    let parts = Vec::from_iter(path.split('/').skip(skipped));
    let (namespace, parts) = match parts.as_slice() {
        ["namespaces", namespace, rest @ ..] => (format!("{namespace}/"), rest),
        rest => (String::new(), rest),
    };
    match parts {
        [kind, name, part] => format!("{kind}/{part} {namespace}{name}"),
        [kind, name] => format!("{kind} {namespace}{name}"),
        _ => format!("{} {namespace}", parts.join("/")),
    }
}

fn steady(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|it| !VOLATILE.contains(&&**it.0));
            let kept = kept.map(|(name, value)| (name.clone(), steady(value)));
            kept.filter(|(_, value)| value.as_object().is_none_or(|it| !it.is_empty()))
                .collect()
        }
        Value::Array(items) => items.iter().map(steady).collect(),
        plain => plain.clone(),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_lasting_wish_is_reported_once_and_never_with_a_secret() {
        let lines = Arc::new(Mutex::new(Vec::new()));
        let heard = lines.clone();
        let report = move |it: &Difference| {
            heard
                .lock()
                .push(format!("{} {} {}", it.action, it.object, it.detail))
        };
        let shadow = Shadow::new(Box::new(report), &Timeouts::default());
        for round in 0..3 {
            let patch = json!({"metadata": {"resourceVersion": round}, "status": {"phase": "Failed", "lastUpdated": round}});
            shadow.would_send(
                &Method::PATCH,
                "/apis/g/v1/namespaces/ns/machines/a/status?x=y",
                Some(&patch),
            );
            shadow.would_send(
                &Method::PATCH,
                "/api/v1/nodes/passing",
                Some(&json!({"round": round})),
            );
            shadow.would_send(
                &Method::POST,
                "/api/v1/namespaces/ns/secrets",
                Some(&json!({"data": "key"})),
            );
            shadow.would_send(&Method::POST, "/api/v1/namespaces/ns/events", None);
            tokio::time::sleep(Duration::from_secs(10)).await;
        }
        let expected = [
            r#"patch machines/status ns/a {"status":{"phase":"Failed"}}"#,
            "create secrets ns/ ",
        ];
        assert_eq!(
            (&*lines.lock(), shadow.count()),
            (&expected.map(String::from).to_vec(), 2)
        );
        tokio::time::sleep(Duration::from_hours(1)).await;
        assert_eq!(shadow.count(), 0);
    }
}
