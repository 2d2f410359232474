//! What is looked up once for all the Machines that share a spec. It changes nothing.

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::catalog::Service;
use super::client::Api;
use super::wire::Named;
use super::{new_ports, paging};
use crate::cloud::errors::{invalid, optional};
use crate::model::{Action, Capacity, CloudError, CloudResult, Text};
use crate::providers::openstack::spec::{self, Filter, Image, Port, PortTags, Spec};

pub async fn spec(api: &Api<'_>, stated: &Spec) -> CloudResult<Spec> {
    let mut spec = stated.clone();
    spec.resolved.flavor_id = flavor(api, &spec.flavor).await?.id;
    spec.image.id = image(api, &spec.image).await?;
    check_zone(api, spec::zone_of(&spec.zone)).await?;
    check_key(api, &spec.key_name).await?;
    server_group(api, &mut spec).await?;
    for network in &mut spec.networks {
        network.filter = Filter::by_id(&one(api, NETWORKS, &network.filter).await?.id);
    }
    for port in &mut spec.ports {
        self::port(api, port).await?;
    }
    if !spec.ports.is_empty() {
        spec.resolved.port_tags = check_extensions(api, &spec).await?;
    }
    if !spec.floating_ip.is_empty() {
        new_ports::floating_ip(api, &spec.floating_ip).await?;
    }
    if spec.all_disks().any(|it| it.0.volume.is_some()) {
        api.session.catalog.url(Service::Volume, None)?;
    }
    Ok(spec)
}

pub async fn capacity(api: &Api<'_>, name: &str) -> CloudResult<Capacity> {
    let Named { vcpus, ram, .. } = flavor(api, name).await?;
    Ok(Capacity {
        cpus: vcpus.unwrap_or_default(),
        memory_mib: ram.unwrap_or_default(),
        gpus: 0,
        architecture: None,
    })
}

fn missing(what: impl std::fmt::Display) -> CloudError {
    let message = format!("the project has no {what}; correct the spec, or create it");
    invalid("NotFound", message)
}

fn at_most_one(found: Vec<Named>, what: &str) -> CloudResult<Option<Named>> {
    let message =
        |count| format!("the project has {count} of {what}; name one alone, or rename the others");
    let count = found.len();
    (found.into_iter().at_most_one()).map_err(|_| invalid("Ambiguous", message(count)))
}

async fn flavor(api: &Api<'_>, name: &str) -> CloudResult<Named> {
    let mut all: Vec<Named> = paging::all(api, "flavors.list", &[]).await?;
    all.retain(|it| it.name == name);
    let what = format!("flavor {name:?}");
    at_most_one(all, &what)?.ok_or_else(|| CloudError {
        unavailable: true,
        ..missing(what)
    })
}

