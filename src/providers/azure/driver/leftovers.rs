//! Parts that no VM holds: how they are shown, found by ID and deleted.

use tokio::time::Instant;

use super::client::Arm;
use super::errors::in_use;
use super::kind::Kind;
use super::memory::Claim;
use super::wire::Resource;
use super::{operations, ownership};
use crate::cloud::wire::time;
use crate::model::{
    CloudResult, Instance, InstanceId, OperationId, Power, Reply, Shared, Tags, Text, take_uid,
};
use crate::providers::azure::names::{self, OPENSHIFT_OS_DISK, UID_TAG};

/// `<kind>/<name>`. Several Machines may wait for one availability set, so its ID adds the Machine.
fn id(kind: Kind, name: &str, machine: &str) -> InstanceId {
    match kind {
        Kind::Set => format!("{}/{name}/{machine}", kind.noun()).into(),
        _ => format!("{}/{name}", kind.noun()).into(),
    }
}

/// `None` for a VM's ID.
pub fn parse_id(id: &str) -> Option<(Kind, &str)> {
    let mut steps = id.split('/');
    let noun = steps.next()?;
    Kind::PARTS
        .into_iter()
        .find(|it| it.noun() == noun)
        .zip(steps.next())
}

/// `marks` stand in for those of a part that has none.
pub fn describe(
    arm: &Arm<'_>,
    kind: Kind,
    part: &Resource,
    machine: &Text,
    marks: Option<&Shared<Tags>>,
) -> Instance {
    let (id, mut tags, mut memory) = (id(kind, &part.name, machine), part.tags(), arm.memory());
    let earlier = memory.leftovers.remove(&id);
    let marks = marks.filter(|_| !ownership::is_marked(&tags));
    let claim = Claim {
        machine: machine.clone(),
        marks: marks.cloned().or(earlier.and_then(|it| it.marks)),
        used: Instant::now(),
    };
    tags.extend(marks.into_iter().flat_map(|it| Tags::clone(it)));
    memory.leftovers.insert(id.clone(), claim);
    Instance {
        id,
        name: machine.clone(),
        name_tag: Some(machine.clone()),
        uid_tag: take_uid(&mut tags, UID_TAG),
        tags: tags.into(),
        power: Power::Leftover,
        state: kind.noun().into(),
        project: arm.group.into(),
        region: names::location(&part.location),
        // Only a disk says how old it is. The others get the epoch, which means unknown.
        created: time(part.properties.time_created.clone()),
        ..Instance::default()
    }
}

/// Whether nothing holds a part, given the VM of its Machine's name. A part may go on naming its
/// holder for a while after that has gone.
pub fn is_loose(arm: &Arm<'_>, part: &Resource, machine: &str, vm: Option<&Resource>) -> bool {
    let is_own = |holder| {
        arm.is_under(holder, Kind::Vm, machine)
            || arm.is_under(holder, Kind::Interface, &names::interface(machine))
    };
    match vm {
        Some(vm) => part.holder().is_none() && !vm.uses(&part.name),
        None => part.holder().is_none_or(is_own),
    }
}

/// What stands in for an OS disk of OpenShift's that may not be read, until it is known to be gone.
/// The Go controller's VMs leave theirs.
pub fn presumed_disk(arm: &Arm<'_>, name: &str) -> Option<Resource> {
    let machine = name.strip_suffix(OPENSHIFT_OS_DISK)?;
    let may_exist = !arm.memory().named(machine).leaves_no_os_disk;
    may_exist.then(|| Resource {
        name: name.into(),
        location: arm.location.into(),
        ..Resource::default()
    })
}

enum Sight {
    Gone,
    Held,
    Loose(Box<Instance>),
    Presumed(Box<Instance>),
}

