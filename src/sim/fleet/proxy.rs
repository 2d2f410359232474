//! Makes a simulated cloud the HTTPS proxy of a controller that takes no endpoint. Whatever host
//! is asked for, the simulator answers; nothing is ever dialled.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use crate::sim::simulator::{Handler, Server, serve_connection};
use crate::sim::{Context, Result};

const MAX_HEAD: u64 = 16 * 1024;

/// Stops when dropped.
pub struct Proxy {
    pub server: Server,
    /// The throw-away CA's certificate, in PEM. Its key never leaves memory.
    pub authority: String,
}

impl Proxy {
    pub fn start(handler: Arc<dyn Handler>) -> Result<Self> {
        crate::cloud::http::install_crypto();
        let authority = Arc::new(Authority::generate().cannot("make a CA for the proxy")?);
        let pem = authority.issuer.pem();
        let server = Server::accept(move |stream| {
            let served = serve(stream, handler.clone(), authority.clone());
            // A client that breaks off concerns only itself.
            async { drop(served.await) }
        });
        Ok(Self {
            server: server.cannot("start the proxy")?,
            authority: pem,
        })
    }
}

async fn serve(
    stream: TcpStream,
    handler: Arc<dyn Handler>,
    authority: Arc<Authority>,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    // No other method begins with a C.
    if !stream.fill_buf().await?.starts_with(b"C") {
        serve_connection(stream, handler).await;
        return Ok(());
    }
    let mut lines = (&mut stream).take(MAX_HEAD).lines();
    let connect = lines.next_line().await?.unwrap_or_default();
    while lines
        .next_line()
        .await?
        .is_some_and(|line| !line.is_empty())
    {}
    let target = connect
        .split(' ')
        .nth(1)
        .and_then(|target| target.rsplit_once(':'));
    let (host, _port) = target.ok_or(io::ErrorKind::InvalidInput)?;
    let acceptor = authority.acceptor(host).map_err(io::Error::other)?;
    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    serve_connection(acceptor.accept(stream).await?, handler).await;
    Ok(())
}

struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, TlsAcceptor>>,
}

impl Authority {
    fn generate() -> Result<Self, rcgen::Error> {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters
            .distinguished_name
            .push(DnType::CommonName, "drover load test CA");
        let issuer = CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?;
        Ok(Self {
            issuer,
            by_host: Mutex::default(),
        })
    }

    fn acceptor(&self, host: &str) -> Result<TlsAcceptor> {
        let mut by_host = self.by_host.lock();
        if let Some(acceptor) = by_host.get(host) {
            return Ok(acceptor.clone());
        }
        let action = "make a certificate";
        let key = KeyPair::generate().cannot(action)?;
        let mut parameters = CertificateParams::new([host.into()]).cannot(action)?;
        parameters.use_authority_key_identifier_extension = true;
        let chain = vec![
            parameters
                .signed_by(&key, &self.issuer)
                .cannot(action)?
                .into(),
        ];
        let crypto = CryptoProvider::get_default()
            .ok_or("TLS is not set up")
            .cannot(action)?;
        let config = ServerConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .cannot(action)?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))
            .cannot(action)?;
        Ok(by_host
            .entry(host.into())
            .or_insert(Arc::new(config).into())
            .clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::clouds::alibaba::Ecs;

    #[tokio::test]
    async fn any_host_is_answered_by_the_simulator_under_the_proxys_ca() {
        let cloud = Ecs::start(Default::default()).unwrap();
        let proxy = Proxy::start(cloud.handler()).unwrap();
        let client = reqwest::Client::builder()
            .proxy(reqwest::Proxy::all(proxy.server.endpoint()).unwrap())
            .tls_certs_only([reqwest::Certificate::from_pem(proxy.authority.as_bytes()).unwrap()])
            .build()
            .unwrap();
        for origin in [
            "https://ecs.invalid",
            "https://vpc.invalid",
            "http://ecs.invalid",
        ] {
            let url = format!("{origin}/?Action=DescribeImages&Format=JSON");
            client.get(url).send().await.unwrap();
        }
        assert_eq!(cloud.count("DescribeImages"), 3);
    }
}
