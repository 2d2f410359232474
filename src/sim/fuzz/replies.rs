//! The real drivers, with a meddler between them and the simulated clouds.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{damage, damage_text, for_each_seed};
use crate::api::openshift::machine::Machine;
use crate::cloud::{self, Driver, DriverContext, RatePermit, Settings};
use crate::model::{
    Action, Call, Change, CloudError, ErrorClass, Group, Launch, Object, ObjectKey, Owner, Reply,
    Scope, Secret, Sensitive, Shared,
};
use crate::sim::clouds::{aws, azure, gcp};
use crate::sim::fleet::{Api, Cloud, Scenario};
use crate::sim::simulator::{Handler, Request, Response, Server};

/// Gives a body in place of the cloud's.
type Meddle = Box<dyn FnMut(String) -> String + Send>;

struct Meddler {
    cloud: Arc<dyn Handler>,
    meddle: Mutex<Option<Meddle>>,
}

#[async_trait]
impl Handler for Meddler {
    async fn handle(&self, request: Request) -> Option<Response> {
        let (head, body) = self.cloud.handle(request).await?.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        let mut body = String::from_utf8(body.into()).unwrap();
        if let Some(meddle) = self.meddle.lock().as_mut() {
            body = meddle(body);
        }
        Some(Response::from_parts(head, body.into()))
    }
}

pub struct Bench {
    scenario: Scenario,
    meddler: Arc<Meddler>,
    server: Server,
    http: cloud::Http,
    machine: Machine,
    requests: AtomicUsize,
}

#[async_trait]
impl RatePermit for Bench {
    async fn wait(&self, _: Action) -> Result<(), CloudError> {
        let requests = self.requests.fetch_add(1, Ordering::Relaxed);
        assert!(requests < 5_000, "one call makes requests without end");
        Ok(())
    }

    fn report(&self, _: Action, _: Option<&str>, _: Option<&CloudError>) {}
}

impl Bench {
    pub fn new(cloud: Cloud) -> Self {
        let scenario = Scenario::start(Api::Openshift, cloud, "ns", Default::default()).unwrap();
        // So that every kind of call gets a real reply.
        scenario.simulator.permit(Default::default());
        let meddler = Arc::new(Meddler {
            cloud: scenario.simulator.handler(),
            meddle: Mutex::default(),
        });
        Self {
            server: Server::start(meddler.clone()).unwrap(),
            meddler,
            http: cloud::Http::over_sockets().unwrap(),
            machine: Machine::parse(&scenario.machine("vm").to_string()).unwrap(),
            scenario,
            requests: AtomicUsize::new(0),
        }
    }

    /// The keys of the sound credentials Secret.
    fn sound_keys(&self) -> BTreeMap<String, String> {
        let simulator = &*self.scenario.simulator;
        let keys = (self.scenario.descriptor.openshift.credentials)(simulator).to_string();
        serde_json::from_str(&keys.replace(&simulator.endpoint(), &self.server.endpoint())).unwrap()
    }

    /// The first of them, and its value.
    pub fn credentials(&self) -> (String, String) {
        self.sound_keys().pop_first().unwrap()
    }

    /// With this key in the place of that first one.
    pub fn connect(&self, key: &str, file: &[u8]) -> Result<Arc<dyn Driver>, CloudError> {
        let others = self.sound_keys().into_iter().skip(1);
        let others = others.map(|(key, value)| (key.into(), Sensitive::new(value)));
        let secret = Secret {
            key: ObjectKey::new("ns", "keys"),
            data: others.chain([(key.into(), Sensitive::new(file))]).collect(),
        };
        let scope = Scope::new(
            self.machine.whereabouts().0.unwrap(),
            Some(Shared::new(secret)),
        );
        let endpoint = self.server.endpoint().parse().ok();
        let context = DriverContext {
            http: self.http.clone(),
            timeout: Duration::from_secs(60),
            settings: Settings {
                token_endpoint: endpoint.clone(),
                metadata_endpoint: endpoint.clone(),
                endpoint,
                ..Settings::default()
            },
            environment: Arc::default(),
        };
        crate::providers::connect(&scope, context)
    }

