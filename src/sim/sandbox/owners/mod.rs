//! Stand-ins for the controllers that make and delete Machines around drover, so that a manifest
//! can be applied and deleted as in a real cluster. They keep counts; they roll nothing out.

mod cluster_api;
mod gardener;
mod namespace;
mod openshift;

use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use serde_json::{Value, json};
use tokio::task::JoinSet;

pub use self::namespace::MAX_MACHINES;
use self::namespace::{Kind, Namespace};
use crate::api::schema::free_form;
use crate::sim::crds::custom_resource;
use crate::sim::fleet::{Api, Scenario};

const PERIOD: Duration = Duration::from_millis(500);

/// The kinds that only a stand-in reads, or nothing does.
pub fn crds(api: Api) -> Vec<Value> {
    let kinds: &[Kind] = match api {
        Api::Openshift => &[],
        Api::Gardener => &[gardener::DEPLOYMENT],
        Api::ClusterApi => &cluster_api::KINDS,
    };
    let scale =
        json!({ "specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas" });
    let version = json!({
        "schema": { "openAPIV3Schema": free_form() },
        "subresources": { "status": {}, "scale": scale },
    });
    let define = |(api_version, kind): &Kind| {
        let (group, name) = api_version.split_once('/').unwrap_or_default();
        custom_resource(group, name, kind, version.clone())
    };
    kinds.iter().map(define).collect()
}

/// They stop when the result is dropped.
pub fn start(scenario: Arc<Scenario>, client: Client) -> JoinSet<()> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        let namespace = Namespace { client, scenario };
        let (mut sets, mut last_error) = (Vec::new(), None);
        loop {
            let outcome = match namespace.scenario.api {
                Api::Openshift => openshift::collect(&namespace, &mut sets).await,
                Api::Gardener => gardener::reconcile(&namespace).await,
                Api::ClusterApi => cluster_api::reconcile(&namespace).await,
            };
            let error = outcome.err().map(|error| error.to_string());
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                tracing::warn!("{error}");
            }
            last_error = error;
            tokio::time::sleep(PERIOD).await;
        }
    });
    task
}
