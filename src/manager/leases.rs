//! Which Leases stand for which jobs, and where they are.

use k8s_openapi::api::core::v1::Namespace;
use tracing::warn;

use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider as _};
use crate::api::openshift::provider::Provider;
use crate::k8s::lease::LeaseGroup;
use crate::model::Registered;
use crate::model::{Controllers, Election, Text};

/// For the jobs that are switched on, in the order in which replicas contend for them.
pub fn seats(api: Api, on: Controllers) -> Vec<LeaseGroup> {
    let seat = |leases: &[&'static str], jobs: Controllers| LeaseGroup {
        leases: leases.to_vec(),
        jobs: jobs.and(on),
    };
    let only = |switch_on: fn(&mut Controllers)| {
        let mut jobs = Controllers::NONE;
        switch_on(&mut jobs);
        jobs
    };
    let mut seats = match api {
        Api::Gardener => vec![seat(&["machine-controller"], on)],
        Api::ClusterApi => vec![seat(&[Infra::LEASE], on)],
        Api::Openshift => vec![
            // drover drives both clouds, so neither cloud's controller may be at work.
            seat(
                &Vec::from_iter(<&dyn Provider>::all().map(Provider::lease)),
                only(|jobs| jobs.machine = true),
            ),
            seat(
                &["cluster-api-provider-nodelink-leader"],
                only(|jobs| jobs.node_link = true),
            ),
            seat(
                &["cluster-api-provider-machineset-leader"],
                only(|jobs| jobs.machine_set = true),
            ),
            seat(
                &["cluster-api-provider-healthcheck-leader"],
                only(|jobs| jobs.health_check = true),
            ),
        ],
    };
    seats.retain(|seat| seat.jobs != Controllers::NONE);
    seats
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
    match kube::Api::<Namespace>::all(client.clone())
        .get_opt(incumbents)
        .await
    {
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
