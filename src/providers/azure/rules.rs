//! What Azure would refuse in either API's spec, so that it is all named before any call.

use std::collections::BTreeSet;

use super::names;
use super::spec::MAX_TAG_VALUE;
use crate::api::check::Check;
use crate::model::{Tags, Text};

const MAX_TAG_NAME: usize = 512;
const NOT_IN_TAG_NAMES: [char; 7] = ['<', '>', '%', '&', '\\', '?', '/'];

pub fn tags(check: &mut Check, tags: &Tags, most: usize) {
    let count = tags.len();
    let problem = format!("has {count} entries; keep at most {most}, as drover adds its own");
    check.refuse("tags", count > most, problem);
    let mut seen = BTreeSet::new();
    for (key, value) in tags {
        let mut refuse = |broken, problem| check.refuse(&format!("tags[{key:?}]"), broken, problem);
        let fits = (1..=MAX_TAG_NAME).contains(&key.chars().count());
        refuse(
            !fits || key.contains(NOT_IN_TAG_NAMES),
            r"must have a name of 1 to 512 characters, with none of < > % & \ ? /",
        );
        refuse(
            value.chars().count() > MAX_TAG_VALUE,
            "must have a value of at most 256 characters",
        );
        refuse(
            !seen.insert(key.to_lowercase()),
            "differs from another only in letter case; keep one",
        );
    }
}

/// Returns it trimmed. It may be empty.
pub fn name(check: &mut Check, path: &str, value: &str) -> Text {
    let value = value.trim();
    let problem = "must be a name of letters, digits and - _ . ( ), and not a resource ID";
    check.refuse(path, !value.is_empty() && !names::is_name(value), problem);
    value.into()
}

fn is_id(value: &str) -> bool {
    value.to_lowercase().starts_with("/subscriptions/")
}

/// Returns it trimmed. It may be empty.
pub fn id(check: &mut Check, path: &str, value: &str) -> Text {
    let value = value.trim();
    let problem = "must be a resource ID that begins with /subscriptions/";
    check.refuse(path, !value.is_empty() && !is_id(value), problem);
    value.into()
}

/// Returns it trimmed. It may be empty.
pub fn name_or_id(check: &mut Check, path: &str, value: &str) -> Text {
    let value = value.trim();
    let is_sound = value.is_empty() || names::is_name(value) || is_id(value);
    let problem =
        "must be a name in the resource group, or a resource ID that begins with /subscriptions/";
    check.refuse(path, !is_sound, problem);
    value.into()
}

/// Returns it trimmed. It may be empty.
pub fn zone(check: &mut Check, value: &str) -> Text {
    let value = value.trim();
    let is_sound = value.is_empty() || matches!(value.as_bytes(), [b'1'..=b'9']);
    check.refuse("zone", !is_sound, "must be a zone's number, such as 1");
    value.into()
}

/// Either may be empty.
pub fn place(check: &mut Check, group: &str, location: &str) {
    name(check, "resourceGroup", group);
    let problem = "must be a region such as westeurope";
    check.refuse("location", names::place("", location).is_none(), problem);
}

/// Returns it trimmed. It may be empty.
pub fn reservation_group(check: &mut Check, path: &str, id: &str) -> Text {
    let id = id.trim().trim_start_matches("azure://");
    let is_sound = is_id(id) && id.to_lowercase().contains("/capacityreservationgroups/");
    let problem = "must have the form /subscriptions/<ID>/resourceGroups/<group>/providers/\
                   Microsoft.Compute/capacityReservationGroups/<name>";
    check.refuse(path, !id.is_empty() && !is_sound, problem);
    id.into()
}

/// Returns it as Azure spells it. It may be empty.
pub fn one_of(check: &mut Check, path: &str, value: &str, known: &[&str]) -> Text {
    let value = value.trim();
    let found = known.iter().find(|it| it.eq_ignore_ascii_case(value));
    let problem = format!("must be one of {}", known.join(", "));
    check.refuse(path, found.is_none() && !value.is_empty(), problem);
    found.copied().unwrap_or_default().into()
}

pub fn caching(check: &mut Check, path: &str, value: &str) -> Text {
    one_of(check, path, value, &["None", "ReadOnly", "ReadWrite"])
}

pub fn security_encryption(check: &mut Check, value: &str) -> Text {
    let known = [
        "VMGuestStateOnly",
        "DiskWithVMGuestState",
        "NonPersistedTPM",
    ];
    one_of(
        check,
        "managedDisk.securityProfile.securityEncryptionType",
        value,
        &known,
    )
}

/// `taken` has those of the earlier disks.
pub fn lun(check: &mut Check, lun: Option<i64>, taken: &mut BTreeSet<Option<i64>>) -> i64 {
    check.refuse("lun", !matches!(lun, Some(0..=63)), "must be from 0 to 63");
    check.refuse("lun", !taken.insert(lun), "repeats an earlier disk's LUN");
    lun.unwrap_or_default()
}