async fn image(api: &Api<'_>, Image { name, id }: &Image) -> CloudResult<Text> {
    let what = format!("image {:?}", if name.is_empty() { id } else { name });
    let mut found = None;
    if !name.is_empty() {
        let mut all: Vec<Named> = paging::all(api, "images.list", &[("name", name)]).await?;
        all.retain(|it| it.name == *name);
        found = at_most_one(all, &what)?.map(|it| it.id);
    }
    if found.is_none() && spec::is_id(id) {
        found = match api
            .request("images.get", &[id])?
            .read(|it| it.get("id"))
            .await
        {
            // Glance's refusals are not JSON of the usual form.
            Err(error) if error.code == "Http404" => None,
            other => optional(other)?,
        };
    }
    found.ok_or_else(|| missing(what))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Zone {
    zone_name: Text,
}

async fn check_zone(api: &Api<'_>, name: &str) -> CloudResult<()> {
    if name.is_empty() {
        return Ok(());
    }
    let list = api
        .request("zones.list", &[])?
        .field::<Vec<Zone>>("availabilityZoneInfo");
    match api.denials.if_permitted("zones.list", list).await? {
        Some(all) if all.iter().all(|it| it.zone_name != name) => {
            let names = all.iter().map(|it| &it.zone_name).take(20).join(", ");
            let message = format!("there is no availability zone {name:?}; use one of [{names}]");
            Err(invalid("NotFound", message))
        }
        _ => Ok(()),
    }
}

async fn check_key(api: &Api<'_>, name: &str) -> CloudResult<()> {
    if name.is_empty() {
        return Ok(());
    }
    let read = api
        .request("keypairs.get", &[name])?
        .field::<IgnoredAny>("keypair");
    let read = optional(api.denials.if_permitted("keypairs.get", read).await)?;
    let message = format!("the credentials' user has no key pair {name:?}; import it as that user");
    read.map(drop).ok_or_else(|| invalid("NotFound", message))
}

pub async fn server_group_named(api: &Api<'_>, name: &str) -> CloudResult<Option<Named>> {
    let request = api.request("serverGroups.list", &[])?;
    let mut all: Vec<Named> = request.field("server_groups").await?;
    all.retain(|it| it.name == name);
    at_most_one(all, &format!("server group {name:?}"))
}

/// Leaves the name only if there is no such group.
async fn server_group(api: &Api<'_>, spec: &mut Spec) -> CloudResult<()> {
    let (id, name) = (&spec.server_group_id, &spec.server_group_name);
    let found = match (id.is_empty(), name.is_empty()) {
        (true, true) => None,
        (true, false) => server_group_named(api, name).await?,
        (false, _) => {
            let read = api
                .request("serverGroups.get", &[id])?
                .field("server_group")
                .await;
            Some(optional(read)?.ok_or_else(|| missing(format!("server group {id:?}")))?)
        }
    };
    let Some(group) = found else { return Ok(()) };
    if !name.is_empty() && group.name != *name {
        let message = format!("server group {id} is not named {name:?}; remove serverGroupName");
        return Err(invalid("Ambiguous", message));
    }
    (spec.server_group_id, spec.server_group_name) = (group.id, Text::default());
    Ok(())
}

/// A Neutron list, and what its items are called.
pub type Kind = (Action, &'static str);

pub const NETWORKS: Kind = ("networks.list", "network");
const SUBNETS: Kind = ("subnets.list", "subnet");
const GROUPS: Kind = ("securityGroups.list", "security group");

fn describe((_, word): Kind, filter: &Filter) -> String {
    let terms = filter.0.iter().map(|(key, it)| format!(" {key}={it:?}"));
    format!("{word}{}", terms.format(""))
}

async fn matches(api: &Api<'_>, kind: Kind, filter: &Filter) -> CloudResult<Vec<Named>> {
    let query = Vec::from_iter(filter.0.iter().map(|(key, it)| (*key, it.as_str())));
    paging::all(api, kind.0, &query).await
}

async fn some(api: &Api<'_>, kind: Kind, filter: &Filter) -> CloudResult<Vec<Named>> {
    let found = matches(api, kind, filter).await?;
    match found.is_empty() {
        true => Err(missing(describe(kind, filter))),
        false => Ok(found),
    }
}

pub async fn one(api: &Api<'_>, kind: Kind, filter: &Filter) -> CloudResult<Named> {
    let what = describe(kind, filter);
    at_most_one(some(api, kind, filter).await?, &what)?.ok_or_else(|| missing(what))
}

/// Unless it states an ID or a project.
fn in_project(api: &Api<'_>, filter: &Filter) -> Filter {
    let mut filter = filter.clone();
    if filter.id().is_empty() {
        let project = api.session.project.clone();
        filter.0.entry("project_id").or_insert(project);
    }
    filter
}

/// The project's own, or else one that another project shares with it.
async fn exact_group(api: &Api<'_>, filter: &Filter) -> CloudResult<Named> {
    let mut found = matches(api, GROUPS, &in_project(api, filter)).await?;
    if found.is_empty() {
        found = some(api, GROUPS, filter).await?;
    }
    let message = format!(
        "the project sees {} of {}; put the ID of one in securityGroups, or rename the others",
        found.len(),
        describe(GROUPS, filter)
    );
    (found.into_iter().exactly_one()).map_err(|_| invalid("Ambiguous", message))
}

async fn port(api: &Api<'_>, port: &mut Port) -> CloudResult<()> {
    let mut subnets = Vec::from_iter(port.fixed_ips.iter_mut().flat_map(|it| &mut it.subnet));
    if let Some(first) = subnets.first().filter(|_| port.network.filter.is_empty()) {
        let id = one(api, SUBNETS, first).await?.network_id;
        port.network.filter = Filter::by_id(&id.unwrap_or_default());
    }
    let network = one(api, NETWORKS, &port.network.filter).await?;
    for subnet in &mut subnets {
        subnet.0.insert("network_id", network.id.clone());
        **subnet = Filter::by_id(&one(api, SUBNETS, subnet).await?.id);
    }
    port.network.filter = Filter::by_id(&network.id);
    // Such a port may send from any address, and Neutron refuses it pairs.
    if port.security.or(network.port_security_enabled) == Some(false) {
        port.pairs.clear();
    }
    if let Some(groups) = &mut port.groups {
        let mut ids = Vec::new();
        for filter in std::mem::take(groups) {
            let found = match port.has_exact_groups {
                true => vec![exact_group(api, &filter).await?],
                false => some(api, GROUPS, &in_project(api, &filter)).await?,
            };
            ids.extend(found.into_iter().map(|it| it.id));
        }
        groups.extend(ids.iter().sorted().dedup().map(|id| Filter::by_id(id)));
    }
    Ok(())
}

#[derive(Deserialize)]
struct Extension {
    alias: Text,
}

async fn check_extensions(api: &Api<'_>, spec: &Spec) -> CloudResult<PortTags> {
    let all: Vec<Extension> = api
        .request("extensions.list", &[])?
        .field("extensions")
        .await?;
    let has = |alias: &str| all.iter().any(|it| it.alias == alias);
    let lacks = |what| invalid("Unsupported", format!("this Neutron has no {what}"));
    if !has("trunk") && spec.ports.iter().any(|it| it.has_trunk) {
        Err(lacks("trunks; set trunk to false"))
    } else if has("tag-ports-during-bulk-creation") {
        Ok(PortTags::AtCreation)
    } else if has("standard-attr-tag") {
        Ok(PortTags::Afterwards)
    } else if spec.ports.iter().any(|it| !it.tags.is_empty()) {
        Err(lacks("tags; remove portTags and the tags of ports"))
    } else {
        Ok(PortTags::Never)
    }
}
