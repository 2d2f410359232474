//! Which routes an address serves, and to whom.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::health::{Health, Unhealthy};
use super::listener::Site;
use super::metrics::Metrics;
use super::tls::{self, CertificateError};
use super::{access, debug_endpoint};

const DEFAULT_PORT: u16 = 8081;

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    /// The first is the table of the config that names the address.
    #[error("cannot serve {0} on {1}: {2}; choose another {0}.address")]
    Bind(&'static str, SocketAddr, #[source] io::Error),
    #[error(transparent)]
    Certificate(#[from] CertificateError),
}

/// What the pod takes `/healthz` and `/readyz` to mean.
#[derive(Clone, Copy)]
pub enum Probes {
    Usual,
    /// It asks `/readyz` whether to kill the container, and `/healthz` whether it is ready.
    Crossed,
    /// Either may kill the container, so both report liveness.
    Unknown,
}

pub struct Server<'a> {
    pub metrics: &'a Arc<Metrics>,
    pub probes: Probes,
    /// Off loopback, anyone may read `/metrics`, and nobody `/machines`.
    pub insecure: bool,
    pub cert_dir: Option<&'a Path>,
}

impl Server<'_> {
    /// Serves in the background, and returns where. Only an address that the user chose has to be
    /// free.
    pub async fn serve_metrics(
        &self,
        chosen: Option<SocketAddr>,
    ) -> Result<Option<SocketAddr>, ServeError> {
        let address = chosen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
        match serve("metrics", "metrics", address, self.site(address)?).await {
            Err(error) if chosen.is_none() => {
                warn!("{error}");
                Ok(None)
            }
            served => served.map(Some),
        }
    }

    pub async fn serve_health(&self, address: SocketAddr) -> Result<SocketAddr, ServeError> {
        serve("health", "healthz", address, Site::plain(self.probes())).await
    }

    fn site(&self, address: SocketAddr) -> Result<Site, CertificateError> {
        let (metrics, format) = (self.metrics.clone(), prometheus_text::CONTENT_TYPE);
        let scrape = get(async move || ([(CONTENT_TYPE, format)], metrics.render()));
        let scrape = Router::new().route("/metrics", scrape);
        let debug = get(debug_endpoint::answer).with_state(self.metrics.debug_endpoint.clone());
        let private = scrape.clone().route("/machines/{namespace}/{name}", debug);
        if address.ip().to_canonical().is_loopback() {
            return Ok(Site::plain(private.merge(self.probes())));
        }
        if self.insecure {
            return Ok(Site::plain(scrape.merge(self.probes())));
        }
        let guard = from_fn_with_state(self.metrics.access.clone(), access::guard);
        let guarded = private.route_layer(guard);
        let refusal = (StatusCode::FORBIDDEN, "use HTTPS, with a bearer token\n");
        Ok(Site {
            plain: self.probes().fallback(async move || refusal),
            secure: Some((tls::acceptor(self.cert_dir)?, guarded.merge(self.probes()))),
        })
    }

    fn probes(&self) -> Router {
        let probe = |check: fn(&Health) -> Result<(), Unhealthy>| {
            let metrics = self.metrics.clone();
            get(async move || match check(&metrics.health) {
                Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
                Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
            })
        };
        let (alive, ready) = (probe(Health::alive), probe(Health::ready));
        let (healthz, readyz) = match self.probes {
            Probes::Usual => (alive, ready),
            Probes::Crossed => (ready, alive),
            Probes::Unknown => (alive.clone(), alive),
        };
        Router::new()
            .route("/healthz", healthz)
            .route("/readyz", readyz)
    }
}

pub async fn serve(
    what: &'static str,
    path: &str,
    address: SocketAddr,
    site: Site,
) -> Result<SocketAddr, ServeError> {
    let bound = TcpListener::bind(address).await;
    let listener = bound.map_err(|error| ServeError::Bind(what, address, error))?;
    let address = listener.local_addr().unwrap_or(address);
    let scheme = site.secure.as_ref().map_or("http", |_| "https");
    info!("serving {what} on {scheme}://{address}/{path}");
    tokio::spawn(site.serve(listener));
    Ok(address)
}

#[cfg(test)]
mod tests;
