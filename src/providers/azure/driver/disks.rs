//! The disks that an earlier VM of a Machine has left, under names that its next VM needs.

use super::bodies::{Order, Substitute, Substitutes};
use super::errors::{in_use, vm_exists};
use super::kind::Kind;
use super::wire::{Resource, key};
use super::{leftovers, operations, ownership};
use crate::model::{CloudError, CloudResult, ErrorClass, OperationId, Text};

/// What is added to the name of a kept disk that can be neither read nor attached. They are few, as
/// each failed VM may leave a disk.
const RENAMINGS: [&str; 4] = ["", "-retry1", "-retry2", "-retry3"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    System,
    /// A data disk that goes with its VM.
    Doomed,
    Kept,
}

/// Deletes those that go with a VM. One that is kept is the user's, and gets a substitute.
/// `Some` while an operation has to end first.
pub async fn make_way(
    order: &Order<'_>,
    substitutes: &mut Substitutes,
) -> CloudResult<Option<OperationId>> {
    let (arm, spec, machine) = (order.arm, order.spec, order.machine());
    let data_disks = spec.data_disks.iter().filter(|it| it.image.is_none());
    let data_disks = data_disks.map(|it| {
        let role = if it.is_kept { Role::Kept } else { Role::Doomed };
        (order.disk_name(&it.suffix), role)
    });
    let os_disk = (order.disk_name(spec.os_disk.suffix), Role::System);
    let uid = &order.launch.owner.uid;
    // Where disks may not be read, only a refusal tells that one is there.
    let was_refused = |name: &str| arm.memory().named(machine).in_the_way.contains(&key(name));
    for (name, role) in Vec::from_iter(data_disks.chain([os_disk])) {
        let disk = arm.get_if_permitted(Kind::Disk, &name).await?;
        if let Some(Some(disk)) = &disk {
            check(order, disk, role)?;
        }
        let step = match disk {
            Some(None) => None,
            None if !was_refused(&name) => None,
            Some(Some(_)) if role == Role::Kept => {
                substitutes.insert(name, Substitute::Existing);
                None
            }
            None if role == Role::Kept => {
                let mut others = RENAMINGS.iter().map(|it| Text::from(format!("{name}{it}")));
                let other = others
                    .find(|it| !was_refused(it))
                    .ok_or_else(|| out_of_names(order, &name))?;
                substitutes.insert(name, Substitute::Renamed(other));
                None
            }
            None if role == Role::Doomed
                && !leftovers::may_delete_unseen(arm, machine, uid, &name) =>
            {
                // The next attempt finds out whether the user has acted.
                arm.memory().named(machine).in_the_way.remove(&key(&name));
                return Err(anothers(&name));
            }
            Some(Some(_)) => operations::delete(arm, Kind::Disk, &name).await?,
            None => leftovers::delete_unseen_disk(arm, &name, machine).await?,
        };
        if step.is_some() {
            return Ok(step);
        }
    }
    Ok(None)
}

/// After the refusal of a Machine's first create, as no VM of that Machine can have made them.
pub fn spare_those_in_the_way(order: &Order<'_>) {
    let mut memory = order.arm.memory();
    let known = memory.named(order.machine());
    for disk in known.in_the_way.clone() {
        known.note_doom(&order.launch.owner.uid, &disk, false);
    }
}

/// A disk that an earlier Machine of this name has kept holds that one's data. One that a Go
/// controller made has no UID, and may be such a disk.
fn check(order: &Order<'_>, disk: &Resource, role: Role) -> CloudResult<()> {
    let (owner, name) = (&order.launch.owner, &disk.name);
    let is_owners = ownership::was_made_for(&disk.tags, owner) == Some(true);
    let is_free = match role {
        Role::System => true,
        // Its own name and tags say that it was to go with its VM.
        Role::Doomed => is_owners || ownership::machines(Kind::Disk, disk).contains(&owner.name),
        Role::Kept => is_owners,
    };
    match disk.holder() {
        Some(holder) if order.arm.is_under(holder, Kind::Vm, &owner.name) => {
            Err(vm_exists(&owner.name))
        }
        None if is_free && ownership::may_use(&disk.tags(), owner) => Ok(()),
        _ => Err(anothers(name)),
    }
}

fn anothers(name: &str) -> CloudError {
    in_use(format!(
        "disk {name} may be another Machine's; delete it, or give this Machine another name"
    ))
}

/// The next attempts find out whether the user has acted.
fn out_of_names(order: &Order<'_>, name: &str) -> CloudError {
    order.arm.memory().named(order.machine()).in_the_way.clear();
    order.arm.denials.forget();
    let message = format!(
        "failed VMs have left disk {name} and those named after it; delete them, or grant \
         Microsoft.Compute/disks/read and write so that it can be attached"
    );
    CloudError::new(ErrorClass::Auth, "DisksLeft", message)
}
