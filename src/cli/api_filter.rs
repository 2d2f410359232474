//! `drover api-filter`: a sidecar that lets Cluster API's Go provider run beside drover.

use std::net::SocketAddr;

use axum::Router;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::{Level, info};

use super::failure::Failure;
use crate::api::cluster_api::{Infra, Provider};
use crate::controllers::cluster_api::filter;
use crate::k8s;
use crate::model::Kubeconfig;
use crate::telemetry::listener::Site;
use crate::telemetry::{logs, tls};

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to serve HTTPS, on loopback
    #[arg(long, default_value = "127.0.0.1:9445", value_parser = loopback)]
    address: SocketAddr,
}

/// Callers send their tokens to a certificate that they cannot check.
fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let address = text.parse::<SocketAddr>().ok();
    (address.filter(|it| it.ip().is_loopback()))
        .ok_or("give a loopback address and a port, such as 127.0.0.1:9445")
}

pub fn run(arguments: &Arguments) -> Result<(), Failure> {
    logs::init(Level::INFO, false);
    crate::cloud::http::install_crypto();
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().build().map_err(Failure::job)?;
    runtime.block_on(serve(arguments.address))
}

async fn serve(address: SocketAddr) -> Result<(), Failure> {
    let mut terminate = signal(SignalKind::terminate()).map_err(Failure::job)?;
    let listener = TcpListener::bind(address).await.map_err(|error| {
        Failure::job(format!(
            "cannot serve on {address}: {error}; choose another --address"
        ))
    })?;
    let address = listener.local_addr().unwrap_or(address);
    let connected = k8s::anonymous_client(&Kubeconfig::Inferred).await;
    let (upstream, url) = connected.map_err(Failure::job)?;
    let acceptor = tls::acceptor(None).map_err(Failure::job)?;
    let site = Site {
        // client-go sends no token without TLS.
        plain: Router::new(),
        secure: Some((acceptor, filter::routes(upstream))),
    };
    let hidden = Infra::MACHINE.plural;
    info!("serving {url} on https://{address}, without {hidden}");
    tokio::select! {
        () = site.serve(listener) => {}
        _ = terminate.recv() => {}
    }
    Ok(())
}
