//! `virtualMachines.put`, which creates or updates: what is refused at once, and what fails only in
//! the operation.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::catalog::{self, Size};
use super::checks;
use super::defaults::{ARM_IMAGE, OFFER_WITH_PLAN, vm_at};
use super::id::{Id, Kind};
use super::operations::Course;
use super::options::{Options, has};
use super::request::{Answer, ApiCall, Reply, busy, part, require, text, valid};
use super::resource::Provisioning;
use super::state::State;
use super::view::{self, Attachment};
use crate::sim::simulator::{Key, Refusal, Store, Vm, VmState};

const FIXED: [&str; 8] = [
    "/zones",
    "/properties/osProfile/customData",
    "/properties/osProfile/computerName",
    "/properties/osProfile/adminUsername",
    "/properties/osProfile/linuxConfiguration/ssh/publicKeys",
    "/properties/storageProfile/imageReference",
    "/properties/storageProfile/osDisk/name",
    "/properties/availabilitySet/id",
];

pub fn put(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let old = store.get(&call.id.key()).cloned();
    let must_be_new = call.header("if-none-match") == "*" && !state.options.ignore_if_none_match;
    let message = "The resource exists, and the request has 'If-None-Match: *'.";
    require(
        old.is_none() || !must_be_new,
        412,
        "PreconditionFailed",
        message,
    )?;
    let mut vm = asked_for(state, call)?;
    if let Some(old) = &old {
        check_change(old, &vm)?;
        vm.serial = old.serial;
    }
    check_attachments(state, &vm)?;
    let failure = match &old {
        Some(old) if old.state != VmState::Failed => return update(state, store, call, vm),
        _ => shortage(&state.options, &vm),
    };
    let refusal = old
        .is_none()
        .then(|| admit(&state.options, store, &vm).err())
        .flatten();
    // A VM fails at the end of the first half of its boot, in which it is given a host.
    let lasts = store.timing().boot / if failure.is_some() { 2 } else { 1 };
    let fails_in = match &refusal {
        Some(_) => Some(Duration::ZERO),
        None => failure.as_ref().map(|_| lasts),
    };
    reserve_interfaces(state, &vm, fails_in);
    refusal.map_or(Ok(()), Err)?;
    take_addresses(state, &mut vm);
    vm.fault = failure
        .as_ref()
        .map(|it| format!("{}: {}", it.code, it.message));
    let status = if old.is_some() { 200 } else { 201 };
    let reply = Reply::new(status, &view::model(&vm, &call.id));
    match old {
        // A VM that has failed is tried again.
        Some(Vm { id, created, .. }) => {
            store.edit(&id, |it| *it = Vm { created, ..vm });
            store.set_state(&id, VmState::Pending);
        }
        None => store.create(vm),
    }
    let location = &call.location();
    state.begin(
        call,
        Course {
            location,
            lasts,
            failure,
        },
        reply,
    )
}

/// Gives an existing VM the tags, size and body of `new`.
pub fn update(state: &mut State, store: &mut Store, call: &ApiCall, new: Vm) -> Answer {
    store.edit(&new.id, |vm| {
        (vm.tags, vm.instance_type, vm.parameters) = (new.tags, new.instance_type, new.parameters);
    });
    let shown = store.get(&new.id).map(|vm| view::model(vm, &call.id));
    let course = Course {
        location: &new.region,
        lasts: Duration::ZERO,
        failure: None,
    };
    state.begin(call, course, Reply::new(200, &shown))
}

