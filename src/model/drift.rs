//! Where a VM differs from what drover would ask for, as far as a listing shows it.

use super::{Instance, LaunchSpec, Owner, Tags, Text, alibaba, gcp};

/// One line for each setting that differs. `spec` must be resolved.
pub fn drift(spec: &LaunchSpec, owner: &Owner, instance: &Instance) -> Vec<String> {
    let spot = ("spot", spec.is_spot().to_string());
    let (wanted, tags) = match spec {
        LaunchSpec::Alibaba(spec) => (of_ecs(spec), spec.tags.clone()),
        LaunchSpec::Gcp(spec) => {
            let marked = |tag| (format!("{}{tag}", gcp::NETWORK_TAG).into(), Text::default());
            let network_tags = spec.network_tags.iter().map(marked);
            (
                of_gce(spec),
                spec.labels
                    .clone()
                    .into_iter()
                    .chain(network_tags)
                    .collect(),
            )
        }
    };
    let live = |name: &str| match name {
        "instance type" => Some(instance.instance_type.to_string()),
        "zone" => Some(instance.zone.to_string()),
        "spot" => Some(instance.interruptible.to_string()),
        "deletion protection" => Some(instance.deletion_protected.to_string()),
        name => instance.settings.get(name).map(Text::to_string),
    };
    // What a create leaves out is the cloud's to choose.
    let stated = wanted
        .into_iter()
        .chain([spot])
        .filter(|(_, value)| !value.is_empty());
    let settings = stated.filter_map(|(name, value)| {
        let live = live(name).filter(|live| *live != value)?;
        Some(format!("{name}: {value:?}, where the VM has {live:?}"))
    });
    let tags: Tags = tags.into_iter().chain(Tags::clone(&owner.marks)).collect();
    let tags = tags.iter().filter(|(key, _)| **key != alibaba::NAME_TAG);
    let tags = tags.filter_map(|(key, value)| match instance.tags.get(key) {
        Some(live) if live == value => None,
        Some(live) => Some(format!("tag {key}: {value:?}, where the VM has {live:?}")),
        None => Some(format!("tag {key}: {value:?}, which the VM lacks")),
    });
    settings.chain(tags).collect()
}

impl LaunchSpec {
    /// Whether the cloud may take its VMs back.
    pub fn is_spot(&self) -> bool {
        match self {
            Self::Alibaba(spec) => spec.billing.spot_strategy.starts_with("Spot"),
            Self::Gcp(spec) => spec.scheduling.is_interruptible(),
        }
    }
}

fn of_ecs(spec: &alibaba::Spec) -> Vec<(&'static str, String)> {
    let id = |reference: &alibaba::Reference| match reference {
        alibaba::Reference::Id(id) => id.to_string(),
        _ => String::new(),
    };
    let (network, billing) = (&spec.network, &spec.billing);
    let mut groups = Vec::from_iter(network.security_groups.iter().map(id));
    groups.sort();
    vec![
        ("instance type", spec.instance_type.to_string()),
        ("zone", network.zone_id.to_string()),
        ("deletion protection", spec.deletion_protection.to_string()),
        ("ImageId", spec.image_id.to_string()),
        ("VSwitchId", network.v_switch.iter().map(id).collect()),
        ("SecurityGroupIds", groups.join(",")),
        (
            "ResourceGroupId",
            spec.resource_group.iter().map(id).collect(),
        ),
        ("KeyPairName", spec.key_pair_name.to_string()),
        (
            "InstanceChargeType",
            billing.instance_charge_type.to_string(),
        ),
    ]
}

fn of_gce(spec: &gcp::Spec) -> Vec<(&'static str, String)> {
    let short = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
    let (nic, account) = (spec.interfaces.first(), spec.service_accounts.first());
    // "default" stands for an address that only the project knows.
    let email = account
        .map(|it| it.email.to_string())
        .filter(|it| it != "default");
    vec![
        ("instance type", short(&spec.machine_type)),
        ("deletion protection", spec.deletion_protection.to_string()),
        (
            "network",
            nic.iter().map(|nic| short(&nic.network)).collect(),
        ),
        (
            "subnetwork",
            nic.iter().map(|nic| short(&nic.subnetwork)).collect(),
        ),
        ("canIpForward", spec.can_ip_forward.to_string()),
        ("serviceAccount", email.unwrap_or_default()),
    ]
}
