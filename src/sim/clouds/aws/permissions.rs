//! What an account allows: IAM's permissions, and the buckets of a new account.

use super::request::Form;
use crate::api::Api;
use crate::sim::simulator::{Limit, Permissions, Refusal};

pub fn given_by(api: Api) -> Permissions {
    match api {
        // The machine API's CredentialsRequest, less KMS.
        Api::Openshift => Permissions::only(
            "ec2:AllocateHosts ec2:CreateTags ec2:DescribeAvailabilityZones ec2:DescribeDhcpOptions
             ec2:DescribeImages ec2:DescribeInstances ec2:DescribeInstanceTypes
             ec2:DescribeInternetGateways ec2:DescribeSecurityGroups ec2:DescribeRegions
             ec2:DescribeSubnets ec2:DescribeVpcs ec2:ReleaseHosts ec2:RunInstances
             ec2:TerminateInstances elasticloadbalancing:DescribeLoadBalancers
             elasticloadbalancing:DescribeTargetGroups elasticloadbalancing:DescribeTargetHealth
             elasticloadbalancing:RegisterInstancesWithLoadBalancer elasticloadbalancing:RegisterTargets
             elasticloadbalancing:DeregisterTargets iam:PassRole iam:CreateServiceLinkedRole",
        ),
        // The provider extension's policy, less the services that are not simulated.
        Api::Gardener => Permissions::only("ec2:* elasticloadbalancing:* iam:PassRole"),
        Api::ClusterApi => Permissions::default(),
    }
}

pub fn check(held: &Permissions, service: &str, action: &str, form: &Form) -> Result<(), Refusal> {
    let has = |stem: &str| form.0.keys().any(|it| it.starts_with(stem));
    let needed = [
        Some(format!("{service}:{action}")).filter(|_| service != "sts"),
        has("TagSpecification.").then(|| "ec2:CreateTags".into()),
        has("IamInstanceProfile.").then(|| "iam:PassRole".into()),
    ];
    let Some(lacking) = needed.into_iter().flatten().find(|it| !held.allow(it)) else {
        return Ok(());
    };
    let code = if service == "ec2" {
        "UnauthorizedOperation"
    } else {
        "AccessDenied"
    };
    let (said, noise) = ("You are not authorized to perform", fastrand::u64(..));
    Err(Refusal::new(
        403,
        code,
        format!("{said}: {lacking}. Encoded authorization failure message: {noise:x}"),
    ))
}

/// Actions, the burst, the tokens a second, and whether they count instances.
const BUCKETS: [(&str, f64, f64, bool); 9] = [
    ("RunInstances", 5.0, 2.0, false),
    ("RunInstances", 1000.0, 2.0, true),
    ("TerminateInstances", 100.0, 5.0, false),
    ("TerminateInstances", 1000.0, 20.0, true),
    ("CreateTags", 100.0, 10.0, false),
    (
        "ModifyNetworkInterfaceAttribute AssignIpv6Addresses AllocateHosts ReleaseHosts",
        50.0,
        5.0,
        false,
    ),
    (
        "DescribeInstances DescribeImages DescribeSubnets DescribeSecurityGroups DescribeHosts
         DescribeInstanceTypes DescribeAvailabilityZones DescribeVpcs DescribeDhcpOptions",
        100.0,
        20.0,
        false,
    ),
    (
        "DescribeLoadBalancers DescribeTargetGroups DescribeTargetHealth",
        40.0,
        10.0,
        false,
    ),
    (
        "RegisterTargets DeregisterTargets RegisterInstancesWithLoadBalancer",
        20.0,
        4.0,
        false,
    ),
];

pub fn quotas() -> Vec<Limit> {
    let each = |(actions, burst, per_second, counts_vms): (&'static str, _, _, _)| {
        let limit = move |action: &str| Limit {
            burst,
            action: Some(action.into()),
            counts_vms,
            ..Limit::per_second(per_second)
        };
        actions.split_whitespace().map(limit)
    };
    BUCKETS.into_iter().flat_map(each).collect()
}
