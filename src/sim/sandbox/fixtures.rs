//! What other projects' sample manifests expect to find, besides the sample fleet's own needs.

use kube::Client;
use serde_json::{Value, json};

use super::owners;
use crate::api::gardener::class::ClassKind;
use crate::sim::Result;
use crate::sim::fleet::{self, Api, Cloud, Scenario, gardener};
use crate::sim::objects::{Objects, text};

/// Has the credentials and the user data, for a Gardener class that names only `secretRef`.
const CLASS_SECRET: &str = "class-secret";

/// For a providerSpec that names no credentials.
pub fn environment() -> impl Iterator<Item = (&'static str, &'static str)> {
    let clouds = Cloud::ALL.into_iter();
    clouds.flat_map(|cloud| cloud.descriptor().environment.iter().copied())
}

pub fn crds(api: Api) -> Vec<Value> {
    let mut crds = fleet::crds(api);
    if api == Api::Gardener {
        let is_typed_class = |crd: &Value| {
            ClassKind::named(text(crd, "/spec/names/kind"))
                .is_some_and(|kind| kind != ClassKind::MACHINE_CLASS)
        };
        crds.extend(gardener::legacy_crds().into_iter().filter(is_typed_class));
    }
    crds.extend(owners::crds(api));
    crds
}

pub async fn install(scenario: &Scenario, client: &Client) -> Result<()> {
    scenario.install(client).await?;
    scenario.simulator.prepare_for_sandbox();
    if scenario.api != Api::Gardener {
        return Ok(());
    }
    let prerequisites = scenario.prerequisites();
    let keys = prerequisites
        .iter()
        .filter_map(|each| each.get("stringData")?.as_object().cloned());
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": { "name": CLASS_SECRET, "namespace": scenario.namespace },
        "stringData": Value::from_iter(keys.flatten()),
    });
    Objects::like(client, &secret).ensure(&secret).await
}
