//! Finds a Machine's VM by name, or else what is left of it. A list may lag and may leave out what
//! may not be read, so whatever has a name that is known is asked for by that name.

use std::time::Duration;

use itertools::Itertools;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::addresses::Directory;
use super::client::Arm;
use super::kind::Kind;
use super::wire::{Resource, key};
use super::{leftovers, ownership, vms};
use crate::model::{CloudResult, Instance, Owner, Text};
use crate::providers::azure::names;

/// A list of disks serves for this long for each page after its first, so a large group's is rare.
const FOR_EACH_PAGE: Duration = Duration::from_secs(5);
const SETLESS: Duration = Duration::from_mins(10);

/// The names of the group's disks that no VM held, and until when they serve.
#[derive(Default)]
pub struct LooseDisks(Mutex<Option<(Instant, Vec<Text>)>>);

pub async fn search(
    arm: &Arm<'_>,
    owner: &Owner,
    disks: &LooseDisks,
) -> CloudResult<Vec<Instance>> {
    let (machine, mut found) = (&owner.name, Vec::new());
    let vm = arm.get(Kind::Vm, machine).await?;
    if let Some(vm) = &vm {
        found.push(vms::describe(arm, vm, &mut Directory::default(), 1).await?);
        if ownership::answers_to(&vm.tags(), owner) {
            return Ok(found);
        }
    }
    // Beside a stranger's VM of this name, a part with no tags is more likely the stranger's.
    let marks = vm.is_none().then_some(&owner.marks);
    let is_left = |part: &Resource| {
        let tags = part.tags();
        let is_owners = ownership::answers_to(&tags, owner)
            || (marks.is_some() && !ownership::is_marked(&tags));
        is_owners && leftovers::is_loose(arm, part, machine, vm.as_ref())
    };
    let mut add =
        |kind, part: &Resource| found.push(leftovers::describe(arm, kind, part, machine, marks));

    let interface = arm.get(Kind::Interface, &names::interface(machine)).await?;
    interface
        .iter()
        .filter(|it| is_left(it))
        .for_each(|it| add(Kind::Interface, it));
    if let Some(name) = names::public_address(machine, &owner.marks) {
        // One that the interface holds shows when that has gone.
        let is_free = |it: &Resource| is_left(it) && (it.holder().is_none() || interface.is_none());
        arm.get(Kind::Address, &name)
            .await?
            .into_iter()
            .filter(is_free)
            .for_each(|it| add(Kind::Address, &it));
    }
    let disks = own_disks(arm, owner, interface.as_ref(), disks).await?;
    // An interface stands for the disks that may not be read, for as long as it is there.
    let os_disk = names::os_disk(machine, &owner.marks);
    let presumed =
        || Vec::from_iter(leftovers::presumed_disk(arm, &os_disk).filter(|_| interface.is_none()));
    for disk in disks.unwrap_or_else(presumed) {
        if is_left(&disk) {
            add(Kind::Disk, &disk);
        }
    }
    for set in empty_sets(arm, owner).await? {
        add(Kind::Set, &set);
    }
    Ok(found)
}

/// Those that go with the owner's VM by their names. Only a list shows the data disks of a VM that
/// this process never saw. `None` if disks may not be read.
async fn own_disks(
    arm: &Arm<'_>,
    owner: &Owner,
    interface: Option<&Resource>,
    loose: &LooseDisks,
) -> CloudResult<Option<Vec<Resource>>> {
    let (machine, os_disk) = (&owner.name, names::os_disk(&owner.name, &owner.marks));
    let Some(first) = arm.get_if_permitted(Kind::Disk, &os_disk).await? else {
        return Ok(None);
    };
    let listed = loose.beginning_with(arm, machine).await?;
    let suffixes = interface
        .into_iter()
        .flat_map(|it| ownership::doomed_disks(&it.tags));
    let seen = arm.memory().named(machine).disks.clone();
    let others = itertools::chain!(
        listed,
        seen,
        suffixes.map(|it| format!("{machine}{it}").into())
    );
    let others = Vec::from_iter(
        others
            .filter(|it| key(it) != key(&os_disk))
            .unique_by(|it| key(it)),
    );
    let mut disks = Vec::from_iter(first);
    for name in others {
        if let Some(disk) = arm.get(Kind::Disk, &name).await?
            && is_machines(arm, &disk, owner).await?
        {
            disks.push(disk);
        }
    }
    Ok(Some(disks))
}

/// Of the Machines that a disk's name fits, it is the likeliest one that has a VM or an interface.
async fn is_machines(arm: &Arm<'_>, disk: &Resource, owner: &Owner) -> CloudResult<bool> {
    let (machines, is_owners) = (
        ownership::machines(Kind::Disk, disk),
        ownership::was_made_for(&disk.tags, owner),
    );
    let Some(position) = machines.iter().position(|it| *it == owner.name) else {
        return Ok(false);
    };
    if position > 0 && (is_owners == Some(false) || !ownership::is_marked(&disk.tags)) {
        return Ok(false);
    }
    for rival in machines
        .iter()
        .take(position)
        .filter(|_| is_owners.is_none())
    {
        if arm
            .get(Kind::Interface, &names::interface(rival))
            .await?
            .is_some()
        {
            return Ok(false);
        }
    }
    Ok(true)
}

impl LooseDisks {
    async fn beginning_with(&self, arm: &Arm<'_>, machine: &str) -> CloudResult<Vec<Text>> {
        let (asked, mut held) = (Instant::now(), self.0.lock().await);
        if held.as_ref().is_none_or(|(until, _)| *until <= asked) {
            let (began, action) = (Instant::now(), Kind::Disk.calls().list);
            let listed = arm.list(Kind::Disk, |it| it.holder().is_none());
            let listed = arm
                .denials
                .if_permitted(action, listed)
                .await?
                .unwrap_or_default();
            let pages = u32::try_from(arm.memory().pages_of(action)).unwrap_or(1);
            let names = listed.into_iter().map(|it| it.name).collect();
            *held = Some((began + FOR_EACH_PAGE * pages.saturating_sub(1), names));
        }
        let is_alike = |name: &&Text| {
            key(name)
                .strip_prefix(machine)
                .is_some_and(|it| it.starts_with(['-', '_']))
        };
        Ok(held
            .iter()
            .flat_map(|(_, names)| names)
            .filter(is_alike)
            .cloned()
            .collect())
    }
}

/// The availability sets that go with the owner. Only OpenShift makes any, and in few regions.
async fn empty_sets(arm: &Arm<'_>, owner: &Owner) -> CloudResult<Vec<Resource>> {
    let is_setless = {
        let memory = arm.memory();
        !memory.uses_sets && memory.setless_until > Some(Instant::now())
    };
    if is_setless || names::openshift_cluster(&owner.marks).is_none() {
        return Ok(Vec::new());
    }
    let listed = arm
        .denials
        .if_permitted(Kind::Set.calls().list, arm.list(Kind::Set, |_| true));
    let mut sets = listed.await?.unwrap_or_default();
    arm.memory().setless_until = sets.is_empty().then(|| Instant::now() + SETLESS);
    sets.retain(|it| it.holder().is_none() && ownership::is_own_set(it, owner));
    Ok(sets)
}
