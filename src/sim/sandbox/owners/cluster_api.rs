//! Cluster API's core, kubeadm and infrastructure cluster controllers.

use serde_json::{Value, json};

use super::namespace::{Kind, Namespace, is_deleted, name, part, wanted};
use crate::api::cluster_api::{Infra, Provider};
use crate::api::schema::with;
use crate::sim::objects::text;
use crate::sim::simulator::descriptor::{ClusterApiSamples, USER_DATA};
use crate::sim::{Error, Result};

const CORE: &str = "cluster.x-k8s.io/v1beta1";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io/v1beta1";
const CLUSTER: Kind = (CORE, "Cluster");
const MACHINE: Kind = (CORE, "Machine");
const DEPLOYMENT: Kind = (CORE, "MachineDeployment");
const CONTROL_PLANE: Kind = (
    "controlplane.cluster.x-k8s.io/v1beta1",
    "KubeadmControlPlane",
);
const INFRA_CLUSTER: Kind = (INFRASTRUCTURE, Infra::CLUSTER.kind);
const INFRA_MACHINE: Kind = (INFRASTRUCTURE, Infra::MACHINE.kind);
const TEMPLATE: Kind = (INFRASTRUCTURE, Infra::TEMPLATE.kind);
const BOOTSTRAP: Kind = (
    "bootstrap.cluster.x-k8s.io/v1beta1",
    "KubeadmConfigTemplate",
);
pub const KINDS: [Kind; 4] = [DEPLOYMENT, CONTROL_PLANE, TEMPLATE, BOOTSTRAP];

const CLUSTER_LABEL: &str = "cluster.x-k8s.io/cluster-name";
/// Keeps a Cluster and its infrastructure cluster while their VMs are deleted.
const FINALIZER: &str = "sandbox.drover.io/machines";

pub async fn reconcile(namespace: &Namespace) -> Result<()> {
    let clusters = namespace.all(CLUSTER).list().await?;
    let mut owners = namespace.all(DEPLOYMENT).list().await?;
    owners.extend(namespace.all(CONTROL_PLANE).list().await?);
    owners.retain(|owner| cluster_of(owner, &clusters).is_some());
    let (wanted, machines) = (wanted(&owners), namespace.made(MACHINE).await?);
    let instances = namespace.made(INFRA_MACHINE).await?;

    for (name, _) in machines
        .iter()
        .filter(|(name, _)| !wanted.contains_key(*name))
    {
        // drover reads the Machine until its infrastructure machine has gone.
        match instances.get(name) {
            Some(instance) if is_deleted(instance) => {}
            Some(_) => namespace.all(INFRA_MACHINE).delete(name).await?,
            None => namespace.all(MACHINE).delete(name).await?,
        }
    }
    for cluster in &clusters {
        let is_used = machines
            .values()
            .any(|machine| text(machine, "/spec/clusterName") == name(cluster));
        provision(namespace, cluster, is_used).await?;
    }
    for (machine, owner) in wanted {
        if let Some(cluster) = cluster_of(owner, &clusters)
            && !instances.contains_key(&machine)
        {
            add(namespace, &machine, owner, cluster, machines.get(&machine)).await?;
        }
    }
    Ok(())
}

/// Unless it is being deleted.
fn cluster_of<'a>(owner: &Value, clusters: &'a [Value]) -> Option<&'a str> {
    let has_it = |cluster: &&Value| match text(owner, "/spec/clusterName") {
        "" => text(cluster, "/spec/controlPlaneRef/name") == name(owner),
        named => named == name(cluster),
    };
    clusters
        .iter()
        .find(has_it)
        .filter(|it| !is_deleted(it))
        .map(name)
}

async fn provision(namespace: &Namespace, cluster: &Value, is_used: bool) -> Result<()> {
    let reference = text(cluster, "/spec/infrastructureRef/name");
    let infrastructure = match reference {
        "" => None,
        named => namespace.all(INFRA_CLUSTER).get(named).await?,
    };
    let (simulator, stated) = (&*namespace.scenario.simulator, infrastructure.as_ref());
    let provisioned =
        Infra::provision_cluster(simulator, name(cluster), stated.unwrap_or(&Value::Null));
    for (kind, object) in [(INFRA_CLUSTER, stated), (CLUSTER, Some(cluster))] {
        let Some(object) = object else { continue };
        let objects = namespace.all(kind);
        let is_held = text(object, "/metadata/finalizers/0") == FINALIZER;
        if is_held != is_used && (is_held || !is_deleted(object)) {
            let finalizers = Vec::from_iter(is_used.then_some(FINALIZER));
            let patch = json!({ "metadata": { "finalizers": finalizers } });
            objects.patch(name(object), &patch).await?;
        }
        if object.get("status").is_none() && !is_deleted(object) {
            let status = match kind {
                INFRA_CLUSTER => provisioned.clone(),
                _ => json!({ "initialization": { "infrastructureProvisioned": true } }),
            };
            let patch = json!({ "status": status });
            objects
                .patch_subresource("status", name(object), &patch)
                .await?;
        }
    }
    Ok(())
}

/// Makes an infrastructure machine, and its Machine unless that is `existing`.
async fn add(
    namespace: &Namespace,
    machine: &str,
    owner: &Value,
    cluster: &str,
    existing: Option<&Value>,
) -> Result<()> {
    let mut labels = json!({ CLUSTER_LABEL: cluster });
    let (spec, reference) = match owner.pointer("/spec/machineTemplate") {
        Some(template) => {
            labels = with(labels, json!({ "cluster.x-k8s.io/control-plane": "" }));
            (json!({ "version": text(owner, "/spec/version") }), template)
        }
        None => {
            let spec = part(owner, "/spec/template/spec");
            (spec.clone(), spec)
        }
    };
    let reference = text(reference, "/infrastructureRef/name");
    let templates = namespace.all(TEMPLATE).list().await?;
    let template = templates.iter().find(|each| name(each) == reference);
    let template = template.ok_or_else(|| {
        Error(format!(
            "{} waits for {} {reference:?}",
            name(owner),
            TEMPLATE.1
        ))
    })?;
    let metadata = json!({ "name": machine, "labels": labels });
    let spec = with(
        spec,
        json!({
            "clusterName": cluster,
            "bootstrap": { "dataSecretName": USER_DATA },
            "infrastructureRef": { "apiVersion": INFRASTRUCTURE, "kind": INFRA_MACHINE.1, "name": machine },
        }),
    );
    let made = match existing {
        Some(existing) => existing.clone(),
        None => {
            namespace
                .make(MACHINE, metadata.clone(), json!({ "spec": spec }))
                .await?
        }
    };
    let uid = text(&made, "/metadata/uid");
    let owners = json!([{ "apiVersion": CORE, "kind": MACHINE.1, "name": machine, "uid": uid }]);
    let metadata = with(metadata, json!({ "ownerReferences": owners }));
    let body = json!({ "spec": part(template, "/spec/template/spec") });
    namespace
        .make(INFRA_MACHINE, metadata, body)
        .await
        .map(drop)
}
