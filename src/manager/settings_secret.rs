//! The config of a drover that runs in another's pod, and so can mount no file. It is in a Secret,
//! the one kind that every Go controller's account may watch.

use std::path::PathBuf;

use futures::{Stream, StreamExt, future};
use k8s_openapi::api::core::v1::Secret;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use tokio::time::timeout;
use tracing::{info, warn};

use super::error::StartError;
use super::leases;
use crate::config::reload::{Edit, needing_restart};
use crate::config::{Api, Config, ConfigError, ConfigFile, Flags};
use crate::k8s::{KubeError, named};
use crate::model::ObjectKey;

type Content = Result<ConfigFile, ConfigError>;

pub struct SettingsSecret {
    pub key: ObjectKey,
    /// `None` if there is no such Secret.
    pub content: Option<Content>,
    secrets: kube::Api<Secret>,
}

impl SettingsSecret {
    pub const NAME: &str = "drover-settings";
    pub const KEY: &str = "drover.toml";

    /// It is beside the Leases, where no tenant of a management cluster can write. Not to be able
    /// to look is an error, as it may have a hold.
    pub async fn read(
        client: &kube::Client,
        api: Api,
        config: &Config,
    ) -> Result<Self, StartError> {
        let (election, managed) = (&config.leader_election, config.namespace.as_ref());
        let namespace = leases::namespace(client, api, election, managed).await;
        let namespace = namespace.map_err(|error| StartError::Settings(error.into()))?;
        let secrets = kube::Api::<Secret>::namespaced(client.clone(), &namespace);
        let by_name = named(Some(Self::NAME));
        let listing = async {
            let patience = config.policy.timeouts.kubernetes_call;
            Ok::<_, KubeError>(timeout(patience, secrets.list(&by_name)).await??)
        };
        let found = listing.await.map_err(StartError::Settings)?;
        let key = ObjectKey::new(namespace, Self::NAME);
        Ok(Self {
            content: found.items.first().map(|it| content(&key, it)),
            key,
            secrets,
        })
    }

    /// It outranks `flags`, which the pod's owner has fixed.
    pub fn config(&self, flags: &Flags) -> Edit {
        let container = flags.over(None)?;
        match &self.content {
            Some(file) => Ok(file.clone()?.over(&container)?.within(&container)),
            None => Ok(container),
        }
    }

    /// The same after each change. A Secret that goes is a failed reload, so that replacing it
    /// lifts no hold for a moment.
    pub fn edits(mut self, flags: Flags) -> impl Stream<Item = Edit> + Send {
        match self.content {
            Some(_) => info!("following the settings in Secret {}", self.key),
            None => info!("using the defaults until there is a Secret {}", self.key),
        }
        self.warn_of_ignored(&flags);
        let watch = watch_object(self.secrets.clone(), Self::NAME).default_backoff();
        let mut is_failing = false;
        watch.filter_map(move |event| {
            let was_failing = std::mem::replace(&mut is_failing, event.is_err());
            future::ready(match event {
                Ok(secret) => self.note(secret.as_ref(), &flags),
                Err(_) if was_failing => None,
                Err(error) => {
                    warn!(
                        "cannot watch Secret {}, and will keep trying: {error}",
                        self.key
                    );
                    None
                }
            })
        })
    }

    fn note(&mut self, secret: Option<&Secret>, flags: &Flags) -> Option<Edit> {
        let now = secret.map(|it| content(&self.key, it));
        if now == self.content {
            return None;
        }
        self.content = now.clone();
        self.warn_of_ignored(flags);
        let gone = "is gone; the next start takes the defaults, which have no hold";
        let now = now.unwrap_or_else(|| Err(ConfigError::of_file(label(&self.key), gone)));
        Some(now.and_then(|_| self.config(flags)))
    }

    fn warn_of_ignored(&self, flags: &Flags) {
        if let Some(Ok(file)) = &self.content
            && let Ok(asked) = flags.over(None).and_then(|container| file.over(&container))
            && let Ok(granted) = self.config(flags)
            && let ignored @ [_, ..] = needing_restart(&asked, &granted).as_slice()
        {
            let (key, ignored) = (&self.key, ignored.join(", "));
            warn!("Secret {key} cannot change what the container's command settles: {ignored}");
        }
    }
}

fn label(key: &ObjectKey) -> PathBuf {
    format!("Secret {key}").into()
}

fn content(key: &ObjectKey, secret: &Secret) -> Content {
    let wanted = SettingsSecret::KEY;
    match secret.data.as_ref().and_then(|data| data.get(wanted)) {
        // What a reload refuses must not lift the hold at the next start.
        Some(bytes) => ConfigFile::of_bytes(&label(key), &bytes.0)?.edited(),
        None => Err(ConfigError::of_file(
            label(key),
            format!(
                "has no key {wanted}; put the settings there, as --from-file={wanted}=FILE does"
            ),
        )),
    }
}
