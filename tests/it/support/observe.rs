//! Reading a world's Nodes, and its controller's log and metrics.

use drover::sim::loadtest::Scrape;
use serde_json::Value;

use super::World;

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
        super::install_crypto();
        let http = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()
            .unwrap();
        let url = self.controller().metrics_url();
        let read = async || http.get(&url).send().await.ok()?.text().await.ok();
        Scrape(self.until("the metrics are served", read).await)
    }
}
