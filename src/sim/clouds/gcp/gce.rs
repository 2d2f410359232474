//! The running simulator, and what can be changed in it from outside.

use std::io;
use std::sync::Arc;

use parking_lot::MutexGuard;
use serde_json::{Value, json};

use super::defaults::*;
use super::metadata::Metadata;
use super::request::{is_read, last, link};
use super::route::compute_action;
use super::service::Service;
use super::state::State;
use super::{Options, permissions};
use crate::api::Api;
use crate::sim::simulator::{Permissions, Request, Running, Server, Simulator};

const OTHER_PROJECT: &str = "other-project";

/// It stops when dropped.
pub type Gce = Running<Service>;

impl Gce {
    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service.state.lock().options);
    }

    /// A key file for [`SERVICE_ACCOUNT`], which may use every project.
    pub fn credentials(&self) -> String {
        self.credentials_for(PROJECT)
    }

    fn credentials_for(&self, project: &str) -> String {
        let universe = self.state().options.universe.clone();
        let key = json!({
            "universe_domain": universe.as_deref().unwrap_or("googleapis.com"),
            "type": "service_account",
            "project_id": project,
            "private_key_id": "simulated",
            "private_key": PRIVATE_KEY,
            "client_email": SERVICE_ACCOUNT,
            "token_uri": format!("{}/token", self.endpoint()),
        });
        key.to_string()
    }

    /// The metadata server as the VM with this ID sees it. It stops when dropped.
    pub fn metadata_server(&self, id: &str) -> io::Result<Server> {
        let (core, id) = (self.core().clone(), id.into());
        Server::start(Arc::new(Metadata { core, id }))
    }

    /// Ends every access token granted so far.
    pub fn revoke_tokens(&self) {
        self.service.state.lock().tokens.clear();
    }

    /// In the first project and region, like its neighbours.
    pub fn add_target_pool(&self, name: &str) {
        self.add_group(pool_path(name));
    }

    pub fn add_instance_group(&self, zone: &str, name: &str) {
        self.add_group(group_path(zone, name));
    }

    pub fn add_backend_service(&self, name: &str) {
        let mut state = self.service.state.lock();
        state.backends.entry(service_path(name)).or_default();
    }

    /// A group that serves a backend service, as OpenShift's installer leaves it.
    pub fn add_backend(&self, service: &str, zone: &str, group: &str) {
        self.add_instance_group(zone, group);
        let backend = json!({"group": link(&group_path(zone, group))});
        let backends = &mut self.state().backends;
        backends
            .entry(service_path(service))
            .or_default()
            .push(backend);
    }

    /// The names in a target pool, which keeps those of deleted VMs.
    pub fn pool_members(&self, name: &str) -> Vec<String> {
        self.members(&pool_path(name)).unwrap_or_default()
    }

    /// The names of the VMs in an instance group, if it exists.
    pub fn group_members(&self, zone: &str, name: &str) -> Option<Vec<String>> {
        let mut names = self.members(&group_path(zone, name))?;
        names.retain(|name| self.vm(&id(zone, name)).is_some());
        Some(names)
    }

    /// The backends of a backend service, as they were sent.
    pub fn backends(&self, name: &str) -> Vec<Value> {
        let state = self.state();
        let backends = state.backends.get(&service_path(name));
        backends.cloned().unwrap_or_default()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        let mut state = self.service.state.lock();
        state.advance();
        state
    }

    fn add_group(&self, path: String) {
        self.service.state.lock().groups.entry(path).or_default();
    }

    fn members(&self, path: &str) -> Option<Vec<String>> {
        let state = self.state();
        let ids = state.groups.get(path)?.iter();
        Some(ids.map(|id| last(id).into()).collect())
    }
}

impl Simulator for Gce {
    fn credentials(&self) -> String {
        Gce::credentials(self)
    }

    /// Only Gardener leaves it to the key to name the project.
    fn credentials_of_another_account(&self, api: Api) -> Value {
        if api != Api::Gardener {
            return Value::Null;
        }
        self.options(|options| options.projects.push(OTHER_PROJECT.into()));
        json!({ "serviceaccount.json": self.credentials_for(OTHER_PROJECT) })
    }

    fn set_stock_out(&self, out: bool) {
        self.options(|options| options.all_sold_out = out);
    }

    fn set_sold_out(&self, instance_types: &[&str]) {
        let names = instance_types.iter().map(|&name| name.into());
        self.options(|options| options.sold_out = names.collect());
    }

    fn set_lists_nothing(&self, nothing: bool) {
        self.options(|options| {
            options.unlisted = Vec::from_iter(nothing.then(|| super::defaults::ZONE.into()))
        });
    }

    fn set_operations_stick(&self, stick: bool) {
        let time = std::time::Duration::from_hours(1000) * u32::from(stick);
        self.options(|options| options.operation_time = time);
    }

    fn set_forgets_tokens(&self, forgets: bool) {
        self.options(|options| options.forget_request_ids = forgets);
    }

    fn changes_something(&self, request: &Request) -> bool {
        compute_action(request).is_some_and(|action| !is_read(action))
    }

    fn is_create(&self, request: &Request) -> bool {
        compute_action(request) == Some("instances.insert")
    }

    /// A deleted VM leaves its instance groups, and stays in its target pools.
    fn balancer_members(&self) -> Vec<String> {
        let groups = self.state().groups.clone();
        let members = groups.into_iter().flat_map(|(path, ids)| {
            let is_pool = path.contains("/targetPools/");
            let ids = ids.into_iter();
            ids.filter(move |id| is_pool || self.store(|store| store.get(id).is_some()))
        });
        members.collect()
    }

    fn permissions_of(&self, api: Api) -> Permissions {
        permissions::given_by(api)
    }

    fn prepare_for_sdk(&self) -> Value {
        let (sold_out_zone, target_pool) = (format!("{}-f", REGION), "pool");
        self.options(|options| options.sold_out.push(sold_out_zone.clone()));
        self.add_target_pool(target_pool);
        json!({
            "endpoint": self.endpoint(),
            "credentials": self.credentials(),
            "subject_token": SUBJECT_TOKEN,
            "project": PROJECT,
            "region": REGION,
            "zone": ZONE,
            "sold_out_zone": sold_out_zone,
            "image": IMAGE,
            "machine_type": MACHINE_TYPE,
            "target_pool": target_pool,
        })
    }

    /// Upstream's manifests need nothing that the simulator lacks.
    fn prepare_for_sandbox(&self) {}
}

fn pool_path(name: &str) -> String {
    format!("projects/{PROJECT}/regions/{REGION}/targetPools/{name}")
}

fn group_path(zone: &str, name: &str) -> String {
    format!("projects/{PROJECT}/zones/{zone}/instanceGroups/{name}")
}

fn service_path(name: &str) -> String {
    format!("projects/{PROJECT}/regions/{REGION}/backendServices/{name}")
}
