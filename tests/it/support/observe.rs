//! Reading a world's Nodes, and its controller's log and metrics.

use drover::sim::loadtest::Scrape;
use serde_json::Value;

use super::{Controller, World};

impl World {
    /// A Node that must exist.
    pub async fn node(&self, name: &str) -> Value {
        let node = self.nodes().get(name).await.unwrap();
        node.unwrap_or_else(|| panic!("Node {name} is gone"))
    }

    /// Also waits for the Node to register.
    pub async fn until_node(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let probe = async || self.nodes().get(name).await.unwrap().filter(&holds);
        self.until(&format!("Node {name} {what}"), probe).await
    }

    pub async fn until_logged(&self, words: &str) {
        let is_logged = || self.controller().log().contains(words);
        self.until_true(&format!("the log has {words:?}"), is_logged)
            .await;
    }

    /// Waits for the controller to serve its metrics.
    pub async fn scrape(&self) -> Scrape {
        if let Controller::Replica { replica, .. } = &*self.controller() {
            return Scrape(replica.metrics.render());
        }
        Scrape(self.fetch("/metrics").await.1)
    }

    pub async fn is_ready(&self) -> bool {
        if let Controller::Replica { replica, .. } = &*self.controller() {
            return replica.metrics.health.ready().is_ok();
        }
        self.fetch("/readyz").await.0 == 200
    }

    pub async fn is_alive(&self) -> bool {
        if let Controller::Replica { replica, .. } = &*self.controller() {
            return replica.metrics.health.alive().is_ok();
        }
        self.fetch("/healthz").await.0 == 200
    }

    /// Waits for the binary to answer at `path`.
    async fn fetch(&self, path: &str) -> (u16, String) {
        super::install_crypto();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let url = self.controller().process().metrics_url();
        let url = url.replace("/metrics", path);
        let read = async || {
            let reply = http.get(&url).send().await.ok()?;
            Some((reply.status().as_u16(), reply.text().await.ok()?))
        };
        self.until(&format!("{path} is served"), read).await
    }
}
