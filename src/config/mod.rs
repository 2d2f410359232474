//! The settings of `drover run`: a TOML file in, a checked [`Config`] or every problem out.

mod file;
mod flags;
mod gardener;
mod keys;
mod limits;
mod orphans;
#[cfg(test)]
mod reference;
pub mod reload;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use self::file::{ConfigError, ConfigFile, decode};
pub use self::flags::Flags;
pub use crate::api::Api;
use crate::api::Policy;
use crate::cloud;
use crate::fleet::selector::Selector;
use crate::model::{Cloud, CloudLimits, Election, RateLimit, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// Inferred from the installed CRDs if unset.
    pub api: Option<Api>,
    /// Every namespace if unset.
    pub namespace: Option<Text>,
    pub leader_election: Election,
    /// Which Machines may be changed.
    pub act_on: Selector,
    pub log_format: LogFormat,
    pub policy: Policy,
    pub kubernetes: KubernetesLimits,
    /// A cloud with no entry has the defaults.
    pub clouds: BTreeMap<Cloud, CloudConfig>,
    /// Where `/metrics` is served. If unset, 127.0.0.1:8081 when that is free.
    pub metrics_address: Option<SocketAddr>,
    /// Off loopback, `/metrics` is open to all in plain HTTP, and `/machines` is not served.
    pub insecure_metrics: bool,
    /// Holds `tls.crt` and `tls.key`. If unset, the certificate is self-signed.
    pub metrics_cert_dir: Option<PathBuf>,
    /// No series names a Machine.
    pub aggregate_metrics: bool,
    /// Where the probes are served as well.
    pub health_address: Option<SocketAddr>,
}

impl Config {
    pub fn cloud(&self, cloud: Cloud) -> CloudConfig {
        self.clouds.get(&cloud).cloned().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KubernetesLimits {
    pub rate: RateLimit,
    pub max_in_flight: usize,
}

impl Default for KubernetesLimits {
    fn default() -> Self {
        Self {
            rate: RateLimit {
                per_second: 500.0,
                burst: 1000,
            },
            max_in_flight: 32,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudConfig {
    pub settings: cloud::Settings,
    pub limits: CloudLimits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
