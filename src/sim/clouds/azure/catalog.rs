//! What calls can only read or accept: groups, locations, sizes, images and their terms.

use serde_json::{Value, json};

use super::defaults::*;
use super::options::has;
use super::paging;
use super::request::{Answer, ApiCall, Reply, part, require, tidy, valid};
use super::state::State;
use crate::sim::simulator::{Refusal, Store};

const LOCATIONS: [&str; 4] = [LOCATION, OTHER_LOCATION, LOCATION_WITHOUT_ZONES, "eastus"];
/// Of every marketplace offer. They are listed as text sorts, so the last is not the latest.
const VERSIONS: [&str; 3] = ["1000.0.0", "184.0.0", "27.1.0"];

#[derive(Clone, Copy)]
pub struct Size {
    name: &'static str,
    cpus: u32,
    memory_gb: u32,
    gpus: u32,
}

const fn size(name: &'static str, cpus: u32, memory_gb: u32, gpus: u32) -> Size {
    Size {
        name,
        cpus,
        memory_gb,
        gpus,
    }
}

const SIZES: [Size; 9] = [
    size("Standard_B2s", 2, 4, 0),
    size("Standard_D2s_v3", 2, 8, 0),
    size(SIZE, 4, 16, 0),
    size("Standard_D4s_v5", 4, 16, 0),
    size("Standard_D4ps_v5", 4, 16, 0),
    size("Standard_D8s_v3", 8, 32, 0),
    size("Standard_DC4as_v5", 4, 16, 0),
    size("Standard_DS2_v2", 2, 7, 0),
    size("Standard_NC4as_T4_v3", 4, 28, 1),
];

impl Size {
    pub fn named(name: &str) -> Option<Self> {
        SIZES
            .into_iter()
            .find(|it| it.name.eq_ignore_ascii_case(name))
    }

    pub fn is_arm(self) -> bool {
        self.name.contains("ps_")
    }

    pub fn accelerates_networking(self) -> bool {
        !self.name.starts_with("Standard_B")
    }

    fn show(self, location: &str, is_restricted: bool) -> Value {
        let accelerates = if self.accelerates_networking() {
            "True"
        } else {
            "False"
        };
        let capabilities = [
            ("vCPUs", self.cpus.to_string()),
            ("MemoryGB", self.memory_gb.to_string()),
            (
                "CpuArchitectureType",
                if self.is_arm() { "Arm64" } else { "x64" }.into(),
            ),
            ("AcceleratedNetworkingEnabled", accelerates.into()),
        ];
        let gpus = (self.gpus > 0).then(|| ("GPUs", self.gpus.to_string()));
        let capabilities = capabilities.into_iter().chain(gpus);
        let restriction = json!({
            "type": "Location",
            "values": [location],
            "restrictionInfo": { "locations": [location] },
            "reasonCode": "NotAvailableForSubscription",
        });
        json!({
            "resourceType": "virtualMachines",
            "name": self.name,
            "tier": "Standard",
            "size": self.name.trim_start_matches("Standard_"),
            "locations": [location],
            "locationInfo": [{ "location": location, "zones": zones(location) }],
            "capabilities": Value::from_iter(capabilities.map(capability)),
            "restrictions": Vec::from_iter(is_restricted.then_some(restriction)),
        })
    }
}

fn capability((name, value): (&str, String)) -> Value {
    json!({ "name": name, "value": value })
}

pub fn zones(location: &str) -> &'static [&'static str] {
    match location {
        LOCATION_WITHOUT_ZONES => &[],
        _ => &["2", "3", "1"],
    }
}

pub fn check_location(location: &str) -> Result<(), Refusal> {
    let message = "The location property is required for this definition.";
    require(!location.is_empty(), 400, "LocationRequired", message)?;
    let message =
        format!("The provided location '{location}' is not available for this resource type.");
    require(
        LOCATIONS.contains(&location),
        400,
        "LocationNotAvailableForResourceType",
        &message,
    )
}

pub fn group(_: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let group = json!({
        "id": call.parameter("path"),
        "name": call.group,
        "type": "Microsoft.Resources/resourceGroups",
        "location": LOCATION,
        "properties": { "provisioningState": "Succeeded" },
    });
    Ok(Reply::new(200, &group))
}

