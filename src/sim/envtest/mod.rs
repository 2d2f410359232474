//! A real etcd and kube-apiserver on loopback.
//!
//! There is no scheduler and no controller manager, so nothing collects garbage.

mod audit;
mod binaries;
mod download;
mod pki;
mod relay;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::Client;
use kube::config::{KubeConfigOptions, Kubeconfig};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

pub use self::audit::Request;
pub use self::binaries::{Binaries, Source};
pub use self::relay::{Forwarder, Relay};
use super::port::Port;
use super::process::{Process, Scratch};
use super::{Context, Error, Result};

/// The user that always exists, and is never audited.
pub const ADMIN: &str = "admin";

const POLL: Duration = Duration::from_millis(100);
const START_TIMEOUT: Duration = Duration::from_mins(3);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Users besides [`ADMIN`]. Each has a token of its own and may do anything.
    pub users: Vec<String>,
    /// Whether to record those users' requests.
    pub audit: bool,
}

/// Belongs to no tokio runtime, so tests can share one. Dropping it stops it.
pub struct ControlPlane {
    // Fields drop in this order: the processes go before their folder and ports.
    api_server: Mutex<Process>,
    etcd: Mutex<Process>,
    scratch: Scratch,
    _ports: [Port; 3],
    binaries: Binaries,
    api_server_flags: Vec<String>,
    etcd_flags: Vec<String>,
    url: String,
    authority: String,
    tokens: BTreeMap<String, String>,
    audit: Mutex<audit::Log>,
}

impl ControlPlane {
    /// Returns once the API server is ready.
    pub async fn start(binaries: &Binaries, options: &Options) -> Result<Self> {
        let plane = Self::spawn(binaries, options)?;
        plane.ready().await?;
        Ok(plane)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn etcd_url(&self) -> &str {
        let mut flags = self.api_server_flags.iter();
        flags
            .find_map(|flag| flag.strip_prefix("--etcd-servers="))
            .unwrap_or_default()
    }

    /// The API server's own, in PEM.
    pub fn certificate(&self) -> PathBuf {
        self.scratch.path("tls.crt")
    }

    pub fn api_server_pid(&self) -> u32 {
        self.api_server.lock().pid()
    }

    pub fn etcd_pid(&self) -> u32 {
        self.etcd.lock().pid()
    }

    /// Writes a kubeconfig for `user`, with `namespace` as its default.
    pub fn kubeconfig(&self, user: &str, namespace: &str) -> Result<PathBuf> {
        let text = self.kubeconfig_text(self.token(user)?, namespace);
        self.scratch
            .write(&format!("{user}.{namespace}.kubeconfig"), text)
    }

    /// A kubeconfig for any token, such as a service account's.
    pub fn kubeconfig_text(&self, token: &str, namespace: &str) -> String {
        let authority = BASE64_STANDARD.encode(&self.authority);
        let cluster = json!({ "server": self.url, "certificate-authority-data": authority });
        let context = json!({ "cluster": "drover", "user": "drover", "namespace": namespace });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "drover",
            "clusters": [{ "name": "drover", "cluster": cluster }],
            "users": [{ "name": "drover", "user": { "token": token } }],
            "contexts": [{ "name": "drover", "context": context }],
        });
        format!("{kubeconfig:#}\n")
    }

    /// A new client, tied to the calling runtime.
    pub async fn client(&self, user: &str) -> Result<Client> {
        self.client_that_retries(user, true).await
    }

    /// One that does not gets a refused eviction as an answer.
    pub async fn client_that_retries(&self, user: &str, retries: bool) -> Result<Client> {
        let action = "make a Kubernetes client";
        let text = self.kubeconfig_text(self.token(user)?, "default");
        let kubeconfig = Kubeconfig::from_yaml(&text).cannot(action)?;
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &options)
            .await
            .cannot(action)?;
        config.proxy_url = None;
        config.default_retry = retries;
        Client::try_from(config).cannot(action)
    }

    /// The finished requests of an audited user, oldest first.
    pub fn requests(&self, user: &str) -> Result<Vec<Request>> {
        let mut log = self.audit.lock();
        log.catch_up(&self.scratch.path("audit.log"))
            .cannot("read the audit log")?;
        Ok(log.by_user.get(user).cloned().unwrap_or_default())
    }

    /// Those [`requests`](Self::requests) that tried to change something, refused ones included.
    pub fn writes(&self, user: &str) -> Result<Vec<Request>> {
        Ok(self
            .requests(user)?
            .into_iter()
            .filter(Request::is_write)
            .collect())
    }

    /// Kills the API server. etcd keeps the objects.
    pub fn stop_api_server(&self) {
        self.api_server.lock().kill();
    }

    /// Kills the API server if it runs, and starts it again at the same address.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        *self.api_server.lock() = run(
            &self.binaries.api_server,
            &self.api_server_flags,
            &self.scratch,
        )?;
        self.ready().await
    }

    /// Stops both servers, hands etcd's folder to `edit` to back up or restore, and starts them.
    pub async fn with_etcd_stopped(&self, edit: impl FnOnce(&Path)) -> Result<()> {
        self.stop_api_server();
        // Only an orderly end writes everything out.
        self.etcd.lock().signal(rustix::process::Signal::TERM);
        while self.etcd.lock().status().is_none() {
            sleep(POLL).await;
        }
        edit(&self.scratch.path("etcd-data"));
        *self.etcd.lock() = run(&self.binaries.etcd, &self.etcd_flags, &self.scratch)?;
        self.restart_api_server().await
    }

    pub fn check_running(&self) -> Result<()> {
        self.etcd.lock().check_running()?;
        self.api_server.lock().check_running()
    }

    fn token(&self, user: &str) -> Result<&str> {
        let token = self.tokens.get(user).map(String::as_str);
        token.ok_or_else(|| Error(format!("the control plane has no user {user:?}")))
    }

    fn spawn(binaries: &Binaries, options: &Options) -> Result<Self> {
        let scratch = Scratch::new()?;
        let ports = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
        let [etcd_port, peer_port, port] = ports.each_ref().map(|port| port.address().port());
        let etcd_url = format!("http://127.0.0.1:{etcd_port}");
        let etcd_flags = etcd_flags(&etcd_url, peer_port);
        let etcd = run(&binaries.etcd, &etcd_flags, &scratch)?;

        let users = options.users.iter().map(String::as_str).chain([ADMIN]);
        let tokens: BTreeMap<_, _> = users
            .map(|user| (user.to_owned(), uuid::Uuid::new_v4().to_string()))
            .collect();
        let rows = tokens
            .iter()
            .map(|(user, token)| format!("{token},{user},{user},system:masters\n"));
        scratch.write("tokens.csv", rows.collect::<String>())?;
        let pki = pki::Pki::generate().cannot("make certificates")?;
        scratch.write("tls.crt", pki.certificate)?;
        scratch.write("tls.key", pki.key)?;
        scratch.write("service-account.key", pki.service_account_key)?;
        scratch.write("service-account.pub", pki.service_account_public_key)?;

        let mut flags = vec![
            format!("--etcd-servers={etcd_url}"),
            format!("--secure-port={port}"),
        ];
        flags.extend(API_SERVER_FLAGS.map(String::from));
        if options.audit {
            scratch.write(
                "audit-policy.json",
                audit::policy(&options.users).to_string(),
            )?;
            flags.extend(AUDIT_FLAGS.map(String::from));
        }
        Ok(Self {
            api_server: Mutex::new(run(&binaries.api_server, &flags, &scratch)?),
            etcd: Mutex::new(etcd),
            scratch,
            _ports: ports,
            binaries: binaries.clone(),
            api_server_flags: flags,
            etcd_flags,
            url: format!("https://127.0.0.1:{port}"),
            authority: pki.authority,
            tokens,
            audit: Mutex::default(),
        })
    }

    async fn ready(&self) -> Result<()> {
        let client = self.client(ADMIN).await?;
        let deadline = Instant::now() + START_TIMEOUT;
        while Instant::now() < deadline {
            let request = http::Request::get("/readyz")
                .body(Vec::new())
                .cannot("ask for /readyz")?;
            let answer =
                timeout(Duration::from_secs(5), client.send(request.map(Into::into))).await;
            self.check_running()?;
            if matches!(answer, Ok(Ok(reply)) if reply.status().is_success()) {
                return Ok(());
            }
            sleep(POLL).await;
        }
        Err(self.api_server.lock().failure("did not become ready"))
    }
}

