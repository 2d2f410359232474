//! What every simulator starts with. Each account and region has the same catalog.

use std::sync::Arc;

use serde_json::json;

use crate::sim::simulator::Vm;

pub const ACCOUNT: &str = "100000000001";
pub const KEY_ID: &str = "AKIASIMULATED";
pub const KEY_SECRET: &str = "simulated-secret";
pub const REGION: &str = "us-east-1";
/// The zone of [`SUBNET`] in [`REGION`].
pub const ZONE: &str = "us-east-1a";
pub const IMAGE: &str = "ami-sim";
pub const VPC: &str = "vpc-sim";
/// `subnet-sim-b` exists too, and `subnet-sim-w` in a Wavelength zone. Each is tagged `Name` with its ID.
pub const SUBNET: &str = "subnet-sim-a";
/// Tagged `Name` with its ID.
pub const SECURITY_GROUP: &str = "sg-sim";
pub const INSTANCE_TYPE: &str = "m5.large";
/// The role that the metadata services hand out.
pub const ROLE: &str = "sim";
pub const ROLE_ARN: &str = "arn:aws:iam::100000000001:role/sim";
/// What STS and the Pod Identity agent take as proof.
pub const IDENTITY_TOKEN: &str = "simulated-identity-token";
/// Of the Pod Identity agent.
pub const AGENT_PATH: &str = "/v1/credentials";
/// A network load balancer with a target group of addresses and one of instances.
pub const NETWORK_BALANCER: &str = "sample-int";
pub const CLASSIC_BALANCER: &str = "sample-classic";

/// An instance in the first account, region and network, to tag and then plant.
pub fn instance(name: &str) -> Vm {
    let parameters = json!({
        "ImageId": IMAGE,
        "NetworkInterface.1.SubnetId": SUBNET,
        "NetworkInterface.1.SecurityGroupId.1": SECURITY_GROUP,
    });
    let vm = Vm {
        instance_type: INSTANCE_TYPE.into(),
        parameters: Arc::new(parameters),
        name: name.into(),
        ..instance_in(ACCOUNT, REGION, ZONE)
    };
    vm.with_tag("Name", name)
}

/// A bare instance with an ID, a host name and a provider ID in the forms of EC2.
pub(super) fn instance_in(account: &str, region: &str, zone: &str) -> Vm {
    let vm = Vm::new(account, region, "");
    let id = format!("i-{:017x}", vm.serial);
    Vm {
        provider_id: format!("aws:///{zone}/{id}"),
        host_name: format!(
            "ip-{}.{}",
            vm.ip.to_string().replace('.', "-"),
            domain(region)
        ),
        zone: zone.into(),
        id,
        ..vm
    }
}

pub(super) fn domain(region: &str) -> String {
    match region {
        "us-east-1" => "ec2.internal".into(),
        _ => format!("{region}.compute.internal"),
    }
}
