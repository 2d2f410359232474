//! The settings of an interface that a launch cannot make. Each is read first, so a repeat is harmless.

use serde_json::json;

use super::client::Client;
use super::instances;
use super::wire::{Done, Ec2Instance};
use crate::model::{CloudError, CloudResult, ErrorClass, InstanceId, Reply};
use crate::providers::aws::spec::Spec;

pub async fn all(ec2: &Client<'_>, spec: &Spec, ids: &[InstanceId]) -> CloudResult<Reply> {
    let (found, mut refused) = (instances::by_id(ec2, ids).await?, Vec::new());
    for id in ids {
        let is_shown =
            |it: &&Ec2Instance| it.instance_id == *id && it.interfaces().next().is_some();
        let outcome = match found.iter().find(is_shown) {
            Some(vm) => one(ec2, spec, vm).await,
            None => Err(CloudError::new(
                ErrorClass::Busy,
                "NotShown",
                "EC2 does not show its interfaces yet",
            )),
        };
        refused.extend(outcome.err().map(|error| (id.clone(), error)));
    }
    Ok(Reply::Changed { refused })
}

async fn one(ec2: &Client<'_>, spec: &Spec, vm: &Ec2Instance) -> CloudResult<()> {
    for live in vm.interfaces() {
        let id = &live.network_interface_id;
        let is_checked =
            live.source_dest_check != Some(false) && !live.interface_type.starts_with("efa");
        if spec.forwards && is_checked {
            let parameters = json!({"NetworkInterfaceId": id, "SourceDestCheck": {"Value": false}});
            ec2.send::<Done>("ModifyNetworkInterfaceAttribute", parameters)
                .await?;
        }
        let at = (
            live.attachment.network_card_index,
            live.attachment.device_index,
        );
        let mut stated = spec.interfaces.iter();
        let stated = stated.find(|it| (it.network_card_index.unwrap_or(0), it.device_index) == at);
        let wanted = stated.map_or(0, |it| it.ipv6_prefixes as usize);
        if let lacking @ 1.. = wanted.saturating_sub(live.ipv6_prefix_set.item.len()) {
            let parameters = json!({"NetworkInterfaceId": id, "Ipv6PrefixCount": lacking});
            ec2.send::<Done>("AssignIpv6Addresses", parameters).await?;
        }
    }
    Ok(())
}
