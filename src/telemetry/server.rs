//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::encoding::prometheus_text;
use tokio::net::TcpListener;
use tracing::{info, warn};

use super::{Health, Metrics};

const DEFAULT_PORT: u16 = 8081;

#[derive(Debug, thiserror::Error)]
#[error("cannot serve {what} on {address}: {source}; choose another {what}.address")]
pub struct BindError {
    what: &'static str,
    address: SocketAddr,
    source: io::Error,
}

/// OpenShift's operator has `crossed` probes: it asks `/readyz` whether to kill the container.
pub fn probes(metrics: &Arc<Metrics>, crossed: bool) -> Router {
    let probe = |check: fn(&Health) -> Result<(), String>| {
        let metrics = metrics.clone();
        get(async move || match check(&metrics.health) {
            Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
            Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")),
        })
    };
    let ready = if crossed {
        Health::alive
    } else {
        Health::ready
    };
    Router::new()
        .route("/healthz", probe(Health::alive))
        .route("/readyz", probe(ready))
}

pub fn metrics(metrics: &Arc<Metrics>) -> Router {
    let (desk, metrics) = (super::desk::route(metrics), metrics.clone());
    let format = [(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)];
    let render = async move || (format, metrics.render());
    desk.route("/metrics", get(render))
}

/// Serves in the background, and returns where. Only an address that the user chose has to be free.
/// `what` is the table of the config that names the address.
pub async fn serve(
    what: &'static str,
    chosen: Option<SocketAddr>,
    routes: Router,
) -> Result<Option<SocketAddr>, BindError> {
    let address = chosen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
    let bound = TcpListener::bind(address).await;
    let listener = match bound.map_err(|source| BindError {
        what,
        address,
        source,
    }) {
        Ok(listener) => listener,
        Err(error) if chosen.is_some() => return Err(error),
        Err(error) => {
            warn!("{error}");
            return Ok(None);
        }
    };
    let address = listener.local_addr().unwrap_or(address);
    let path = if what == "health" { "healthz" } else { what };
    info!("serving {what} on http://{address}/{path}");
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(Some(address))
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    const ANY_PORT: Option<SocketAddr> = Some(SocketAddr::new(
        std::net::IpAddr::V4(Ipv4Addr::LOCALHOST),
        0,
    ));

    async fn status(address: Option<SocketAddr>, path: &str) -> String {
        let mut stream = tokio::net::TcpStream::connect(address.unwrap())
            .await
            .unwrap();
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        reply.split(' ').nth(1).unwrap().to_owned()
    }

    #[tokio::test]
    async fn a_long_first_listing_fails_readiness_and_never_liveness() {
        let all = Arc::<Metrics>::default();
        let usual = serve(
            "metrics",
            ANY_PORT,
            probes(&all, false).merge(metrics(&all)),
        );
        let usual = usual.await.unwrap();
        let crossed = serve("health", ANY_PORT, probes(&all, true)).await.unwrap();
        assert_eq!(status(usual, "/metrics").await, "200");
        assert_eq!(status(usual, "/healthz").await, "200");
        assert_eq!(status(usual, "/readyz").await, "503");
        assert_eq!(status(crossed, "/readyz").await, "200");
        all.health.beat(true);
        assert_eq!(status(usual, "/readyz").await, "200");
    }

    #[tokio::test]
    async fn a_chosen_address_that_is_taken_is_refused() {
        let address = serve("metrics", ANY_PORT, Router::new()).await.unwrap();
        let error = serve("metrics", address, Router::new()).await.unwrap_err();
        assert!(error.to_string().contains("metrics.address"));
    }
}
