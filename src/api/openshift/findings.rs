//! The rules for a manifest of a Machine or a MachineSet, for `drover validate` and the webhooks.

use std::mem::take;

use itertools::chain;
use serde_json::Value;

use super::defaults;
use super::infrastructure::Infrastructure;
use super::machine::{CLUSTER_LABEL, Machine};
use super::machine_set::MachineSet;
use super::provider::{
    Provider, ProviderSpec, ROOT as VALUE, USER_DATA_SECRET, kinds, parse_provider_id,
};
use crate::api::decode::text;
use crate::api::shape;
use crate::api::validation::{Review, Secrets};
use crate::model::{Fault, ObjectKey, Shared};

pub const TEMPLATE_VALUE: &str = "spec.template.spec.providerSpec.value";

/// A fault keeps drover from running the object, and a warning does not. Whether the webhook
/// refuses it goes by what OpenShift's own webhook and controllers would do.
#[derive(Default)]
pub struct Findings {
    pub refused: Review,
    pub admitted: Review,
    /// `None` for a cloud that drover does not drive.
    pub provider: Option<Shared<ProviderSpec>>,
}

impl Findings {
    pub fn of_set(manifest: &Value, cluster: &Infrastructure, secrets: &Secrets) -> Self {
        let mut found = Self::default();
        let admitted = Review::of(manifest, |set: MachineSet| {
            let name = set.machine_name(&mut fastrand::Rng::with_seed(0));
            found = Self::of_new_machine(&set.machine(&name), cluster, secrets);
            found.refused = take(&mut found.refused).in_template();
            let mut admitted = take(&mut found.admitted).in_template();
            let annotations = set.review_annotations();
            found.refused.faults.extend(annotations.faults);
            admitted.warnings.extend(annotations.warnings);
            let faults = set.spec.err().unwrap_or_default().into_iter();
            let (mild, grave): (Vec<_>, _) =
                faults.partition(|it| it.field.ends_with("providerID"));
            found.refused.faults.splice(..0, grave);
            admitted.faults.splice(..0, mild);
            admitted
        });
        Self { admitted, ..found }
    }

    pub fn of_new_machine(manifest: &Value, cluster: &Infrastructure, secrets: &Secrets) -> Self {
        Self::of_machine(&defaults::applied(manifest, cluster), secrets)
    }

    /// Of one that is stored, and so gets no more defaults from a webhook.
    pub fn of_machine(manifest: &Value, secrets: &Secrets) -> Self {
        let mut found = Self::default();
        let admitted = Review::of(manifest, |machine: Machine| {
            match (&machine.provider, provider_spec(manifest, VALUE)) {
                (Some(provider), Some(value)) => {
                    found.check_spec(&machine, provider, value);
                    found.check_rest(&machine, provider, secrets);
                }
                (_, value) => found.undriven(value.filter(|it| !it.is_null())),
            }
            found.provider = machine.provider;
            take(&mut found.admitted)
        });
        Self { admitted, ..found }
    }

    /// As `drover validate` reports them.
    pub fn into_review(self) -> Review {
        let explain = |Fault { field, problem }: Fault| {
            Fault::new(
                field,
                format!("{problem}, or the admission webhook refuses it"),
            )
        };
        let objections = self.refused.warnings.into_iter().map(explain);
        Review {
            faults: chain(self.refused.faults, self.admitted.faults).collect(),
            warnings: chain(objections, self.admitted.warnings).collect(),
        }
    }

    fn check_spec(&mut self, machine: &Machine, provider: &ProviderSpec, value: &Value) {
        let (cloud, has_vm) = (provider.cloud, machine.is_provisioned());
        let launch = match machine.cluster() {
            Some(cluster) => provider.launch_in(cluster, &Value::Null, &machine.labels),
            None => provider.launch.clone(),
        };
        let faults = launch.err().unwrap_or_default();
        let mut rules = cloud.admission_rules(value);
        for fault in faults {
            let rule = rules.faults.iter().position(|it| it.field == fault.field);
            let rule = rule.map(|at| rules.faults.remove(at));
            let path = fault.field.strip_prefix(VALUE).map(str::to_lowercase);
            // No Go controller reads the kind.
            let is_tolerated = path.is_none_or(|path| match path.strip_prefix('.') {
                Some(path) => path == "kind" || cloud.tolerates(value, path, has_vm),
                None => has_vm,
            });
            match is_tolerated && rule.is_none() {
                true => self.admitted.faults.push(fault),
                false => self.refused.faults.push(fault),
            }
        }
        self.refused.warnings.extend(rules.faults);
        self.admitted.warnings.extend(rules.warnings);
    }

    fn check_rest(&mut self, machine: &Machine, provider: &ProviderSpec, secrets: &Secrets) {
        let (key, review) = (&machine.meta.key, &mut self.admitted);
        if !machine.is_provisioned() {
            self.refused.faults.extend(provider.name_faults(&key.name));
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
        let user_data = user_data.map(|name| ObjectKey::referred(&key.namespace, &name));
        if let Some(secret) = user_data.and_then(|key| secrets.get(&key))
            && let Err(problem) = provider.user_data(secret, &machine.identity())
        {
            review.warn(format!("{VALUE}.{USER_DATA_SECRET}"), problem);
        }
    }

    fn undriven(&mut self, value: Option<&Value>) {
        let path = format!("{VALUE}.kind");
        match value {
            None => self
                .refused
                .fault(VALUE, "is missing; describe the instance there"),
            Some(value) if text(value, "kind").is_empty() => {
                let problem = format!("is required, as no field tells the cloud; use {}", kinds());
                self.admitted.fault(path, problem);
            }
            Some(_) => {
                let problem =
                    "is for a cloud that drover does not drive, so the Machine is left alone";
                self.admitted.warn(path, problem);
            }
        }
    }
}

pub fn provider_spec<'a>(manifest: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.')
        .try_fold(manifest, |value, key| value.get(key))
}

/// The fields that a cloud's providerSpec may have.
pub fn shape_of(cloud: &dyn Provider) -> Value {
    shape::any_case((cloud.info().shape)(), &["apiVersion", "kind", "metadata"])
}
