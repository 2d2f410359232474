//! What every simulator starts with. Each account and region has the same catalog.

use std::sync::Arc;

use crate::sim::simulator::Vm;

pub const ACCOUNT: &str = "1000000000000001";
pub const KEY_ID: &str = "LTAIsimulated";
pub const KEY_SECRET: &str = "simulated-secret";
pub const REGION: &str = "cn-hangzhou";
/// The zone of [`VSWITCH`] in [`REGION`].
pub const ZONE: &str = "cn-hangzhou-a";
pub const IMAGE: &str = "m-sim";
pub const VPC: &str = "vpc-sim";
/// `vsw-sim-b` and `vsw-sim-c` exist too. Each is tagged `Name` with its ID.
pub const VSWITCH: &str = "vsw-sim-a";
/// Tagged `Name` with its ID.
pub const SECURITY_GROUP: &str = "sg-sim";
pub const RESOURCE_GROUP: &str = "rg-sim";
pub const RESOURCE_GROUP_NAME: &str = "sim";
pub const INSTANCE_TYPE: &str = "ecs.g6.large";
/// The RAM role that the metadata service hands out.
pub const ROLE: &str = "sim";
pub const ROLE_ARN: &str = "acs:ram::1000000000000001:role/sim";
pub const OIDC_PROVIDER_ARN: &str = "acs:ram::1000000000000001:oidc-provider/sim";
pub const OIDC_TOKEN: &str = "simulated-oidc-token";

/// An instance in the first account, region and network, to tag and then plant.
pub fn instance(name: &str) -> Vm {
    let parameters = serde_json::json!({
        "ImageId": IMAGE,
        "VpcId": VPC,
        "VSwitchId": VSWITCH,
        "SecurityGroupId": SECURITY_GROUP,
        "ResourceGroupId": RESOURCE_GROUP,
    });
    Vm {
        zone: ZONE.into(),
        instance_type: INSTANCE_TYPE.into(),
        parameters: Arc::new(parameters),
        ..instance_in(ACCOUNT, REGION, name)
    }
}

/// `iZabcZ` for `i-abc`, in the lower case in which a kubelet reports it.
pub fn default_host_name(id: &str) -> String {
    format!("iz{}z", id.trim_start_matches("i-"))
}

/// A bare instance with an ID and a provider ID in the forms of ECS.
pub fn instance_in(account: &str, region: &str, name: &str) -> Vm {
    let vm = Vm::new(account, region, name);
    let id = format!("i-sim{:017x}", vm.serial);
    Vm {
        provider_id: provider_id(region, &id),
        id,
        ..vm
    }
}

/// As a kubelet writes it on its Node.
pub(super) fn provider_id(region: &str, id: &str) -> String {
    format!("alicloud://{region}.{id}")
}
