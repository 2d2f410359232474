//! Where OpenShift's webhook is stricter than Azure, and where it is more lenient.
//!
//! It refuses every update of a Machine that breaks one of its rules, its own controller's too. So
//! drover's webhook keeps such Machines out, or they could not be handed back.

use serde_json::Value;

use super::config::{Config, Image};
use crate::api::check::Check;
use crate::api::openshift::provider::{CREDENTIALS_SECRET, ROOT, USER_DATA_SECRET};
use crate::api::validation::Review;

pub fn rules(value: &Value) -> Review {
    let mut check = Check::new(ROOT);
    let config: Config = check.decode(ROOT, value);
    // What could not be decoded reads as empty.
    if !check.faults.is_empty() {
        return Review::faulty(check.faults);
    }
    for (key, secret) in [
        (USER_DATA_SECRET, &config.user_data_secret),
        (CREDENTIALS_SECRET, &config.credentials_secret),
    ] {
        check.refuse(key, secret.is_none(), "is required");
        secret
            .iter()
            .for_each(|it| drop(check.require(&format!("{key}.name"), &it.name)));
    }
    if let Some(secret) = &config.credentials_secret {
        check.require("credentialsSecret.namespace", &secret.namespace);
    }
    let by_id = Image {
        resource_id: config.image.resource_id.clone(),
        ..Image::default()
    };
    let problem = "excludes publisher, offer, sku, version and type; leave those out";
    check.refuse(
        "image.resourceID",
        !by_id.resource_id.is_empty() && config.image != by_id,
        problem,
    );
    if let Some(boot) = &config.diagnostics.boot {
        let is_idle =
            boot.storage_account_type == "AzureManaged" && boot.customer_managed.is_some();
        let problem = "excludes the storageAccountType AzureManaged; leave it out";
        check.refuse("diagnostics.boot.customerManaged", is_idle, problem);
    }
    let mut review = Review::faulty(check.faults);
    if config.nat_rule.is_some() && config.public_load_balancer.is_empty() {
        review.warn(
            format!("{ROOT}.natRule"),
            "has no effect without publicLoadBalancer; name one, or leave it out",
        );
    }
    review
}

pub fn tolerates(path: &str, has_vm: bool) -> bool {
    let is_under = |fields: &[&str]| fields.iter().any(|field| path.starts_with(field));
    // Nothing can harm a VM that exists, so only what OpenShift's webhook checks is refused.
    let unchecked = [
        "tags",
        "sshpublickey",
        "location",
        "resourcegroup",
        "networkresourcegroup",
        "availabilityset",
        "securitygroup",
        "applicationsecuritygroups",
        "publicloadbalancer",
        "internalloadbalancer",
        "spotvmoptions",
        "osdisk.ostype",
        "image.type",
        "image.resourceid",
        "vnet",
        "subnet",
    ];
    // A value of the wrong type is still refused, by `rules`.
    let admitted = [
        "image.type",
        "zone",
        "managedidentity",
        "ultrassdcapability",
    ];
    (has_vm && is_under(&unchecked)) || is_under(&admitted)
}
