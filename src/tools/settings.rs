//! Where the controller's settings are, when no `--config` says so.

use std::fmt;
use std::path::{Path, PathBuf};

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::timeout;

use super::error::ToolError;
use crate::api::Target;
use crate::config::{Api, Config, ConfigFile};
use crate::k8s::ListParams;
use crate::manager::SettingsSecret;
use crate::model::{Kubeconfig, ObjectKey};

/// On the ConfigMap of every overlay, and of the chart.
const LABEL: &str = "app.kubernetes.io/name=drover";

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    /// Mounted as the file of drover's own Deployment.
    ConfigMap(ObjectKey),
    Secret(ObjectKey),
    /// None were found. With the key that the Secret would have.
    Defaults(ObjectKey),
    /// With why the Secret cannot be looked for.
    Unknown(String),
}

impl Source {
    /// Otherwise the controller may have a file that is out of sight.
    pub fn is_known(&self) -> bool {
        !matches!(self, Self::Defaults(_) | Self::Unknown(_))
    }

    /// Only a drover in a Go controller's place runs without a file.
    pub fn is_in_place(&self) -> bool {
        !matches!(self, Self::File(_) | Self::ConfigMap(_))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => write!(f, "{}", path.display()),
            Self::ConfigMap(key) => write!(f, "ConfigMap {key}"),
            Self::Secret(key) => write!(f, "Secret {key}"),
            Self::Defaults(_) | Self::Unknown(_) => f.write_str("the defaults"),
        }
    }
}

/// `known` has the API and the namespaces, as the controller's command line would give them.
/// `account` is the name of its ServiceAccount.
pub async fn find(
    client: &kube::Client,
    api: Api,
    known: Config,
    account: Option<&str>,
) -> Result<(Source, Config), ToolError> {
    let SettingsSecret { key, content, .. } = match SettingsSecret::read(client, api, &known).await
    {
        Ok(secret) => secret,
        Err(error) => return Ok((Source::Unknown(error.to_string()), known)),
    };
    let maps = kube::Api::<ConfigMap>::namespaced(client.clone(), &key.namespace);
    let (only, patience) = (
        ListParams::default().labels(LABEL),
        known.policy.timeouts.kubernetes_call,
    );
    // A Go controller's account may not read these, and has no use for them.
    let listed = timeout(patience, maps.list(&only))
        .await
        .ok()
        .and_then(Result::ok);
    let mut mounted = listed.into_iter().flatten().filter_map(|map| {
        let text = map.data?.remove(SettingsSecret::KEY)?;
        Some((
            ObjectKey::new(key.namespace.clone(), map.metadata.name?),
            text,
        ))
    });
    // drover's own account has its ConfigMap's name. Any other runs without that file.
    let is_meant = |name: &str| account.map_or(content.is_none(), |it| it == name);
    if let Some((key, text)) = mounted.find(|(key, _)| is_meant(&key.name)) {
        let config = of_config_map(&key, &text)?;
        if config.api.is_none_or(|it| it == api) {
            return Ok((Source::ConfigMap(key), config));
        }
    }
    let Some(file) = content else {
        return Ok((Source::Defaults(key), known));
    };
    let mut config = file?.parse()?.within(&known);
    // OpenShift's operator starts each controller with `--namespace`.
    if api == Api::Openshift {
        config.namespace.get_or_insert(key.namespace.clone());
    }
    Ok((Source::Secret(key), config))
}

/// Its kubeconfigs are left out, as they are the pod's files.
pub fn of_config_map(key: &ObjectKey, text: &str) -> Result<Config, ToolError> {
    let name = format!("ConfigMap {key}");
    let mut config = ConfigFile::of_bytes(Path::new(&name), text.as_bytes())?.parse()?;
    let gardener = &mut config.policy.gardener;
    if *gardener != Default::default() {
        config.api.get_or_insert(Api::Gardener);
    }
    gardener.control = Kubeconfig::Inferred;
    if gardener.target != Target::None {
        gardener.target = Target::Control;
    }
    Ok(config)
}
