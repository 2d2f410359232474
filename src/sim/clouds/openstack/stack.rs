//! The running simulator, and what can be seen and changed in it from outside.

use serde_json::{Value, json};

use super::defaults::*;
use super::options::Options;
use super::request::{place, set};
use super::route::{SIGN_IN, route};
use super::service::Services;
use super::state::State;
use super::table::{Kind, Row};
use super::{floating_ips, groups, ports, trunks, volumes};
use crate::api::Api;
use crate::api::schema::with;
use crate::sim::objects::text;
use crate::sim::simulator::{Part, Permissions, Request, Running, Simulator};

/// It stops when dropped.
pub type Stack = Running<Services>;

impl Stack {
    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        self.state(|state| change(&mut state.options));
    }

    pub fn auth_url(&self) -> String {
        format!("{}/v3", self.endpoint())
    }

    /// Ends every token granted so far.
    pub fn revoke_tokens(&self) {
        self.state(|state| state.tokens.clear());
    }

    /// Those of every project and region, as their service shows them, by name.
    pub fn all(&self, kind: Kind) -> Vec<Value> {
        let bodies =
            |state: &mut State| state.table(kind).iter().map(|it| it.body.clone()).collect();
        let mut all: Vec<Value> = self.state(bodies);
        all.sort_by(|a, b| text(a, "/name").cmp(text(b, "/name")));
        all
    }

    pub fn count_of(&self, kind: Kind) -> usize {
        self.state(|state| state.table(kind).iter().count())
    }

    /// Adds one to the first project and region, and returns its ID. `fields` are laid over the
    /// usual ones: a port is on the first network, a volume is available, and a trunk needs its
    /// `port_id`. It is among the [`parts`](Simulator::parts) if it is for a `machine`.
    pub fn add(&self, kind: Kind, machine: Option<&str>, fields: Value) -> String {
        self.state(|state| {
            let body = match kind {
                Kind::Port => {
                    let asked = with(json!({ "network_id": NETWORK_ID }), fields);
                    ports::make(state, PROJECT_ID, REGION, &asked)
                        .unwrap_or_default()
                        .body
                }
                Kind::Trunk => trunks::blank(PROJECT_ID, fields),
                Kind::FloatingIp => floating_ips::blank(PROJECT_ID, fields),
                Kind::Volume => volumes::blank(fields),
                Kind::ServerGroup => {
                    with(groups::blank(PROJECT_ID, "", "soft-anti-affinity"), fields)
                }
            };
            let row = Row {
                machine: machine.map(String::from),
                is_foreign: machine.is_none(),
                ..Row::new(&place(PROJECT_ID, REGION), body)
            };
            let id = row.id().into();
            state.touch_server_of(row.text("/port_id"));
            match kind {
                Kind::Trunk => trunks::add(state, row),
                _ => state.table(kind).insert(row),
            }
            id
        })
    }

    /// Replaces these fields, unchecked. Like its neighbours, it returns whether there is one.
    pub fn amend(&self, kind: Kind, id: &str, fields: Value) -> bool {
        self.state(|state| {
            state.touch_server_of(id);
            let row = state.table(kind).edit(id, |row| set(&mut row.body, fields));
            row.is_some()
        })
    }

    /// Removes one at once, whatever holds it.
    pub fn discard(&self, kind: Kind, id: &str) -> bool {
        self.state(|state| {
            state.touch_server_of(id);
            state.table(kind).remove(id).is_some()
        })
    }

    /// Shows a server with a status such as `PAUSED` or `SHELVED`, or again with its own.
    pub fn set_status(&self, id: &str, status: Option<&'static str>) -> bool {
        self.state(|state| state.servers.get_mut(id).map(|it| it.status = status));
        self.edit(id, |_| {})
    }

    fn state<T>(&self, visit: impl FnOnce(&mut State) -> T) -> T {
        self.store(|store| self.service.visit(store, |state, _| visit(state)))
    }

    fn clouds_yaml(&self, project: &str) -> String {
        let entry = |name: &str, region: &str| {
            format!(
                "  {name}:
    auth:
      auth_url: {}
      username: {USER_NAME}
      password: {PASSWORD}
      project_name: {project}
      user_domain_name: {DOMAIN_NAME}
      project_domain_name: {DOMAIN_NAME}
    region_name: {region}
    identity_api_version: 3
",
                self.auth_url()
            )
        };
        let entries = [entry(CLOUD_NAME, REGION), entry(OTHER_REGION, OTHER_REGION)];
        format!("clouds:\n{}", entries.concat())
    }
}

