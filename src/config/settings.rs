//! Every setting of the process.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;

use smart_default::SmartDefault;

use super::problem::Problem;
use crate::api::{Api, Policy};
use crate::cloud;
use crate::fleet::selector::Selector;
use crate::model::{Cloud, CloudLimits, Election, RateLimit, Text};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// `api`: If unset, inferred from the installed CRDs, which must then be those of one API.
    pub api: Option<Api>,
    /// `namespace`: The one namespace to manage; all if unset. Gardener requires it.
    pub namespace: Option<Text>,
    pub leader_election: Election,
    /// `act_on`: A label selector for the Machines that drover may change.
    pub act_on: Selector,
    /// `log_format`: The form of the logs on stderr.
    pub log_format: LogFormat,
    pub policy: Policy,
    pub kubernetes: KubernetesLimits,
    /// A cloud with no entry has the defaults.
    pub clouds: BTreeMap<Cloud, CloudConfig>,
    /// `metrics.address`: Serves `/metrics`, `/machines/`, `/healthz` and `/readyz`. If it is
    /// taken, drover exits with 1. If unset, it is `127.0.0.1:8081` when that is free.
    pub metrics_address: Option<SocketAddr>,
    /// `metrics.insecure`: Off loopback, serve `/metrics` to anyone in plain HTTP, and
    /// `/machines/` to nobody. Otherwise callers there need TLS and a token.
    pub insecure_metrics: bool,
    /// `metrics.cert_dir`: A folder with `tls.crt` and `tls.key`, read again every 10 s. If unset,
    /// the certificate is self-signed.
    pub metrics_cert_dir: Option<PathBuf>,
    /// `metrics.per_machine`: `false` keeps the names of Machines out of all labels.
    pub aggregate_metrics: bool,
    /// `health.address`: Serves the two probes here as well.
    pub health_address: Option<SocketAddr>,
    /// `webhooks.address`: Serves OpenShift's admission webhooks here, over TLS.
    pub webhook_address: Option<SocketAddr>,
    /// `webhooks.cert_dir`: A folder with their `tls.crt` and `tls.key`, read again every 10 s.
    pub webhook_cert_dir: Option<PathBuf>,
    /// `webhooks.tls_min_version`: The oldest TLS that they accept. drover never goes below 1.2.
    pub webhook_tls_min_version: Option<Text>,
    /// `webhooks.tls_cipher_suites`: The IANA names of the TLS 1.2 suites to offer; all that drover
    /// has if empty. Names that it lacks are logged and skipped.
    pub webhook_tls_cipher_suites: Vec<Text>,
    /// The limits that were given and cannot take effect.
    pub warnings: Vec<Problem>,
}

impl Config {
    /// These settings, but with the job and the addresses of `container`. Its probes and Services
    /// rely on those, and the containers of one pod share their settings.
    pub fn within(mut self, container: &Self) -> Self {
        let it = container.clone();
        (self.api, self.namespace) = (it.api, it.namespace);
        self.leader_election.namespace = it.leader_election.namespace;
        self.policy.controllers = it.policy.controllers;
        self.policy.gardener.control = it.policy.gardener.control;
        self.policy.gardener.target = it.policy.gardener.target;
        Self {
            metrics_address: it.metrics_address,
            insecure_metrics: it.insecure_metrics,
            metrics_cert_dir: it.metrics_cert_dir,
            health_address: it.health_address,
            webhook_address: it.webhook_address,
            webhook_cert_dir: it.webhook_cert_dir,
            ..self
        }
    }

    pub fn cloud(&self, cloud: Cloud) -> CloudConfig {
        let stated = self.clouds.get(&cloud).cloned();
        stated.unwrap_or_else(|| CloudConfig::default_of(cloud))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, SmartDefault)]
pub struct KubernetesLimits {
    /// `kubernetes.rate_limit.per_second`: Calls a second to the API server.
    #[default(RateLimit::new(500.0))]
    pub rate: RateLimit,
    #[default(32)]
    pub max_in_flight: usize,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudConfig {
    /// `endpoint`: Replaces the vendor's address for every product of the cloud.
    /// `token_endpoint`: Replaces the token service's address; `endpoint` if unset.
    /// `metadata_endpoint`: Replaces the metadata service's; a loopback `endpoint` if unset.
    pub settings: cloud::Settings,
    pub limits: CloudLimits,
}

impl CloudConfig {
    pub fn default_of(cloud: Cloud) -> Self {
        let mut config = Self::default();
        config.limits.usual = cloud.provider().map(|it| it.limits()).unwrap_or_default();
        config
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}
