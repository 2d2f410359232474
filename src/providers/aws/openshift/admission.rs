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
use crate::providers::aws::spec::region_of;

/// It goes by the control plane's architecture, which is taken to be that of this program.
const INSTANCE_TYPE: &str = match cfg!(target_arch = "aarch64") {
    true => "m6g.large",
    false => "m5.large",
};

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
    let is_astray = |id: &str| id.strip_prefix("cr-").is_none_or(|it| it.len() != 17);
    let is_astray = config
        .capacity_reservation_id
        .as_deref()
        .is_some_and(is_astray);
    check.refuse(
        "capacityReservationId",
        is_astray,
        "must be an ID such as cr-0123456789abcdef0",
    );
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
        warnings: warnings(&config).faults,
    }
}

fn warnings(config: &Config) -> Check {
    let mut check = Check::new(ROOT);
    let is_unnamed = |it: &Ref| it.id.is_none() && it.filters.is_empty();
    let problem = "has no id or filters, so any subnet may be taken and the Node may be unable to join; name one";
    check.refuse("subnet", is_unnamed(&config.subnet), problem);
    let profile = config.iam_instance_profile.as_ref();
    let problem = "has no id, so the Node may be unable to join; set id to the profile's name";
    check.refuse(
        "iamInstanceProfile",
        profile.is_none_or(|it| it.id.is_none()),
        problem,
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
