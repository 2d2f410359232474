//! An infrastructure machine, for the commands that only look.

use serde_json::{Value, json};

use super::ClusterApiReconciler;
use super::inputs::{At, Inputs};
use crate::api::cluster_api::cluster::{CLUSTER_LABEL, Cluster, InfraCluster, Machine};
use crate::api::cluster_api::{Infra, InfraMachine, Provider};
use crate::api::inspect::{Inspect, Record, SAMPLE_NAME, Sample, text};
use crate::api::{Lister, Managed, Unready};
use crate::lifecycle::{LaunchArgs, Subject};
use crate::model::{LaunchSpec, Object, Resource, SecretObject, Shared, Wait};

impl<const BETA: u8> Inspect for ClusterApiReconciler<BETA> {
    fn templates() -> Vec<Resource> {
        let cluster = Cluster::<BETA>::RESOURCE;
        vec![cluster, InfraCluster::RESOURCE, Infra::TEMPLATE]
    }

    /// One for each zone of each cluster, and one for each template that is known to be a cluster's.
    fn samples(objects: &[Value]) -> Vec<Sample> {
        let mut samples = Vec::new();
        let all = |kind| objects.iter().filter(move |it| text(it, "/kind") == kind);
        for cluster in all("Cluster") {
            let namespace = |object| text(object, "/metadata/namespace");
            let beside = |kind| all(kind).filter(move |it| namespace(it) == namespace(cluster));
            let named = text(cluster, "/spec/infrastructureRef/name");
            let Some(own) = beside(Infra::CLUSTER.kind).find(|each| name(each) == named) else {
                continue;
            };
            let zones = own.pointer("/status/failureDomains");
            for (zone, _) in zones.and_then(Value::as_object).into_iter().flatten() {
                samples.push(Sample {
                    is_bare: true,
                    ..sample::<BETA>(own, cluster, zone, samples.len())
                });
            }
            let is_its = |it: &&Value| beside("Cluster").count() == 1 || belongs(it, cluster);
            for template in beside(Infra::TEMPLATE.kind).filter(is_its) {
                samples.push(sample::<BETA>(template, cluster, "", samples.len()));
            }
        }
        samples
    }

    fn record(machine: &InfraMachine) -> Record {
        let failure = machine.status.failure_message.clone();
        let phase = match (machine.meta.deleted, &failure, machine.status.ready) {
            (Some(_), ..) => "Deleting",
            (_, Some(_), _) => "Failed",
            (_, _, true) => "Ready",
            _ => "NotReady",
        };
        // Only the loss of the VM is final.
        let reason = match machine.status.failure_reason.as_deref() {
            _ if machine.vanished.is_some() => "Failed",
            Some("InvalidConfiguration") => "InvalidConfiguration",
            _ => "NotRunning",
        };
        Record {
            phase: phase.into(),
            provider_id: machine.provider_id.clone(),
            provisioned: machine.is_provisioned(),
            node: None,
            // That is core Cluster API's job, done before it deletes the infrastructure machine.
            drained: true,
            foreign_finalizers: machine.foreign_finalizers(),
            stated: (failure.filter(|_| machine.meta.deleted.is_none()))
                .map(|message| Wait::new(reason, message).since(machine.vanished)),
        }
    }

    fn subject<'a, W: Lister>(at: &At<'a, W>) -> Result<Subject<'a>, Unready> {
        Ok(Inputs::<BETA>::of(at)?.subject)
    }

    fn launch<W: Lister>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        Inputs::<BETA>::of(at).ok()?.launch(at.machine).ok()
    }

    fn launch_args<W: Lister>(at: &At<'_, W>) -> Option<Result<LaunchArgs, Wait>> {
        Unready::tell(Inputs::<BETA>::of(at).ok()?.launch_args(at))
    }
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn belongs(template: &Value, cluster: &Value) -> bool {
    let owners = template.pointer("/metadata/ownerReferences");
    let mut owners = owners.and_then(Value::as_array).into_iter().flatten();
    let labels = template.pointer("/metadata/labels");
    let label = labels.and_then(|all| all.get(CLUSTER_LABEL));
    owners.any(|owner| owner.get("uid") == cluster.pointer("/metadata/uid"))
        || label.is_some_and(|label| label == name(cluster))
}

/// An infrastructure machine with the Machine and the bootstrap data that core would give it.
fn sample<const BETA: u8>(template: &Value, cluster: &Value, zone: &str, serial: usize) -> Sample {
    let (own, core) = (format!("{SAMPLE_NAME}-{serial}"), Machine::<BETA>::RESOURCE);
    let metadata = json!({
        "name": own,
        "namespace": text(cluster, "/metadata/namespace"),
        "labels": { CLUSTER_LABEL: name(cluster) },
        "ownerReferences": [{ "apiVersion": core.api_version, "kind": core.kind, "name": own }],
    });
    let spec = json!({
        "bootstrap": { "dataSecretName": own },
        "failureDomain": zone,
        "version": "v1.0.0",
    });
    let machine = json!({ "metadata": metadata, "spec": template.pointer("/spec/template/spec") });
    let owner = json!({ "metadata": metadata, "spec": spec });
    let bootstrap = json!({ "metadata": metadata, "data": { "value": "" } });
    Sample {
        companions: vec![(core, owner), (SecretObject::RESOURCE, bootstrap)],
        ..Sample::new(template, machine)
    }
}
