//! The choices that a test has about its world.

use std::time::Duration;

use drover::sim::fleet::{Api, Cloud};
use drover::sim::simulator;
use serde_json::Value;
use toml::{Table, toml};

use super::Crds;

/// The controller's `refresh_period`, unless a test sets another.
pub const REFRESH: Duration = Duration::from_millis(500);

/// How a world differs from the usual one: OpenShift on an instant Alibaba, in memory, with short
/// timeouts.
pub struct Setup {
    pub api: Api,
    pub cloud: Cloud,
    pub settings: simulator::Settings,
    /// Laid over the usual controller config.
    pub config: Table,
    pub pods_per_node: usize,
    /// Watch events reach the controller this late.
    pub watch_delay: Option<Duration>,
    pub crds: Crds,
    /// Served besides those of the API. Not for a shared plane.
    pub more_crds: Vec<Value>,
    pub plane: Plane,
    pub target: Target,
}

/// Which API server a world has, and so which drover and which clock.
#[derive(Clone, Copy, PartialEq)]
pub enum Plane {
    /// One to itself, with drover in this process. The test must have the attribute
    /// `#[tokio::test(start_paused = true)]`.
    InMemory,
    /// A kube-apiserver that other worlds use too, with the binary, on the real clock.
    Shared,
    /// As `Shared`, for a test that stops the API server or changes something cluster-wide.
    Own,
}

/// Where Gardener's Nodes are.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    Same,
    /// On a second API server, which this world has to itself.
    Apart,
    None,
}

impl Setup {
    pub fn gardener(cloud: Cloud) -> Self {
        Self {
            api: Api::Gardener,
            cloud,
            ..Self::default()
        }
    }

    /// For what only kube-apiserver or the binary can show.
    pub fn real(self) -> Self {
        Self {
            plane: Plane::Shared,
            ..self
        }
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            api: Api::Openshift,
            cloud: Cloud::Alibaba,
            settings: simulator::Settings::default(),
            config: Table::new(),
            pods_per_node: 0,
            watch_delay: None,
            crds: Crds::Usual,
            more_crds: Vec::new(),
            plane: Plane::InMemory,
            target: Target::Same,
        }
    }
}

pub fn short_timeouts() -> Table {
    let refresh = format!("{}ms", REFRESH.as_millis());
    toml! {
        refresh_period = refresh

        // A successor must not wait for the Lease of a controller that a test killed.
        [leader_election]
        enabled = false

        [timeouts]
        lag_window = "2s"
        poll = "100ms"
        batch_window = "50ms"
        retry_min = "100ms"
        retry_max = "500ms"

        [drain]
        retry_min = "100ms"
        retry_max = "500ms"

        [clouds.alibaba.rate_limit]
        per_second = 1000
        burst = 1000

        [clouds.aws.rate_limit]
        per_second = 1000
        burst = 1000
        [clouds.openstack.rate_limit]
        per_second = 1000
        burst = 1000
        [clouds.gcp.rate_limit]
        per_second = 1000
        burst = 1000
    }
}
