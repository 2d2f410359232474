//! Reads of the catalog from Nova and Glance.

use serde_json::{Value, json};

use super::catalog::{Flavor, by_id};
use super::defaults::USER_ID;
use super::request::{Answer, ApiCall, fault, reply, require, set};
use super::state::State;
use super::table::fits;
use crate::sim::objects::text;
use crate::sim::simulator::{Refusal, Store};

/// Unless the caller asks for more.
const GLANCE_PAGE: usize = 25;

pub fn links(call: &ApiCall, collection: &str, id: &str) -> Value {
    json!([
        { "rel": "self", "href": format!("{}/v2.1/{collection}/{id}", call.root) },
        { "rel": "bookmark", "href": format!("{}/{collection}/{id}", call.root) },
    ])
}

/// There is no filter by name.
pub fn list_flavors(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let limit = call.limit(state.options.page_size)?;
    let is_detailed = call.path().ends_with("/detail");
    let flavors = state.options.catalog.flavors.iter();
    let all = Vec::from_iter(flavors.map(|it| show_flavor(it, call, is_detailed)));
    let page = Vec::from_iter(after_marker(&all, call)?.take(limit));
    let last = page.get(limit - 1).map(|it| text(it, "/id"));
    call.page("flavors", &page, last)
}

pub fn get_flavor(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let shown = show_flavor(flavor(state, call)?, call, true);
    reply(200, json!({ "flavor": shown }))
}

pub fn get_extra_specs(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    reply(
        200,
        json!({ "extra_specs": flavor(state, call)?.extra_specs }),
    )
}

fn flavor<'a>(state: &'a State, call: &ApiCall) -> Result<&'a Flavor, Refusal> {
    let found = state.options.catalog.flavor(call.id());
    found.ok_or_else(|| fault(404, format!("Flavor {} could not be found.", call.id())))
}

fn show_flavor(flavor: &Flavor, call: &ApiCall, is_detailed: bool) -> Value {
    let links = links(call, "flavors", &flavor.id);
    let mut shown = json!({ "id": flavor.id, "name": flavor.name, "links": links });
    if call.version >= 55 {
        set(&mut shown, json!({ "description": null }));
    }
    if is_detailed {
        let swap = if call.version >= 75 {
            json!(0)
        } else {
            json!("")
        };
        let details = json!({
            "vcpus": flavor.vcpus, "ram": flavor.ram_mib, "disk": flavor.disk_gib, "swap": swap,
            "OS-FLV-EXT-DATA:ephemeral": flavor.ephemeral_gib, "OS-FLV-DISABLED:disabled": false,
            "os-flavor-access:is_public": true, "rxtx_factor": 1.0,
        });
        set(&mut shown, details);
    }
    if is_detailed && call.version >= 61 {
        set(&mut shown, json!({ "extra_specs": flavor.extra_specs }));
    }
    shown
}

pub fn list_zones(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    require(!call.path().ends_with("/detail"), || {
        let rule = "os_compute_api:os-availability-zone:detail";
        fault(403, format!("Policy doesn't allow {rule} to be performed."))
    })?;
    let show =
        |name| json!({ "zoneName": name, "zoneState": { "available": true }, "hosts": null });
    let zones = Value::from_iter(state.options.catalog.zones.iter().map(show));
    reply(200, json!({ "availabilityZoneInfo": zones }))
}

pub fn get_keypair(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let name = call.id();
    require(
        state.options.catalog.key_names.iter().any(|it| it == name),
        || fault(404, format!("Keypair {name} not found for user {USER_ID}")),
    )?;
    let keypair = json!({
        "id": 1, "name": name, "type": "ssh", "user_id": USER_ID,
        "public_key": "ssh-ed25519 simulated", "fingerprint": "00:00",
        "created_at": "2020-01-01T00:00:00.000000", "updated_at": null,
        "deleted": false, "deleted_at": null,
    });
    reply(200, json!({ "keypair": keypair }))
}

/// Glance's link to the next page has no host, and lacks any prefix of the service's URL.
pub fn list_images(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let most = call.value("limit").map_or(GLANCE_PAGE, |_| usize::MAX);
    let limit = call.limit(state.options.page_size.min(most))?;
    let rest = after_marker(&state.options.catalog.images, call)?;
    let has = |image: &Value, field: &str| {
        let held = image.get(field).and_then(Value::as_str);
        call.value(field)
            .is_none_or(|wanted| match wanted.strip_prefix("in:") {
                Some(list) => list.split(',').any(|it| Some(it.trim_matches('"')) == held),
                None => Some(wanted) == held,
            })
    };
    let is_wanted =
        |it: &&Value| has(it, "name") && has(it, "id") && fits(it, call, &["status", "owner"]);
    let page = Vec::from_iter(rest.filter(is_wanted).take(limit));
    let mut shown =
        json!({ "images": page, "first": "/v2/images", "schema": "/v2/schemas/images" });
    if let Some(last) = page.get(limit - 1) {
        let next = format!("/v2/images?{}", call.query_after(text(last, "/id")));
        set(&mut shown, json!({ "next": next }));
    }
    reply(200, shown)
}

pub fn get_image(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let image = by_id(&state.options.catalog.images, call.id());
    let missing = || fault(404, format!("No image found with ID {}", call.id()));
    reply(200, image.ok_or_else(missing)?.clone())
}

pub fn after_marker<'a>(
    all: &'a [Value],
    call: &ApiCall,
) -> Result<impl Iterator<Item = &'a Value> + use<'a>, Refusal> {
    let mut rest = all.iter();
    if let Some(marker) = call.value("marker") {
        let found = rest.find(|it| text(it, "/id") == marker);
        found.ok_or_else(|| fault(400, format!("marker [{marker}] not found")))?;
    }
    Ok(rest)
}
