//! The driver over HTTP, against the simulated cloud.

mod auth;
mod launch;
mod permissions;
mod reads;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::openshift::provider::ProviderSpec;
use crate::cloud::{self, Driver, DriverContext, RatePermit, Settings};
use crate::model::{
    Action, Call, CloudError, Instance, Launch, LaunchSpec, Naming, ObjectKey, Owner, Place, Reply,
    Scope, Secret, Sensitive, Shared, Tags,
};
use crate::sim::clouds::alibaba::{self, Ecs};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Signature {
    V3,
    HmacSha1,
}

fn simulator() -> Ecs {
    Ecs::start(Default::default()).unwrap()
}

/// A driver, and a rate limit that never waits but keeps count.
struct Client {
    driver: Arc<dyn Driver>,
    waits: Mutex<Vec<Action>>,
    /// The code of each call's error, or an empty one.
    reports: Mutex<Vec<String>>,
}

#[async_trait]
impl RatePermit for Client {
    async fn wait(&self, action: Action) -> Result<(), CloudError> {
        assert!(super::ACTIONS.contains(&action));
        self.waits.lock().push(action);
        Ok(())
    }

    fn report(&self, _: Action, _: Option<&str>, error: Option<&CloudError>) {
        self.reports.lock().push(
            error
                .map(|error| error.code.to_string())
                .unwrap_or_default(),
        );
    }
}

type Pairs<'a> = &'a [(&'a str, &'a str)];

const KEY: Pairs = &[
    ("accessKeyID", alibaba::KEY_ID),
    ("accessKeySecret", alibaba::KEY_SECRET),
];

impl Client {
    /// With no keys in `secret`, no Secret is named.
    fn connect(
        endpoint: &str,
        signature: Signature,
        secret: Pairs,
        environment: Pairs,
    ) -> Result<Self, CloudError> {
        let data = secret
            .iter()
            .map(|&(key, value)| (key.into(), Sensitive::new(value)));
        let credentials = Secret {
            key: ObjectKey::new("ns", "keys"),
            data: data.collect(),
        };
        let scope = Scope {
            route: None,
            place: Place {
                cloud: crate::providers::alibaba::spec::CLOUD,
                location: alibaba::REGION.into(),
                project: "".into(),
            },
            credentials: (!secret.is_empty()).then(|| Shared::new(credentials)),
        };
        let context = DriverContext {
            http: cloud::Http::over_sockets().unwrap(),
            timeout: Duration::from_secs(60),
            settings: Settings {
                endpoint: Some(endpoint.parse().unwrap()),
                options: (signature == Signature::HmacSha1)
                    .then_some(("signature", "hmac-sha1"))
                    .into_iter()
                    .collect(),
                ..Settings::default()
            },
            environment: Arc::new(
                environment
                    .iter()
                    .map(|&(k, v)| (k.into(), v.into()))
                    .collect(),
            ),
        };
        Ok(Self {
            driver: crate::providers::connect(&scope, context)?,
            waits: Mutex::default(),
            reports: Mutex::default(),
        })
    }

    fn with(sim: &Ecs, secret: Pairs) -> Self {
        Self::connect(&sim.endpoint(), Signature::V3, secret, &[]).unwrap()
    }

    async fn call(&self, call: Call) -> Result<Reply, CloudError> {
        self.driver.call(&call, self).await
    }

    async fn instances(&self, call: Call) -> Vec<Instance> {
        match self.call(call).await {
            Ok(Reply::Instances {
                found,
                next_page: None,
            }) => found,
            other => panic!("{other:?}"),
        }
    }

    async fn create(&self, launch: &Arc<Launch>) -> Result<Reply, CloudError> {
        let Reply::Resolved(spec) = self.call(Call::Resolve(launch.spec.clone())).await? else {
            panic!("not resolved");
        };
        self.call(Call::Create(launch.clone(), spec)).await
    }
}

fn owner() -> Owner {
    Owner {
        name: "worker-0".into(),
        uid: "uid-0".into(),
        naming: Naming::NameTag,
        marks: Shared::new(Tags::from([(
            "kubernetes.io/cluster/c".into(),
            "owned".into(),
        )])),
    }
}

/// The smallest sound providerSpec, with `more` on top.
fn spec(more: Value) -> Shared<LaunchSpec> {
    let mut value = json!({"kind": "AlibabaCloudMachineProviderConfig", "regionId": alibaba::REGION,
        "instanceType": alibaba::INSTANCE_TYPE, "imageId": alibaba::IMAGE,
        "securityGroupId": alibaba::SECURITY_GROUP, "vSwitchId": alibaba::VSWITCH});
    value
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    ProviderSpec::parse(&value, None).unwrap().launch.unwrap()
}

fn launch(spec: Shared<LaunchSpec>, user_data: &[u8]) -> Arc<Launch> {
    Arc::new(Launch {
        is_batchable: false,
        may_fall_back: false,
        is_first: false,
        owner: owner(),
        spec,
        user_data: (!user_data.is_empty()).then(|| Sensitive::new(user_data)),
        token: uuid::Uuid::new_v4(),
    })
}
