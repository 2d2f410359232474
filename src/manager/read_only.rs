//! The controller's clients, dispatchers and rate limits, for a command that changes nothing.

use std::rc::Rc;
use std::sync::Arc;

use actix::System;
use async_trait::async_trait;
use tokio::runtime::Handle;

use super::edges::Edges;
use super::error::StartError;
use super::setup::context;
use crate::cloud::{Driver, RatePermit};
use crate::config::Config;
use crate::engine::{Clouds, Context};
use crate::k8s::{Client, Host, Informer};
use crate::model::{
    Answer, Call, CloudError, Cost, ErrorClass, Object, ObjectKey, Reply, Request, Scope, Text,
    Time, Verb,
};

pub struct ReadOnlySession {
    context: Rc<Context>,
    clouds: Rc<Clouds>,
}

impl ReadOnlySession {
    /// Runs `work` on this thread. `target` is where the Nodes are, if that is another cluster.
    pub fn run<T>(
        config: Config,
        client: kube::Client,
        target: Option<kube::Client>,
        io: Handle,
        work: impl AsyncFnOnce(Self) -> T,
    ) -> Result<T, StartError> {
        let config = Arc::new(config);
        let edges = Edges::real(io)?;
        let connect = edges.drivers(config.clone());
        let harmless =
            move |scope: &Scope| Ok(Arc::new(Harmless(connect(scope)?)) as Arc<dyn Driver>);
        Ok(System::new().block_on(async {
            let context = context(client, target, &config, Arc::default(), &edges);
            let clouds = Clouds::new(context.clone(), config, Box::new(harmless));
            work(Self { context, clouds }).await
        }))
    }

    /// It refuses every change.
    pub fn cluster(&self, of_nodes: bool) -> Client {
        self.context.client(of_nodes).read_only()
    }

    /// Watches for as long as the informer is held.
    pub fn watch<T: Object>(&self, namespace: Option<Text>) -> Rc<Informer<T>> {
        self.context.watch(namespace)
    }

    pub fn now(&self) -> Time {
        self.context.now()
    }

    /// A create is only a dry run, and any other change is refused.
    pub async fn ask(&self, scope: &Scope, request: Request) -> Answer {
        let nobody = ObjectKey::default();
        self.clouds.request(scope.clone(), request, &nobody).await
    }
}

/// The one place that keeps these commands from changing anything in a cloud.
struct Harmless(Arc<dyn Driver>);

#[async_trait]
impl Driver for Harmless {
    fn cost(&self, verb: Verb) -> Cost {
        self.0.cost(verb)
    }

    async fn call(&self, call: &Call, permit: &dyn RatePermit) -> Result<Reply, CloudError> {
        match call {
            Call::Identify
            | Call::List(_)
            | Call::Find(_)
            | Call::Search(_)
            | Call::Resolve(_)
            | Call::Measure(_) => self.0.call(call, permit).await,
            Call::Create(launch, spec) => {
                let passed = self.0.dry_run(launch, spec, permit).await;
                passed.map(|()| Reply::Created("".into()))
            }
            Call::CreateBatch(..) | Call::Change(..) | Call::Follow(_) => Err(CloudError::new(
                ErrorClass::Auth,
                "ReadOnly",
                "this command changes nothing",
            )),
        }
    }
}
