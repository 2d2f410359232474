//! A simulator that is running, as the code that names no cloud sees it.

use std::any::Any;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::{Core, Handler, Permissions, Request, Server, Settings, vm};
use crate::api::Api;

/// No resolver knows this name. The config allows plain HTTP only to loopback.
const IN_MEMORY: &str = "https://cloud.invalid";

/// It stops when dropped.
pub trait Simulator: Any + Send + Sync + Deref<Target = CloudServer> {
    /// A credentials file that it accepts.
    fn credentials(&self) -> String;

    /// The `stringData` of this API's sample credentials Secret, with valid keys that see none of
    /// the first account's VMs. Null if the manifests, and not the keys, say whose VMs are meant.
    fn credentials_of_another_account(&self, api: Api) -> Value;

    /// While true, every create fails as this cloud's do for lack of stock.
    fn set_stock_out(&self, out: bool);

    /// The same for creates of these types only. It replaces the list, so none restocks.
    fn set_sold_out(&self, instance_types: &[&str]);

    /// While true, listings miss the VMs in the samples' zone, and a look by ID still finds them.
    fn set_lists_nothing(&self, nothing: bool);

    /// While true, an operation that begins is never shown to end, where the cloud has operations.
    fn set_operations_stick(&self, stick: bool);

    /// While true, a create that is sent again counts as new. No cloud says how long it remembers.
    fn set_forgets_tokens(&self, forgets: bool);

    /// Whether this is a create, stop, delete, tag or the like, and not a read or a sign-in.
    fn changes_something(&self, request: &Request) -> bool;

    /// Whether this asks for a VM.
    fn is_create(&self, request: &Request) -> bool;

    /// The IDs of the VMs in any load balancer, with those of deleted VMs where it keeps them.
    fn balancer_members(&self) -> Vec<String>;

    /// The ports, disks and the like that exist, held by a VM or not, and must go with their Machine.
    fn parts(&self) -> Vec<Part> {
        Vec::new()
    }

    /// What a real installation of this API gives its machine controller.
    fn permissions_of(&self, api: Api) -> Permissions;

    /// Sets up what the tests with the vendor's SDK need, and returns what `drover simulate` prints.
    fn prepare_for_sdk(&self) -> Value;

    /// Sets up what upstream's sample manifests expect to find.
    fn prepare_for_sandbox(&self);
}

/// A resource that is made for a VM, and that can outlive it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// The name of the Machine that it was made for.
    pub machine: String,
    /// Such as `port worker-0`.
    pub what: String,
}

impl dyn Simulator {
    /// For what only one cloud's simulator can do.
    pub fn downcast<T: Simulator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// What answers a simulated cloud's calls.
pub trait CloudService: Handler + 'static {
    fn new(settings: Settings) -> Self;

    fn core(&self) -> &Core;
}

/// A cloud's service and its server. It stops when dropped.
pub struct Running<S> {
    pub(in crate::sim) service: Arc<S>,
    server: CloudServer,
}

impl<S: CloudService> Running<S> {
    /// Must be called within a tokio runtime.
    pub fn start(settings: Settings) -> io::Result<Self> {
        let service = Arc::new(S::new(settings));
        let server = Server::start(service.clone())?;
        Ok(Self::on(service, Some(server)))
    }

    /// Reached only through its [`handler`](CloudServer::handler). The VMs that this thread makes
    /// from here on are numbered from `fastrand` alone, so that a seed replays.
    pub fn in_memory(settings: Settings) -> Self {
        let service = Arc::new(S::new(settings));
        vm::number_apart();
        Self::on(service, None)
    }

    fn on(service: Arc<S>, server: Option<Server>) -> Self {
        let server = CloudServer {
            core: service.core().clone(),
            handler: service.clone(),
            server,
        };
        Self { service, server }
    }
}

impl<S> Deref for Running<S> {
    type Target = CloudServer;

    fn deref(&self) -> &CloudServer {
        &self.server
    }
}

/// All of a cloud's services on one port, or on none. It dereferences to their [`Core`].
pub struct CloudServer {
    core: Core,
    handler: Arc<dyn Handler>,
    server: Option<Server>,
}

impl CloudServer {
    /// Such as `http://127.0.0.1:9000`.
    pub fn endpoint(&self) -> String {
        let server = self.server.as_ref();
        server.map_or_else(|| IN_MEMORY.into(), Server::endpoint)
    }

    pub fn core(&self) -> &Core {
        &self.core
    }

    pub fn handler(&self) -> Arc<dyn Handler> {
        self.handler.clone()
    }
}

impl Deref for CloudServer {
    type Target = Core;

    fn deref(&self) -> &Core {
        &self.core
    }
}
