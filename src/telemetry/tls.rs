//! The metrics server's certificate: a folder's, followed as it is renewed, or a self-signed one.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

const POLL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot make a certificate for the metrics: {0}")]
    Generate(Box<dyn Error + Send + Sync>),
    #[error(
        "metrics.cert_dir: {0}: {1}; the folder must hold a matching tls.crt and tls.key, in PEM"
    )]
    Read(PathBuf, String),
}

pub fn acceptor(folder: Option<&Path>) -> Result<watch::Receiver<TlsAcceptor>, CertificateError> {
    let Some(folder) = folder.map(Path::to_owned) else {
        return Ok(watch::channel(self_signed().map_err(CertificateError::Generate)?).1);
    };
    let (sender, receiver) = watch::channel(read(&folder)?);
    tokio::spawn(async move {
        let mut is_failing = false;
        while !sender.is_closed() {
            tokio::time::sleep(POLL).await;
            let renewed = read(&folder).map(|renewed| sender.send_replace(renewed));
            if let (Err(error), false) = (&renewed, is_failing) {
                warn!("the old certificate stays: {error}");
            }
            is_failing = renewed.is_err();
        }
    });
    Ok(receiver)
}

fn self_signed() -> Result<TlsAcceptor, Box<dyn Error + Send + Sync>> {
    let made = rcgen::generate_simple_self_signed(["localhost".into(), "127.0.0.1".into()])?;
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    Ok(serving(vec![made.cert.into()], key)?)
}

fn read(folder: &Path) -> Result<TlsAcceptor, CertificateError> {
    let bad = |problem: String| CertificateError::Read(folder.into(), problem);
    let file =
        |name| std::fs::read(folder.join(name)).map_err(|error| bad(format!("{name}: {error}")));
    // The parser's own errors quote the file.
    let chain = Result::from_iter(CertificateDer::pem_slice_iter(&file("tls.crt")?));
    let chain = chain.map_err(|_| bad("tls.crt is unreadable".into()))?;
    let key = PrivateKeyDer::from_pem_slice(&file("tls.key")?);
    let key = key.map_err(|_| bad("tls.key holds no private key".into()))?;
    serving(chain, key).map_err(|error| bad(error.to_string()))
}

fn serving(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
) -> Result<TlsAcceptor, rustls::Error> {
    let crypto = CryptoProvider::get_default().cloned();
    let crypto = crypto.ok_or_else(|| rustls::Error::General("TLS is not set up".into()))?;
    let config =
        ServerConfig::builder_with_provider(crypto).with_safe_default_protocol_versions()?;
    let config = config.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain, key)?).into())
}