const API_SERVER_FLAGS: [&str; 14] = [
    "--bind-address=127.0.0.1",
    "--advertise-address=127.0.0.1",
    "--endpoint-reconciler-type=none",
    "--tls-cert-file=tls.crt",
    "--tls-private-key-file=tls.key",
    "--token-auth-file=tokens.csv",
    "--authorization-mode=RBAC",
    "--service-account-issuer=https://kubernetes.default.svc",
    "--service-account-key-file=service-account.pub",
    "--service-account-signing-key-file=service-account.key",
    "--service-cluster-ip-range=10.96.0.0/24",
    // Both plugins wait for a controller manager: to make accounts, and to lift a taint.
    "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    "--profiling=false",
    // conda-forge's etcd is too old for streamed lists, and a watch with no version asks for one.
    "--feature-gates=WatchList=false",
];

const AUDIT_FLAGS: [&str; 3] = [
    "--audit-policy-file=audit-policy.json",
    "--audit-log-path=audit.log",
    // In megabytes. The log is read by offset, so it must never rotate.
    "--audit-log-maxsize=1000000",
];

fn etcd_flags(url: &str, peer_port: u16) -> Vec<String> {
    let peer = format!("http://127.0.0.1:{peer_port}");
    vec![
        "--data-dir=etcd-data".into(),
        "--unsafe-no-fsync".into(),
        "--log-level=warn".into(),
        // A lone member waits out one election before it serves.
        "--heartbeat-interval=20".into(),
        "--election-timeout=200".into(),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer}"),
        format!("--initial-advertise-peer-urls={peer}"),
        format!("--initial-cluster=default={peer}"),
    ]
}

/// Runs in the scratch folder. Of our environment it gets only what tunes Go, as `ETCD_*` or a proxy
/// could redirect it.
fn run(program: &Path, flags: &[String], scratch: &Scratch) -> Result<Process> {
    let log = scratch.path(&format!(
        "{}.log",
        program.file_name().unwrap_or_default().display()
    ));
    Process::spawn(program, &log, |command| {
        command
            .args(flags)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "GOGC" || name == "GOMAXPROCS"))
            .current_dir(scratch.path(""))
    })
}
