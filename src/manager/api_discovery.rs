//! Which reconciler to run, from the config and from what the cluster serves.

use super::error::StartError;
use crate::api::cluster_api::{Cluster, InfraMachine};
use crate::api::gardener;
use crate::api::openshift::machine::Machine;
use crate::config::{Api, Config};
use crate::k8s::{ConnectError, Connector, connect_with};
use crate::model::{Kubeconfig, Object};

pub enum Choice {
    Openshift,
    Gardener,
    ClusterApiV1beta1,
    ClusterApiV1beta2,
}

impl Choice {
    pub fn api(&self) -> Api {
        match self {
            Self::Openshift => Api::Openshift,
            Self::Gardener => Api::Gardener,
            Self::ClusterApiV1beta1 | Self::ClusterApiV1beta2 => Api::ClusterApi,
        }
    }
}

/// What is wrong with the config, whatever the cluster serves.
pub fn contradiction(config: &Config) -> Option<StartError> {
    match (config.api, config.policy.gardener != Default::default()) {
        (Some(Api::Gardener), _) | (None, true) if config.namespace.is_none() => {
            Some(StartError::NoNamespace)
        }
        (Some(Api::Openshift | Api::ClusterApi), true) => Some(StartError::StrayGardenerKeys),
        _ => None,
    }
}

pub async fn choose(
    connector: &dyn Connector,
    cluster: &Kubeconfig,
    config: &Config,
) -> Result<Choice, StartError> {
    contradiction(config).map_or(Ok(()), Err)?;
    let api = match config.api {
        Some(api) => api,
        None if config.policy.gardener != Default::default() => Api::Gardener,
        None => infer(connector, cluster).await?,
    };
    Ok(match api {
        Api::Openshift => Choice::Openshift,
        Api::Gardener if config.namespace.is_none() => return Err(StartError::NoNamespace),
        Api::Gardener => Choice::Gardener,
        // Where both are served, the older goes through a webhook that may be down.
        Api::ClusterApi if serves::<Cluster<2>>(connector, cluster).await? => {
            Choice::ClusterApiV1beta2
        }
        Api::ClusterApi => {
            connect_with(connector, cluster, Cluster::<1>::RESOURCE).await?;
            Choice::ClusterApiV1beta1
        }
    })
}

async fn infer(connector: &dyn Connector, cluster: &Kubeconfig) -> Result<Api, StartError> {
    let served = tokio::try_join!(
        serves::<Machine>(connector, cluster),
        serves::<InfraMachine>(connector, cluster),
        serves::<gardener::machine::Machine>(connector, cluster)
    )?;
    let infra = InfraMachine::RESOURCE.kind;
    match served {
        (true, false, false) => Ok(Api::Openshift),
        (false, true, false) => Ok(Api::ClusterApi),
        (false, false, true) => Ok(Api::Gardener),
        (true, true, false) => Err(StartError::UnclearApi(
            format!("both OpenShift's Machine and Cluster API's {infra}"),
            r#"set api to "openshift" or "cluster-api" in the config file"#,
        )),
        (false, false, false) => Err(StartError::UnclearApi(
            format!("neither OpenShift's Machine nor Cluster API's {infra} nor Gardener's Machine"),
            "install those of one API first",
        )),
        (_, _, true) => Err(StartError::UnclearApi(
            "Gardener's Machine and another API's".to_owned(),
            r#"set api to "openshift", "gardener" or "cluster-api" in the config file"#,
        )),
    }
}

async fn serves<T: Object>(
    connector: &dyn Connector,
    cluster: &Kubeconfig,
) -> Result<bool, ConnectError> {
    match connect_with(connector, cluster, T::RESOURCE).await {
        Ok(_) => Ok(true),
        Err(ConnectError::MissingCrd { .. }) => Ok(false),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::ConfigFile;

    #[test]
    fn keys_for_gardeners_orphans_say_nothing_of_the_api() {
        let check = |text: String| {
            let path = "drover.toml".into();
            contradiction(&ConfigFile { path, text }.parse().unwrap())
        };
        for api in ["", "api = 'openshift'", "api = 'cluster-api'"] {
            let orphans = "gardener.orphans = { delete = false, period = '1m', min_age = '1m' }";
            assert!(check(format!("{api}\n{orphans}")).is_none(), "{api}");
            assert!(check(format!("{api}\ngardener.drain_timeout = '1m'")).is_some());
        }
    }
}
