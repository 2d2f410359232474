//! The verdict on a manifest of a Machine, a MachineSet or a MachineHealthCheck.

use serde_json::Value;

use super::health_check::HealthCheck;
use super::machine::{CLUSTER_LABEL, Machine};
use super::machine_set::MachineSet;
use super::provider::{ProviderSpec, ROOT as VALUE, kinds, parse_provider_id, recognise};
use crate::api::decode::text;
use crate::api::schema::{OPENSHIFT_CRDS, definitions, schema_in};
use crate::api::shape;
use crate::api::validation::{Review, Reviewer, Secrets};
use crate::model::{Fault, Object, ObjectKey, Resource};

const TEMPLATE_VALUE: &str = "spec.template.spec.providerSpec.value";

pub fn reviewers() -> Vec<Reviewer> {
    let crds = definitions(OPENSHIFT_CRDS);
    let reviewer = |resource: Resource, path, review| {
        let schema = schema_in(&crds, resource.kind);
        let schema = move |manifest: &Value| match provider_spec(manifest, path).and_then(recognise)
        {
            None => schema.clone(),
            Some(cloud) => {
                let fields =
                    shape::any_case((cloud.info().shape)(), &["apiVersion", "kind", "metadata"]);
                shape::graft(schema.clone(), path, fields)
            }
        };
        Reviewer {
            resource,
            schema: Box::new(schema),
            review,
        }
    };
    vec![
        reviewer(Machine::RESOURCE, VALUE, machine),
        reviewer(MachineSet::RESOURCE, TEMPLATE_VALUE, machine_set),
        reviewer(HealthCheck::RESOURCE, VALUE, health_check),
    ]
}

fn health_check(manifest: &Value, _: &Secrets) -> Review {
    Review::of(manifest, |check: HealthCheck| {
        Review::faulty(check.spec.err().unwrap_or_default())
    })
}

fn provider_spec<'a>(manifest: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.')
        .try_fold(manifest, |value, key| value.get(key))
}

fn machine_set(manifest: &Value, secrets: &Secrets) -> Review {
    Review::of(manifest, |set: MachineSet| {
        let name = set.machine_name(&mut fastrand::Rng::with_seed(0));
        let mut review = machine(&set.machine(&name), secrets).in_template();
        review
            .faults
            .splice(..0, set.spec.err().unwrap_or_default());
        review
    })
}

fn machine(manifest: &Value, secrets: &Secrets) -> Review {
    Review::of(manifest, |machine: Machine| match &machine.provider {
        Some(provider) => driven(&machine, provider, secrets),
        None => undriven(provider_spec(manifest, VALUE)),
    })
}

fn driven(machine: &Machine, provider: &ProviderSpec, secrets: &Secrets) -> Review {
    let launch = match machine.cluster() {
        Some(cluster) => provider.launch_in(cluster, &Value::Null, &machine.labels),
        None => provider.launch.clone(),
    };
    let mut review = Review::faulty(launch.err().unwrap_or_default());
    let key = &machine.meta.key;
    if !machine.is_provisioned() {
        review.faults.extend(provider.name_faults(&key.name));
    }
    if machine.cluster().is_none() {
        let problem = format!("{CLUSTER_LABEL} is missing; set it to the cluster's ID");
        review.fault("metadata.labels", problem);
    }
    if !machine.provider_id.is_empty() && parse_provider_id(&machine.provider_id).is_none() {
        let problem = "names no instance, yet keeps one from being made; correct or remove it";
        review.fault("spec.providerID", problem);
    }
    let user_data = provider.user_data_secret.clone();
    let user_data = user_data.map(|name| ObjectKey::new(key.namespace.clone(), name));
    if let Some(secret) = user_data.and_then(|key| secrets.get(&key))
        && let Err(problem) = provider.user_data(secret)
    {
        review.warn(format!("{VALUE}.userDataSecret"), problem.to_string());
    }
    review
}

fn undriven(value: Option<&Value>) -> Review {
    let Some(value) = value else {
        return Review::faulty([Fault::new(VALUE, "is missing; describe the instance there")]);
    };
    let path = format!("{VALUE}.kind");
    if text(value, "kind").is_empty() {
        let kinds = kinds();
        let problem = format!("is required, as no field tells the cloud; use {kinds}");
        return Review::faulty([Fault::new(path, problem)]);
    }
    let problem = "is for a cloud that drover does not drive, so the Machine is left alone";
    Review {
        faults: Vec::new(),
        warnings: vec![Fault::new(path, problem)],
    }
}
