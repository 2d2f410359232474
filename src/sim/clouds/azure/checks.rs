//! What is wrong with a body whatever the cloud holds.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::id;
use super::request::{items, part, require, text, valid};
use super::view::{DATA_DISKS, INTERFACES, OS_DISK, is_ephemeral};
use crate::sim::simulator::Refusal;

pub fn name(name: &str, longest: usize) -> Result<(), Refusal> {
    let is_word = |it: char| it.is_ascii_alphanumeric() || it == '_';
    let fits = name.len() <= longest
        && name.starts_with(|it: char| it.is_ascii_alphanumeric())
        && name.ends_with(is_word)
        && name.chars().all(|it| is_word(it) || ".-".contains(it));
    let message =
        format!("Resource name {name} is invalid. It can be up to {longest} characters long.");
    require(fits, 400, "InvalidResourceName", &message)
}

pub fn tags(body: &Value) -> Result<BTreeMap<String, String>, Refusal> {
    let tags: Option<BTreeMap<String, String>> =
        serde_json::from_value(part(body, "/tags").clone())
            .map_err(|_| Refusal::new(400, "InvalidRequestContent", "Tags must be text."))?;
    let (tags, mut seen) = (tags.unwrap_or_default(), BTreeSet::new());
    require(
        tags.len() <= 50,
        400,
        "TooManyTags",
        "A resource can have at most 50 tags.",
    )?;
    for (name, value) in &tags {
        let message = format!("The tag '{name}' is not valid.");
        let is_plain = !name.is_empty() && !name.contains(['<', '>', '%', '&', '\\', '?', '/']);
        require(is_plain, 400, "InvalidTagNameCharacters", &message)?;
        require(
            name.chars().count() <= 512,
            400,
            "InvalidTagNameLength",
            &message,
        )?;
        require(
            value.chars().count() <= 256,
            400,
            "InvalidTagValueLength",
            &message,
        )?;
        require(
            seen.insert(name.to_lowercase()),
            400,
            "DuplicateTagKey",
            &message,
        )?;
    }
    Ok(tags)
}

/// Every `id` among a body's properties must be a resource's whole ID.
pub fn links(value: &Value) -> Result<(), Refusal> {
    if let Some(link) = value.get("id").and_then(Value::as_str) {
        let message =
            format!("Property id '{link}' is invalid. Expect a fully qualified resource Id.");
        require(
            id::split(link).is_some(),
            400,
            "LinkedInvalidPropertyId",
            &message,
        )?;
    }
    match value {
        Value::Object(fields) => fields.values().try_for_each(links),
        Value::Array(items) => items.iter().try_for_each(links),
        _ => Ok(()),
    }
}

pub fn vm(body: &Value, api_version: &str) -> Result<(), Refusal> {
    let is_set = |field: &str| !part(body, &format!("/properties/{field}")).is_null();
    let is_inline = is_set("networkProfile/networkInterfaceConfigurations");
    require(
        !is_inline,
        400,
        "NotSimulated",
        "Make the interface in a call of its own.",
    )?;
    valid(!items(body, INTERFACES).is_empty(), "networkProfile")?;
    let is_too_new = api_version < "2021-03-01" && body.to_string().contains("\"deleteOption\"");
    require(
        !is_too_new,
        400,
        "BadRequest",
        "Could not find member 'deleteOption'.",
    )?;
    let zones = items(body, "/zones");
    valid(
        zones.len() <= 1 && zones.iter().all(Value::is_string),
        "zones",
    )?;
    let is_spot = text(body, "/properties/priority") == "Spot";
    let is_placed = !zones.is_empty() || is_spot || is_set("virtualMachineScaleSet");
    valid(!(is_placed && is_set("availabilitySet")), "availabilitySet")?;
    valid(is_spot || !is_set("evictionPolicy"), "evictionPolicy")?;
    valid(is_spot || !is_set("billingProfile"), "billingProfile")?;
    let security = part(body, "/properties/securityProfile");
    let (kind, uefi) = (
        text(security, "/securityType"),
        part(security, "/uefiSettings"),
    );
    valid(
        uefi.is_null() || !kind.is_empty(),
        "securityProfile.securityType",
    )?;
    let encryption = "/managedDisk/securityProfile/securityEncryptionType";
    let is_encrypted = !text(part(body, OS_DISK), encryption).is_empty();
    valid(
        (kind == "ConfidentialVM") == is_encrypted,
        "securityEncryptionType",
    )?;
    valid(
        !is_encrypted || part(uefi, "/vTpmEnabled") == true,
        "vTpmEnabled",
    )?;
    disks(body)?;
    os_profile(
        part(body, "/properties/osProfile"),
        text(part(body, OS_DISK), "/osType"),
    )
}

