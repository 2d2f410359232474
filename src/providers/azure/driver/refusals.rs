//! What the refusal of a put says about a Machine's own parts. Only its message names them.

use super::client::Arm;
use super::kind::Kind;
use super::wire::key;
use crate::model::ErrorClass::{Busy, InvalidConfig, NotFound};
use crate::model::{CloudError, Text};
use crate::providers::azure::names::INTERFACE;

/// The code for a create that was refused, as one of its disks exists.
pub const DISK_EXISTS: &str = "DiskExists";

/// `name` is of what was put. What is missing is something that the spec names, unless it is a part
/// that the next attempt will make again.
pub fn refused(arm: &Arm<'_>, kind: Kind, name: &str, error: CloudError) -> CloudError {
    let (name, message) = (key(name), error.message.to_lowercase());
    let machine = name
        .strip_suffix(INTERFACE)
        .filter(|_| kind == Kind::Interface)
        .unwrap_or(&name);
    let words = message.split(|c: char| !c.is_alphanumeric() && !"-_.".contains(c));
    let words = words
        .map(|it| it.trim_end_matches('.'))
        .filter(|it| name != *it);
    let follows_machine = |word: &&str| {
        word.strip_prefix(machine)
            .is_some_and(|it| it.starts_with(['-', '_']))
    };
    let disks = Vec::from_iter(words.clone().filter(follows_machine).map(Text::from));
    if message.contains("already exists") && !disks.is_empty() {
        arm.memory().named(machine).in_the_way.extend(disks);
        return CloudError {
            code: DISK_EXISTS.into(),
            ..error.with_class(Busy)
        };
    }
    let address = format!("-{machine}");
    let has_own_set = arm.memory().named(machine).has_own_set;
    let is_part = |word: &str| {
        follows_machine(&word) || word.ends_with(&address) || (has_own_set && word.ends_with("-as"))
    };
    let is_missing = error.class == NotFound || error.code == "InvalidResourceReference";
    match is_missing && words.clone().any(is_part) {
        true => error.with_class(Busy),
        false => error.recast(NotFound, InvalidConfig),
    }
}
