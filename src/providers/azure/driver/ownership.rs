//! Whose a part is, by its name and tags. Disks of PersistentVolumes and addresses of load
//! balancers carry a cluster's tags too, and are no Machine's.

use super::kind::Kind;
use super::wire::Resource;
use crate::model::{INSTALLATION_TAG, Owner, Tags, Text};
use crate::providers::azure::names::{
    self, DISKS_TAG, GARDENER_DATA_DISK, GARDENER_MARK, GARDENER_OS_DISK, INTERFACE,
    OPENSHIFT_MARK, OPENSHIFT_OS_DISK, OWN_SET_TAG, UID_TAG,
};

/// Whether they name a cluster or a Machine.
pub fn is_marked(tags: &Tags) -> bool {
    let is_mark = |key: &Text| {
        key.starts_with(OPENSHIFT_MARK) || key.starts_with(GARDENER_MARK) || *key == UID_TAG
    };
    tags.keys().any(is_mark)
}

/// Without the installation that may be joined to it.
pub fn bare_uid(uid: &str) -> &str {
    uid.split_once('_').map_or(uid, |(bare, _)| bare)
}

/// Whether it has a UID tag, and that is the owner's.
pub fn was_made_for(tags: &Tags, owner: &Owner) -> Option<bool> {
    Some(bare_uid(tags.get(UID_TAG)?) == bare_uid(&owner.uid))
}

pub fn has_marks(tags: &Tags, owner: &Owner) -> bool {
    let mut marks = owner
        .marks
        .iter()
        .filter(|(key, _)| **key != INSTALLATION_TAG)
        .peekable();
    marks.peek().is_some() && marks.all(|(key, value)| tags.get(key) == Some(value))
}

pub fn answers_to(tags: &Tags, owner: &Owner) -> bool {
    was_made_for(tags, owner) == Some(true) || has_marks(tags, owner)
}

/// For a part with the exact name of one of the owner's. Early Go controllers tagged none.
pub fn may_use(tags: &Tags, owner: &Owner) -> bool {
    answers_to(tags, owner) || !is_marked(tags)
}

/// The suffixes of the data disks that go with the VM whose tags these are.
pub fn doomed_disks(tags: &Tags) -> impl Iterator<Item = &str> {
    let listed = tags.get(DISKS_TAG).into_iter().flat_map(|it| it.split(','));
    listed.filter(|it| it.starts_with(['_', '-']))
}

/// The Machines that a part may have been made for, the likeliest first. There are several only for
/// a data disk of Gardener's Go controller: `a-b-0-data-disk` is Machine `a-b`'s, or disk `b` of `a`.
pub fn machines(kind: Kind, part: &Resource) -> Vec<Text> {
    let (name, tags) = (part.name.to_lowercase(), part.tags());
    let before = |suffix: &str| {
        name.strip_suffix(&suffix.to_lowercase())
            .filter(|it| !it.is_empty())
    };
    let exact = match kind {
        Kind::Interface => before(INTERFACE),
        // The installer's own addresses begin alike, but are not their own DNS label.
        Kind::Address if part.properties.dns_settings.domain_name_label == name => {
            names::openshift_cluster(&tags)
                .and_then(|cluster| name.strip_prefix(cluster)?.strip_prefix('-'))
        }
        Kind::Disk => {
            let mut suffixes =
                Vec::from_iter(doomed_disks(&tags).chain([OPENSHIFT_OS_DISK, GARDENER_OS_DISK]));
            suffixes.sort_by_key(|it| std::cmp::Reverse(it.len()));
            suffixes.into_iter().find_map(before)
        }
        Kind::Address | Kind::Set | Kind::Vm => None,
    };
    // Each data disk of OpenShift's has a `_`, and may have any suffix after it.
    let stem = before(GARDENER_DATA_DISK)
        .filter(|_| kind == Kind::Disk && !name.contains('_'))
        .and_then(|it| it.rsplit_once('-'));
    let stem = stem
        .filter(|(_, lun)| lun.parse::<u8>().is_ok())
        .map(|(stem, _)| stem);
    let shorter = std::iter::successors(stem, |it| Some(it.rsplit_once('-')?.0));
    let all = exact.map_or_else(|| shorter.collect(), |it| vec![it]);
    // No Machine's name has one, so this is a data disk of OpenShift's with a misleading suffix.
    all.into_iter()
        .filter(|it| !it.contains('_'))
        .map(Text::from)
        .collect()
}

/// Whether a controller made this availability set for the owner's cluster, and may remove it.
pub fn is_own_set(set: &Resource, owner: &Owner) -> bool {
    let tags = set.tags();
    let cluster = names::openshift_cluster(&owner.marks).unwrap_or_default();
    let of_owner = owner
        .name
        .rsplit_once('-')
        .map(|(machine_set, _)| names::availability_set(cluster, machine_set));
    has_marks(&tags, owner)
        && (tags.contains_key(OWN_SET_TAG)
            || of_owner.is_some_and(|it| it.eq_ignore_ascii_case(&set.name)))
}