/// Sizes are listed among the SKUs of other types. A filter that it cannot read is ignored.
pub fn skus(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let filter = call.parameter("$filter").to_lowercase();
    let wanted = filter
        .strip_prefix("location eq ")
        .map(|it| it.trim_matches('\''));
    let is_wanted = |location: &&str| wanted.is_none_or(|it| it == *location);
    let all = LOCATIONS
        .into_iter()
        .filter(is_wanted)
        .flat_map(|location| {
            let aligned = json!({
                "resourceType": "availabilitySets",
                "name": "Aligned",
                "locations": [location],
                "capabilities": [capability(("MaximumPlatformFaultDomainCount", "2".into()))],
            });
            let sizes = SIZES.map(|it| it.show(location, has(&state.options.restricted, it.name)));
            [aligned].into_iter().chain(sizes)
        });
    let given = paging::cursor(call).parse().unwrap_or(0);
    let rest = (1..)
        .map(|count: usize| count.to_string())
        .zip(all)
        .skip(given);
    Ok(paging::page(&state.options, call, rest, Some))
}

fn check_offer(state: &State, offer: &str) -> Result<(), Refusal> {
    let message = format!("Artifact: VMImage was not found for offer '{offer}'.");
    require(has(&state.options.images, offer), 404, "NotFound", &message)
}

pub fn images(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_offer(state, call.after("offers"))?;
    let (path, location) = (call.parameter("path"), call.after("locations"));
    let each = |it| json!({ "id": format!("{path}/{it}"), "name": it, "location": location });
    let mut all = Vec::from(VERSIONS.map(each));
    if call.parameter("$orderby") == "name desc" {
        all.reverse();
    }
    all.truncate(call.parameter("$top").parse().unwrap_or(usize::MAX));
    Ok(Reply::new(200, &all))
}

/// `latest` is a version only in a VM's body.
pub fn image(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let (offer, version) = (call.after("offers"), call.after("versions"));
    check_offer(state, offer)?;
    let is_number = version.split('.').all(|it| it.parse::<u32>().is_ok());
    valid(is_number, "version")?;
    let plan = json!({ "publisher": call.after("publishers"), "product": offer, "name": call.after("skus") });
    let image = json!({
        "id": call.parameter("path"),
        "name": version,
        "location": call.after("locations"),
        "properties": {
            "plan": (offer == OFFER_WITH_PLAN).then_some(plan),
            "osDiskImage": { "operatingSystem": "Linux" },
            "hyperVGeneration": "V2",
            "architecture": if offer == ARM_IMAGE { "Arm64" } else { "x64" },
        },
    });
    Ok(Reply::new(200, &tidy(image)))
}

/// What accepted terms are stored under. A plan is a publisher, an offer and a name.
pub fn agreement_key(subscription: &str, plan: [&str; 3]) -> String {
    format!("{subscription}/{}", plan.join("/")).to_lowercase()
}

/// Terms are accepted by sending back what was read, with `accepted` set.
pub fn agreement(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    const SIGNATURE: &str = "SIMULATEDSIGNATURE";
    let plan @ [publisher, offer, name] =
        ["publishers", "offers", "plans"].map(|it| call.after(it));
    require(
        offer == OFFER_WITH_PLAN,
        400,
        "BadRequest",
        "The offer has no terms.",
    )?;
    let key = agreement_key(&call.subscription, plan);
    if call.action == "agreements.put" {
        let is_signed = part(call.body(), "/properties/signature") == SIGNATURE;
        require(
            is_signed,
            400,
            "BadRequest",
            "The terms' signature is not valid.",
        )?;
        match part(call.body(), "/properties/accepted") == true {
            true => state.agreements.insert(key.clone()),
            false => state.agreements.remove(&key),
        };
    }
    let terms = json!({
        "id": call.parameter("path"),
        "name": name,
        "type": "Microsoft.MarketplaceOrdering/offertypes",
        "properties": {
            "publisher": publisher,
            "product": offer,
            "plan": name,
            "licenseTextLink": "https://cloud.invalid/license",
            "retrieveDatetime": crate::system::now(),
            "signature": SIGNATURE,
            "accepted": state.agreements.contains(&key),
        },
    });
    Ok(Reply::new(200, &terms))
}
