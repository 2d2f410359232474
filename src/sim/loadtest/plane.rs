//! The API server of a run: the real one, or the one in memory.

use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;

use super::usage;
use crate::sim::apiserver::Served;
use crate::sim::envtest::{ADMIN, Binaries, ControlPlane, Options};
use crate::sim::objects::install_crds;
use crate::sim::progress::say;
use crate::sim::{Context, Error, Result};

/// The user that the controller acts as.
pub const CONTROLLER: &str = "controller";

#[derive(derive_more::Display)]
pub enum ApiServerChoice {
    #[display("real")]
    Real(Binaries),
    #[display("memory")]
    Memory,
}

pub enum Plane {
    Real(Box<ControlPlane>),
    Memory(Served),
}

impl Plane {
    /// Returns once the kinds of `crds` are served.
    pub async fn start(choice: &ApiServerChoice, crds: &[Value]) -> Result<Self> {
        let ApiServerChoice::Real(binaries) = choice else {
            return Served::start(crds).map(Self::Memory);
        };
        say("starting etcd and kube-apiserver");
        let options = Options {
            users: vec![CONTROLLER.into()],
            ..Options::default()
        };
        let plane = ControlPlane::start(binaries, &options).await?;
        install_crds(&plane.client(ADMIN).await?, crds).await?;
        Ok(Self::Real(Box::new(plane)))
    }

    /// For what only the real one can do.
    pub fn real(&self) -> Result<&ControlPlane> {
        match self {
            Self::Real(plane) => Ok(plane),
            Self::Memory(_) => Err(Error("this needs --api-server real".into())),
        }
    }

    pub async fn client(&self, user: &str) -> Result<Client> {
        let text = match self {
            Self::Real(plane) => return plane.client(user).await,
            Self::Memory(served) => served.kubeconfig_text("default"),
        };
        let action = "make a Kubernetes client";
        let kubeconfig = Kubeconfig::from_yaml(&text).cannot(action)?;
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        let mut config = config.cannot(action)?;
        config.proxy_url = None;
        Client::try_from(config).cannot(action)
    }

    /// The text of the controller's.
    pub fn kubeconfig(&self, namespace: &str) -> Result<String> {
        match self {
            Self::Real(plane) => std::fs::read_to_string(plane.kubeconfig(CONTROLLER, namespace)?)
                .cannot("read the kubeconfig"),
            Self::Memory(served) => Ok(served.kubeconfig_text(namespace)),
        }
    }

    pub fn check_running(&self) -> Result<()> {
        self.real().map_or(Ok(()), ControlPlane::check_running)
    }

    /// Seconds so far. That of the one in memory is part of the load test's own.
    pub fn cpu(&self) -> Option<f64> {
        let plane = self.real().ok()?;
        let servers = [plane.api_server_pid(), plane.etcd_pid()];
        servers.into_iter().map(usage::own_cpu).sum()
    }
}
