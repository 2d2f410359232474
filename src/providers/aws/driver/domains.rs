//! The domain names that each VPC's DHCP options give its hosts. A Node may take its name from one.

use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::client::{Client, MAX_FILTER_VALUES, filter};
use super::wire::{Ec2Instance, Set};
use crate::model::{CloudResult, HashMap, Instance, Text};

const LIFETIME: Duration = Duration::from_mins(10);

/// By VPC, each with its expiry.
#[derive(Default)]
pub struct Domains(Mutex<HashMap<Text, (Vec<Text>, Instant)>>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Vpc {
    vpc_id: Text,
    #[serde(default)]
    dhcp_options_id: Text,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Options {
    dhcp_options_id: Text,
    #[serde(default)]
    dhcp_configuration_set: Set<Setting>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Setting {
    key: Text,
    value_set: Set<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    value: String,
}

impl Domains {
    /// The instances, with their names in those domains.
    pub async fn complete(
        &self,
        ec2: &Client<'_>,
        found: Vec<Ec2Instance>,
    ) -> CloudResult<Vec<Instance>> {
        let is_due = |vpc: &Text| {
            self.0
                .lock()
                .get(vpc)
                .is_none_or(|it| it.1 <= Instant::now())
        };
        let vpcs = found.iter().filter_map(|it| it.vpc_id.clone()).unique();
        for vpcs in vpcs.filter(is_due).collect_vec().chunks(MAX_FILTER_VALUES) {
            self.refresh(ec2, vpcs).await?;
        }
        let known = self.0.lock();
        let complete = |vm: Ec2Instance| {
            let domains = vm.vpc_id.as_ref().and_then(|vpc| known.get(vpc));
            vm.into_instance(domains.map_or(&[], |it| &it.0))
        };
        Ok(found.into_iter().map(complete).collect())
    }

    /// Names are not worth a failed look, unless a second try will have them.
    async fn refresh(&self, ec2: &Client<'_>, vpcs: &[Text]) -> CloudResult<()> {
        let read = ec2
            .if_permitted("DescribeDhcpOptions", read(ec2, vpcs))
            .await;
        let mut known = self.0.lock();
        let mut read = match read {
            Err(error) if error.is_transient() && vpcs.iter().any(|it| !known.contains_key(it)) => {
                return Err(error);
            }
            read => read.ok().flatten().unwrap_or_default(),
        };
        for vpc in vpcs {
            let domains = read.remove(vpc).or_else(|| Some(known.remove(vpc)?.0));
            known.insert(
                vpc.clone(),
                (domains.unwrap_or_default(), Instant::now() + LIFETIME),
            );
        }
        Ok(())
    }
}

async fn read(ec2: &Client<'_>, vpcs: &[Text]) -> CloudResult<HashMap<Text, Vec<Text>>> {
    let vpcs: Vec<Vpc> = ec2.all("DescribeVpcs", &[filter("vpc-id", vpcs)]).await?;
    let ids = vpcs
        .iter()
        .map(|it| &it.dhcp_options_id)
        .filter(|it| it.starts_with("dopt-"));
    let options: Vec<Options> = match ids.unique().collect_vec() {
        ids if ids.is_empty() => Vec::new(),
        ids => {
            ec2.all("DescribeDhcpOptions", &[filter("dhcp-options-id", ids)])
                .await?
        }
    };
    let domains = |vpc: Vpc| {
        let own = options
            .iter()
            .filter(|it| it.dhcp_options_id == vpc.dhcp_options_id);
        let settings = own.flat_map(|it| &it.dhcp_configuration_set.item);
        let entries = settings
            .filter(|it| it.key == "domain-name")
            .flat_map(|it| &it.value_set.item);
        (
            vpc.vpc_id,
            entries
                .flat_map(|it| it.value.split_whitespace())
                .map(Text::new)
                .collect(),
        )
    };
    Ok(vpcs.into_iter().map(domains).collect())
}
