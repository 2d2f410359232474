//! A simulated Google Cloud: Compute Engine, its token services, resource tags and instance
//! metadata on one port. It shares no code with the driver, so that each checks the other.
//!
//! Actions have the names of Google's API reference, such as `instances.insert`. A call's
//! parameters are its query, with `path` and `body`; a VM's are the body that made it.

mod catalog;
mod fields;
mod groups;
mod identity;
mod insert;
mod instances;
mod operations;
mod route;
mod service;

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use self::service::Service;
use crate::sim::cloud::{Core, Handler, Server, Settings, Vm};

// What every simulator starts with. Each project and region has the same catalog.
pub const PROJECT: &str = "sim-project";
pub const REGION: &str = "us-central1";
/// Zones `b`, `c` and `f` exist too.
pub const ZONE: &str = "us-central1-a";
pub const MACHINE_TYPE: &str = "n2-standard-4";
pub const IMAGE: &str = "rhcos";
/// An image that is not UEFI compatible.
pub const BIOS_IMAGE: &str = "rhcos-bios";
pub const NETWORK: &str = "default";
pub const SUBNETWORK: &str = "default";
pub const GPU: &str = "nvidia-tesla-t4";
pub const SERVICE_ACCOUNT: &str = "drover@sim-project.iam.gserviceaccount.com";
/// The one token that the token exchange accepts.
pub const SUBJECT_TOKEN: &str = "simulated-subject-token";
/// Made for this simulator, and good for nothing else.
const PRIVATE_KEY: &str = include_str!("simulated-key.pem");

/// What is particular to Compute Engine. Where the real behaviour is undocumented, both are on
/// offer.
#[derive(Clone, Debug)]
pub struct Options {
    pub projects: Vec<String>,
    /// Names of images and image families, in any project.
    pub images: Vec<String>,
    /// Names of networks and subnetworks, in any project.
    pub networks: Vec<String>,
    /// Resource tags, as `parent/key/value`.
    pub resource_tags: Vec<String>,
    /// Zones and machine types whose inserts are accepted, and then fail for lack of stock.
    pub sold_out: Vec<String>,
    /// Zones whose lists of VMs are empty.
    pub unlisted: Vec<String>,
    /// The most VMs that a zone may hold. Further inserts are accepted, and then fail.
    pub quota: Option<usize>,
    /// The regional limit for each GPU type.
    pub gpu_quota: u32,
    /// How long an operation lasts if it fails, or is not about a VM's state.
    pub operation_time: Duration,
    /// For each project and region. Both refill all at once, when a `minute` begins.
    pub reads_per_minute: Option<usize>,
    pub writes_per_minute: Option<usize>,
    pub minute: Duration,
    pub page_size: usize,
    pub token_lifetime: Duration,
    /// Treat every request ID as new.
    pub forget_request_ids: bool,
    /// Lose each operation as soon as it ends.
    pub forget_operations: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            projects: vec![PROJECT.into()],
            images: vec![IMAGE.into(), BIOS_IMAGE.into()],
            networks: vec![NETWORK.into()],
            resource_tags: Vec::new(),
            sold_out: Vec::new(),
            unlisted: Vec::new(),
            quota: None,
            gpu_quota: 8,
            operation_time: Duration::ZERO,
            reads_per_minute: None,
            writes_per_minute: None,
            minute: Duration::from_secs(60),
            page_size: 500,
            token_lifetime: Duration::from_secs(3600),
            forget_request_ids: false,
            forget_operations: false,
        }
    }
}

/// A running simulator, which stops when dropped. It dereferences to its [`Core`].
pub struct Gce {
    service: Arc<Service>,
    server: Server,
}

impl Gce {
    /// Must be called within a tokio runtime.
    pub fn start(settings: Settings) -> io::Result<Self> {
        let service = Arc::new(Service::new(settings));
        let server = Server::start(service.clone())?;
        Ok(Self { service, server })
    }

    /// The address of every product, such as `http://127.0.0.1:9000`.
    pub fn endpoint(&self) -> String {
        self.server.endpoint()
    }

    pub fn core(&self) -> &Core {
        &self.service.core
    }

    pub fn handler(&self) -> Arc<dyn Handler> {
        self.service.clone()
    }

    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service.state.lock().options);
    }

    /// A key file for [`SERVICE_ACCOUNT`], which may use every project.
    pub fn credentials(&self) -> String {
        let key = json!({
            "type": "service_account",
            "project_id": PROJECT,
            "private_key_id": "simulated",
            "private_key": PRIVATE_KEY,
            "client_email": SERVICE_ACCOUNT,
            "token_uri": format!("{}/token", self.endpoint()),
        });
        key.to_string()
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
    pub fn backends(&self, name: &str) -> Vec<serde_json::Value> {
        let state = self.service.state.lock();
        let backends = state.backends.get(&service_path(name));
        backends.cloned().unwrap_or_default()
    }

    fn add_group(&self, path: String) {
        self.service.state.lock().groups.entry(path).or_default();
    }

    fn members(&self, path: &str) -> Option<Vec<String>> {
        let state = self.service.state.lock();
        let ids = state.groups.get(path)?.iter();
        Some(ids.map(|id| route::last(id).into()).collect())
    }
}

impl Deref for Gce {
    type Target = Core;

    fn deref(&self) -> &Core {
        self.core()
    }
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

/// What the [`Core`] calls a VM of the first project: its path.
pub fn id(zone: &str, name: &str) -> String {
    format!("projects/{PROJECT}/zones/{zone}/instances/{name}")
}

/// An instance in the first project and zone, to label and then [`Core::plant`].
pub fn instance(name: &str) -> Vm {
    instance_in(PROJECT, ZONE, name)
}

pub fn instance_in(project: &str, zone: &str, name: &str) -> Vm {
    Vm {
        id: format!("projects/{project}/zones/{zone}/instances/{name}"),
        provider_id: format!("gce://{project}/{zone}/{name}"),
        zone: zone.into(),
        instance_type: MACHINE_TYPE.into(),
        ..Vm::new(project, route::region_of(zone), name)
    }
}