fn disks(body: &Value) -> Result<(), Refusal> {
    let os_disk = part(body, OS_DISK);
    valid(
        text(os_disk, "/createOption") == "FromImage",
        "osDisk.createOption",
    )?;
    if is_ephemeral(os_disk) {
        valid(
            matches!(text(os_disk, "/caching"), "" | "ReadOnly"),
            "osDisk.caching",
        )?;
        valid(
            text(os_disk, "/deleteOption") != "Detach",
            "osDisk.deleteOption",
        )?;
    }
    let has_ultra = part(body, "/properties/additionalCapabilities/ultraSSDEnabled") == true;
    let mut luns = BTreeSet::new();
    for disk in items(body, DATA_DISKS) {
        let lun = part(disk, "/lun").as_u64();
        valid(
            lun.is_some_and(|it| it < 64 && luns.insert(it)),
            "dataDisk.lun",
        )?;
        let is_whole = match text(disk, "/createOption") {
            "Empty" => part(disk, "/diskSizeGB").as_u64().is_some_and(|it| it > 0),
            "Attach" => !text(disk, "/managedDisk/id").is_empty(),
            other => other == "FromImage",
        };
        valid(is_whole, "dataDisk.createOption")?;
        let is_ultra = text(disk, "/managedDisk/storageAccountType") == "UltraSSD_LRS";
        valid(
            has_ultra || !is_ultra,
            "additionalCapabilities.ultraSSDEnabled",
        )?;
    }
    Ok(())
}

fn os_profile(profile: &Value, os: &str) -> Result<(), Refusal> {
    let is_windows = os == "Windows" || profile.get("windowsConfiguration").is_some();
    let longest = if is_windows { 15 } else { 64 };
    valid(
        (1..=longest).contains(&text(profile, "/computerName").len()),
        "computerName",
    )?;
    let user = text(profile, "/adminUsername");
    valid(!matches!(user, "" | "admin" | "root"), "adminUsername")?;
    let data = BASE64_STANDARD.decode(text(profile, "/customData"));
    valid(data.is_ok_and(|it| it.len() <= 65_535), "customData")?;
    let keys = items(profile, "/linuxConfiguration/ssh/publicKeys");
    for key in keys {
        let is_key = |kind| text(key, "/keyData").starts_with(kind);
        let path = format!("/home/{user}/.ssh/authorized_keys");
        let is_known = is_key("ssh-rsa AAAA") || is_key("ssh-ed25519 AAAA");
        valid(is_known, "linuxConfiguration.ssh.publicKeys.keyData")?;
        valid(
            text(key, "/path") == path,
            "linuxConfiguration.ssh.publicKeys.path",
        )?;
    }
    if part(profile, "/linuxConfiguration/disablePasswordAuthentication") == true {
        return valid(!keys.is_empty(), "linuxConfiguration");
    }
    let password = text(profile, "/adminPassword");
    let classes = [
        char::is_lowercase,
        char::is_uppercase,
        char::is_numeric,
        |it: char| !it.is_alphanumeric(),
    ];
    let mixed = classes
        .into_iter()
        .filter(|class| password.contains(*class))
        .count();
    let longest = if is_windows { 123 } else { 72 };
    valid(
        mixed >= 3 && (8..=longest).contains(&password.len()),
        "adminPassword",
    )
}
