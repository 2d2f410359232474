//! A simulator that is running, as the code that names no cloud sees it.

use std::any::Any;
use std::io;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::{Core, Handler, Permissions, Server};
use crate::api::Api;

/// It stops when dropped.
pub trait Simulator: Any + Send + Sync + Deref<Target = CloudServer> {
    /// A credentials file that it accepts.
    fn credentials(&self) -> String;

    /// What a real installation of this API gives its machine controller.
    fn permissions_of(&self, api: Api) -> Permissions;

    /// Sets up what the tests with the vendor's SDK need, and returns what `drover simulate` prints.
    fn prepare_for_sdk(&self) -> Value;

    /// Sets up what upstream's sample manifests expect to find.
    fn prepare_for_sandbox(&self);
}

impl dyn Simulator {
    /// For what only one cloud's simulator can do.
    pub fn downcast<T: Simulator>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }
}

/// All of a cloud's services on one port. It dereferences to their [`Core`].
pub struct CloudServer {
    core: Core,
    handler: Arc<dyn Handler>,
    server: Server,
}

impl CloudServer {
    /// Must be called within a tokio runtime.
    pub fn start(core: Core, handler: Arc<dyn Handler>) -> io::Result<Self> {
        Ok(Self {
            server: Server::start(handler.clone())?,
            core,
            handler,
        })
    }

    /// Such as `http://127.0.0.1:9000`.
    pub fn endpoint(&self) -> String {
        self.server.endpoint()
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