fn asked_for(state: &State, call: &ApiCall) -> Result<Vm, Refusal> {
    let (body, location) = (call.body(), call.location());
    checks::name(&call.id.name, 64)?;
    catalog::check_location(&location)?;
    checks::links(part(body, "/properties"))?;
    checks::vm(body, call.parameter("api-version"))?;
    let (zone, name) = (
        text(body, "/zones/0"),
        text(body, "/properties/hardwareProfile/vmSize"),
    );
    let message = format!("The zone '{zone}' is not supported in location '{location}'.");
    let has_zone = zone.is_empty() || catalog::zones(&location).contains(&zone);
    require(has_zone, 400, "AvailabilityZoneNotSupported", &message)?;
    let message = format!("The value {name} provided for the VM size is not valid.");
    let size = Size::named(name).ok_or_else(|| Refusal::new(400, "InvalidParameter", message))?;
    check_image(state, call, size)?;
    if let Some(set) = body
        .pointer("/properties/availabilitySet/id")
        .and_then(Value::as_str)
    {
        let found = Id::parse(set).and_then(|id| state.inventory.get(&id));
        require(
            found.is_some(),
            404,
            "NotFound",
            &format!("Availability Set '{set}' cannot be found."),
        )?;
    }
    Ok(Vm {
        host_name: text(body, "/properties/osProfile/computerName").to_lowercase(),
        zone: zone.into(),
        instance_type: name.into(),
        tags: checks::tags(body)?,
        parameters: Arc::new(body.clone()),
        ..vm_at(&call.id, &location)
    })
}

/// The name of the image or offer in a reference, if it exists.
pub fn find_image<'a>(options: &Options, reference: &'a Value) -> Result<&'a str, Refusal> {
    let fields = [
        "/offer",
        "/id",
        "/sharedGalleryImageId",
        "/communityGalleryImageId",
    ];
    let given = fields.map(|field| (field, text(reference, field)));
    let given = Vec::from_iter(given.into_iter().filter(|(_, it)| !it.is_empty()));
    valid(given.len() == 1, "imageReference")?;
    let (field, image) = given.first().copied().unwrap_or_default();
    let is_whole = ["/publisher", "/sku", "/version"].map(|it| !text(reference, it).is_empty());
    valid(is_whole == [field == "/offer"; 3], "imageReference")?;
    let code = match field {
        "/offer" => "PlatformImageNotFound",
        _ => "GalleryImageNotFound",
    };
    let known = image.split('/').find(|it| has(&options.images, it));
    known.ok_or_else(|| Refusal::new(404, code, format!("The image '{image}' is not available.")))
}

fn check_image(state: &State, call: &ApiCall, size: Size) -> Result<(), Refusal> {
    let reference = part(call.body(), "/properties/storageProfile/imageReference");
    let image = find_image(&state.options, reference)?;
    let is_arm = image == ARM_IMAGE || text(reference, "/sku").ends_with("-arm");
    let message = "The VM size cannot boot an image of this CPU architecture.";
    require(is_arm == size.is_arm(), 400, "BadRequest", message)?;
    let plan = ["/plan/publisher", "/plan/product", "/plan/name"].map(|it| text(call.body(), it));
    let needed = match text(reference, "/offer") {
        OFFER_WITH_PLAN => ["/publisher", "/offer", "/sku"].map(|it| text(reference, it)),
        _ => [""; 3],
    };
    let message = "The plan in the request is not that of the Marketplace image.";
    require(plan == needed, 400, "VMMarketplaceInvalidInput", message)?;
    let key = catalog::agreement_key(&call.subscription, plan);
    let is_agreed = plan == [""; 3] || state.agreements.contains(&key);
    let message = "You have not accepted the legal terms on this subscription for this plan.";
    require(
        is_agreed,
        400,
        "MarketplacePurchaseEligibilityFailed",
        message,
    )
}

pub fn check_change(old: &Vm, new: &Vm) -> Result<(), Refusal> {
    let message = format!(
        "The resource '{}' already exists in location '{}'.",
        old.name, old.region
    );
    require(
        old.region == new.region,
        409,
        "InvalidResourceLocation",
        &message,
    )?;
    let message = "The operation is not allowed on the VM since it is marked for deletion.";
    require(
        old.state != VmState::Deleting,
        409,
        "OperationNotAllowed",
        message,
    )?;
    FIXED.into_iter().try_for_each(|field| {
        let (was, is) = (part(&old.parameters, field), part(&new.parameters, field));
        let name = field
            .trim_start_matches("/properties")
            .trim_start_matches('/')
            .replace('/', ".");
        let message = format!("Changing property '{name}' is not allowed.");
        require(
            is.is_null() || was == is,
            409,
            "PropertyChangeNotAllowed",
            &message,
        )
    })
}