    pub async fn call(&self, driver: &dyn Driver, call: &Call) -> Result<Reply, CloudError> {
        self.requests.store(0, Ordering::Relaxed);
        driver.call(call, self).await
    }

    /// Makes a VM. Returns the driver, and a call of each kind about the VM, the reads first.
    async fn calls(&self) -> (Arc<dyn Driver>, Vec<Call>) {
        let (key, file) = self.credentials();
        let driver = self.connect(&key, file.as_bytes()).unwrap();
        let call = async |call: &Call| self.call(&*driver, call).await.unwrap();
        let provider = self.machine.provider.as_ref().unwrap();
        let owner = Owner {
            name: "vm".into(),
            uid: "uid".into(),
            naming: provider.naming(),
            marks: provider.marks("ns", "c").into(),
        };
        let spec = provider
            .launch_in("c", &Value::Null, &self.machine.labels)
            .unwrap();
        let resolve = Call::Resolve(spec.clone());
        let Reply::Resolved(resolved) = call(&resolve).await else {
            panic!("not resolved");
        };
        let launch = Launch {
            is_batchable: false,
            may_fall_back: false,
            is_first: false,
            owner: owner.clone(),
            spec,
            user_data: None,
            token: uuid::Uuid::max(),
        };
        let create = Call::Create(launch.into(), resolved);
        let (id, operation) = match call(&create).await {
            Reply::Created(id) => (id, None),
            Reply::Accepted(operation) => (owner.name.clone(), Some(operation)),
            other => panic!("{other:?}"),
        };
        let change = |change| Call::Change(change, vec![id.clone()]);
        let mut calls = vec![
            Call::List(None),
            Call::Find(vec![id.clone(), "other".into()]),
            Call::Search(vec![owner.clone()]),
            Call::Search(vec![Owner {
                name: "other".into(),
                ..owner
            }]),
            Call::Identify,
            Call::Measure(provider.instance_type.clone()),
            resolve,
            create,
            change(Change::Stop),
            change(Change::Tag([("a".into(), "b".into())].into())),
            Call::Change(Change::Delete, vec!["other".into()]),
        ];
        if let Some(gce) = self.scenario.simulator.downcast::<gcp::Gce>() {
            gce.add_target_pool("pool");
            gce.add_instance_group(gcp::ZONE, "group");
            calls.push(Call::Follow(Vec::from_iter(operation)));
            calls.push(change(Change::Join(Group::TargetPool("pool".into()))));
            let name = "group".into();
            calls.push(change(Change::Leave(Group::Instances {
                name,
                backend_service: None,
            })));
        }
        if self.scenario.simulator.downcast::<aws::Ec2>().is_some() {
            let pool = Group::TargetPool(aws::NETWORK_BALANCER.into());
            calls.extend([Change::Join(pool.clone()), Change::Leave(pool)].map(change));
        }
        (driver, calls)
    }

    fn meddle(&self, meddle: impl FnMut(String) -> String + Send + 'static) {
        *self.meddler.meddle.lock() = Some(Box::new(meddle));
    }
}

/// Drops an element, or damages the text of one, or the whole.
fn damage_xml(xml: &str, rng: &mut Rng) -> String {
    let mut parts = Vec::from_iter(xml.split_inclusive('>').map(String::from));
    let at = rng.usize(1..parts.len());
    match (parts[at].split_once("</"), rng.u8(..4)) {
        (_, 0) | (None, _) => return damage_text(xml, rng),
        (Some(_), 1) => drop(parts.drain(at - 1..=at)),
        (Some((text, end)), _) => parts[at] = format!("{}</{end}", damage_text(text, rng)),
    }
    parts.concat()
}

/// Runs `case` with a bench, its driver and its calls.
fn on_any_cloud(case: impl AsyncFn(&Bench, &dyn Driver, &[Call], &mut Rng)) {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let benches = Cloud::ALL.map(|cloud| {
        runtime.block_on(async {
            let bench = Bench::new(cloud);
            let (driver, calls) = bench.calls().await;
            (bench, driver, calls)
        })
    });
    for_each_seed(|rng| {
        let (bench, driver, calls) = rng.choice(&benches).unwrap();
        runtime.block_on(case(bench, &**driver, calls, rng));
    });
}

