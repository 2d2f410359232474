//! The HTTP handling that all drivers share.

use std::error::Error;
use std::sync::OnceLock;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use reqwest::{Certificate, Client, ClientBuilder, Request};
use url::{Host, Url};

use super::DriverContext;
use crate::model::{CloudError, Election, ErrorClass};

/// Twice a page of 500 VMs that each have every label they may.
const MAX_REPLY_BYTES: usize = 8 << 20;

const OPENSHIFT_CA_BUNDLE: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";

/// The code of a call that never left.
pub const UNREACHABLE: &str = "Unreachable";
/// The code of a call whose reply was lost.
pub const NO_REPLY: &str = "NoReply";

/// Honours the proxy variables and the system's CA bundle. It follows no redirect, which would
/// carry credentials to another host, and never resends by itself.
pub fn client() -> Result<Client, reqwest::Error> {
    // OpenShift mounts the cluster's bundle here, where an image of another family does not look.
    let bundle = std::fs::read(OPENSHIFT_CA_BUNDLE).unwrap_or_default();
    let extra = Certificate::from_pem_bundle(&bundle)?;
    builder().tls_certs_merge(extra).build()
}

/// Chooses the cryptography behind every TLS connection of this process.
pub fn install_crypto() {
    // Fails only if a provider is already installed, which is as good.
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no C toolchain beyond cc"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

fn builder() -> ClientBuilder {
    install_crypto();
    Client::builder()
        .user_agent(concat!("drover/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Election::CONNECT_TIMEOUT)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        Some(Host::Domain(name)) => name == "localhost",
        None => false,
    }
}

/// A whole reply, of any status.
pub struct Response {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

pub struct Transport {
    shared: Client,
    /// For loopback and metadata services, which a proxy must not see. Built on first use.
    direct: OnceLock<Result<Client, reqwest::Error>>,
    timeout: Duration,
}

impl Transport {
    pub fn new(context: &DriverContext) -> Self {
        Self {
            shared: context.http.clone(),
            direct: OnceLock::new(),
            timeout: context.timeout,
        }
    }

    /// A call that never left is `Busy`; any other without a whole reply is `OutcomeUnknown`.
    /// Errors name the host and no more of the URL, which may hold secrets.
    pub async fn send(&self, mut request: Request) -> Result<Response, CloudError> {
        let host = request.url().host_str().unwrap_or_default().to_owned();
        let failed = |error: &reqwest::Error| transport_error(&host, error);
        let client = if request.url().scheme() == "http" || is_loopback(request.url()) {
            let direct = self.direct.get_or_init(|| builder().no_proxy().build());
            direct.as_ref().map_err(failed)?
        } else {
            &self.shared
        };
        *request.timeout_mut() = Some(self.timeout);
        let mut reply = client.execute(request).await.map_err(|e| failed(&e))?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(|e| failed(&e))? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(unreadable(format!("is over {} MiB", MAX_REPLY_BYTES >> 20)));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Response {
            status: reply.status(),
            headers: std::mem::take(reply.headers_mut()),
            body,
        })
    }
}

/// A reply that proves nothing. `problem` completes "the cloud's reply ...".
pub fn unreadable(problem: impl std::fmt::Display) -> CloudError {
    let message = format!("the cloud's reply {problem}");
    CloudError::new(ErrorClass::OutcomeUnknown, "UnreadableReply", message)
}

fn transport_error(host: &str, error: &reqwest::Error) -> CloudError {
    // Only the outermost error carries the URL.
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes
        .last()
        .map_or("no cause given".into(), ToString::to_string);
    if error.is_connect() || error.is_builder() {
        CloudError::new(
            ErrorClass::Busy,
            UNREACHABLE,
            format!("cannot reach {host}: {cause}"),
        )
    } else {
        let message = format!("no complete reply from {host}: {cause}");
        CloudError::new(ErrorClass::OutcomeUnknown, NO_REPLY, message)
    }
}
