//! The formats of the Go controller that a providerSpec was written for. drover writes the same,
//! so that either can take over from the other.

use crate::model::alibaba::{MAX_TAGS, NAME_TAG};
use crate::model::{Address, AddressKind, Instance, Naming, Owner, Place, Tags, Text, Verb, gcp};

pub(super) const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    AlibabaV1,
    AlibabaV1Beta1,
    AlibabaV1Alpha1,
    Gcp,
}

impl Dialect {
    /// For a Machine that has none. Alibaba Nodes carry this form whichever controller made them.
    pub fn provider_id(self, place: &Place, instance: &Instance) -> Text {
        match self {
            Self::Gcp => crate::api::gce::provider_id(instance),
            _ => format!("alicloud://{}.{}", place.location, instance.id).into(),
        }
    }

    /// The key of the VM's state in providerStatus.
    pub fn state_key(self) -> &'static str {
        match self {
            Self::AlibabaV1Alpha1 => "instanceStatus",
            _ => "instanceState",
        }
    }

    /// The `apiVersion` and `kind` of providerStatus, where it has them.
    pub fn status_header(self) -> Option<(&'static str, &'static str)> {
        (self == Self::AlibabaV1Alpha1).then_some((
            "alicloudproviderconfig.openshift.io/v1alpha1",
            "AlibabaCloudMachineProviderStatus",
        ))
    }

    /// Whether providerStatus conditions have `lastProbeTime`.
    pub fn probes_conditions(self) -> bool {
        matches!(self, Self::AlibabaV1Beta1 | Self::AlibabaV1Alpha1)
    }

    pub fn creation_condition(self) -> &'static str {
        match self {
            Self::Gcp => "MachineCreated",
            _ => "MachineCreation",
        }
    }

    pub fn event_source(self) -> &'static str {
        match self {
            Self::AlibabaV1Alpha1 => "alicloud-controller",
            Self::Gcp => "gcpcontroller",
            _ => "alibabacloud-controller",
        }
    }

    /// The reason of the Event for a success. Any verb but a create or delete is an update.
    pub fn event_reason(self, verb: Verb) -> &'static str {
        match (self, verb) {
            (Self::Gcp, Verb::Delete) => "Delete",
            (_, Verb::Delete) => "Deleted",
            (Self::AlibabaV1Alpha1, Verb::Create) => "Created",
            (Self::AlibabaV1Alpha1, _) => "Updated",
            (_, Verb::Create) => "Create",
            _ => "Update",
        }
    }

    pub fn naming(self) -> Naming {
        match self {
            Self::Gcp => Naming::InstanceName,
            _ => Naming::NameTag,
        }
    }

    /// The tags of every VM of the cluster. With no cluster ID there are none.
    pub fn marks(self, cluster_id: &str) -> Tags {
        if cluster_id.is_empty() {
            return Tags::new();
        }
        Tags::from([match self {
            Self::Gcp => super::gcp::cluster_label(cluster_id),
            _ => (
                format!("{CLUSTER_TAG_PREFIX}{cluster_id}").into(),
                "owned".into(),
            ),
        }])
    }

    /// The tags to put back on a VM so that a look-up by name finds it.
    pub fn repair_tags(self, owner: &Owner, instance: &Instance) -> Tags {
        let mut lacking = Tags::clone(&owner.marks);
        lacking.retain(|key, value| instance.tags.get(key) != Some(value));
        if owner.naming == Naming::NameTag && instance.name_tag.as_ref() != Some(&owner.name) {
            lacking.insert(NAME_TAG.into(), owner.name.clone());
        }
        let apart = instance.name_tag.iter().chain(&instance.uid_tag).count();
        let has_room = instance.tags.len() + apart + lacking.len() < MAX_TAGS;
        if let Some(&(key, value)) = self.extra_tags().first()
            && has_room
            && !instance.tags.contains_key(key)
        {
            lacking.insert(key.into(), value.into());
        }
        lacking
    }

    /// A Node may join only under a name that is listed here as `InternalDNS`.
    pub fn addresses(self, machine_name: &str, instance: &Instance) -> Vec<Address> {
        if self == Self::Gcp {
            // Only the first interface counts.
            let own = instance.addresses.iter().enumerate();
            let first = own.take_while(|(index, ip)| {
                *index == 0 || ip.kind != AddressKind::InternalIp || ip.address.contains(':')
            });
            return first
                .map(|(_, ip)| ip.clone())
                .chain(gcp::internal_names(instance))
                .collect();
        }
        let name = Address {
            kind: AddressKind::InternalDns,
            address: machine_name.into(),
        };
        instance.addresses.iter().cloned().chain([name]).collect()
    }

    pub fn stops_before_delete(self) -> bool {
        self != Self::Gcp
    }

    /// Tags that the controller puts on new VMs, though no look-up uses them.
    pub(super) fn extra_tags(self) -> &'static [(&'static str, &'static str)] {
        match self {
            Self::AlibabaV1 => &[
                (
                    "kubernetes-sigs/cluster-api",
                    "cluster-api-provider-alibaba",
                ),
                ("sigs.k8s.io/cloud-provider-alibaba/origin", "ocp"),
                ("GISV", "ocp"),
            ],
            Self::AlibabaV1Beta1 => &[(
                "kubernetes-sigs/cluster-api",
                "cluster-api-provider-alibabacloud",
            )],
            Self::AlibabaV1Alpha1 | Self::Gcp => &[],
        }
    }
}
