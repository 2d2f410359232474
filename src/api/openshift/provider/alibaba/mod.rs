//! Alibaba providerSpecs (v1, the interim v1beta1, and v1alpha1) and providerIDs.

mod config;
mod launch;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::config::Config;
use super::{Dialect, Provider, ROOT, secret_name, text};
use crate::api::decode::decode;
use crate::model::alibaba::{self, NAME_TAG, Spec, place};
use crate::model::{Cloud, InstanceId, LaunchSpec, Place, Shared};

pub const KIND: &str = "AlibabaCloudMachineProviderConfig";

pub fn shape() -> Value {
    crate::api::shape::of::<Config>()
}

pub fn parse(value: &Value) -> Provider {
    let (config, faults) = decode::<Config>(value, ROOT);
    let dialect = config.dialect();
    let launch = launch::spec(&config, dialect, faults);
    Provider {
        cloud: Cloud::Alibaba,
        place: place(&text(value, "regionId")),
        credentials_secret: secret_name(value, "credentialsSecret"),
        user_data_secret: secret_name(value, "userDataSecret"),
        user_data_optional: dialect == Dialect::AlibabaV1Alpha1,
        launch: launch.map(|spec| Shared::new(LaunchSpec::Alibaba(spec))),
        instance_type: text(value, "instanceType"),
        target_pools: Vec::new(),
        dialect,
    }
}

pub fn name_problems(spec: &Spec, name: &str) -> Vec<&'static str> {
    let problems = [
        alibaba::instance_name_problem(name).filter(|_| spec.instance_name.is_empty()),
        alibaba::tag_problem(NAME_TAG, name),
    ];
    problems.into_iter().flatten().collect()
}

/// Reads `[alicloud://]<region>.<id>` and `alibabacloud:///[<resource group>/]<region>/<zone>/<id>`.
pub fn parse_provider_id(id: &str) -> Option<(Place, InstanceId)> {
    let (scheme, rest) = id.split_once("://").unwrap_or(("alicloud", id));
    if !matches!(scheme, "alicloud" | "alibabacloud") {
        return None;
    }
    let segments: Vec<&str> = rest.trim_start_matches('/').split('/').collect();
    let (region, instance) = match segments.as_slice() {
        [dotted] => dotted.split_once('.')?,
        [region, _, instance] | [_, region, _, instance] => (*region, *instance),
        _ => return None,
    };
    let serial = instance
        .strip_prefix("i-")
        .filter(|rest| !rest.is_empty())?;
    let plain = serial
        .bytes()
        .all(|b| b.is_ascii_alphanumeric() || b == b'-');
    Some((place(region).filter(|_| plain)?, instance.into()))
}
