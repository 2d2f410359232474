//! The driver against the simulated Compute Engine.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::*;
use crate::cloud::Settings;
use crate::model::{
    Action, CloudError, ErrorClass, Group, Instance, InstanceId, Launch, Naming, ObjectKey, Owner,
    Place, Power, Secret, Sensitive, Shared, Tags, Text,
};
use crate::providers::gcp::spec::*;
use crate::sim::clouds::gcp::{self, Gce as Simulator};
use crate::sim::simulator::{Fault, Refusal, VmState};

mod credentials;
mod groups;
mod instances;
mod permissions;
mod resolve;
mod universe;

/// Checks that every call waits for its permit under a name that a limit may use.
#[derive(Default)]
struct Permits(Mutex<Vec<Action>>);

#[async_trait]
impl RatePermit for Permits {
    async fn wait(&self, action: Action) -> Result<(), CloudError> {
        assert!(ACTIONS.contains(&action), "{action}");
        self.0.lock().push(action);
        Ok(())
    }

    fn report(&self, action: Action, _: Option<&str>, _: Option<&CloudError>) {
        assert_eq!(self.0.lock().last(), Some(&action));
    }
}

struct Bench {
    cloud: Simulator,
    project: &'static str,
    zone: &'static str,
    secret: Option<String>,
    /// The Secret's `projectID`.
    project_key: &'static str,
    environment: BTreeMap<Text, String>,
    driver: std::sync::OnceLock<Arc<dyn Driver>>,
    permits: Permits,
}

impl Bench {
    fn new() -> Self {
        let cloud = Simulator::start(Default::default()).unwrap();
        Self {
            secret: Some(cloud.credentials()),
            cloud,
            project: "",
            project_key: "",
            zone: gcp::ZONE,
            environment: BTreeMap::new(),
            driver: Default::default(),
            permits: Permits::default(),
        }
    }

    fn connect(&self) -> Result<Arc<dyn Driver>, CloudError> {
        let secret = self.secret.as_ref().map(|file| Secret {
            key: ObjectKey::new("ns", "creds"),
            data: [
                ("service_account.json".into(), Sensitive::new(file)),
                ("projectID".into(), Sensitive::new(self.project_key)),
            ]
            .into(),
        });
        let place = Place {
            cloud: crate::providers::gcp::spec::CLOUD,
            location: self.zone.into(),
            project: self.project.into(),
        };
        let context = DriverContext {
            http: crate::cloud::Http::over_sockets().unwrap(),
            timeout: Duration::from_secs(60),
            settings: Settings {
                endpoint: self.cloud.endpoint().parse().ok(),
                ..Settings::default()
            },
            environment: self.environment.clone().into(),
        };
        connect(&Scope::new(place, secret.map(Shared::new)), context)
    }

    async fn call(&self, call: Call) -> Result<Reply, CloudError> {
        let driver = self.driver.get_or_init(|| self.connect().unwrap());
        let reply = driver.call(&call, &self.permits).await;
        let served: Vec<String> = self
            .cloud
            .calls()
            .into_iter()
            .map(|call| call.action)
            .collect();
        assert_eq!(served, *self.permits.0.lock());
        reply
    }

    /// Follows the operation, if the call starts one.
    async fn finish(&self, call: Call) -> Result<Reply, CloudError> {
        let reply = self.call(call).await?;
        if let Reply::Accepted(operation) = &reply {
            let Reply::Finished(mut ended) =
                self.call(Call::Follow(vec![operation.clone()])).await?
            else {
                panic!("not the reply to Follow");
            };
            ended.remove(0).1?;
        }
        Ok(reply)
    }

    async fn resolve(&self, spec: Spec) -> Result<Shared<LaunchSpec>, CloudError> {
        match self
            .call(Call::Resolve(LaunchSpec::new(spec).into()))
            .await?
        {
            Reply::Resolved(spec) => Ok(spec),
            other => panic!("{other:?}"),
        }
    }

    async fn see(&self, call: Call) -> Result<Vec<Instance>, CloudError> {
        match self.call(call).await? {
            Reply::Instances {
                found,
                next_page: None,
            } => Ok(found),
            other => panic!("{other:?}"),
        }
    }

    fn plant(&self, count: usize) -> Vec<InstanceId> {
        let planted = (0..count).map(|n| self.cloud.plant(gcp::instance(&format!("vm-{n}"))));
        planted.map(|vm| vm.name.into()).collect()
    }
}

fn spec() -> Spec {
    Spec {
        machine_type: gcp::MACHINE_TYPE.into(),
        disks: vec![Disk {
            boot: true,
            image: gcp::IMAGE.into(),
            ..Disk::default()
        }],
        interfaces: vec![Interface {
            network: gcp::NETWORK.into(),
            ..Interface::default()
        }],
        ..Spec::default()
    }
}

fn tags<const N: usize>(pairs: [(&str, &str); N]) -> Tags {
    pairs.map(|(key, value)| (key.into(), value.into())).into()
}

fn owner(name: &str) -> Owner {
    Owner {
        name: name.into(),
        uid: format!("uid-{name}").into(),
        naming: Naming::InstanceName,
        marks: tags([("cluster", "owned"), ("network-tag:role", "")]).into(),
    }
}

fn create(name: &str, spec: impl Into<Shared<LaunchSpec>>, user_data: &[u8]) -> Call {
    let spec = spec.into();
    let launch = Launch {
        is_batchable: false,
        may_fall_back: false,
        is_first: false,
        owner: owner(name),
        spec: spec.clone(),
        user_data: Some(Sensitive::new(user_data)),
        token: uuid::Uuid::new_v4(),
    };
    Call::Create(launch.into(), spec)
}

fn plain(name: &str) -> Call {
    create(name, LaunchSpec::new(spec()), b"{}")
}
