//! The actions that the driver sends, the product that serves each, and where that is reached.

use url::Url;

use crate::cloud::Settings;
use crate::cloud::errors::invalid;
use crate::model::{Action, CloudResult};
use crate::providers::alibaba::spec::is_region;

/// `Metadata` is our name for any request to the instance metadata service.
pub const ACTIONS: &[Action] = &[
    "RunInstances",
    "DescribeInstances",
    "StopInstances",
    "DeleteInstances",
    "TagResources",
    "DescribeImages",
    "DescribeInstanceTypes",
    "DescribeSecurityGroups",
    "DescribeVSwitches",
    "ListResourceGroups",
    "GetCallerIdentity",
    "AssumeRole",
    "AssumeRoleWithOIDC",
    "Metadata",
];

pub fn is_read(action: Action) -> bool {
    let signs_in = Product::of(action) == Product::Sts || action == "Metadata";
    signs_in || action.starts_with("Describe") || action.starts_with("List")
}

#[derive(Clone, Copy, PartialEq)]
pub enum Product {
    Ecs,
    Vpc,
    ResourceManager,
    Sts,
}

impl Product {
    pub fn of(action: Action) -> Self {
        match action {
            "DescribeVSwitches" => Self::Vpc,
            "ListResourceGroups" => Self::ResourceManager,
            "GetCallerIdentity" | "AssumeRole" | "AssumeRoleWithOIDC" => Self::Sts,
            _ => Self::Ecs,
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Ecs => "2014-05-26",
            Self::Vpc => "2016-04-28",
            Self::ResourceManager => "2020-03-31",
            Self::Sts => "2015-04-01",
        }
    }

    pub fn url(self, region: &str, settings: &Settings) -> CloudResult<Url> {
        // The exceptions among Alibaba's public, finance and government regions, as in its SDKs.
        let (ecs, vpc) = match region {
            "cn-hangzhou" | "cn-shanghai-finance-1" | "cn-shenzhen-finance-1" => {
                ("ecs-cn-hangzhou".into(), "vpc".into())
            }
            "cn-hangzhou-finance" | "cn-north-2-gov-1" | "cn-beijing-gov-1" => {
                ("ecs".into(), "vpc".into())
            }
            _ => (format!("ecs.{region}"), format!("vpc.{region}")),
        };
        let host = |name: &str| format!("https://{name}.aliyuncs.com");
        let (replacement, vendor) = match self {
            Self::Ecs => (settings.endpoint.as_ref(), host(&ecs)),
            Self::Vpc => (settings.endpoint.as_ref(), host(&vpc)),
            Self::ResourceManager => (settings.endpoint.as_ref(), host("resourcemanager")),
            Self::Sts => (settings.token_service(), host("sts")),
        };
        let url = replacement.cloned().or_else(|| vendor.parse().ok());
        url.filter(|_| is_region(region)).ok_or_else(|| {
            let message = format!("{region:?} is not a region ID such as cn-hangzhou");
            invalid("InvalidRegionId.Malformed", message)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loopback_endpoint_takes_every_call() {
        let url = Url::parse("http://127.0.0.1:9").unwrap();
        let settings = Settings {
            endpoint: Some(url.clone()),
            ..Settings::default()
        };
        for action in ACTIONS {
            let product = Product::of(action);
            assert_eq!(product.url("cn-beijing", &settings).unwrap(), url);
        }
    }

    #[test]
    fn some_regions_are_served_from_elsewhere() {
        for (region, host) in [
            ("cn-shanghai-finance-1", "ecs-cn-hangzhou.aliyuncs.com"),
            ("cn-north-2-gov-1", "ecs.aliyuncs.com"),
        ] {
            let [ecs, vpc] = [Product::Ecs, Product::Vpc]
                .map(|product| product.url(region, &Settings::default()).unwrap());
            assert_eq!(
                (ecs.host_str(), vpc.host_str()),
                (Some(host), Some("vpc.aliyuncs.com"))
            );
        }
    }

    #[test]
    fn only_a_region_id_goes_into_a_host_name() {
        let url = |region| Product::Ecs.url(region, &Settings::default());
        assert_eq!(
            url("eu-central-1").unwrap().as_str(),
            "https://ecs.eu-central-1.aliyuncs.com/"
        );
        for region in ["", "a.example.test", "a/", "a#", "a@b", "a:1", "-a"] {
            assert!(url(region).is_err(), "{region}");
        }
    }
}
