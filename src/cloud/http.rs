//! The HTTP clients of this process.

use std::error::Error;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use reqwest::{Certificate, Client, ClientBuilder, Identity, Request, Response};
use url::{Host, Url};

use crate::model::Election;

const OPENSHIFT_CA_BUNDLE: &str = "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";

/// It dereferences to the client that builds requests, which only `network` sends.
#[derive(Clone, derive_more::Deref)]
pub struct Http {
    #[deref]
    pub client: Client,
    pub network: Arc<dyn Network>,
}

impl Http {
    pub fn over_sockets() -> Result<Self, reqwest::Error> {
        let (client, direct) = (client()?, OnceLock::new());
        let usual = client.clone();
        let network = Arc::new(Sockets { usual, direct });
        Ok(Self { client, network })
    }

    /// The same with more TLS settings. `None` if one of its texts is not the PEM that it should be.
    pub fn with_tls(&self, tls: Tls) -> Option<Self> {
        let network = self.network.clone().with_tls(tls)?;
        let client = self.client.clone();
        Some(Self { client, network })
    }
}

/// What a cloud asks of a connection, beyond the system's CAs.
#[derive(Clone, Default)]
pub struct Tls {
    /// More CAs to trust, in PEM.
    pub ca_bundle: Option<Vec<u8>>,
    /// A client certificate and its key, in PEM.
    pub identity: Option<Vec<u8>>,
    /// Whether any certificate of a server will do.
    pub insecure: bool,
}

impl Tls {
    /// `None` if one of its texts is not the PEM that it should be.
    pub fn apply(&self, mut builder: ClientBuilder) -> Option<ClientBuilder> {
        if let Some(pem) = &self.ca_bundle {
            let roots = Certificate::from_pem_bundle(pem).ok();
            builder = builder.tls_certs_merge(roots.filter(|it| !it.is_empty())?);
        }
        if let Some(pem) = &self.identity {
            builder = builder.identity(Identity::from_pem(pem).ok()?);
        }
        Some(builder.tls_danger_accept_invalid_certs(self.insecure))
    }
}

/// How a process reaches clouds. A simulation has its own.
#[async_trait]
pub trait Network: Send + Sync {
    /// Keeps to the request's timeout.
    async fn send(&self, request: Request) -> Result<Response, Lost>;

    fn with_tls(self: Arc<Self>, tls: Tls) -> Option<Arc<dyn Network>>;
}

/// Why a call has no whole reply.
pub struct Lost {
    pub may_have_arrived: bool,
    pub cause: String,
}

impl From<&reqwest::Error> for Lost {
    fn from(error: &reqwest::Error) -> Self {
        // Only the outermost error carries the URL, which may hold secrets.
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        Self {
            may_have_arrived: !error.is_connect() && !error.is_builder(),
            cause: root.map_or("no cause given".into(), ToString::to_string),
        }
    }
}

struct Sockets {
    usual: Client,
    /// For loopback and metadata services, which a proxy must not see. Built on first use.
    direct: OnceLock<reqwest::Result<Client>>,
}

#[async_trait]
impl Network for Sockets {
    async fn send(&self, request: Request) -> Result<Response, Lost> {
        let client = if request.url().scheme() == "http" || is_loopback(request.url()) {
            let direct = self.direct.get_or_init(|| builder().no_proxy().build());
            direct.as_ref()?
        } else {
            &self.usual
        };
        client.execute(request).await.map_err(|it| Lost::from(&it))
    }

    fn with_tls(self: Arc<Self>, tls: Tls) -> Option<Arc<dyn Network>> {
        let usual = tls.apply(trusting_cluster().ok()?)?.build().ok()?;
        let direct = Ok(tls.apply(builder())?.no_proxy().build().ok()?).into();
        Some(Arc::new(Self { usual, direct }))
    }
}

/// Honours the proxy variables and the system's CA bundle. It follows no redirect, which would
/// carry credentials to another host, and never resends by itself.
pub fn client() -> Result<Client, reqwest::Error> {
    trusting_cluster()?.build()
}

fn trusting_cluster() -> Result<ClientBuilder, reqwest::Error> {
    // OpenShift mounts the cluster's bundle here, where an image of another family does not look.
    let bundle = std::fs::read(OPENSHIFT_CA_BUNDLE).unwrap_or_default();
    Ok(builder().tls_certs_merge(Certificate::from_pem_bundle(&bundle)?))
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
