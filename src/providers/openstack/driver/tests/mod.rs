//! The driver against scripted replies, with no socket. `tests/it/openstack` has it on the simulator.

mod credentials;
mod groups;
mod parts;
mod reads;
mod replies;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use crate::cloud::{Driver, DriverContext, Http, Lost, Network, RatePermit, Settings, Tls};
use crate::model::{
    Action, Call, CloudError, CloudResult, ObjectKey, Reply, Scope, Secret, Sensitive, Shared,
};
use crate::providers::openstack::spec::place;

type Pairs<'a> = &'a [(&'a str, &'a str)];
type Answer = Box<dyn Fn(&Url) -> Option<(u16, Value)> + Send>;

const KEYSTONE: &str = "https://keystone.invalid:5000";
const CLASS_SECRET: Pairs = &[
    ("authURL", KEYSTONE),
    ("username", "u"),
    ("password", "hunter2"),
    ("domainName", "d"),
    ("tenantName", "t"),
];

struct Free;

#[async_trait]
impl RatePermit for Free {
    async fn wait(&self, action: Action) -> CloudResult<()> {
        assert!(super::ACTIONS.contains(&action), "{action}");
        Ok(())
    }

    fn report(&self, _: Action, _: Option<&str>, _: Option<&CloudError>) {}
}

/// A cloud of two regions. What no answer is scripted for gets a token, or an empty list.
#[derive(Default)]
struct Script {
    answer: Mutex<Option<Answer>>,
    sent: Mutex<Vec<(Url, Value)>>,
    tls: Mutex<Tls>,
}

fn token() -> Value {
    let service = |kind: &str, path: &str| {
        let places = [("one", "public"), ("one", "internal"), ("two", "public")];
        let endpoints = places.map(|(region, interface)| {
            let url = format!("https://{kind}.{interface}.{region}.invalid{path}");
            json!({"region_id": region, "interface": interface, "url": url})
        });
        json!({"type": kind, "endpoints": endpoints})
    };
    json!({"token": {
        "issued_at": "2001-01-01T00:00:00.000000Z",
        "expires_at": "2001-01-01T01:00:00.000000Z",
        "project": {"id": "p1"},
        "catalog": [service("compute", "/v2.1/p1"), service("network", "/"), service("block-storage", "/volume/v3")],
    }})
}

#[async_trait]
impl Network for Script {
    async fn send(&self, request: reqwest::Request) -> Result<reqwest::Response, Lost> {
        let (url, body) = (request.url(), request.body().and_then(|it| it.as_bytes()));
        let body = serde_json::from_slice(body.unwrap_or_default()).unwrap_or_default();
        self.sent.lock().push((url.clone(), body));
        let scripted = self.answer.lock().as_ref().and_then(|it| it(url));
        let (status, body) = scripted.unwrap_or(match url.path().ends_with("/tokens") {
            true => (201, token()),
            false => (200, json!({"servers": [], "ports": [], "volumes": []})),
        });
        let reply = http::Response::builder()
            .status(status)
            .header("X-Subject-Token", "t0ken");
        Ok(reply.body(body.to_string()).unwrap().into())
    }

    fn with_tls(self: Arc<Self>, tls: Tls) -> Option<Arc<dyn Network>> {
        *self.tls.lock() = tls;
        Some(self)
    }
}

/// With no keys, no Secret is named.
fn scope(secret: Pairs, cloud_name: &str, region: &str) -> Scope {
    let data = secret
        .iter()
        .map(|&(key, it)| (key.into(), Sensitive::new(it)));
    let credentials = Secret {
        key: ObjectKey::new("ns", "keys"),
        data: data.collect(),
    };
    let credentials = (!secret.is_empty()).then(|| Shared::new(credentials));
    Scope::new(place(cloud_name, region), credentials)
}

impl Script {
    fn new() -> Arc<Self> {
        Arc::default()
    }

    fn context(self: &Arc<Self>, environment: Pairs) -> DriverContext {
        let environment = environment.iter().map(|&(key, it)| (key.into(), it.into()));
        DriverContext {
            http: Http {
                client: crate::cloud::client().unwrap(),
                network: self.clone(),
            },
            timeout: Duration::from_secs(30),
            settings: Settings::default(),
            environment: Arc::new(environment.collect()),
        }
    }

    fn driver(self: &Arc<Self>) -> Arc<dyn Driver> {
        super::connect(&scope(CLASS_SECRET, "", "one"), self.context(&[])).unwrap()
    }

    fn answer(&self, answer: impl Fn(&Url) -> Option<(u16, Value)> + Send + 'static) {
        *self.answer.lock() = Some(Box::new(answer));
    }

    /// The URLs that were asked for since the last time.
    fn take_urls(&self) -> Vec<String> {
        self.sent.lock().drain(..).map(|it| it.0.into()).collect()
    }
}

async fn call(driver: &Arc<dyn Driver>, call: Call) -> CloudResult<Reply> {
    driver.call(&call, &Free).await
}
