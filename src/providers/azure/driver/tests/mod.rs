//! The driver against the simulated Azure. Whichever host it calls, the simulator in memory answers.

use std::sync::OnceLock;
use std::time::Duration;

use axum::body::{Bytes, to_bytes};
use parking_lot::Mutex;
use serde_json::{Value, json};
use url::Url;

use super::*;
use crate::api::Api;
use crate::api::check::Check;
use crate::api::gardener::provider::Rules;
use crate::api::openshift::provider::ProviderSpec;
use crate::api::schema::with;
use crate::cloud::{Http, Lost, Network, Settings};
use crate::model::{
    Action, CloudError, ErrorClass, Instance, Naming, ObjectKey, Origin, Owner, Power, Route,
    Secret, Sensitive, Shared,
};
use crate::providers::azure::gardener;
use crate::sim::clouds::azure::{self as sim, Kind as Part};
use crate::sim::simulator::{Fault, Handler, Refusal, Request, Simulator, Vm};

mod access;
mod creates;
mod disks;
mod reads;

type Tamper = Box<dyn Fn(&Url, &mut http::Response<String>) + Send>;

/// Records each call, and lets a test change its reply.
struct Wire {
    server: Arc<dyn Handler>,
    sent: Mutex<Vec<(Url, String)>>,
    tamper: Mutex<Option<Tamper>>,
}

#[async_trait]
impl Network for Wire {
    async fn send(&self, sent: reqwest::Request) -> Result<reqwest::Response, Lost> {
        let (url, body) = (
            sent.url(),
            sent.body()
                .and_then(reqwest::Body::as_bytes)
                .unwrap_or_default(),
        );
        self.sent
            .lock()
            .push((url.clone(), String::from_utf8_lossy(body).into()));
        let mut request = Request::new(Bytes::copy_from_slice(body));
        *request.uri_mut() = url[url::Position::BeforePath..].parse().unwrap();
        (*request.method_mut(), *request.headers_mut()) =
            (sent.method().clone(), sent.headers().clone());
        request
            .headers_mut()
            .insert("host", url.authority().parse().unwrap());
        let closed = Lost {
            may_have_arrived: true,
            cause: "closed".into(),
        };
        let (head, body) = self
            .server
            .handle(request)
            .await
            .ok_or(closed)?
            .into_parts();
        let body = String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap();
        let mut reply = http::Response::from_parts(head, body);
        self.tamper.lock().iter().for_each(|it| it(url, &mut reply));
        Ok(reply.into())
    }

    fn with_tls(self: Arc<Self>, _: Tls) -> Option<Arc<dyn Network>> {
        Some(self)
    }
}

/// Checks that every call waits for its permit under a name that a limit may use.
#[derive(Default)]
struct Permits {
    taken: Mutex<Vec<Action>>,
    remaining: Mutex<Vec<(Action, u32)>>,
}

#[async_trait]
impl RatePermit for Permits {
    async fn wait(&self, action: Action) -> CloudResult<()> {
        assert!(ACTIONS.contains(&action), "{action}");
        self.taken.lock().push(action);
        Ok(())
    }

    fn report(&self, action: Action, _: Option<&str>, _: Option<&CloudError>) {
        assert_eq!(self.taken.lock().last(), Some(&action));
    }

    fn remaining(&self, limit: Action, calls: u32) {
        self.remaining.lock().push((limit, calls));
    }
}

struct Bench {
    api: Api,
    cloud: sim::Arm,
    wire: Arc<Wire>,
    /// Null for none.
    secret: Value,
    environment: Vec<(&'static str, String)>,
    route: Tags,
    settings: Settings,
    driver: OnceLock<Arc<dyn Driver>>,
    permits: Permits,
}

impl Bench {
    /// With the credentials and the role that an installation of this API has.
    fn new(api: Api) -> Self {
        let cloud = sim::Arm::in_memory(Default::default());
        cloud.permit(cloud.permissions_of(api));
        let secret = match api {
            Api::Openshift => (sim::DESCRIPTOR.openshift.credentials)(&cloud),
            _ => (sim::DESCRIPTOR.gardener.credentials)(&cloud),
        };
        let wire = Wire {
            server: cloud.handler(),
            sent: Mutex::default(),
            tamper: Mutex::default(),
        };
        Self {
            api,
            cloud,
            wire: wire.into(),
            secret,
            environment: Vec::new(),
            route: Tags::new(),
            settings: Settings::default(),
            driver: OnceLock::new(),
            permits: Permits::default(),
        }
    }

    fn on_stack_hub() -> Self {
        let mut bench = Self::new(Api::Openshift);
        bench.route = tags(&[
            ("cloudName", "AzureStackCloud"),
            ("armEndpoint", "https://management.hub.invalid"),
        ]);
        bench.tamper(|url, reply| {
            if url.path() == "/metadata/endpoints" {
                let found = json!({"loginEndpoint": "https://login.hub.invalid/", "audiences": ["https://management.hub.invalid/7"]});
                *reply = http::Response::new(json!({ "authentication": found }).to_string());
            }
        });
        bench
    }

    fn connect(&self) -> CloudResult<Arc<dyn Driver>> {
        let secret = self.secret.as_object().map(|keys| Secret {
            key: ObjectKey::new("ns", "creds"),
            data: keys
                .iter()
                .map(|(key, it)| (key.into(), Sensitive::new(it.as_str().unwrap())))
                .collect(),
        });
        let scope = Scope {
            place: names::place(sim::GROUP, sim::LOCATION).unwrap(),
            credentials: secret.map(Shared::new),
            route: Some(Shared::new(Route {
                endpoints: self.route.clone(),
                ..Route::default()
            })),
        };
        let context = DriverContext {
            http: Http {
                client: crate::cloud::client().unwrap(),
                network: self.wire.clone(),
            },
            timeout: Duration::from_secs(60),
            settings: self.settings.clone(),
            environment: Arc::new(
                self.environment
                    .iter()
                    .map(|(name, it)| ((*name).into(), it.clone()))
                    .collect(),
            ),
        };
        connect(&scope, context)
    }