async fn look(arm: &Arm<'_>, id: &InstanceId, kind: Kind, name: &str) -> CloudResult<Sight> {
    let (part, sight): (_, fn(_) -> _) = match arm.get_if_permitted(kind, name).await? {
        Some(part) => (part, Sight::Loose),
        None if name.ends_with(OPENSHIFT_OS_DISK) => (presumed_disk(arm, name), Sight::Presumed),
        // For the error.
        None => (arm.get(kind, name).await?, Sight::Loose),
    };
    let Some(part) = part else {
        return Ok(Sight::Gone);
    };
    let claim = arm.memory().leftovers.get(id).cloned();
    let (claimant, marks) = claim.map(|it| (it.machine, it.marks)).unzip();
    let Some(machine) = claimant.or_else(|| ownership::machines(kind, &part).into_iter().next())
    else {
        return Ok(Sight::Held);
    };
    let is_loose = match kind {
        Kind::Set => part.holder().is_none(),
        _ => is_loose(
            arm,
            &part,
            &machine,
            arm.get(Kind::Vm, &machine).await?.as_ref(),
        ),
    };
    Ok(match is_loose {
        true => sight(Box::new(describe(
            arm,
            kind,
            &part,
            &machine,
            marks.flatten().as_ref(),
        ))),
        false => Sight::Held,
    })
}

pub async fn find(
    arm: &Arm<'_>,
    id: &InstanceId,
    (kind, name): (Kind, &str),
) -> CloudResult<Option<Instance>> {
    Ok(match look(arm, id, kind, name).await? {
        Sight::Loose(leftover) | Sight::Presumed(leftover) => Some(*leftover),
        Sight::Gone | Sight::Held => None,
    })
}

pub async fn delete(
    arm: &Arm<'_>,
    id: &InstanceId,
    (kind, name): (Kind, &str),
) -> CloudResult<Reply> {
    let leftover = match look(arm, id, kind, name).await? {
        Sight::Loose(leftover) => leftover,
        Sight::Presumed(disk) => {
            let step = delete_unseen_disk(arm, name, &disk.name).await?;
            return Ok(step.map_or(Reply::CHANGED, Reply::Preparing));
        }
        Sight::Gone => return Ok(Reply::CHANGED),
        // Another Machine's create has come first, and the set will go with that one.
        Sight::Held if kind == Kind::Set => return Ok(Reply::CHANGED),
        Sight::Held => {
            return Err(in_use(format!(
                "{} {name} is in use, so it stays",
                kind.noun()
            )));
        }
    };
    // Disks that may not be read are no leftovers of their own. The interface stands for them, and
    // so it goes last.
    if kind == Kind::Interface {
        let (machine, tags) = (&leftover.name, &leftover.tags);
        let os_disk = names::os_disk(machine, tags);
        let is_unreadable = arm.get_if_permitted(Kind::Disk, &os_disk).await?.is_none();
        if is_unreadable && arm.get(Kind::Vm, machine).await?.is_none() {
            let uid = leftover.uid_tag.as_deref().unwrap_or_default();
            let data_disks = ownership::doomed_disks(tags)
                .map(|it| Text::from(format!("{machine}{it}")))
                .filter(|disk| may_delete_unseen(arm, machine, uid, disk));
            for disk in Vec::from_iter(data_disks.chain([os_disk])) {
                if let Some(step) = delete_unseen_disk(arm, &disk, machine).await? {
                    return Ok(Reply::Preparing(step));
                }
            }
        }
    }
    let operation = operations::delete(arm, kind, name).await?;
    Ok(operation.map_or(Reply::CHANGED, Reply::Accepted))
}

/// Whether a data disk that the Machine with this UID lists with the policy Delete is its own. The
/// name may be that of one which an earlier Machine kept. Stack Hub deletes no disk with its VM, so
/// there only a sign of that spares it.
pub fn may_delete_unseen(arm: &Arm<'_>, machine: &str, uid: &str, disk: &str) -> bool {
    let is_doomed = arm.memory().named(machine).is_doomed(uid, disk);
    is_doomed.unwrap_or(arm.endpoints.is_stack_hub)
}

/// By its name alone, as the Go controller does. Azure refuses if a VM holds it, and then it stays.
pub async fn delete_unseen_disk(
    arm: &Arm<'_>,
    disk: &str,
    machine: &str,
) -> CloudResult<Option<OperationId>> {
    let names_machine = |message: &str| {
        message
            .split([' ', '/', '\''])
            .any(|it| it.trim_end_matches('.') == machine)
    };
    let step = match operations::delete(arm, Kind::Disk, disk).await {
        Err(error) if error.message.contains("attached") && !names_machine(&error.message) => None,
        other => other?,
    };
    if step.is_none() && disk.strip_suffix(OPENSHIFT_OS_DISK) == Some(machine) {
        arm.memory().named(machine).leaves_no_os_disk = true;
    }
    Ok(step)
}
