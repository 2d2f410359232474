//! What OpenShift's webhook fills in, refuses and warns of.
//!
//! It refuses every update of a Machine that breaks one of its rules, its own controller's too. So
//! drover's webhook keeps such Machines out, or they could not be handed back.

use itertools::Itertools;
use serde_json::{Value, json};

use super::cluster::Platform;
use super::config::{Config, Ref};
use crate::api::check::Check;
use crate::api::decode::{decode, field, if_blank, spelling, text};
use crate::api::openshift::provider::{CREDENTIALS_SECRET, Fields, ROOT, USER_DATA_SECRET};
use crate::api::schema::with;
use crate::api::validation::Review;
use crate::providers::aws::spec::{VOLUME_TYPES, region_of};

/// It goes by the control plane's architecture, which is taken to be that of this program.
const INSTANCE_TYPE: &str = match cfg!(target_arch = "aarch64") {
    true => "m6g.large",
    false => "m5.large",
};

/// drover reads these in any letter case, and OpenShift does not.
const CHOICES: [(&str, &[&str]); 4] = [
    ("marketType", &["OnDemand", "Spot", "CapacityBlock"]),
    (
        "metadataServiceOptions.authentication",
        &["Required", "Optional"],
    ),
    ("networkInterfaceType", &["ENA", "EFA"]),
    ("placement.tenancy", &["default", "dedicated", "host"]),
];

/// A value of the wrong type is left for the parser to name.
pub fn defaults(value: &Value, platform: &Value) -> Fields {
    let mut changes = Fields::new();
    // A spec past the limits was not read whole.
    if !value.is_object() || !decode::<Fields>(value, ROOT).1.is_empty() {
        return changes;
    }
    changes.extend(if_blank(value, "instanceType", json!(INSTANCE_TYPE)));
    changes.extend(if_blank(
        value,
        CREDENTIALS_SECRET,
        json!({"name": "aws-cloud-credentials"}),
    ));
    changes.extend(if_blank_within(
        value,
        USER_DATA_SECRET,
        "name",
        "worker-user-data",
    ));
    // Without the Infrastructure object, a zone still says which region is meant.
    let zone = text(
        field(value, "placement").unwrap_or(&Value::Null),
        "availabilityZone",
    );
    let region = Platform::of(platform).region;
    if let Some(region) = Some(&*region)
        .filter(|it| !it.is_empty())
        .or(region_of(&zone))
    {
        changes.extend(if_blank_within(value, "placement", "region", region));
    }
    changes
}

/// The whole of the object under `outer`, if that lacks `key`.
fn if_blank_within(
    value: &Value,
    outer: &str,
    key: &str,
    default: &str,
) -> Option<(String, Value)> {
    let object = field(value, outer).cloned().unwrap_or(json!({}));
    let (key, default) = if_blank(&object, key, json!(default)).filter(|_| object.is_object())?;
    Some((
        spelling(value, outer),
        with(object, json!({ key: default })),
    ))
}

pub fn rules(value: &Value) -> Review {
    let mut check = Check::new(ROOT);
    let config: Config = check.decode(ROOT, value);
    // What could not be decoded reads as empty.
    if !check.faults.is_empty() {
        return Review::faulty(check.faults);
    }
    check.refuse("ami", config.ami.id.is_none(), "needs an id");
    for (path, secret) in [
        (USER_DATA_SECRET, &config.user_data_secret),
        (CREDENTIALS_SECRET, &config.credentials_secret),
    ] {
        check.refuse(
            path,
            secret.as_ref().is_none_or(|it| it.name.is_empty()),
            "needs a name",
        );
    }
    let reservation = config.capacity_reservation_id.as_deref();
    let is_astray = reservation.is_some_and(|id| !is_id(id, "cr-", &[17]));
    check.refuse(
        "capacityReservationId",
        is_astray,
        "must be an ID such as cr-0123456789abcdef0",
    );
    let host = config.placement.host.as_ref();
    let host = host.and_then(|it| it.dedicated_host.as_ref()?.id.as_deref());
    check.refuse(
        "placement.host.dedicatedHost.id",
        host.is_some_and(|id| !is_id(id, "h-", &[8, 17])),
        "must be an ID such as h-0123456789abcdef0",
    );
    for (path, choices) in CHOICES {
        let given = path.split('.').try_fold(value, |at, key| field(at, key));
        let given = given.and_then(Value::as_str).filter(|it| !it.is_empty());
        let is_misspelt = given.is_some_and(|it| !choices.contains(&it));
        check.refuse(
            path,
            is_misspelt,
            format!("must be one of {}", choices.join(", ")),
        );
    }
    let is_bare = (config.cpu_options.as_ref()).is_some_and(|it| it.confidential_compute.is_none());
    check.refuse(
        "cpuOptions",
        is_bare,
        "needs confidentialCompute, or must be left out",
    );
    let volumes = config.block_devices.iter().map(|it| it.ebs.as_ref());
    check.each("blockDevices", volumes, |check, ebs| {
        let stated = ebs.and_then(|it| it.throughput_mib.zip(it.volume_type.as_ref()));
        if let Some((throughput, kind)) = stated {
            check.refuse("ebs.throughputMib", kind != "gp3", "needs volumeType gp3");
            let fits = (125..=2000).contains(&throughput);
            check.refuse("ebs.throughputMib", !fits, "must be from 125 to 2000");
        }
    });
    Review {
        faults: check.faults,
        warnings: warnings(&config, value).faults,
    }
}