pub fn check_attachments(state: &State, vm: &Vm) -> Result<(), Refusal> {
    for Attachment { id, sent, .. } in view::attachments(vm) {
        let is_made = id.kind == Kind::Disk && text(sent, "/createOption") != "Attach";
        let Some(found) = state.inventory.get(&id) else {
            require(
                is_made,
                404,
                "NotFound",
                &format!("Resource {id} not found."),
            )?;
            checks::name(&id.name, 80)?;
            continue;
        };
        if found.holder.as_ref().is_some_and(|it| it.key() == vm.id) {
            continue;
        }
        let message = format!(
            "Disk {} already exists. Only CreateOption.Attach is supported.",
            id.name
        );
        require(!is_made, 409, "ConflictingUserInput", &message)?;
        let (status, code) = match id.kind {
            Kind::Interface => (400, "NicInUse"),
            _ => (409, "OperationNotAllowed"),
        };
        require(
            found.holder.is_none(),
            status,
            code,
            &format!("{id} is used by another VM."),
        )?;
        let message = format!("Resource {id} is in another location, or has failed.");
        let is_usable = found.location == vm.region && found.state != Provisioning::Failed;
        require(is_usable, 400, "InvalidResourceReference", &message)?;
        if found.state != Provisioning::Succeeded {
            return Err(busy(&id));
        }
        let is_fast = part(&found.body, "/properties/enableAcceleratedNetworking") == true;
        let fits =
            !is_fast || Size::named(&vm.instance_type).is_some_and(Size::accelerates_networking);
        let message = "The VM size is not compatible with Accelerated Networking.";
        require(
            fits,
            400,
            "VMSizeIsNotPermittedToEnableAcceleratedNetworking",
            message,
        )?;
    }
    Ok(())
}

fn admit(options: &Options, store: &Store, vm: &Vm) -> Result<(), Refusal> {
    let (size, location) = (&vm.instance_type, &vm.region);
    let message = format!(
        "The requested VM size {size} is currently not available in location '{location}'."
    );
    require(
        !has(&options.restricted, size),
        409,
        "SkuNotAvailable",
        &message,
    )?;
    let place = [Key::Account(&vm.account), Key::Region(location)];
    let has_room = options
        .quota
        .is_none_or(|most| store.find(&place, 0).count() < most);
    let message = format!(
        "Operation could not be completed as it results in exceeding approved Total Regional Cores quota. Location: {location}."
    );
    require(has_room, 409, "OperationNotAllowed", &message)
}

fn shortage(options: &Options, vm: &Vm) -> Option<Refusal> {
    let is_out = |it| has(&options.sold_out, it);
    let (code, place) = match vm.zone.as_str() {
        "" => ("AllocationFailed", "region"),
        _ => ("ZonalAllocationFailed", "zone"),
    };
    let message = format!(
        "Allocation failed. We do not have sufficient capacity for the requested VM size in this {place}."
    );
    (options.all_sold_out || is_out(&vm.zone) || is_out(&vm.instance_type))
        .then(|| Refusal::new(409, code, message))
}

/// A create that succeeds ends the reservation of an earlier one.
fn reserve_interfaces(state: &mut State, vm: &Vm, fails_in: Option<Duration>) {
    let now = Instant::now();
    let until = fails_in.map(|it| now + it + state.options.reservation);
    for held in view::attachments(vm)
        .iter()
        .filter(|it| it.id.kind == Kind::Interface)
    {
        state
            .inventory
            .edit(Some(now), &held.id, |it| it.reserved_until = until);
    }
}

fn take_addresses(state: &State, vm: &mut Vm) {
    let first = view::attachments(vm).into_iter().next();
    if let Some(interface) = first.and_then(|it| state.inventory.get(&it.id)) {
        let mut addresses = interface.addresses().into_iter();
        vm.public_ip = addresses.find_map(|(id, _)| Some(state.inventory.get(&id)?.ip));
        vm.ip = interface.ip;
    }
}