    /// As after a crash.
    fn restart(&mut self) {
        self.driver = OnceLock::new();
    }

    fn tamper(&self, change: impl Fn(&Url, &mut http::Response<String>) + Send + 'static) {
        *self.wire.tamper.lock() = Some(Box::new(change));
    }

    async fn call(&self, call: &Call) -> CloudResult<Reply> {
        self.driver
            .get_or_init(|| self.connect().unwrap())
            .call(call, &self.permits)
            .await
    }

    /// Sends it as the dispatcher does, until it has ended.
    async fn finish(&self, call: &Call) -> CloudResult<()> {
        for _ in 0..20 {
            match self.call(call).await? {
                Reply::Preparing(step) => self.follow(step).await?,
                Reply::Accepted(operation) => return self.follow(operation).await,
                _ => return Ok(()),
            }
        }
        panic!("{call:?} goes round in circles");
    }

    async fn follow(&self, operation: Text) -> CloudResult<()> {
        for _ in 0..600 {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Reply::Finished(mut ended) =
                self.call(&Call::Follow(vec![operation.clone()])).await?
                && let Some((_, ending)) = ended.pop()
            {
                return ending.map(drop);
            }
        }
        panic!("the operation never ends");
    }

    /// The sample's, with these fields merged in.
    fn spec(&self, fields: Value) -> Shared<LaunchSpec> {
        let samples = [
            &sim::DESCRIPTOR.openshift.spec,
            &sim::DESCRIPTOR.gardener.spec,
        ];
        let mut value = (samples[usize::from(self.api == Api::Gardener)].sample)();
        json_patch::merge(&mut value, &fields);
        let read = gardener::PROVIDER.driver().unwrap().read;
        match self.api {
            Api::Openshift => ProviderSpec::parse(&value, None).unwrap().launch.unwrap(),
            _ => read(&value, Rules::Current, Check::new("")).launch.unwrap(),
        }
    }

    fn owner(&self, name: &str) -> Owner {
        let marks: &[_] = match self.api {
            Api::Openshift => &[("kubernetes.io_cluster.sample", "owned")],
            _ => &[
                ("kubernetes.io-cluster-sample", "1"),
                ("kubernetes.io-role-node", "1"),
            ],
        };
        Owner {
            name: name.into(),
            uid: format!("uid-{name}").into(),
            naming: Naming::InstanceName,
            marks: tags(marks).into(),
        }
    }

    async fn order(&self, name: &str, fields: Value, is_first: bool) -> CloudResult<Call> {
        let spec = self.spec(fields);
        let Reply::Resolved(resolved) = self.call(&Call::Resolve(spec.clone())).await? else {
            panic!("not the reply to Resolve");
        };
        let launch = Launch {
            owner: self.owner(name),
            spec,
            user_data: Some(Sensitive::new("the user data")),
            token: crate::system::random_id(),
            is_batchable: false,
            may_fall_back: false,
            is_first,
        };
        Ok(Call::Create(launch.into(), resolved))
    }

    async fn create(&self, name: &str, fields: Value, is_first: bool) -> CloudResult<()> {
        self.finish(&self.order(name, fields, is_first).await?)
            .await
    }

    async fn delete(&self, id: &str) -> CloudResult<()> {
        self.finish(&Call::Change(Change::Delete, vec![id.into()]))
            .await
    }

    /// Every page of it.
    async fn see(&self, mut call: Call) -> CloudResult<Vec<Instance>> {
        let mut all = Vec::new();
        loop {
            let Reply::Instances { found, next_page } = self.call(&call).await? else {
                panic!("not a list of instances");
            };
            all.extend(found);
            match next_page {
                None => return Ok(all),
                next => call = Call::List(next),
            }
        }
    }

    async fn find(&self, id: &str) -> CloudResult<Option<Instance>> {
        Ok(self.see(Call::Find(vec![id.into()])).await?.pop())
    }

    async fn search(&self, name: &str) -> Vec<Instance> {
        self.see(Call::Search(vec![self.owner(name)]))
            .await
            .unwrap()
    }

    /// Without the OS disk that a role which reads no disks has to presume.
    async fn search_seen(&self, name: &str) -> Vec<Instance> {
        let mut found = self.search(name).await;
        found.retain(|it| it.id != format!("disk/{name}_OSDisk"));
        found
    }

    /// As the API's Go controller makes it.
    fn go_vm(&self, name: &str) -> Vm {
        match self.api {
            Api::Openshift => (sim::DESCRIPTOR.openshift.vm)(name),
            _ => (sim::DESCRIPTOR.gardener.vm)(name),
        }
    }

    fn plant(&self, count: usize) -> Vec<InstanceId> {
        let plant = |n| self.cloud.plant(self.go_vm(&format!("vm-{n}"))).name.into();
        (0..count).map(plant).collect()
    }

    /// The actions that have been sent since this was last asked.
    fn actions(&self) -> Vec<Action> {
        std::mem::take(&mut self.permits.taken.lock())
    }
}

fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs
        .iter()
        .map(|&(key, value)| (key.into(), value.into()))
        .collect()
}

fn ids(instances: &[Instance]) -> Vec<&str> {
    let mut ids = Vec::from_iter(instances.iter().map(|it| it.id.as_str()));
    ids.sort_unstable();
    ids
}
