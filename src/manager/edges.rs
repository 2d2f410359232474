//! All that a process takes from outside, but for the time. A simulation swaps these, and no more.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::runtime::Handle;

use super::error::StartError;
use crate::cloud::{DriverContext, Http};
use crate::config::Config;
use crate::engine::Connect;
use crate::k8s::{Connector, Sockets};
use crate::model::Text;
use crate::system::Pool;

#[derive(Clone)]
pub struct Edges {
    pub io: Pool,
    pub clusters: Arc<dyn Connector>,
    pub clouds: Http,
    pub environment: Arc<BTreeMap<Text, String>>,
}

impl Edges {
    pub fn real(io: Handle) -> Result<Self, StartError> {
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.to_str()?.into(), value.into_string().ok()?)));
        Ok(Self {
            io: Pool::Threads(io),
            clusters: Arc::new(Sockets),
            clouds: Http::over_sockets()?,
            environment: Arc::new(variables.collect()),
        })
    }

    pub(super) fn drivers(&self, config: Arc<Config>) -> Connect {
        let (http, environment) = (self.clouds.clone(), self.environment.clone());
        Box::new(move |scope| {
            let context = DriverContext {
                http: http.clone(),
                timeout: config.policy.timeouts.cloud_call,
                settings: config.cloud(scope.place.cloud).settings,
                environment: environment.clone(),
            };
            crate::providers::connect(scope, context)
        })
    }

    pub(super) fn host_name(&self) -> String {
        let name = self.environment.get("HOSTNAME");
        name.cloned().unwrap_or_default()
    }
}
