//! The HTTP clients of this process.

use reqwest::{Certificate, Client, ClientBuilder};
use url::{Host, Url};

use crate::model::Election;

const OPENSHIFT_CA_BUNDLE: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";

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

pub(super) fn builder() -> ClientBuilder {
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
