//! Finding the API server, and seeing that it has the CRDs.

use std::error::Error;
use std::time::Duration;

use async_trait::async_trait;
use kube::config::{KubeConfigOptions, Kubeconfig as File};

use super::error::root_cause;
use crate::model::{Election, Kubeconfig, Resource};

const PATIENCE: Duration = Duration::from_secs(10);
/// A watch gets a bookmark every minute. One whose connection has died would never end by itself.
const LONGEST_SILENCE: Duration = Duration::from_mins(3);

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("found no cluster to work on ({0}); set KUBECONFIG, or run drover in a pod")]
    NoConfig(String),
    #[error("cannot use the kubeconfig {0}: {1}")]
    BadConfig(String, String),
    #[error("cannot reach the Kubernetes API server at {url}: {cause}")]
    Unreachable { url: String, cause: String },
    #[error("the cluster at {url} lacks the CRD for {} in {}; install it first", .missing.kind, .missing.api_version)]
    MissingCrd { url: String, missing: Resource },
}

/// How a process reaches API servers. A simulation has its own.
#[async_trait]
pub trait Connector: Send + Sync {
    /// A client that has asked nothing yet, and its server's URL.
    async fn client(&self, source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError>;

    /// For a kubeconfig from a Secret. There is no error, as that might quote it.
    async fn embedded(&self, kubeconfig: File) -> Option<kube::Client>;
}

pub struct Sockets;

#[async_trait]
impl Connector for Sockets {
    async fn client(&self, source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError> {
        client(source).await
    }

    async fn embedded(&self, kubeconfig: File) -> Option<kube::Client> {
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(kubeconfig, &options).await;
        finish(config.ok()?).ok()
    }
}

/// A client that has asked nothing yet, and its server's URL.
pub async fn client(source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError> {
    build(source, |_| {}).await
}

/// A client for passing on the requests of others, which bring their own credentials.
pub async fn anonymous_client(source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError> {
    build(source, |config| {
        config.auth_info = Default::default();
        config.read_timeout = Some(LONGEST_SILENCE);
    })
    .await
}

async fn build(
    source: &Kubeconfig,
    adjust: fn(&mut kube::Config),
) -> Result<(kube::Client, String), ConnectError> {
    let (file, context, user) = match source.clone() {
        Kubeconfig::Inferred | Kubeconfig::InCluster => (None, None, None),
        Kubeconfig::File(path) => (Some(path), None, None),
        Kubeconfig::Chosen {
            file,
            context,
            user,
        } => (file, context, user),
    };
    let in_pod = matches!(source, Kubeconfig::InCluster);
    let loading = async {
        let mut config = match (&file, context) {
            _ if in_pod => kube::Config::incluster()?,
            (None, None) => kube::Config::infer().await?,
            (file, context) => {
                let file = file.as_ref().map_or_else(File::read, File::read_from)?;
                let options = KubeConfigOptions {
                    context,
                    ..KubeConfigOptions::default()
                };
                kube::Config::from_custom_kubeconfig(file, &options).await?
            }
        };
        config.auth_info.impersonate = user.or(config.auth_info.impersonate);
        adjust(&mut config);
        let url = config.cluster_url.to_string();
        Ok::<_, Box<dyn Error + Send + Sync>>((finish(config)?, url))
    };
    let loaded = loading.await.map_err(|error| root_cause(&*error));
    loaded.map_err(|cause| match file {
        _ if in_pod => ConnectError::BadConfig("of the pod".into(), cause),
        Some(path) => ConnectError::BadConfig(path.display().to_string(), cause),
        None => ConnectError::NoConfig(cause),
    })
}

fn finish(mut config: kube::Config) -> kube::Result<kube::Client> {
    // A 429 from an eviction is an answer, and every other retry belongs behind our rate limit.
    config.default_retry = false;
    config.connect_timeout = Some(Election::CONNECT_TIMEOUT);
    config.try_into()
}

/// Connects to a cluster that serves `needed`.
pub async fn connect_with(
    connector: &dyn Connector,
    source: &Kubeconfig,
    needed: Resource,
) -> Result<kube::Client, ConnectError> {
    let (client, url) = connector.client(source).await?;
    let cause = match tokio::time::timeout(PATIENCE, serves(&client, needed)).await {
        Ok(Ok(true)) => return Ok(client),
        Ok(Ok(false)) => {
            return Err(ConnectError::MissingCrd {
                url,
                missing: needed,
            });
        }
        Ok(Err(error)) => root_cause(&error),
        Err(_) => format!("no answer in {} s", PATIENCE.as_secs()),
    };
    Err(ConnectError::Unreachable { url, cause })
}

async fn serves(client: &kube::Client, resource: Resource) -> kube::Result<bool> {
    match client.list_api_group_resources(resource.api_version).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        list => Ok(list?.resources.iter().any(|it| it.name == resource.plural)),
    }
}
