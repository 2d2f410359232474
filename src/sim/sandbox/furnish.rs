//! What other projects' sample manifests expect to find, besides the sample fleet's own needs.

use kube::Client;
use serde_json::{Value, json};

use super::owners;
use crate::api::gardener::class::ClassKind;
use crate::sim::Result;
use crate::sim::clouds::alibaba;
use crate::sim::fleet::{self, Api, CLUSTER, Scenario, Simulator, gardener};
use crate::sim::objects::{Objects, text};

/// Has the credentials and the user data, for a Gardener class that names only `secretRef`.
const CLASS_SECRET: &str = "class-secret";

/// For a providerSpec that names no credentials. On GCP, the simulated metadata server answers.
pub const ENVIRONMENT: [(&str, &str); 2] = [
    ("ALIBABA_CLOUD_ACCESS_KEY_ID", alibaba::KEY_ID),
    ("ALIBABA_CLOUD_ACCESS_KEY_SECRET", alibaba::KEY_SECRET),
];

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
    if let Simulator::Alibaba(ecs) = &scenario.simulator {
        ecs.options(|options| tag_as_the_installer_does(&mut options.catalog));
    }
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

/// OpenShift's MachineSets find their networks by these.
fn tag_as_the_installer_does(catalog: &mut alibaba::Catalog) {
    let groups = catalog.security_groups.iter_mut().map(|it| &mut it.tags);
    for tags in groups.chain(catalog.vswitches.iter_mut().map(|it| &mut it.tags)) {
        tags.insert(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into());
        for key in ["GISV", "sigs.k8s.io/cloud-provider-alibaba/origin"] {
            tags.insert(key.into(), "ocp".into());
        }
    }
}
