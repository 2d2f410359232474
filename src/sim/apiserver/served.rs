//! The server on a loopback port, for a controller in another process.
//!
//! It speaks TLS, so that the controller does the same work as for kube-apiserver, and has the two
//! of kube-apiserver's metrics that count writes and watches. It asks for no credentials.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use itertools::Itertools;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio_rustls::TlsAcceptor;

use super::ApiServer;
use super::call::Call;
use crate::cloud::http::install_crypto;
use crate::sim::envtest::ADMIN;
use crate::sim::simulator::{Handler, Request, Response, Server, serve_connection};
use crate::sim::{Context, Result};

/// Stops listening when dropped.
pub struct Served {
    pub server: ApiServer,
    certificate: String,
    listener: Server,
}

impl Served {
    /// Must be called within a tokio runtime.
    pub fn start(crds: &[Value]) -> Result<Self> {
        let action = "serve the in-memory API server";
        let server = ApiServer::new(crds);
        server.state.lock().store.packs = true;
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).cannot(action)?;
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        install_crypto();
        let crypto = CryptoProvider::get_default()
            .ok_or("TLS is not set up")
            .cannot(action)?;
        let tls = ServerConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .cannot(action)?
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(Arc::new(tls.cannot(action)?));
        let handler = Arc::new(Counting {
            server: server.clone(),
            writes: Mutex::default(),
        });
        let listener = Server::accept(move |stream| {
            let (handshake, handler) = (acceptor.accept(stream), handler.clone());
            async move {
                if let Ok(stream) = handshake.await {
                    serve_connection(stream, handler).await;
                }
            }
        });
        Ok(Self {
            server,
            certificate: own.cert.pem(),
            listener: listener.cannot(action)?,
        })
    }

    pub fn kubeconfig_text(&self, namespace: &str) -> String {
        let cluster = json!({
            "server": self.listener.endpoint().replace("http:", "https:"),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.certificate),
        });
        let context = json!({ "cluster": "drover", "user": "drover", "namespace": namespace });
        let kubeconfig = json!({
            "current-context": "drover",
            "clusters": [{ "name": "drover", "cluster": cluster }],
            "users": [{ "name": "drover", "user": { "token": "unused" } }],
            "contexts": [{ "name": "drover", "context": context }],
        });
        kubeconfig.to_string()
    }
}

struct Counting {
    server: ApiServer,
    /// By their labels.
    writes: Mutex<BTreeMap<String, usize>>,
}

#[async_trait]
impl Handler for Counting {
    async fn handle(&self, request: Request) -> Option<Response> {
        if request.uri().path() == "/metrics" {
            return Some(Response::new(self.metrics().into()));
        }
        if request.method() != Method::GET
            && let Ok(call) = Call::parse(request.method(), request.uri())
        {
            let (verb, plural, part) = (request.method(), call.plural, call.subresource);
            let labels = format!(r#"resource="{plural}",subresource="{part}",verb="{verb}""#);
            *self.writes.lock().entry(labels).or_default() += 1;
        }
        Some(self.server.handle(ADMIN, request))
    }
}

impl Counting {
    fn metrics(&self) -> String {
        let (writes, state) = (self.writes.lock().clone(), self.server.state.lock());
        let writes = writes
            .iter()
            .map(|(labels, count)| format!("apiserver_request_total{{{labels}}} {count}\n"));
        let watches = state.watches.plurals().sorted().dedup_with_count();
        let watches = watches.map(|(count, plural)| {
            let labels = format!(r#"resource="{plural}",verb="WATCH""#);
            format!("apiserver_longrunning_requests{{{labels}}} {count}\n")
        });
        writes.chain(watches).collect()
    }
}
