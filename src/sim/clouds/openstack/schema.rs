//! Nova's checks of a body's form. As the real ones do, their messages quote the value at fault,
//! which may be the whole server with its user data.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use serde_json::Value;
use uuid::Uuid;

use super::request::{fault, items, require};
use crate::sim::objects::{part, text};
use crate::sim::simulator::Refusal;

type Checked = Result<(), Refusal>;

pub const MOST_TAGS: usize = 50;

/// Fields, and the microversion from which each is known.
const SERVER: &[(&str, u32)] = &[
    (
        "name imageRef flavorRef adminPass metadata networks OS-DCF:diskConfig accessIPv4",
        1,
    ),
    (
        "accessIPv6 availability_zone block_device_mapping_v2 config_drive key_name user_data",
        1,
    ),
    (
        "min_count max_count return_reservation_id security_groups",
        1,
    ),
    ("description", 19),
    ("tags", 52),
    ("trusted_image_certificates", 63),
    ("hostname", 90),
];
const DEVICE: &[(&str, u32)] = &[
    (
        "source_type destination_type uuid boot_index volume_size delete_on_termination",
        1,
    ),
    ("device_name device_type disk_bus guest_format no_device", 1),
    ("tag", 42),
    ("volume_type", 67),
];
const NETWORK: &[(&str, u32)] = &[("uuid port fixed_ip", 1), ("tag", 42)];

pub fn invalid(field: &str, value: &Value, why: &str) -> Refusal {
    let value = value
        .as_str()
        .map_or_else(|| value.to_string(), String::from);
    let start = "Invalid input for field/attribute";
    fault(400, format!("{start} {field}. Value: {value}. {why}"))
}

pub fn only(field: &str, object: &Value, known: &[&str]) -> Checked {
    let fields = object.as_object();
    let fields = fields.ok_or_else(|| invalid(field, object, "It is not of type 'object'"))?;
    let Some(key) = fields.keys().find(|key| !known.contains(&key.as_str())) else {
        return Ok(());
    };
    let why = format!("Additional properties are not allowed ('{key}' was unexpected)");
    Err(invalid(field, object, &why))
}

fn known_in(table: &[(&'static str, u32)], version: u32) -> Vec<&'static str> {
    let rows = table.iter().filter(|(_, since)| *since <= version);
    rows.flat_map(|(names, _)| names.split(' ')).collect()
}

fn string<'a>(
    field: &str,
    value: &'a Value,
    least: usize,
    most: usize,
) -> Result<&'a str, Refusal> {
    let why = match value.as_str() {
        None => "is not of type 'string'",
        Some(given) if given.len() < least => "should be non-empty",
        Some(given) if given.chars().count() > most => "is too long",
        Some(given) => return Ok(given),
    };
    Err(invalid(field, value, &format!("{value} {why}")))
}

pub fn name(field: &str, value: &Value) -> Checked {
    let given = string(field, value, 1, 255)?;
    require(given.trim() == given, || {
        fault(400, "An invalid 'name' value was provided.")
    })
}

fn uuid(field: &str, value: &Value) -> Checked {
    let is_uuid = value.as_str().is_some_and(|it| Uuid::try_parse(it).is_ok());
    require(is_uuid, || {
        invalid(
            field,
            value,
            "It is not valid under any of the given schemas",
        )
    })
}

pub fn tags(tags: &Value) -> Checked {
    let all = tags.as_array().filter(|all| all.len() <= MOST_TAGS);
    let all = all.ok_or_else(|| invalid("tags", tags, "It is too long, or not of type 'array'"))?;
    all.iter().enumerate().try_for_each(|(position, tag)| {
        let field = position.to_string();
        require(!string(&field, tag, 1, 60)?.contains(['/', ',']), || {
            invalid(&field, tag, &format!("{tag} does not match '^[^,/]*$'"))
        })
    })
}

pub fn metadata(metadata: &Value) -> Checked {
    let all = metadata.as_object();
    let all = all.ok_or_else(|| invalid("metadata", metadata, "It is not of type 'object'"))?;
    for (key, value) in all {
        let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_:. ".contains(it);
        require(
            (1..=255).contains(&key.len()) && key.chars().all(is_allowed),
            || {
                let why = "does not match any of the regexes: '^[a-zA-Z0-9-_:. ]{1,255}$'";
                invalid("metadata", metadata, &format!("'{key}' {why}"))
            },
        )?;
        string(key, value, 0, 255)?;
    }
    metadata_count(all.len())
}

pub fn metadata_count(count: usize) -> Checked {
    require(count <= 128, || {
        fault(403, "Maximum number of metadata items exceeds 128")
    })
}

pub fn create(body: &Value, version: u32) -> Checked {
    only(
        "body",
        body,
        &["server", "os:scheduler_hints", "OS-SCH-HNT:scheduler_hints"],
    )?;
    let server = part(body, "/server");
    only("server", server, &known_in(SERVER, version))?;
    let required = ["name", "flavorRef"].into_iter();
    for key in required.chain((version >= 37).then_some("networks")) {
        let lacks = || invalid("server", server, &format!("'{key}' is a required property"));
        require(server.get(key).is_some(), lacks)?;
    }
    let mut fields = server.as_object().into_iter().flatten();
    fields.try_for_each(|(key, value)| field(key, value, version))
}

fn field(key: &str, value: &Value, version: u32) -> Checked {
    let mut members = items(value, "").iter();
    match key {
        "name" | "key_name" | "availability_zone" => name(key, value),
        "imageRef" if value == "" => Ok(()),
        "imageRef" => uuid(key, value),
        "tags" => tags(value),
        "metadata" => metadata(value),
        "user_data" => require(
            STANDARD.decode(string(key, value, 0, 65535)?).is_ok(),
            || invalid(key, value, &format!("{value} is not a 'base64'")),
        ),
        "networks" if version >= 37 && (value == "auto" || value == "none") => Ok(()),
        "networks" | "security_groups" | "block_device_mapping_v2" if !value.is_array() => {
            Err(invalid(key, value, "It is not of type 'array'"))
        }
        "networks" => {
            let ports = items(value, "").iter().map(|it| text(it, "/port"));
            require(ports.filter(|it| !it.is_empty()).all_unique(), || {
                fault(
                    400,
                    "A port was specified twice: you cannot attach a port multiple times.",
                )
            })?;
            members.try_for_each(|it| {
                only(key, it, &known_in(NETWORK, version))?;
                let port = it.get("port").filter(|port| !port.is_null());
                uuid(key, port.unwrap_or(part(it, "/uuid")))
            })
        }
        "security_groups" => members.try_for_each(|it| {
            only(key, it, &["name"])?;
            name("name", part(it, "/name"))
        }),
        "block_device_mapping_v2" => members.enumerate().try_for_each(|(position, it)| {
            only(&position.to_string(), it, &known_in(DEVICE, version))?;
            (it.get("tag")).map_or(Ok(()), |tag| tags(&Value::Array(vec![tag.clone()])))
        }),
        "config_drive" => require(value.is_boolean() || value.is_string(), || {
            invalid(key, value, "It is not of type 'boolean', 'string'")
        }),
        _ => Ok(()),
    }
}
