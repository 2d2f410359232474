//! The real form of a world: kube-apiserver, the binary, and a simulated cloud on loopback.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use drover::sim::envtest::{ADMIN, ControlPlane, Relay};
use drover::sim::fleet::{self, Scenario};
use drover::sim::process::Scratch;
use kube::Client;
use toml::Table;

use super::world::Servers;
use super::{Controller, Plane, Setup, Target, World, drover, plane};

pub struct Real {
    pub relay: Option<Relay>,
    pub plane: Arc<ControlPlane>,
    /// With the controller's kubeconfig for it.
    target: Option<(ControlPlane, PathBuf)>,
    kubeconfig: PathBuf,
    environment: Vec<(&'static str, OsString)>,
    scratch: Scratch,
}

impl Real {
    pub(super) async fn start(setup: &Setup, namespace: &str) -> (Servers, Scenario) {
        let plane = if setup.plane == Plane::Own {
            plane::with_crds(setup.api, setup.crds, &setup.more_crds).await
        } else {
            assert!(setup.more_crds.is_empty(), "other worlds would see them");
            plane::shared(setup.api, setup.crds).await
        };
        let mut target = None;
        if setup.target == Target::Apart {
            let plane = plane::own_plane().await;
            let kubeconfig = plane.kubeconfig(namespace, namespace).unwrap();
            target = Some((plane, kubeconfig));
        }
        let scratch = Scratch::new().unwrap();
        let mut kubeconfig = plane.kubeconfig(namespace, namespace).unwrap();
        let mut relay = None;
        if let Some(delay) = setup.watch_delay {
            let started = Relay::start(&plane, namespace, namespace, delay).await;
            let text = &relay.insert(started.unwrap()).kubeconfig;
            kubeconfig = scratch.write("kubeconfig", text).unwrap();
        }
        let servers = Self {
            relay,
            plane,
            target,
            kubeconfig,
            environment: Vec::new(),
            scratch,
        };
        let scenario = Scenario::start(setup.api, setup.cloud, namespace, setup.settings.clone());
        (Servers::Real(servers.into()), scenario.unwrap())
    }

    /// The test's own, for the Machines and for the Nodes.
    pub async fn clients(&self) -> (Client, Client) {
        let client = self.plane.client(ADMIN).await.unwrap();
        match &self.target {
            Some((target, _)) => (client, target.client(ADMIN).await.unwrap()),
            None => (client.clone(), client),
        }
    }

    pub fn target_kubeconfig(&self) -> String {
        let path = self.target.as_ref().map_or(&self.kubeconfig, |it| &it.1);
        path.display().to_string()
    }
}

const NOT_REAL: &str = "this world is in memory; ask for `Setup::real`";

impl World {
    fn real(&self) -> &Real {
        match &self.servers {
            Servers::Real(real) => real,
            Servers::InMemory(_) => panic!("{NOT_REAL}"),
        }
    }

    fn real_mut(&mut self) -> &mut Real {
        match &mut self.servers {
            Servers::Real(real) => real,
            Servers::InMemory(_) => panic!("{NOT_REAL}"),
        }
    }

    pub fn plane(&self) -> &ControlPlane {
        &self.real().plane
    }

    /// The API server that has the Nodes, if it is apart.
    pub fn target_plane(&self) -> Option<&ControlPlane> {
        self.real().target.as_ref().map(|(plane, _)| plane)
    }

    /// The controller's.
    pub fn kubeconfig(&self) -> &Path {
        &self.real().kubeconfig
    }

    /// Gives the controllers to come a kubeconfig with this text.
    pub fn set_kubeconfig(&mut self, text: &str) {
        let real = self.real_mut();
        real.kubeconfig = real.scratch.write("kubeconfig", text).unwrap();
    }

    /// Adds to the environment of the controllers to come.
    pub fn set_variable(&mut self, name: &'static str, value: impl Into<OsString>) {
        self.real_mut().environment.push((name, value.into()));
    }

    /// As `start_controller`, for another build.
    pub fn start_program(&self, program: &Path) {
        self.kill_controller();
        let controller = self.spawn(program, self.kubeconfig(), &self.config);
        self.controllers.lock().push(controller);
    }

    pub(super) fn another_process(&self, config: &Table) -> Controller {
        let kubeconfig = self.plane().kubeconfig(ADMIN, &self.namespace).unwrap();
        self.spawn(drover(), &kubeconfig, config)
    }

    fn spawn(&self, program: &Path, kubeconfig: &Path, config: &Table) -> Controller {
        let process = fleet::Controller::start_with(program, kubeconfig, config, |run| {
            // Reading the system's CAs would be most of what a debug build does at start.
            run.env("SSL_CERT_FILE", self.plane().certificate())
                .envs(self.real().environment.clone())
        });
        Controller::Process(process.unwrap())
    }
}
