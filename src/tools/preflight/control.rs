//! Who would act: whether the install is held, and who has the Leases.

use itertools::Itertools;

use super::check::{Check, Verdict};
use crate::api::Api;
use crate::api::cluster_api::{Infra, Provider};
use crate::model::Holds;
use crate::tools::leases::{Holder, LeaseStatus};
use crate::tools::settings::Source;

/// The names in `hold`.
pub fn holds(hold: Holds) -> Vec<&'static str> {
    let each = hold.each().into_iter().filter(|(_, on)| *on);
    // It implies the others.
    each.map(|(name, _)| name)
        .take(if hold.all { 1 } else { usize::MAX })
        .collect()
}

/// `has_rival` is whether a Go controller is still in charge.
pub fn hold(source: &Source, hold: Holds, has_rival: bool) -> Check {
    let (verdict, detail) = match (source, holds(hold).as_slice()) {
        (Source::Unknown(cause), _) => (
            Verdict::Failed,
            format!("unknown: {cause}; or give --config"),
        ),
        _ if hold.all => (Verdict::Ok, "held: drover changes nothing".to_owned()),
        (_, held @ [_, ..]) => (
            Verdict::Ok,
            format!("partly held: no {}", held.iter().join(", no ")),
        ),
        (source, []) => {
            let absent = match source {
                Source::Defaults(key) => format!(", as there is no Secret {key}"),
                _ => String::new(),
            };
            let verdict = if has_rival {
                Verdict::Warning
            } else {
                Verdict::Ok
            };
            (
                verdict,
                format!("not held{absent}: drover acts whenever it has its Lease"),
            )
        }
    };
    verdict.on("hold", source, detail)
}

pub fn lease(
    LeaseStatus { lease, holder, .. }: LeaseStatus,
    api: Api,
    is_unused: bool,
    hold: Holds,
) -> Check {
    let (verdict, sequel) = match holder {
        Holder::Unreadable(_) => (Verdict::Failed, ""),
        Holder::Foreign(_) if is_unused => (Verdict::Ok, "; its cloud is not in use"),
        Holder::Foreign(_) if hold.all => (Verdict::Ok, "; drover leaves it so while it is held"),
        Holder::Foreign(_) => (Verdict::Warning, "; drover stands by until that stops"),
        // The other APIs keep their Leases beside their Machines.
        Holder::Absent if api == Api::ClusterApi => (
            Verdict::Warning,
            "; if the provider runs in another namespace, set leader_election.namespace to that, or both will act",
        ),
        _ => (Verdict::Ok, ""),
    };
    verdict.on("lease", lease, format!("{holder}{sequel}"))
}

/// The Lease that Cluster API's provider takes when it runs behind `drover api-filter`.
pub fn filtered(
    LeaseStatus { lease, holder, .. }: LeaseStatus,
    drover_leads: bool,
) -> Option<Check> {
    let kind = Infra::CLUSTER.kind;
    let (verdict, sequel) = match holder {
        Holder::Foreign(_) => (
            Verdict::Ok,
            format!("; it runs behind the filter, and reconciles {kind}s"),
        ),
        _ if !drover_leads => return None,
        Holder::Unreadable(_) => (Verdict::Warning, String::new()),
        _ => (
            Verdict::Warning,
            format!(
                ", so nothing reconciles {kind}s; add the filter to the provider's Deployment, as docs/install/cluster-api.md says"
            ),
        ),
    };
    Some(verdict.on("lease", lease, format!("{holder}{sequel}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Holds = Holds {
        all: true,
        creates: false,
        deletes: false,
        remediation: false,
    };

    #[test]
    fn another_controller_is_in_the_way_only_of_a_cloud_in_use_and_a_drover_that_is_not_held() {
        let verdict = |holder, is_unused, hold| {
            let status = LeaseStatus {
                lease: "ns/leader".into(),
                holder,
                renewed: None,
            };
            lease(status, Api::Openshift, is_unused, hold).result
        };
        let (go, none) = (|| Holder::Foreign("go".into()), Holds::default());
        assert!(verdict(go(), false, none) == Verdict::Warning);
        assert!(verdict(go(), true, none) == Verdict::Ok);
        assert!(verdict(go(), false, ALL) == Verdict::Ok);
        assert!(verdict(Holder::Drover("drover_a".into()), false, none) == Verdict::Ok);
        // drover reads every cloud's Lease before it starts.
        assert!(verdict(Holder::Unreadable("forbidden".into()), true, none) == Verdict::Failed);
    }

    #[test]
    fn on_cluster_api_a_missing_lease_may_mean_the_wrong_namespace() {
        let verdict = |api| {
            let status = LeaseStatus {
                lease: "ns/leader".into(),
                holder: Holder::Absent,
                renewed: None,
            };
            lease(status, api, false, ALL).result
        };
        assert!(verdict(Api::ClusterApi) == Verdict::Warning);
        assert!(verdict(Api::Gardener) == Verdict::Ok);
    }

    #[test]
    fn a_provider_without_the_filter_is_missed_only_once_drover_leads() {
        let verdict = |holder, drover_leads| {
            let status = LeaseStatus {
                lease: "ns/filtered".into(),
                holder,
                renewed: None,
            };
            filtered(status, drover_leads).map(|it| it.result)
        };
        assert!(verdict(Holder::Absent, false).is_none());
        assert!(verdict(Holder::Expired("go".into()), true) == Some(Verdict::Warning));
        assert!(verdict(Holder::Foreign("go".into()), true) == Some(Verdict::Ok));
    }

    #[test]
    fn no_hold_is_a_warning_only_before_the_takeover() {
        let file = Source::File("drover.toml".into());
        assert!(hold(&file, Holds::default(), true).result == Verdict::Warning);
        assert!(hold(&file, Holds::default(), false).result == Verdict::Ok);
        assert!(hold(&file, ALL, true).result == Verdict::Ok);
        let unknown = Source::Unknown("forbidden".into());
        assert!(hold(&unknown, Holds::default(), false).result == Verdict::Failed);
    }
}
