//! Makes a VM: its public address, interface, disks and availability set, and then itself. Each
//! step finds what an earlier send or another controller has made, so any may be repeated.

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::bodies::{Order, Substitutes};
use super::errors::{in_use, invalid, vm_exists};
use super::kind::Kind;
use super::memory::Goal;
use super::refusals::{DISK_EXISTS, refused};
use super::wire::Resource;
use super::{disks, leftovers, operations, ownership};
use crate::api::schema::with;
use crate::model::ErrorClass::{AlreadyUsed, Busy, InvalidConfig, NotFound};
use crate::model::{CloudError, CloudResult, HashSet, OperationId, Origin, Reply, Text};
use crate::providers::azure::names;
use crate::providers::azure::spec::{Grouping, MAX_USER_DATA, Plan, Terms};

/// Of a DNS label.
const MAX_ADDRESS_NAME: usize = 63;

/// The plans whose terms are known to be accepted.
pub type Agreed = Mutex<HashSet<Plan>>;

/// `Some` while an operation has to end first.
type Step = CloudResult<Option<OperationId>>;

/// `is_clear` says that the interface needs no look, as its name is known to be free.
pub async fn create(order: &Order<'_>, is_clear: bool, agreed: &Agreed) -> CloudResult<Reply> {
    let Order { arm, launch, spec } = order;
    let (machine, mut substitutes) = (order.machine(), Substitutes::new());
    let prepared = prepare(order, is_clear, agreed, &mut substitutes).await;
    let prepared = prepared.map_err(|error| match error.class {
        AlreadyUsed => error,
        _ => CloudError {
            origin: Origin::Preparation,
            ..error
        },
    });
    if let Some(step) = prepared? {
        return Ok(Reply::Preparing(step));
    }
    let (body, url) = (order.vm(&substitutes)?, arm.url_of(Kind::Vm, machine)?);
    let request = arm
        .request(Kind::Vm.calls().put, url)
        .header("if-none-match", Some("*"));
    let sent = request.body(&body).send().await;
    if !sent.as_ref().is_err_and(CloudError::is_throttled) {
        // From here on the parts may go with a VM.
        let mut memory = arm.memory();
        parts(order).for_each(|(kind, name)| memory.doubt(kind, &name));
        let known = memory.named(machine);
        (known.size, known.failure) = (Some(launch.spec.instance_type().clone()), None);
        let has_own_set = matches!(spec.grouping, Grouping::Own { .. });
        known.has_own_set = has_own_set;
        memory.uses_sets |= has_own_set;
    }
    let answer = sent.map_err(|error| match refused(arm, Kind::Vm, machine, error) {
        // No VM of this Machine has made it, so it is never attached or deleted.
        error if error.code == DISK_EXISTS && launch.is_first => {
            disks::spare_those_in_the_way(order);
            error
                .with_class(InvalidConfig)
                .prefixed("delete the disk, or give the Machine another name:")
        }
        error => error,
    })?;
    let operation = operations::begin(arm, Kind::Vm, machine, Goal::Made(launch.token), answer);
    Ok(operation.map_or(Reply::Created(machine.clone()), Reply::Accepted))
}

fn address(order: &Order<'_>) -> Option<Text> {
    let name = names::public_address(order.machine(), &order.launch.owner.marks);
    name.filter(|_| order.spec.network.has_public_address)
}

/// Those that are made ahead of the VM for it alone.
fn parts(order: &Order<'_>) -> impl Iterator<Item = (Kind, Text)> {
    let disks = order.spec.data_disks.iter().filter(|it| it.image.is_some());
    itertools::chain!(
        address(order).map(|name| (Kind::Address, name)),
        [(Kind::Interface, names::interface(order.machine()))],
        disks.map(|it| (Kind::Disk, order.disk_name(&it.suffix))),
    )
}

