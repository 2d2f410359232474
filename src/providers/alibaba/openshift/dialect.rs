//! What each of the three Go controllers wrote.

use crate::api::openshift::provider::{Dialect, StatusKeys};

pub const CLUSTER_TAG_PREFIX: &str = "kubernetes.io/cluster/";

pub const V1: &Dialect = &Dialect {
    status: Some(StatusKeys::USUAL),
    id_annotation: None,
    status_header: None,
    probes_conditions: false,
    creation_condition: "MachineCreation",
    event_source: "alibabacloud-controller",
    update_reason: "Update",
    stops_before_delete: true,
    user_data_optional: false,
    restores_all_tags: false,
    extra_tags: &[
        (
            "kubernetes-sigs/cluster-api",
            "cluster-api-provider-alibaba",
        ),
        ("sigs.k8s.io/cloud-provider-alibaba/origin", "ocp"),
        ("GISV", "ocp"),
    ],
};

pub const V1BETA1: &Dialect = &Dialect {
    probes_conditions: true,
    extra_tags: &[(
        "kubernetes-sigs/cluster-api",
        "cluster-api-provider-alibabacloud",
    )],
    ..*V1
};

pub const V1ALPHA1: &Dialect = &Dialect {
    status: Some(StatusKeys {
        state: "instanceStatus",
        ..StatusKeys::USUAL
    }),
    status_header: Some((
        "alicloudproviderconfig.openshift.io/v1alpha1",
        "AlibabaCloudMachineProviderStatus",
    )),
    event_source: "alicloud-controller",
    update_reason: "Updated",
    user_data_optional: true,
    extra_tags: &[],
    ..*V1BETA1
};