#[test]
fn any_reply_ends_the_call_with_an_answer_or_a_short_error() {
    on_any_cloud(async |bench, driver, calls, rng| {
        let mut chance = rng.fork();
        bench.meddle(move |body| {
            let Ok(mut reply) = serde_json::from_str::<Value>(&body) else {
                return damage_xml(&body, &mut chance);
            };
            let keys = ["Code", "Message", "NextToken", "nextPageToken", "error"].map(String::from);
            (0..chance.u8(..6)).for_each(|_| damage(&mut reply, &keys, &mut chance));
            match chance.u8(..8) {
                0 => damage_text(&body, &mut chance),
                _ => reply.to_string(),
            }
        });
        if let Err(error) = bench.call(driver, rng.choice(calls).unwrap()).await {
            assert!(
                !error.code.is_empty() && error.to_string().len() < 5_000,
                "{error}"
            );
        }
    });
}

#[test]
fn a_body_that_is_cut_short_or_is_not_the_clouds_is_an_error_that_proves_nothing() {
    on_any_cloud(async |bench, driver, calls, rng| {
        let (share, kind) = (rng.f64(), rng.u8(..4));
        bench.meddle(move |mut body| match kind {
            0 => "<!DOCTYPE html><title>Sign in</title>".into(),
            1 => json!({"message": "no route"}).to_string(),
            _ => {
                body.truncate((body.len() as f64 * share) as usize);
                body
            }
        });
        let call = rng.choice(&calls[..3]).unwrap();
        let error = match bench.call(driver, call).await {
            Ok(Reply::Partly { found, error, .. }) if found.is_empty() => error,
            reply => reply.unwrap_err(),
        };
        let proves_nothing = [ErrorClass::OutcomeUnknown, ErrorClass::Unrecognised];
        assert!(proves_nothing.contains(&error.class), "{call:?}: {error:?}");
    });
}

#[tokio::test]
async fn no_call_follows_page_tokens_for_ever() {
    for cloud in Cloud::ALL {
        let bench = Bench::new(cloud);
        let (mut driver, calls) = bench.calls().await;
        if cloud == Cloud::Azure {
            // It reads one VM by name, and remembers the list of sizes.
            let (key, file) = bench.credentials();
            driver = bench.connect(&key, file.as_bytes()).unwrap();
            // Or throttling would end the call.
            bench.scenario.cloud().clone().with_quotas(Vec::new());
        }
        let mut serial = 0..;
        let skus = format!(
            "{}/subscriptions/{}/providers/Microsoft.Compute/skus",
            bench.server.endpoint(),
            azure::SUBSCRIPTION
        );
        bench.meddle(move |body| {
            let token = serial.next().unwrap().to_string();
            match cloud {
                Cloud::Alibaba => {
                    json!({"Instances": {"Instance": []}, "NextToken": token}).to_string()
                }
                Cloud::Gcp if body.parse::<Value>().unwrap().get("name").is_some() => body,
                Cloud::Gcp => json!({"nextPageToken": token}).to_string(),
                Cloud::Azure if body.contains("totalRecords") => {
                    json!({"data": [], "$skipToken": token}).to_string()
                }
                Cloud::Azure if body.contains(r#""value":["#) => {
                    let link = format!("{skus}?api-version=2021-07-01&n={token}");
                    json!({"value": [], "nextLink": link}).to_string()
                }
                Cloud::Azure => body,
                Cloud::Openstack if body.starts_with(r#"{"ports""#) => {
                    json!({"ports": [{"id": token}], "ports_links": [{"rel": "next"}]}).to_string()
                }
                Cloud::Openstack => body,
                Cloud::Aws => body.replace(
                    "<requestId>",
                    &format!("<nextToken>{token}</nextToken><requestId>"),
                ),
            }
        });
        let mut errors = Vec::new();
        for call in &calls {
            errors.extend(bench.call(&*driver, call).await.err().map(|it| it.message));
        }
        assert!(
            errors.iter().any(|it| it.contains("last page")),
            "{cloud}: {errors:?}"
        );
    }
}
