//! The Deployment `machine-controller-manager`. Hibernation, dependency-watchdog and a control-plane
//! migration each stop the machine controller by scaling it to zero or deleting it.

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::api::{GardenerPolicy, Target};
use crate::model::{Kubeconfig, Meta, Object, Parts, Resource, Sabotage};

/// Where gardenlet mounts a shoot's kubeconfig.
const SEED_MOUNTS: &str = "/var/run/secrets/gardener.cloud";

pub struct Deployment {
    meta: Meta,
    replicas: i64,
}

impl Object for Deployment {
    const RESOURCE: Resource = Resource::new("apps/v1", "Deployment", "deployments");

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        struct Spec {
            replicas: Option<i64>,
        }
        let Parts::<Spec, IgnoredAny> { metadata, spec, .. } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            replicas: spec.replicas.unwrap_or(1),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Deployment {
    pub const NAME: &str = "machine-controller-manager";
}

/// Tells from the Deployment whether drover may act.
pub struct Switch {
    /// Its absence means that it was deleted, and not that Gardener is not here.
    is_expected: bool,
    is_sidecar: bool,
}

impl Switch {
    pub fn new(policy: &GardenerPolicy) -> Self {
        let is_in_seed = matches!(&policy.target, Target::Apart(Kubeconfig::File(path)) if path.starts_with(SEED_MOUNTS));
        Self {
            is_expected: is_in_seed,
            is_sidecar: policy.sidecar,
        }
    }

    /// Whether drover may act while it cannot see the Deployment. The sidecar stops with it anyway.
    pub fn may_act_unseen(&self) -> bool {
        self.is_sidecar || !self.is_expected
    }

    pub fn is_on(&mut self, deployment: Option<&Deployment>) -> bool {
        self.is_expected |= deployment.is_some();
        let runs = |it: &Deployment| it.replicas > 0 && it.meta.deleted.is_none();
        deployment.map_or(!self.is_expected, runs) || Sabotage::IgnoreDeployment.is_on()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn is_on(switch: &mut Switch, deployment: Value) -> bool {
        switch.is_on(Some(&Deployment::parse(&deployment.to_string()).unwrap()))
    }

    #[test]
    fn drover_acts_while_the_deployment_has_replicas_or_there_never_was_one() {
        let switch = &mut Switch::new(&GardenerPolicy::default());
        assert!(switch.is_on(None) && switch.may_act_unseen());
        assert!(is_on(switch, json!({"metadata": {}, "spec": {}})));
        assert!(!switch.may_act_unseen());
        assert!(!is_on(
            switch,
            json!({"metadata": {}, "spec": {"replicas": 0}})
        ));
        let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
        assert!(!is_on(
            switch,
            json!({"metadata": deleted, "spec": {"replicas": 1}})
        ));
        assert!(!switch.is_on(None));
        assert!(is_on(
            switch,
            json!({"metadata": {}, "spec": {"replicas": 2}})
        ));
    }

    #[test]
    fn in_a_seed_a_missing_or_unseen_deployment_stops_drover_from_the_start() {
        let path = format!("{SEED_MOUNTS}/shoot/generic-kubeconfig/kubeconfig");
        let mut policy = GardenerPolicy {
            target: Target::Apart(Kubeconfig::File(path.into())),
            ..GardenerPolicy::default()
        };
        assert!(!Switch::new(&policy).is_on(None));
        assert!(!Switch::new(&policy).may_act_unseen());
        policy.sidecar = true;
        assert!(Switch::new(&policy).may_act_unseen());
    }
}
