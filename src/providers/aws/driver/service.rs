//! The actions that the driver sends, their limits, and where each service is reached.

use url::Url;

use crate::cloud::DriverContext;
use crate::cloud::errors::{invalid, refused};
use crate::cloud::fields::Fields;
use crate::cloud::http::is_loopback;
use crate::model::{Action, CloudResult, Limits, RateLimit, Route};
use crate::providers::aws::spec::region_of;

/// `Metadata` is our name for any request to the instance's or the pod's metadata service.
pub const ACTIONS: &[Action] = &[
    "RunInstances",
    "DescribeInstances",
    "TerminateInstances",
    "CreateTags",
    "ModifyNetworkInterfaceAttribute",
    "AssignIpv6Addresses",
    "AllocateHosts",
    "ReleaseHosts",
    "DescribeHosts",
    "DescribeImages",
    "DescribeInstanceTypes",
    "DescribeSubnets",
    "DescribeSecurityGroups",
    "DescribeAvailabilityZones",
    "DescribeVpcs",
    "DescribeDhcpOptions",
    "DescribeLoadBalancers",
    "DescribeTargetGroups",
    "DescribeTargetHealth",
    "RegisterTargets",
    "DeregisterTargets",
    "RegisterInstancesWithLoadBalancer",
    "GetCallerIdentity",
    "AssumeRoleWithWebIdentity",
    "Metadata",
];

fn signs_in(action: Action) -> bool {
    matches!(
        action,
        "GetCallerIdentity" | "AssumeRoleWithWebIdentity" | "Metadata"
    )
}

pub fn is_read(action: Action) -> bool {
    signs_in(action) || action.starts_with("Describe")
}

/// The buckets that AWS documents for a new account. It has none over all actions.
pub fn limits() -> Limits {
    let bucket = |burst, per_second: u32| RateLimit {
        per_second: per_second.into(),
        burst,
    };
    let requests = |action: Action| match action {
        "RunInstances" => bucket(5, 2),
        "TerminateInstances" => bucket(100, 5),
        "CreateTags" => bucket(100, 10),
        "DescribeLoadBalancers" | "DescribeTargetGroups" | "DescribeTargetHealth" => bucket(40, 10),
        "RegisterTargets" | "DeregisterTargets" | "RegisterInstancesWithLoadBalancer" => {
            bucket(20, 4)
        }
        _ if is_read(action) => bucket(100, 20),
        _ => bucket(50, 5),
    };
    let limited = ACTIONS.iter().copied().filter(|action| !signs_in(action));
    Limits {
        overall: bucket(400, 200),
        actions: limited
            .map(|action| (action.into(), requests(action)))
            .collect(),
        instances: [
            ("RunInstances".into(), bucket(1000, 2)),
            ("TerminateInstances".into(), bucket(1000, 20)),
        ]
        .into(),
        ..Limits::default()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Ec2,
    Balancers,
    ClassicBalancers,
    Sts,
}

impl Service {
    /// In host names, signatures and OpenShift's `serviceEndpoints`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ec2 => "ec2",
            Self::Balancers | Self::ClassicBalancers => "elasticloadbalancing",
            Self::Sts => "sts",
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Ec2 => "2016-11-15",
            Self::Balancers => "2015-12-01",
            Self::ClassicBalancers => "2012-06-01",
            Self::Sts => "2011-06-15",
        }
    }

    /// drover's config outranks the cluster's endpoints, and those the SDKs' variables.
    pub fn url(
        self,
        region: &str,
        route: Option<&Route>,
        context: &DriverContext,
    ) -> CloudResult<Url> {
        let malformed = || {
            invalid(
                "InvalidRegion",
                format!("{region:?} is not a region such as us-east-1"),
            )
        };
        if region_of(region) != Some(region) {
            return Err(malformed());
        }
        let (settings, name) = (&context.settings, self.name());
        let (configured, variable) = match self {
            Self::Ec2 => (settings.endpoint.as_ref(), "EC2"),
            Self::Balancers => (settings.endpoint.as_ref(), "ELASTIC_LOAD_BALANCING_V2"),
            Self::ClassicBalancers => (settings.endpoint.as_ref(), "ELASTIC_LOAD_BALANCING"),
            Self::Sts => (settings.token_service(), "STS"),
        };
        if let Some(url) = configured {
            return Ok(url.clone());
        }
        if let Some(url) = route.and_then(|it| it.endpoints.get(name)) {
            return checked(
                url,
                &format!("the Infrastructure's serviceEndpoints entry {name}"),
            );
        }
        let variables = format!("AWS_ENDPOINT_URL_{variable} or AWS_ENDPOINT_URL");
        match Fields::of_environment(context).get(&variables) {
            Some(url) => checked(url, &variables),
            None => format!("https://{name}.{region}.{}", domain(region))
                .parse()
                .or(Err(malformed())),
        }
    }
}

fn checked(url: &str, source: &str) -> CloudResult<Url> {
    let is_safe =
        |url: &Url| url.scheme() == "https" || (url.scheme() == "http" && is_loopback(url));
    let url = url.trim().parse().ok().filter(is_safe);
    url.ok_or_else(|| refused(format!("{source} must be a URL that begins with https://")))
}

/// Of the region's partition.
fn domain(region: &str) -> &'static str {
    let others = [
        ("cn-", "amazonaws.com.cn"),
        ("eusc-", "amazonaws.eu"),
        ("us-iso-", "c2s.ic.gov"),
        ("us-isob-", "sc2s.sgov.gov"),
        ("us-isof-", "csp.hci.ic.gov"),
        ("eu-isoe-", "cloud.adc-e.uk"),
    ];
    let other = others
        .into_iter()
        .find(|(start, _)| region.starts_with(start));
    other.map_or("amazonaws.com", |(_, domain)| domain)
}
