//! Any other controller as a child process, with the simulated cloud as its HTTPS proxy.

use std::path::Path;

use super::Scenario;
use super::proxy::Proxy;
use crate::sim::Result;
use crate::sim::process::{Process, Scratch};
use crate::sim::simulator::Permissions;

const LOOPBACK: &str = "127.0.0.1,localhost";

/// Killed when dropped.
pub struct OtherController {
    pub process: Process,
    _proxy: Proxy,
    _scratch: Scratch,
}

impl OtherController {
    /// `line` is for `/bin/sh`.
    pub fn start(line: &str, scenario: &Scenario, kubeconfig: &Path) -> Result<Self> {
        // The test measures its speed. What it may call is no concern here.
        scenario.cloud().permit(Permissions::default());
        let (proxy, scratch) = (Proxy::start(scenario.simulator.handler())?, Scratch::new()?);
        let authority = scratch.write("ca.pem", &proxy.authority)?;
        let address = proxy.server.endpoint();
        let proxies = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
        let process = Process::spawn("/bin/sh", &scratch.path("controller.log"), |command| {
            command
                .args(["-c", line])
                .env("KUBECONFIG", kubeconfig)
                .env("NAMESPACE", &scenario.namespace)
                .env("SSL_CERT_FILE", authority)
                .envs(proxies.map(|name| (name, &address)))
                .envs(["NO_PROXY", "no_proxy"].map(|name| (name, LOOPBACK)))
        })?;
        Ok(Self {
            process,
            _proxy: proxy,
            _scratch: scratch,
        })
    }
}
