//! What OpenShift's webhook fills into a new `GCPMachineProviderSpec`.

use serde_json::{Value, json};

use crate::api::decode::{decode, field, if_blank, spelling, text};
use crate::api::openshift::provider::{CREDENTIALS_SECRET, Fields, ROOT, USER_DATA_SECRET};
use crate::api::schema::with;
use crate::providers::gcp::spec;

/// They go by the control plane's architecture, which is taken to be that of this program.
const MACHINE_TYPE_AND_ARCHITECTURE: (&str, &str) = match cfg!(target_arch = "aarch64") {
    true => ("t2a-standard-4", "aarch64"),
    false => ("n1-standard-4", "x86-64"),
};
const IMAGE: &str = "projects/rhcos-cloud/global/images/rhcos-414-92-202307070025-0-gcp";
const DISK_TYPE: &str = "pd-standard";
/// Later series refuse that type, so theirs is left to Compute Engine.
const SERIES_WITH_DISK_TYPE: [&str; 14] = [
    "a2", "c2", "c2d", "custom", "e2", "f1", "g1", "m1", "m2", "n1", "n2", "n2d", "t2a", "t2d",
];

/// A value of the wrong type is left for the parser to name.
pub fn defaults(value: &Value, cluster_id: &str) -> Fields {
    let mut changes = Fields::new();
    // A spec past the limits was not read whole.
    if !value.is_object() || !decode::<Fields>(value, ROOT).1.is_empty() {
        return changes;
    }
    let (machine_type, architecture) = MACHINE_TYPE_AND_ARCHITECTURE;
    let image = format!("{IMAGE}-{architecture}");
    let stated = text(value, "machineType");
    let series = stated.trim().split('-').next().unwrap_or_default();
    let takes_disk_type = series.is_empty() || SERIES_WITH_DISK_TYPE.contains(&series);
    let complete_disk = |disk: &Value| {
        let is_boot = text(disk, "boot").eq_ignore_ascii_case("true");
        let image = if_blank(disk, "image", json!(image)).filter(|_| is_boot);
        let kind = if_blank(disk, "type", json!(DISK_TYPE)).filter(|_| takes_disk_type);
        Fields::from_iter(kind.into_iter().chain(image))
    };
    let disk = json!({"boot": true, "autoDelete": true, "sizeGb": 128});
    let disk = with(disk.clone(), complete_disk(&disk).into());
    let mut fill = |key, default| changes.extend(if_blank(value, key, default));
    fill("machineType", json!(machine_type));
    fill("disks", json!([disk]));
    fill(USER_DATA_SECRET, json!({"name": "worker-user-data"}));
    fill(CREDENTIALS_SECRET, json!({"name": "gcp-cloud-credentials"}));
    let [network, subnetwork, tag] =
        ["network", "worker-subnet", "worker"].map(|what| format!("{cluster_id}-{what}"));
    if spec::is_name(&tag) {
        fill(
            "networkInterfaces",
            json!([{"network": network, "subnetwork": subnetwork}]),
        );
        fill("tags", json!([tag]));
    }
    changes.extend(in_each(value, "disks", complete_disk));
    changes.extend(in_each(value, "gpus", |gpu| {
        match text(gpu, "count").as_str() {
            "0" => Fields::from_iter([(spelling(gpu, "count"), json!(1))]),
            _ => Fields::from_iter(if_blank(gpu, "count", json!(1))),
        }
    }));
    changes
}

/// The list under `key` with what `more` gives for each item, unless that changes nothing.
fn in_each(object: &Value, key: &str, more: impl Fn(&Value) -> Fields) -> Option<(String, Value)> {
    let list = field(object, key)?;
    let items = list.as_array()?.iter();
    let completed = Value::from_iter(items.map(|item| with(item.clone(), more(item).into())));
    (completed != *list).then(|| (spelling(object, key), completed))
}
