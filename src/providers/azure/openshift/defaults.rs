//! What OpenShift's webhook fills into a new `AzureMachineProviderSpec`.

use serde_json::{Value, json};

use super::config::{Config, Image};
use crate::api::decode::{decode, field, if_blank, spelling};
use crate::api::openshift::provider::{CREDENTIALS_SECRET, Fields, ROOT, USER_DATA_SECRET};
use crate::api::schema::with;
use crate::providers::azure::names;

/// They go by the control plane's architecture, which is taken to be that of this program.
const SIZE_AND_IMAGE: (&str, &str) = match cfg!(target_arch = "aarch64") {
    true => ("Standard_D4ps_V5", "420-arm"),
    false => ("Standard_D4s_V3", "aro_420"),
};
const IMAGE_VERSION: &str = "9.6.20251015";

/// A value of the wrong type is left for the parser to name.
pub fn defaults(value: &Value, cluster_id: &str) -> Fields {
    let mut changes = Fields::new();
    // A spec past the limits was not read whole.
    if !value.is_object() || !decode::<Fields>(value, ROOT).1.is_empty() {
        return changes;
    }
    let config: Config = decode(value, ROOT).0;
    let (size, sku) = SIZE_AND_IMAGE;
    changes.extend(if_blank(value, "vmSize", json!(size)));
    let has_cluster = names::is_name(cluster_id);
    if has_cluster && config.vnet.is_empty() && config.subnet.is_empty() {
        changes.extend(if_blank(value, "vnet", json!(format!("{cluster_id}-vnet"))));
        changes.extend(if_blank(
            value,
            "subnet",
            json!(format!("{cluster_id}-worker-subnet")),
        ));
    }
    if config.image == Image::default() {
        let image = match config.security_profile {
            Some(_) if has_cluster => vec![("resourceID", gallery_image(cluster_id))],
            _ => [
                ("publisher", "azureopenshift"),
                ("offer", "aro4"),
                ("sku", sku),
                ("version", IMAGE_VERSION),
            ]
            .map(|(key, text)| (key, text.to_owned()))
            .into(),
        };
        changes.extend(completed(value, "image", &image));
    }
    changes.extend(completed(
        value,
        USER_DATA_SECRET,
        &[("name", "worker-user-data")],
    ));
    let credentials = [
        ("name", "azure-cloud-credentials"),
        ("namespace", "openshift-machine-api"),
    ];
    changes.extend(completed(value, CREDENTIALS_SECRET, &credentials));
    changes
}

/// The second-generation image that the installer uploads.
fn gallery_image(cluster_id: &str) -> String {
    let gallery = cluster_id.replace('-', "_");
    format!(
        "/resourceGroups/{cluster_id}-rg/providers/Microsoft.Compute/galleries/gallery_{gallery}\
         /images/{cluster_id}-gen2/versions/latest"
    )
}

/// The object under `key` with its blanks filled in, unless that changes nothing.
fn completed(
    value: &Value,
    key: &str,
    defaults: &[(&str, impl AsRef<str>)],
) -> Option<(String, Value)> {
    let empty = json!({});
    let stated = field(value, key).filter(|it| *it != "").unwrap_or(&empty);
    let blanks = defaults
        .iter()
        .filter_map(|(name, text)| if_blank(stated, name, json!(text.as_ref())));
    let blanks = Fields::from_iter(blanks);
    (stated.is_object() && !blanks.is_empty())
        .then(|| (spelling(value, key), with(stated.clone(), blanks.into())))
}
