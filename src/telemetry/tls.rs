//! A server's TLS: a folder's certificate, followed as it is renewed, or a self-signed one.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::model::Text;

const POLL: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum CertificateError {
    #[error("cannot make a certificate: {0}")]
    Generate(Box<dyn Error + Send + Sync>),
    /// The first is the table of the config that names the folder.
    #[error("{0}.cert_dir: {1}: {2}; the folder must hold a matching tls.crt and tls.key, in PEM")]
    Read(&'static str, PathBuf, String),
    #[error("{0}.cert_dir is not set; name the folder that holds tls.crt and tls.key")]
    NoFolder(&'static str),
}

/// Narrows TLS 1.2, as Go's settings of these names do. All of TLS 1.3 is always offered.
#[derive(Clone, Default)]
pub struct Profile {
    /// Such as `VersionTLS13`.
    pub min_version: Option<Text>,
    /// By their IANA names. Empty for all.
    pub cipher_suites: Vec<Text>,
}

impl Profile {
    fn allows(&self, suite: &SupportedCipherSuite) -> bool {
        let mut names = self.cipher_suites.iter();
        let is_listed = self.cipher_suites.is_empty() || names.any(|it| is_named(suite, it));
        suite.tls13().is_some()
            || (is_listed && self.min_version.as_deref() != Some("VersionTLS13"))
    }

    /// The listed suites that cannot be offered.
    pub fn unsupported(&self) -> Vec<&str> {
        let ours = CryptoProvider::get_default().map_or(&[][..], |it| it.cipher_suites.as_slice());
        let names = self.cipher_suites.iter().map(Text::as_str);
        Vec::from_iter(names.filter(|name| !ours.iter().any(|suite| is_named(suite, name))))
    }
}

/// Go also knows the ChaCha20 suites without their hash.
fn is_named(suite: &SupportedCipherSuite, name: &str) -> bool {
    let own = format!("{:?}", suite.suite()).replace("TLS13_", "TLS_");
    own == name || own == format!("{name}_SHA256")
}

/// That of the metrics server, which is self-signed if there is no folder.
pub fn acceptor(folder: Option<&Path>) -> Result<watch::Receiver<TlsAcceptor>, CertificateError> {
    match folder {
        Some(folder) => follow("metrics", folder, Profile::default()),
        None => Ok(watch::channel(self_signed().map_err(CertificateError::Generate)?).1),
    }
}

/// `table` is where the config names the folder.
pub fn follow(
    table: &'static str,
    folder: &Path,
    profile: Profile,
) -> Result<watch::Receiver<TlsAcceptor>, CertificateError> {
    let folder = folder.to_owned();
    let load = move || {
        read(&folder, &profile).map_err(|why| CertificateError::Read(table, folder.clone(), why))
    };
    let (sender, receiver) = watch::channel(load()?);
    tokio::spawn(async move {
        let mut is_failing = false;
        while !sender.is_closed() {
            tokio::time::sleep(POLL).await;
            let renewed = load().map(|renewed| sender.send_replace(renewed));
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
    Ok(serving(vec![made.cert.into()], key, &Profile::default())?)
}

fn read(folder: &Path, profile: &Profile) -> Result<TlsAcceptor, String> {
    let file = |name| std::fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"));
    // The parser's own errors quote the file.
    let chain = Result::from_iter(CertificateDer::pem_slice_iter(&file("tls.crt")?));
    let chain = chain.map_err(|_| "tls.crt is unreadable")?;
    let key = PrivateKeyDer::from_pem_slice(&file("tls.key")?);
    let key = key.map_err(|_| "tls.key holds no private key")?;
    serving(chain, key, profile).map_err(|error| error.to_string())
}

fn serving(
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
    profile: &Profile,
) -> Result<TlsAcceptor, rustls::Error> {
    let crypto = CryptoProvider::get_default().map(|it| CryptoProvider::clone(it));
    let mut crypto = crypto.ok_or_else(|| rustls::Error::General("TLS is not set up".into()))?;
    crypto.cipher_suites.retain(|suite| profile.allows(suite));
    let config = ServerConfig::builder_with_provider(crypto.into());
    let config = config
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(chain, key)?).into())
}

#[cfg(test)]
mod tests {
    use rustls::pki_types::ServerName;
    use rustls::version::{TLS12, TLS13};
    use rustls::{CipherSuite, ClientConfig, RootCertStore, SupportedProtocolVersion};
    use tokio_rustls::TlsConnector;

    use super::*;

    const CHACHA: &str = "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305";
    const CBC: &str = "TLS_ECDHE_ECDSA_WITH_AES_128_CBC_SHA";

    fn profile(min_version: &str, suites: &[&str]) -> Profile {
        crate::cloud::http::install_crypto();
        Profile {
            min_version: Some(min_version.into()),
            cipher_suites: suites.iter().copied().map(Text::from).collect(),
        }
    }

    /// The suite that a client of this one version gets, if any.
    async fn agreed(
        profile: &Profile,
        version: &'static SupportedProtocolVersion,
    ) -> Option<CipherSuite> {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let server = serving(vec![made.cert.der().clone()], key, profile).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).unwrap();
        let crypto = CryptoProvider::get_default().unwrap().clone();
        let client = ClientConfig::builder_with_provider(crypto).with_protocol_versions(&[version]);
        let client = client
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (near, far) = tokio::io::duplex(1 << 16);
        let name = ServerName::try_from("localhost").unwrap();
        let connecting = TlsConnector::from(Arc::new(client)).connect(name, near);
        let (connected, _) = tokio::join!(connecting, server.accept(far));
        Some(
            connected
                .ok()?
                .get_ref()
                .1
                .negotiated_cipher_suite()?
                .suite(),
        )
    }

    #[tokio::test]
    async fn a_profile_narrows_tls_1_2_and_never_1_3() {
        let listed = profile("VersionTLS10", &[CBC, CHACHA, "TLS_AES_128_GCM_SHA256"]);
        let chacha = CipherSuite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256;
        assert_eq!(agreed(&listed, &TLS12).await, Some(chacha));
        assert_eq!(listed.unsupported(), [CBC]);
        assert!(
            agreed(&profile("VersionTLS12", &[]), &TLS12)
                .await
                .is_some()
        );
        for strict in [
            profile("VersionTLS13", &[CHACHA]),
            profile("VersionTLS12", &[CBC]),
        ] {
            assert_eq!(agreed(&strict, &TLS12).await, None);
            assert!(agreed(&strict, &TLS13).await.is_some());
        }
    }
}
