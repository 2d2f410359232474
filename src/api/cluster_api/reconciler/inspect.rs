//! A GCPMachine, for the commands that only look.

use serde_json::{Value, json};

use super::{At, ClusterApiReconciler, Inputs, inputs, patch};
use crate::api::World;
use crate::api::cluster_api::InfraMachine;
use crate::api::cluster_api::cluster::CLUSTER_LABEL;
use crate::api::cluster_api::cluster::{Cluster, InfraCluster, Machine};
use crate::api::cluster_api::infra_machine::FINALIZER;
use crate::api::cluster_api::{Infra, Provider};
use crate::api::inspect::{Identity, Inspect, Record, SAMPLE_NAME, Sample, Unread, all_but, text};
use crate::lifecycle::Recipe;
use crate::model::{LaunchSpec, Object, Resource, SecretObject, Shared, Wait};

impl<const BETA: u8> Inspect for ClusterApiReconciler<BETA> {
    fn templates() -> Vec<Resource> {
        vec![
            Cluster::<BETA>::RESOURCE,
            InfraCluster::RESOURCE,
            Infra::TEMPLATE,
        ]
    }

    /// One for each zone of each cluster, and one for each template that is known to be a cluster's.
    fn samples(objects: &[Value]) -> Vec<Sample> {
        let mut samples = Vec::new();
        for cluster in objects
            .iter()
            .filter(|each| text(each, "/kind") == "Cluster")
        {
            let beside = |kind: &'static str| {
                let place = |object| text(object, "/metadata/namespace");
                objects.iter().filter(move |each| {
                    text(each, "/kind") == kind && place(each) == place(cluster)
                })
            };
            let named = text(cluster, "/spec/infrastructureRef/name");
            let Some(own) = beside(Infra::CLUSTER.kind).find(|each| name(each) == named) else {
                continue;
            };
            let zones = own
                .pointer("/status/failureDomains")
                .and_then(Value::as_object);
            for (zone, _) in zones.into_iter().flatten() {
                let sample = sample::<BETA>(own, cluster, zone, samples.len());
                samples.push(Sample {
                    is_bare: true,
                    ..sample
                });
            }
            let is_alone = beside("Cluster").count() == 1;
            for template in
                beside(Infra::TEMPLATE.kind).filter(|each| is_alone || belongs(each, cluster))
            {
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
        let lost_at = patch::vanished_at(machine);
        let reason = match machine.status.failure_reason.as_deref() {
            _ if lost_at.is_some() => "Failed",
            Some("InvalidConfiguration") => "InvalidConfiguration",
            _ => "NotRunning",
        };
        Record {
            phase: phase.into(),
            provider_id: machine.provider_id.clone(),
            provisioned: machine.is_provisioned(),
            node: None,
            // That is core Cluster API's job, done before it deletes the GCPMachine.
            drained: true,
            foreign_finalizers: all_but(&machine.finalizers, FINALIZER),
            stated: (failure.filter(|_| machine.meta.deleted.is_none()))
                .map(|message| Wait::new(reason, message).since(lost_at)),
        }
    }

    fn identity<W: World>(at: &At<'_, W>) -> Result<Identity, Unread> {
        let inputs = Inputs::<BETA>::of(at);
        let inputs = inputs.map_err(|wait| told(wait).map_or(Unread::Foreign, Unread::Waits))?;
        Identity::of(&inputs.subject(at))
    }

    fn launch<W: World>(at: &At<'_, W>) -> Option<Shared<LaunchSpec>> {
        Inputs::<BETA>::of(at).ok()?.launch(at.machine).ok()
    }

    fn recipe<W: World>(at: &At<'_, W>) -> Option<Result<Recipe, Wait>> {
        match Inputs::<BETA>::of(at).ok()?.recipe(at) {
            Ok(recipe) => Some(Ok(recipe)),
            Err(wait) => told(wait).map(Err),
        }
    }
}

fn told(wait: inputs::Wait) -> Option<Wait> {
    match wait {
        inputs::Wait::Loading => None,
        inputs::Wait::Ordinary(reason) => Some(Wait::new("ClusterApi", reason)),
        inputs::Wait::Blocked(blocked) => Some(Wait::from(&blocked)),
    }
}

fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

fn belongs(template: &Value, cluster: &Value) -> bool {
    let owners = template
        .pointer("/metadata/ownerReferences")
        .and_then(Value::as_array);
    let uid = cluster.pointer("/metadata/uid");
    let label = template
        .pointer("/metadata/labels")
        .and_then(|all| all.get(CLUSTER_LABEL));
    owners
        .into_iter()
        .flatten()
        .any(|owner| owner.get("uid") == uid)
        || label.is_some_and(|label| label == name(cluster))
}

/// A GCPMachine with the Machine and the bootstrap data that core would give it.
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
    Sample {
        companions: vec![
            (core, json!({ "metadata": metadata, "spec": spec })),
            (
                SecretObject::RESOURCE,
                json!({ "metadata": metadata, "data": { "value": "" } }),
            ),
        ],
        ..Sample::new(template, machine)
    }
}
