//! IAM: what each call needs, and what each API's installation is given.

use serde_json::Value;

use super::request::{ApiCall, items};
use crate::api::Api;
use crate::sim::simulator::{Permissions, Refusal};

/// Compute Admin and Service Account User, as OpenShift asks for up to 4.14.
pub fn admin_roles() -> Permissions {
    Permissions::only("compute.* iam.serviceAccounts.actAs")
}

/// The machine API's CredentialsRequest in 4.15, less what no simulated call needs.
pub fn openshift_4_15() -> Permissions {
    Permissions::only(
        "compute.instances.create compute.instances.delete compute.instances.get
         compute.instances.list compute.instances.use compute.instances.setLabels
         compute.instances.setMetadata compute.instances.setTags
         compute.instances.setServiceAccount iam.serviceAccounts.actAs
         compute.disks.create compute.disks.setLabels
         compute.images.get compute.images.getFromFamily compute.images.useReadOnly
         compute.subnetworks.use compute.subnetworks.useExternalIp
         compute.zoneOperations.get compute.zoneOperations.list
         compute.machineTypes.get compute.acceleratorTypes.get compute.regions.get
         compute.targetPools.get compute.targetPools.addInstance compute.targetPools.removeInstance
         compute.instanceGroups.create compute.instanceGroups.get compute.instanceGroups.list
         compute.instanceGroups.update
         compute.regionBackendServices.get compute.regionBackendServices.update",
    )
}

pub fn given_by(api: Api) -> Permissions {
    match api {
        // From 4.16 on.
        Api::Openshift => openshift_4_15().with(
            "resourcemanager.tagValues.get compute.instances.createTagBinding
             compute.disks.createTagBinding",
        ),
        // The extension's other two roles are about service accounts.
        Api::Gardener => admin_roles(),
        // The Go provider asks for Editor.
        Api::ClusterApi => Permissions::default(),
    }
}

pub fn check(call: &ApiCall) -> Result<(), Refusal> {
    let mut needed = needed(call).into_iter();
    let Some(lacking) = needed.find(|it| !call.permissions.allow(it)) else {
        return Ok(());
    };
    let code = match lacking.starts_with("compute.") {
        true => "forbidden",
        false => "PERMISSION_DENIED",
    };
    let message = format!("Required '{lacking}' permission for '{}'", call.resource);
    Err(Refusal::new(403, code, message))
}

/// Unlike the others, this lack shows only in the operation.
pub fn service_account_denial(call: &ApiCall) -> Option<Refusal> {
    let is_denied = !items(call.body(), "/serviceAccounts").is_empty()
        && !call.permissions.allow("iam.serviceAccounts.actAs");
    let message = "The user does not have access to the service account.";
    is_denied.then(|| Refusal::new(400, "SERVICE_ACCOUNT_ACCESS_DENIED", message))
}

fn needed(call: &ApiCall) -> Vec<String> {
    let in_compute = match call.action {
        "token" | "metadata" | "generateAccessToken" => vec![],
        "tagValues.getNamespaced" => return vec!["resourcemanager.tagValues.get".into()],
        "instances.insert" => for_insert(call.body()),
        "zoneOperations.wait" => vec!["zoneOperations.get"],
        "regionOperations.wait" => vec!["regionOperations.get"],
        "instanceGroups.insert" => vec!["instanceGroups.create"],
        "instanceGroups.listInstances" => vec!["instanceGroups.list"],
        "instanceGroups.addInstances" | "instanceGroups.removeInstances" => {
            vec!["instanceGroups.update", "instances.use"]
        }
        "targetPools.addInstance" | "targetPools.removeInstance" => {
            vec![call.action, "instances.use"]
        }
        "regionBackendServices.patch" => vec!["regionBackendServices.update", "instanceGroups.use"],
        same => vec![same],
    };
    let in_full = |name| format!("compute.{name}");
    in_compute.into_iter().map(in_full).collect()
}

/// A list in an insert (or the insert itself), a field of its members, and what setting that needs.
#[rustfmt::skip]
const INSERT: &[(&str, &str, &str)] = &[
    ("", "/name", "instances.create"),
    ("", "/labels", "instances.setLabels"),
    ("", "/metadata/items", "instances.setMetadata"),
    ("", "/tags/items", "instances.setTags"),
    ("", "/serviceAccounts", "instances.setServiceAccount"),
    ("", "/params/resourceManagerTags", "instances.createTagBinding"),
    ("/disks", "/initializeParams", "disks.create"),
    ("/disks", "/initializeParams/sourceImage", "images.useReadOnly"),
    ("/disks", "/initializeParams/labels", "disks.setLabels"),
    ("/disks", "/initializeParams/resourceManagerTags", "disks.createTagBinding"),
    ("/disks", "/initializeParams/storagePool", "storagePools.use"),
    ("/networkInterfaces", "", "subnetworks.use"),
    ("/networkInterfaces", "/accessConfigs", "subnetworks.useExternalIp"),
];

fn for_insert(body: &Value) -> Vec<&'static str> {
    let is_set = |(list, field, _): &&(&str, &str, &str)| match *list {
        "" => body.pointer(field).is_some(),
        _ => (items(body, list).iter()).any(|member| member.pointer(field).is_some()),
    };
    INSERT.iter().filter(is_set).map(|row| row.2).collect()
}