async fn prepare(
    order: &Order<'_>,
    is_clear: bool,
    agreed: &Agreed,
    substitutes: &mut Substitutes,
) -> Step {
    let Order { arm, launch, spec } = order;
    check(order)?;
    arm.memory().named(order.machine()).addresses = None;
    if let Terms::ToAccept(plan) = &spec.terms {
        accept(order, plan, agreed)
            .await
            .map_err(|it| it.recast(NotFound, InvalidConfig))?;
    }
    for (kind, name) in Vec::from_iter(parts(order)) {
        if !arm.memory().is_ready(kind, &name, launch.token)
            && let Some(step) =
                ensure(order, kind, &name, is_clear && kind == Kind::Interface).await?
        {
            return Ok(Some(step));
        }
    }
    if !launch.is_first
        && let Some(step) = disks::make_way(order, substitutes).await?
    {
        return Ok(Some(step));
    }
    // Last, as an empty one may be deleted at any moment. That only costs another try.
    if let Grouping::Own {
        name,
        fault_domains,
    } = &spec.grouping
        && arm.get(Kind::Set, name).await?.is_none()
    {
        arm.memory().uses_sets = true;
        let body = order.availability_set(*fault_domains);
        let request = arm.request(Kind::Set.calls().put, arm.url_of(Kind::Set, name)?);
        request
            .body(&body)
            .read::<Resource>()
            .await
            .map_err(|it| it.recast(AlreadyUsed, Busy))?;
    }
    Ok(None)
}

/// What would be refused only after parts have been made.
fn check(order: &Order<'_>) -> CloudResult<()> {
    let size = order
        .launch
        .user_data
        .as_ref()
        .map_or(0, |it| it.expose().len());
    if size > MAX_USER_DATA {
        return Err(invalid(format!(
            "the user data has {size} bytes, and Azure takes {MAX_USER_DATA}; shorten it"
        )));
    }
    match address(order) {
        Some(name) if name.len() > MAX_ADDRESS_NAME || name.contains('.') => Err(invalid(format!(
            "publicIP needs the DNS label {name}, which must have no dot and at most {MAX_ADDRESS_NAME} characters; \
             give the Machine a shorter name"
        ))),
        None if order.spec.network.has_public_address => Err(invalid(
            "publicIP needs the label machine.openshift.io/cluster-api-cluster; add it to the Machine",
        )),
        _ => Ok(()),
    }
}

async fn ensure(order: &Order<'_>, kind: Kind, name: &Text, is_clear: bool) -> Step {
    let arm = order.arm;
    let is_clear = is_clear && !arm.memory().has_noted(kind, name);
    if !is_clear && let Some(part) = arm.get(kind, name).await? {
        return reuse(order, kind, name, part).await;
    }
    match put(order, kind, name, Some("*")).await {
        Err(error) if error.class == AlreadyUsed => match arm.get(kind, name).await? {
            Some(part) => reuse(order, kind, name, part).await,
            // It is there, and does not show yet.
            None => Ok(Some(operations::await_effect(
                arm,
                kind,
                name,
                Goal::Changed,
            ))),
        },
        other => other,
    }
}

