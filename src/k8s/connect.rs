//! Finding the API server, and seeing that it has the CRDs.

use std::error::Error;
use std::time::Duration;

use kube::config::KubeConfigOptions;

use crate::model::{Election, Kubeconfig, Resource};

const PATIENCE: Duration = Duration::from_secs(10);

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

/// A client that has asked nothing yet, and its server's URL.
pub async fn client(source: &Kubeconfig) -> Result<(kube::Client, String), ConnectError> {
    let (file, context, user) = match source {
        Kubeconfig::Inferred | Kubeconfig::InCluster => (None, None, None),
        Kubeconfig::File(path) => (Some(path), None, None),
        Kubeconfig::Chosen {
            file,
            context,
            user,
        } => (file.as_ref(), context.clone(), user.clone()),
    };
    let unusable = |error: &(dyn Error + 'static)| match (source, file) {
        (Kubeconfig::InCluster, _) => {
            ConnectError::BadConfig("of the pod".into(), root_cause(error))
        }
        (_, Some(path)) => ConnectError::BadConfig(path.display().to_string(), root_cause(error)),
        (_, None) => ConnectError::NoConfig(root_cause(error)),
    };
    let options = KubeConfigOptions {
        context,
        ..KubeConfigOptions::default()
    };
    let mut config = match (source, file, &options.context) {
        (Kubeconfig::InCluster, ..) => {
            kube::Config::incluster().map_err(|error| unusable(&error))?
        }
        (_, None, None) => kube::Config::infer()
            .await
            .map_err(|error| unusable(&error))?,
        _ => {
            let file = file.map_or_else(
                kube::config::Kubeconfig::read,
                kube::config::Kubeconfig::read_from,
            );
            let file = file.map_err(|error| unusable(&error))?;
            let config = kube::Config::from_custom_kubeconfig(file, &options).await;
            config.map_err(|error| unusable(&error))?
        }
    };
    config.auth_info.impersonate = user.or(config.auth_info.impersonate);
    // A 429 from an eviction is an answer, and every other retry belongs behind our rate limit.
    config.default_retry = false;
    config.connect_timeout = Some(Election::CONNECT_TIMEOUT);
    let url = config.cluster_url.to_string();
    Ok((
        config
            .try_into()
            .map_err(|error: kube::Error| unusable(&error))?,
        url,
    ))
}

/// Connects to a cluster that serves `needed`.
pub async fn connect_with(
    source: &Kubeconfig,
    needed: Resource,
) -> Result<kube::Client, ConnectError> {
    let (client, url) = client(source).await?;
    let unreachable = |cause: String| ConnectError::Unreachable {
        url: url.clone(),
        cause,
    };
    match tokio::time::timeout(PATIENCE, serves(&client, needed)).await {
        Ok(Ok(true)) => Ok(client),
        Ok(Ok(false)) => Err(ConnectError::MissingCrd {
            url,
            missing: needed,
        }),
        Ok(Err(error)) => Err(unreachable(root_cause(&error))),
        Err(_) => Err(unreachable(format!(
            "no answer in {} s",
            PATIENCE.as_secs()
        ))),
    }
}

async fn serves(client: &kube::Client, resource: Resource) -> kube::Result<bool> {
    match client.list_api_group_resources(resource.api_version).await {
        Ok(list) => Ok(list
            .resources
            .iter()
            .any(|served| served.name == resource.plural)),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
        Err(error) => Err(error),
    }
}

/// The innermost cause, which is the one that an operator can act on.
pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .unwrap_or(error);
    let text = match innermost.downcast_ref::<Box<kube::core::Status>>() {
        Some(status) => status.message.clone(),
        None => innermost.to_string(),
    };
    // A YAML error goes on to quote the kubeconfig, which holds secrets.
    text.lines().next().unwrap_or_default().to_owned()
}
