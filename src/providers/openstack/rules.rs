//! What Nova and Neutron refuse, whichever API asks for it.

use std::net::IpAddr;

use super::spec::{MAX_CHARS, MAX_METADATA, MAX_TAG_CHARS, UID_TAG};
use crate::api::check::Check;
use crate::model::{INSTALLATION_TAG, Tags, Text};

pub fn tag_problem(tag: &str) -> Option<String> {
    if tag.starts_with(UID_TAG) {
        return Some(format!("{UID_TAG} is drover's own; remove it"));
    }
    let is_sound = (1..=MAX_TAG_CHARS).contains(&tag.chars().count()) && !tag.contains(['/', ',']);
    (!is_sound).then(|| format!("must have 1 to {MAX_TAG_CHARS} characters, and no / or comma"))
}

pub fn tags(check: &mut Check, path: &str, tags: &[Text]) {
    check.each(path, tags, |check, tag| check.note("", tag_problem(tag)));
}

pub fn metadata(check: &mut Check, path: &str, metadata: &Tags) {
    let most = MAX_METADATA - 1;
    let problem = format!("takes at most {most} entries, as drover adds one");
    check.refuse(path, metadata.len() > most, problem);
    let allowed = |it: char| it.is_ascii_alphanumeric() || " -_:.".contains(it);
    for (key, value) in metadata.iter().take(most) {
        let path = format!("{path}[{key:?}]");
        let is_key = (1..=MAX_CHARS).contains(&key.len()) && key.chars().all(allowed);
        let problem = "needs a key of up to 255 letters, digits, spaces and -_:.";
        check.refuse(&path, !is_key, problem);
        let is_long = value.chars().count() > MAX_CHARS;
        check.refuse(&path, is_long, "needs a value of up to 255 characters");
        check.refuse(
            &path,
            *key == INSTALLATION_TAG,
            "is drover's own; remove it",
        );
    }
}

/// An address, or a range in CIDR notation.
pub fn is_range(text: &str) -> bool {
    let (address, bits) = text.trim().split_once('/').unwrap_or((text.trim(), "0"));
    match (address.parse::<IpAddr>(), bits.parse::<u8>()) {
        (Ok(address), Ok(bits)) => bits <= if address.is_ipv4() { 32 } else { 128 },
        _ => false,
    }
}