async fn reuse(order: &Order<'_>, kind: Kind, name: &Text, part: Resource) -> Step {
    let (arm, machine, owner) = (order.arm, order.machine(), &order.launch.owner);
    if part
        .holder()
        .is_some_and(|it| arm.is_under(it, Kind::Vm, machine))
    {
        return Err(vm_exists(machine));
    } else if !ownership::may_use(&part.tags(), owner)
        || !leftovers::is_loose(arm, &part, machine, None)
    {
        let noun = kind.noun();
        return Err(in_use(format!(
            "{noun} {name} is another VM's or another cluster's; delete it, or give the Machine another name"
        )));
    }
    if part.is("Deleting") {
        return Ok(Some(operations::await_effect(arm, kind, name, Goal::Gone)));
    } else if !part.is("Succeeded") && !part.is("Failed") {
        return Ok(Some(operations::await_effect(
            arm,
            kind,
            name,
            Goal::Changed,
        )));
    }
    let is_owners = ownership::was_made_for(&part.tags, owner);
    let is_misplaced = names::location(&part.location) != *arm.location;
    // An address goes only after its interface.
    if is_misplaced
        && kind == Kind::Address
        && part.holder().is_some()
        && let Some(step) =
            operations::delete(arm, Kind::Interface, &names::interface(machine)).await?
    {
        return Ok(Some(step));
    }
    // A disk cannot be made anew in place, and an earlier Machine's holds that one's data.
    let is_spoilt = kind == Kind::Disk && (part.is("Failed") || is_owners == Some(false));
    match kind {
        _ if is_misplaced || is_spoilt => match operations::delete(arm, kind, name).await? {
            None => put(order, kind, name, Some("*")).await,
            step => Ok(step),
        },
        _ if part.is("Failed")
            || (kind != Kind::Disk && is_owners != Some(true))
            || (kind == Kind::Interface && is_outdated(order, name, &part)?) =>
        {
            put(order, kind, name, None)
                .await
                .map_err(|it| it.recast(AlreadyUsed, Busy))
        }
        _ => {
            arm.memory()
                .note(kind, name, Some(order.launch.token), Some(part));
            Ok(None)
        }
    }
}

/// Whether an interface was made before its spec was edited.
fn is_outdated(order: &Order<'_>, name: &str, interface: &Resource) -> CloudResult<bool> {
    let body = order.interface(name, address(order).as_ref())?;
    let wanted = Resource::deserialize(with(body, json!({ "name": name })));
    Ok(!wanted.is_ok_and(|it| interface.is_set_up_like(&it)))
}

async fn put(order: &Order<'_>, kind: Kind, name: &Text, if_none_match: Option<&str>) -> Step {
    let (arm, token) = (order.arm, order.launch.token);
    let disk = order
        .spec
        .data_disks
        .iter()
        .find(|it| order.disk_name(&it.suffix) == *name);
    let body = match disk.and_then(|it| Some((it, it.image.as_ref()?))) {
        Some((disk, image)) => {
            arm.memory().named(order.machine()).disks.push(name.clone());
            order.disk(disk, image)
        }
        None if kind == Kind::Address => order.address(name),
        None => order.interface(name, address(order).as_ref())?,
    };
    arm.memory().forget(kind, name);
    arm.memory().note(kind, name, None, None);
    let request = arm
        .request(kind.calls().put, arm.url_of(kind, name)?)
        .header("if-none-match", if_none_match);
    let answer = request.body(&body).send::<Option<Resource>>().await;
    let answer = answer.map_err(|error| match error.class {
        AlreadyUsed => error,
        _ => refused(arm, kind, name, error),
    })?;
    let made = answer.body.clone();
    let step = operations::begin(arm, kind, name, Goal::Made(token), answer);
    arm.memory()
        .note(kind, name, step.is_none().then_some(token), made);
    Ok(step)
}

/// Accepts the terms for the subscription, as Gardener's controller does.
async fn accept(order: &Order<'_>, plan: &Plan, agreed: &Agreed) -> CloudResult<()> {
    let (arm, mut agreed) = (order.arm, agreed.lock().await);
    if agreed.contains(plan) {
        return Ok(());
    }
    let offers = "providers/Microsoft.MarketplaceOrdering/offerTypes/virtualmachine/publishers";
    let path = arm.path(&[
        offers,
        &plan.publisher,
        "offers",
        &plan.product,
        "plans",
        &plan.name,
        "agreements/current",
    ])?;
    let url = arm.url(&path, ["2021-01-01"; 2]);
    let mut terms: Value = arm.request("agreements.get", url.clone()).read().await?;
    if let Some(Value::Object(properties)) = terms.get_mut("properties")
        && properties.insert("accepted".into(), true.into()) != Some(true.into())
    {
        arm.request("agreements.put", url)
            .body(&terms)
            .read::<Value>()
            .await?;
    }
    agreed.insert(plan.clone());
    Ok(())
}