/// The `stringData` of Gardener's Secret for the project of this name.
pub fn gardener_secret(simulator: &dyn Simulator, project: &str) -> Value {
    json!({
        "authURL": format!("{}/v3", simulator.endpoint()), "domainName": DOMAIN_NAME,
        "tenantName": project, "username": USER_NAME, "password": PASSWORD,
    })
}

/// The server that last asked for it says whose a part is. Before that only its name does: Gardener
/// names one after the Machine, and OpenShift adds a suffix.
fn machine_of(state: &State, row: &Row) -> Option<String> {
    let known = row.machine.clone();
    let of_port = || machine_of(state, state.ports.get(row.text("/port_id"))?);
    let by_name = || {
        let name = row.body.get("name")?.as_str()?;
        let is_gardeners = row.body.to_string().contains("kubernetes.io-cluster-");
        let stem = name.rsplit_once('-').filter(|_| !is_gardeners);
        Some(stem.map_or(name, |(stem, _)| stem).into())
    };
    known
        .or_else(of_port)
        .or_else(by_name)
        .filter(|_| !row.is_foreign)
}

impl Simulator for Stack {
    /// A `clouds.yaml`.
    fn credentials(&self) -> String {
        self.clouds_yaml(PROJECT_NAME)
    }

    fn credentials_of_another_account(&self, api: Api) -> Value {
        match api {
            Api::Gardener => gardener_secret(self, OTHER_PROJECT_NAME),
            _ => json!({ "clouds.yaml": self.clouds_yaml(OTHER_PROJECT_NAME) }),
        }
    }

    fn set_stock_out(&self, out: bool) {
        self.options(|options| options.all_sold_out = out);
    }

    fn set_sold_out(&self, instance_types: &[&str]) {
        let names = instance_types.iter().map(|&name| name.into());
        self.options(|options| options.sold_out = names.collect());
    }

    fn set_lists_nothing(&self, nothing: bool) {
        self.options(|options| options.unlisted = Vec::from_iter(nothing.then(|| ZONE.into())));
    }

    fn set_operations_stick(&self, _: bool) {}

    /// Every create counts as new.
    fn set_forgets_tokens(&self, _: bool) {}

    fn changes_something(&self, request: &Request) -> bool {
        request.method() != "GET" && route(request).is_some_and(|(call, _)| call.action != SIGN_IN)
    }

    fn is_create(&self, request: &Request) -> bool {
        request.method() == "POST" && request.uri().path().ends_with("/v2.1/servers")
    }

    fn balancer_members(&self) -> Vec<String> {
        Vec::new()
    }

    fn parts(&self) -> Vec<Part> {
        self.state(|state| {
            let tables = [
                (Kind::Port, &state.ports),
                (Kind::Trunk, &state.trunks),
                (Kind::Volume, &state.volumes),
                (Kind::FloatingIp, &state.floating_ips),
            ];
            let rows = tables
                .into_iter()
                .flat_map(|(kind, it)| it.iter().map(move |row| (kind, row)));
            let parts = rows.filter_map(|(kind, row)| {
                let name = Some(row.text("/name")).filter(|it| !it.is_empty());
                Some(Part {
                    machine: machine_of(state, row)?,
                    what: format!("{} {}", kind.key(), name.unwrap_or(row.id())),
                })
            });
            parts.collect()
        })
    }

    /// Both are given the role `member`, which may make every call.
    fn permissions_of(&self, _: Api) -> Permissions {
        Permissions::default()
    }

    fn prepare_for_sdk(&self) -> Value {
        let sold_out = "m1.medium";
        self.options(|options| {
            options.sold_out.push(sold_out.into());
            options.page_size = 3;
            options.quotas.instances = Some(8);
        });
        json!({
            "endpoint": self.endpoint(), "clouds_yaml": self.credentials(),
            "cloud": CLOUD_NAME, "other_cloud": OTHER_REGION,
            "credential": { "id": CREDENTIAL_ID, "name": CREDENTIAL_NAME, "secret": CREDENTIAL_SECRET },
            "project": PROJECT_ID, "zone": ZONE, "flavor": FLAVOR, "sold_out_flavor": sold_out,
            "image": IMAGE, "network": NETWORK, "subnet": SUBNET, "security_group": SECURITY_GROUP,
            "key_name": KEY_NAME, "volume_type": VOLUME_TYPE,
        })
    }

    fn prepare_for_sandbox(&self) {
        self.options(|options| options.catalog.add_upstream_samples());
    }
}
