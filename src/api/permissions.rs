//! Every Kubernetes permission that drover uses, by job. The roles in `config/rbac` are held to it.
//!
//! Two things are left out: discovery, which every account may use, and a health check's
//! remediation template, whose kind only that health check names.

use std::collections::BTreeSet;
use std::fmt;

use super::cluster_api::{Infra, Provider};
use super::gardener::class::ClassKind;
use super::openshift::orphans::Places;
pub use super::openshift::provider::CaConfigMap;
use crate::model::Controllers;

/// One verb on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Permission {
    /// Whether it is needed where Gardener's Nodes are, which may be a cluster of its own.
    pub in_target: bool,
    pub scope: RbacScope,
    /// Empty for the core group.
    pub group: &'static str,
    pub resource: &'static str,
    /// Empty for the object itself.
    pub subresource: &'static str,
    pub verb: &'static str,
}

/// Where a permission must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RbacScope {
    /// In the config's `namespace`, or in all if it has none.
    Watched,
    /// In each namespace that has Machines, and any other that they refer to.
    Referred,
    /// In the namespace of the Leases.
    Leases,
    KubeSystem,
    /// Where OpenShift keeps its cloud's CA bundle.
    CloudConfig(CaConfigMap),
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Job {
    OpenshiftMachine,
    OpenshiftNodeLink,
    OpenshiftMachineSet,
    OpenshiftHealthCheck,
    /// Marking a spot Node `Terminating`. In OpenShift's own pods, whose role lacks this, the
    /// termination handler does it.
    TerminationNotice,
    /// Reading the CA bundle of a cloud with endpoints of its own. Without it, drover trusts the
    /// system's CAs alone.
    CloudTrust(CaConfigMap),
    GardenerControl,
    /// What a drover beside the sidecar needs too. gardenlet does not grant it to the sidecar.
    GardenerBeside,
    GardenerTarget,
    ClusterApi,
    LeaderElection,
    /// Watching the leader's Lease. A standby that may not polls it.
    Standby,
    /// Asking who calls the metrics and debug routes, and whether they may.
    Diagnostics,
}

impl Job {
    /// Those of OpenShift's jobs that are switched on.
    pub fn of_openshift(on: Controllers) -> Vec<Self> {
        let all = [
            (on.machine, Self::OpenshiftMachine),
            (on.node_link, Self::OpenshiftNodeLink),
            (on.machine_set, Self::OpenshiftMachineSet),
            (on.health_check, Self::OpenshiftHealthCheck),
        ];
        all.into_iter()
            .filter_map(|(on, job)| on.then_some(job))
            .collect()
    }

    #[rustfmt::skip]
    fn rules(self) -> &'static [Rule] {
        use RbacScope::*;
        match self {
            Self::OpenshiftMachine => &[
                (Watched, OPENSHIFT, "machines", "get list watch patch"),
                (Watched, OPENSHIFT, "machines/status", "patch"),
                // Capacity annotations, and shielding.
                (Watched, OPENSHIFT, "machinesets", "get list watch patch"),
                // The brake's ledger.
                (Watched, CORE, "configmaps", "get create update"),
                // Where to search for leaked VMs.
                (Watched, CORE, "configmaps", "list patch"),
                (Watched, CORE, "events", "create"),
                (Referred, CORE, "secrets", "list watch"),
                (Cluster, CORE, "nodes", "get list watch patch delete"),
                (Cluster, CORE, "pods", "list"),
                (Cluster, CORE, "pods/eviction", "create"),
                (Cluster, "config.openshift.io", "infrastructures", "list watch"),
            ],
            Self::OpenshiftNodeLink => &[
                (Watched, OPENSHIFT, "machines", "get list watch"),
                (Watched, OPENSHIFT, "machines/status", "patch"),
                (Cluster, CORE, "nodes", "list watch patch"),
            ],
            Self::OpenshiftMachineSet => &[
                (Watched, OPENSHIFT, "machinesets", "get list watch"),
                (Watched, OPENSHIFT, "machinesets/status", "patch"),
                // Never sent. OpenShift asks it of whoever sets `blockOwnerDeletion` on a Machine.
                (Watched, OPENSHIFT, "machinesets/finalizers", "update"),
                (Watched, OPENSHIFT, "machines", "list watch create patch delete"),
                (Watched, CORE, "events", "create"),
                (Cluster, CORE, "nodes", "list watch"),
            ],
            Self::OpenshiftHealthCheck => &[
                (Watched, OPENSHIFT, "machinehealthchecks", "get list watch"),
                (Watched, OPENSHIFT, "machinehealthchecks/status", "patch"),
                (Watched, OPENSHIFT, "machines", "get list watch patch delete"),
                (Watched, CORE, "configmaps", "get create update"),
                (Watched, CORE, "events", "create"),
                (Cluster, CORE, "nodes", "get list watch"),
            ],
            Self::TerminationNotice => &[
                (Cluster, CORE, "nodes/status", "patch"),
            ],
            Self::CloudTrust(CaConfigMap::ORIGINAL) => &[
                (CloudConfig(CaConfigMap::ORIGINAL), CORE, "configmaps", "list watch"),
            ],
            Self::CloudTrust(_) => &[
                (CloudConfig(CaConfigMap::MANAGED), CORE, "configmaps", "list watch"),
            ],
            Self::GardenerControl => &[
                (Watched, GARDENER, "machines", "get list watch patch delete"),
                (Watched, GARDENER, "machines/status", "patch"),
                (Watched, CORE, "events", "create"),
                (Referred, GARDENER, "machineclasses", "list watch patch"),
                (Referred, CORE, "secrets", "list watch"),
                // Their finalizers.
                (Watched, CORE, "secrets", "patch"),
                // The brake's ledger.
                (Watched, CORE, "secrets", "get create update"),
            ],
            Self::GardenerBeside => &[
                // Whether Gardener has stopped its machine controller.
                (Watched, APPS, "deployments", "list watch"),
                (Referred, GARDENER, GARDENER_CLASSES, "list watch patch"),
                // The brake's ledger, where earlier releases kept it.
                (Watched, CORE, "configmaps", "get"),
            ],
            Self::GardenerTarget => &[
                (Cluster, CORE, "nodes", "get list watch patch delete"),
                (Cluster, CORE, "nodes/status", "patch"),
                (Cluster, CORE, "pods", "list delete"),
                (Cluster, CORE, "pods/eviction", "create"),
                (Cluster, CORE, "persistentvolumeclaims", "get"),
                (Cluster, "policy", "poddisruptionbudgets", "list"),
                (Cluster, "storage.k8s.io", "volumeattachments", "list delete"),
                // Bootstrap tokens.
                (KubeSystem, CORE, "secrets", "get create delete"),
            ],
            Self::ClusterApi => &[
                (Watched, INFRASTRUCTURE, Infra::MACHINE.plural, "get list watch patch"),
                (Watched, INFRASTRUCTURE, Infra::MACHINE_STATUS, "patch"),
                (Watched, INFRASTRUCTURE, Infra::CLUSTER.plural, "list watch"),
                (Watched, CLUSTER_API, "machines", "list watch"),
                (Watched, CLUSTER_API, "clusters", "get list watch"),
                (Watched, CORE, "configmaps", "get create update"),
                (Watched, CORE, "events", "create"),
                (Referred, CORE, "secrets", "list watch"),
            ],
            Self::LeaderElection => &[
                (Leases, "coordination.k8s.io", "leases", "get create update"),
            ],
            Self::Standby => &[
                (Leases, "coordination.k8s.io", "leases", "watch"),
            ],
            Self::Diagnostics => &[
                (Cluster, "authentication.k8s.io", "tokenreviews", "create"),
                (Cluster, "authorization.k8s.io", "subjectaccessreviews", "create"),
            ],
        }
    }
}

