//! Which Leases stand for which jobs, and where they are.

use std::cell::Cell;

use k8s_openapi::api::core::v1::Namespace;
use tracing::warn;

use crate::api::cluster_api::{Infra, Provider as _};
use crate::api::openshift::OpenshiftReconciler;
use crate::api::openshift::provider::Provider;
use crate::api::{Api, Reconciler};
use crate::engine::Engine;
use crate::k8s::Change;
use crate::k8s::lease::{CloudsInUse, JobLease};
use crate::model::{Controllers, Election, Registered, Text};

const NODE_LINK: &str = "cluster-api-provider-nodelink-leader";
const MACHINE_SET: &str = "cluster-api-provider-machineset-leader";
const HEALTH_CHECK: &str = "cluster-api-provider-healthcheck-leader";

/// For the jobs that are switched on, in the order in which replicas contend for them.
pub fn of(api: Api, on: Controllers) -> Vec<JobLease> {
    let lease = |name, cloud, switch_on: fn(&mut Controllers)| {
        let mut jobs = Controllers::NONE;
        switch_on(&mut jobs);
        let jobs = jobs.and(on);
        JobLease { name, jobs, cloud }
    };
    let for_all = |name| lease(name, None, |jobs| *jobs = Controllers::default());
    let mut leases = match api {
        Api::Gardener => vec![for_all("machine-controller")],
        Api::ClusterApi => vec![for_all(Infra::LEASE)],
        Api::Openshift => {
            let clouds = <&dyn Provider>::all().map(Provider::info);
            let clouds =
                clouds.map(|it| lease(it.lease, Some(it.cloud), |jobs| jobs.machine = true));
            Vec::from_iter(clouds.chain([
                lease(NODE_LINK, None, |jobs| jobs.node_link = true),
                lease(MACHINE_SET, None, |jobs| jobs.machine_set = true),
                lease(HEALTH_CHECK, None, |jobs| jobs.health_check = true),
            ]))
        }
    };
    leases.retain(|lease| lease.jobs != Controllers::NONE);
    leases
}

/// Tells the election of each cloud that a Machine names.
pub(super) fn follow_clouds(engine: &Engine<OpenshiftReconciler>) {
    let (context, is_listed) = (engine.context.clone(), Cell::new(false));
    let has_unnamed = Cell::new(false);
    engine.machines.listen(move |change| {
        match change {
            Change::Put { new, .. } => match OpenshiftReconciler::cloud(&new) {
                Some(cloud) => context.use_cloud(cloud),
                None if new.cloudless || !new.has_provider_spec => has_unnamed.set(true),
                None => {}
            },
            Change::Synced => is_listed.set(true),
            Change::Removed(..) | Change::Failing => {}
        }
        if !is_listed.get() {
            return;
        }
        let has_none = context.clouds_in_use.borrow().clouds.is_empty();
        // Any cloud's Lease will do to say what is wrong with such a Machine, and to release it.
        if let Some(first) = <&dyn Provider>::all()
            .next()
            .filter(|_| has_none && has_unnamed.get())
        {
            context.use_cloud(first.info().cloud);
        }
        let complete = |in_use: &mut CloudsInUse| !std::mem::replace(&mut in_use.is_complete, true);
        context.clouds_in_use.send_if_modified(complete);
    });
}

/// The configured namespace, or else the incumbent's. `managed` is where the Machines are.
pub async fn namespace(
    client: &kube::Client,
    api: Api,
    election: &Election,
    managed: Option<&Text>,
) -> kube::Result<Text> {
    let incumbents = match (&election.namespace, api, managed) {
        (Some(chosen), ..) | (None, Api::Openshift | Api::Gardener, Some(chosen)) => {
            return Ok(chosen.clone());
        }
        (None, Api::ClusterApi, _) => Infra::NAMESPACE,
        (None, _, None) => "openshift-machine-api",
    };
    let namespaces = kube::Api::<Namespace>::all(client.clone());
    match namespaces.get_opt(incumbents).await {
        Ok(None) => {
            let own = managed.map_or(client.default_namespace(), Text::as_str);
            warn!(
                "there is no namespace {incumbents}, so the Leases go in {own}; set leader_election.namespace to settle this"
            );
            Ok(own.into())
        }
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(incumbents.into()),
        found => found.map(|_| incumbents.into()),
    }
}
