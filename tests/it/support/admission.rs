//! Stalls a delete inside the API server, after it has read the object. A real one is held up by an
//! admission webhook.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::apiserver::ApiServer;
use kube::api::DeleteParams;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::world::Servers;
use super::{PATIENCE, World, eventually};

pub enum StalledDelete {
    InMemory(ApiServer, Value),
    /// The webhook never answers, and the API server goes on without it once it hangs up.
    Real(Box<TlsStream<TcpStream>>, JoinHandle<()>),
}

impl StalledDelete {
    pub async fn finish(self) {
        match self {
            Self::InMemory(server, machine) => server.delete_overtaking(&machine),
            Self::Real(call, request) => {
                drop(call);
                request.await.unwrap();
            }
        }
    }
}

impl World {
    /// Begins to delete a Machine. A real API server waits 30 s at most.
    pub async fn stall_delete(&self, name: &str) -> StalledDelete {
        if let Servers::InMemory(servers) = &self.servers {
            return StalledDelete::InMemory(servers.cluster.clone(), self.machine(name).await);
        }
        let (listener, tls) = self.install_webhook().await;
        // The API server takes a moment to learn of a webhook.
        let dry_run = DeleteParams::default().dry_run();
        let machines = self.machines();
        let is_called = async || {
            tokio::select! {
                call = listener.accept() => Some(call.unwrap()),
                _ = machines.delete_with(name, &dry_run) => None,
            }
        };
        drop(eventually("the webhook is called", is_called).await);

        let name = name.to_owned();
        let request = tokio::spawn(async move { machines.delete(&name).await.unwrap() });
        let called = tokio::time::timeout(PATIENCE, listener.accept()).await;
        let (stream, _) = called.unwrap().unwrap();
        let call = tls.accept(stream).await.unwrap();
        StalledDelete::Real(call.into(), request)
    }

    async fn install_webhook(&self) -> (TcpListener, TlsAcceptor) {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        super::install_crypto();
        let crypto = rustls::crypto::CryptoProvider::get_default().unwrap();
        let tls = rustls::ServerConfig::builder_with_provider(crypto.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![own.cert.der().clone()], key)
            .unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        self.create(&json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": { "name": self.namespace },
            "webhooks": [{
                "name": "stall.drover.io",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Ignore",
                "timeoutSeconds": 30,
                "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": self.namespace } },
                "rules": [{
                    "apiGroups": ["*"],
                    "apiVersions": ["*"],
                    "operations": ["DELETE"],
                    "resources": ["machines", "gcpmachines"],
                }],
                "clientConfig": {
                    "url": format!("https://{}", listener.local_addr().unwrap()),
                    "caBundle": BASE64_STANDARD.encode(own.cert.pem()),
                },
            }],
        }))
        .await;
        (listener, Arc::new(tls).into())
    }
}