/// Scope, group, resource, and a list of verbs.
type Rule = (RbacScope, &'static str, &'static str, &'static str);

const CORE: &str = "";
const APPS: &str = "apps";
const OPENSHIFT: &str = "machine.openshift.io";
const GARDENER: &str = "machine.sapcloud.io";
const CLUSTER_API: &str = "cluster.x-k8s.io";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";
/// Stands for every kind of class. One that the cluster does not serve is never asked for.
const GARDENER_CLASSES: &str = "<classes>";

/// What these jobs need between them.
pub fn needed(jobs: &[Job]) -> BTreeSet<Permission> {
    let mut all = BTreeSet::new();
    for job in jobs {
        for &(scope, group, resources, verbs) in job.rules() {
            let paths = match resources {
                GARDENER_CLASSES => ClassKind::all()
                    .map(|kind| kind.resource().plural)
                    .collect(),
                path => vec![path],
            };
            for path in paths {
                let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
                all.extend(verbs.split_whitespace().map(|verb| Permission {
                    in_target: *job == Job::GardenerTarget,
                    scope,
                    group,
                    resource,
                    subresource,
                    verb,
                }));
            }
        }
    }
    all
}

impl Permission {
    /// The one object that it is needed for, if a role may name that.
    pub fn object(&self) -> Option<&'static str> {
        if let RbacScope::CloudConfig(config_map) = self.scope {
            return Some(config_map.name);
        }
        match (self.resource, self.verb) {
            ("configmaps", "get" | "update") => Some("drover-brake"),
            ("secrets", "get" | "update") if !self.in_target => Some("drover-brake"),
            ("configmaps", "list" | "patch") => Some(Places::NAME),
            _ => None,
        }
    }
}

/// Such as `patch machines.machine.openshift.io/status`.
impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, self.resource)?;
        for (separator, part) in [('.', self.group), ('/', self.subresource)] {
            if !part.is_empty() {
                write!(f, "{separator}{part}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(jobs: &[Job]) -> Vec<String> {
        needed(jobs).iter().map(Permission::to_string).collect()
    }

    #[test]
    fn a_job_that_is_off_needs_nothing() {
        let only_links = Controllers {
            machine: false,
            machine_set: false,
            health_check: false,
            node_link: true,
        };
        let names = names(&Job::of_openshift(only_links));
        assert!(names.contains(&"patch machines.machine.openshift.io/status".to_owned()));
        assert!(names.contains(&"patch nodes".to_owned()));
        assert!(!names.iter().any(|name| name.contains("secrets")));
    }

    #[test]
    fn every_kind_of_class_is_listed() {
        let names = names(&[Job::GardenerBeside]);
        let classes = names
            .iter()
            .filter(|name| name.starts_with("watch") && name.contains("classes"));
        assert_eq!(classes.count(), 7);
        for kind in ClassKind::all() {
            assert!(names.contains(&format!("watch {}.{GARDENER}", kind.resource().plural)));
        }
    }
}