fn is_id(id: &str, prefix: &str, lengths: &[usize]) -> bool {
    let is_hex = |it: &str| it.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
    id.strip_prefix(prefix)
        .is_some_and(|it| lengths.contains(&it.len()) && is_hex(it))
}

/// EC2 would refuse these, or find nothing.
fn check_reference(check: &mut Check, given: &Ref, prefix: &str) {
    let is_name = given
        .id
        .as_ref()
        .is_some_and(|it| !it.trim().is_empty() && !it.trim().starts_with(prefix));
    let problem = format!(
        "does not start with {prefix}; give the ID, or find a name with the filter tag:Name"
    );
    check.refuse("id", is_name, problem);
    let is_lone = given.arn.is_some() && given.id.is_none() && given.filters.is_empty();
    check.refuse("arn", is_lone, "is ignored; give an id or filters");
    check.each("filters", &given.filters, |check, filter| {
        check.refuse(
            "name",
            filter.name == "Name",
            "is no filter of EC2's; did you mean tag:Name?",
        );
    });
}

fn warnings(config: &Config, value: &Value) -> Check {
    let mut check = Check::new(ROOT);
    let is_unnamed = |it: &Ref| it.id.is_none() && it.filters.is_empty();
    let problem = "has no id or filters, so any subnet may be taken and the Node may be unable to join; name one";
    check.refuse("subnet", is_unnamed(&config.subnet), problem);
    check.within("ami", |it| check_reference(it, &config.ami, "ami-"));
    check.within("subnet", |it| {
        check_reference(it, &config.subnet, "subnet-")
    });
    check.each("securityGroups", &config.security_groups, |it, group| {
        check_reference(it, group, "sg-")
    });
    let problem = "is null, which means no spot instance; write {} for one, or remove it";
    let is_null = value.get("spotMarketOptions").is_some_and(Value::is_null);
    check.refuse(
        "spotMarketOptions",
        is_null && config.market_type.is_none(),
        problem,
    );
    let profile = config.iam_instance_profile.as_ref();
    let problem = "has no id, so the Node may be unable to join; set id to the profile's name";
    check.refuse(
        "iamInstanceProfile",
        profile.is_none_or(|it| it.id.is_none()),
        problem,
    );
    let is_arn = profile
        .and_then(|it| it.id.as_ref())
        .is_some_and(|it| it.starts_with("arn:"));
    check.refuse(
        "iamInstanceProfile.id",
        is_arn,
        "is an ARN; give the profile's name",
    );
    let repeated = config
        .tags
        .iter()
        .map(|it| &it.name)
        .duplicates()
        .take(5)
        .join(", ");
    let problem =
        format!("names {repeated} more than once, and the first value is used; remove the others");
    check.refuse("tags", !repeated.is_empty(), problem);
    check.each("blockDevices", &config.block_devices, |check, device| {
        let is_kept = device
            .ebs
            .as_ref()
            .is_some_and(|it| it.delete_on_termination == Some(false));
        let problem =
            "is ignored, as every volume goes with its VM; keep data in a PersistentVolume";
        check.refuse("ebs.deleteOnTermination", is_kept, problem);
        let Some(ebs) = &device.ebs else { return };
        let kind = ebs.volume_type.as_deref().unwrap_or_default().trim();
        let problem = format!(
            "is none that drover knows; use one of {}",
            VOLUME_TYPES.join(", ")
        );
        check.refuse(
            "ebs.volumeType",
            !kind.is_empty() && !VOLUME_TYPES.contains(&kind),
            problem,
        );
        let is_idle = kind.starts_with("io") && ebs.iops < Some(1);
        check.refuse("ebs.iops", is_idle, "must be above 0 for this volumeType");
    });
    check
}

pub fn tolerates(path: &str, has_vm: bool) -> bool {
    let is_under = |fields: &[&str]| fields.iter().any(|field| path.starts_with(field));
    let is_checked = is_under(&[
        "placement.region",
        "placement.tenancy",
        "placement.host",
        "placementgroup",
        "instancetype",
        "capacityreservation",
        "markettype",
        "userdatasecret",
        "credentialssecret",
    ]) || path == "spotmarketoptions";
    // Nothing can harm a VM that exists. Load balancers are joined after the create, and the Go
    // controller has room for one more tag.
    !is_checked && (has_vm || is_under(&["loadbalancers"]) || path == "tags")
}
