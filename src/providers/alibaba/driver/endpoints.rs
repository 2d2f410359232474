//! Where each product is reached.

use url::Url;

use super::action::Product;
use super::errors::invalid;
use crate::cloud::Settings;
use crate::cloud::http::is_loopback;
use crate::model::CloudError;
use crate::providers::alibaba::spec::is_region;

#[derive(Debug)]
pub struct Endpoints {
    ecs: Url,
    vpc: Url,
    resource_manager: Url,
    sts: Url,
    pub metadata: Url,
}

impl Endpoints {
    pub fn new(region: &str, settings: &Settings) -> Result<Self, CloudError> {
        let malformed = || {
            let message = format!("{region:?} is not a region ID such as cn-hangzhou");
            invalid("InvalidRegionId.Malformed", message)
        };
        if !is_region(region) {
            return Err(malformed());
        }
        let choose = |given: Option<&Url>, vendor: &str| match given {
            Some(url) => Ok(url.clone()),
            None => Url::parse(vendor).map_err(|_| malformed()),
        };
        let endpoint = settings.endpoint.as_ref();
        let local = endpoint.filter(|url| is_loopback(url));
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
        Ok(Self {
            ecs: choose(endpoint, &format!("https://{ecs}.aliyuncs.com"))?,
            vpc: choose(endpoint, &format!("https://{vpc}.aliyuncs.com"))?,
            resource_manager: choose(endpoint, "https://resourcemanager.aliyuncs.com")?,
            sts: choose(
                settings.token_endpoint.as_ref().or(endpoint),
                "https://sts.aliyuncs.com",
            )?,
            metadata: choose(
                settings.metadata_endpoint.as_ref().or(local),
                "http://100.100.100.200",
            )?,
        })
    }

    pub fn of(&self, product: Product) -> &Url {
        match product {
            Product::Ecs => &self.ecs,
            Product::Vpc => &self.vpc,
            Product::ResourceManager => &self.resource_manager,
            Product::Sts => &self.sts,
        }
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
        let all = Endpoints::new("cn-beijing", &settings).unwrap();
        assert_eq!(
            [
                all.ecs,
                all.vpc,
                all.resource_manager,
                all.sts,
                all.metadata
            ],
            [(); 5].map(|()| url.clone())
        );
    }

    #[test]
    fn some_regions_are_served_from_elsewhere() {
        for (region, ecs) in [
            ("cn-shanghai-finance-1", "ecs-cn-hangzhou.aliyuncs.com"),
            ("cn-north-2-gov-1", "ecs.aliyuncs.com"),
        ] {
            let all = Endpoints::new(region, &Settings::default()).unwrap();
            assert_eq!(
                (all.ecs.host_str(), all.vpc.host_str()),
                (Some(ecs), Some("vpc.aliyuncs.com"))
            );
        }
    }

    #[test]
    fn only_a_region_id_goes_into_a_host_name() {
        let endpoints = |region| Endpoints::new(region, &Settings::default());
        assert_eq!(
            endpoints("eu-central-1").unwrap().ecs.as_str(),
            "https://ecs.eu-central-1.aliyuncs.com/"
        );
        for region in ["", "a.example.test", "a/", "a#", "a@b", "a:1", "-a"] {
            assert!(endpoints(region).is_err(), "{region}");
        }
    }
}
