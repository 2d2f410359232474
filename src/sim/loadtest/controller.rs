//! The controller under test, as a process: drover itself, or any other behind the proxy.

use std::path::Path;
use std::time::Duration;

use toml::{Table, toml};

use super::scrape::Scrape;
use super::usage::ProcessTree;
use super::{ControllerChoice, Plan, chaos};
use crate::sim::fleet::{Controller, OtherController, Scenario, merge};
use crate::sim::process::Process;
use crate::sim::{Context, Result};

const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(2);

/// Killed when dropped.
pub enum ControllerProcess {
    Drover(Controller, reqwest::Client),
    Other(OtherController),
}

impl ControllerProcess {
    pub fn start(plan: &Plan, scenario: &Scenario, kubeconfig: &Path) -> Result<Self> {
        match &plan.controller {
            ControllerChoice::Drover { program, config } => {
                let chosen = config.clone();
                let chosen = chosen.unwrap_or_else(|| no_limits(plan));
                let mut config = plan.chaos.then(chaos::config).unwrap_or_default();
                merge(&mut config, chosen);
                drop_endpoints(&mut config);
                merge(&mut config, scenario.config());
                // Loading the system's CAs would take longer than drover takes to start.
                let http = reqwest::Client::builder()
                    .no_proxy()
                    .tls_certs_only([])
                    .timeout(SCRAPE_TIMEOUT);
                let http = http.build().cannot("make an HTTP client")?;
                Ok(Self::Drover(
                    Controller::start(program, kubeconfig, &config)?,
                    http,
                ))
            }
            ControllerChoice::Other(line) => {
                OtherController::start(line, scenario, kubeconfig).map(Self::Other)
            }
        }
    }

    pub fn process(&mut self) -> &mut Process {
        match self {
            Self::Drover(controller, _) => controller,
            Self::Other(other) => &mut other.process,
        }
    }

    pub fn process_tree(&mut self) -> Option<ProcessTree> {
        ProcessTree::of(self.process().pid())
    }

    /// `None` for another controller, and empty while drover does not answer.
    pub async fn metrics(&self) -> Option<Scrape> {
        let Self::Drover(controller, http) = self else {
            return None;
        };
        let text = async {
            http.get(controller.metrics_url())
                .send()
                .await?
                .text()
                .await
        };
        Some(Scrape(text.await.unwrap_or_default()))
    }

    /// Gives it the chance to release its Lease.
    pub async fn stop(mut self) {
        let _ = tokio::time::timeout(STOP_TIMEOUT, self.process().terminate()).await;
    }
}

/// The cap on Kubernetes requests in flight stays: it spares the API server and costs no speed. So
/// does the default limit of an action whose quota is the one that the cloud documents.
pub fn no_limits(plan: &Plan) -> Table {
    let lifted = toml! { per_second = 1_000_000 burst = 1_000_000 };
    let is_known = |action: &String| plan.cloud.actions().contains(&action.as_str());
    let actions = plan
        .own_limits()
        .filter_map(|it| it.action.clone())
        .filter(is_known);
    let actions = Table::from_iter(actions.map(|action| (action, lifted.clone().into())));
    let mut limits = toml! { max_in_flight = 1024 actions = actions };
    limits.extend(lifted.clone());
    let cloud = toml! { rate_limit = limits };
    let clouds = Table::from_iter([(plan.cloud.to_string(), cloud.into())]);
    toml! { clouds = clouds [kubernetes] rate_limit = lifted }
}

/// A user's config may name real token and metadata services.
fn drop_endpoints(config: &mut Table) {
    config.retain(|key, _| !key.to_lowercase().ends_with("endpoint"));
    config
        .iter_mut()
        .filter_map(|(_, value)| value.as_table_mut())
        .for_each(drop_endpoints);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_limits_are_kept_and_their_endpoints_are_not() {
        let mut config = toml! {
            [clouds.alibaba]
            token_endpoint = "https://sts.invalid"
            rate_limit = { per_second = 5 }
        };
        drop_endpoints(&mut config);
        assert_eq!(config, toml! { [clouds.alibaba.rate_limit] per_second = 5 });
    }
}
