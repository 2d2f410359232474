//! A client for a workload cluster, from core Cluster API's `<cluster>-kubeconfig` Secret.

use kube::config::Kubeconfig;

use crate::api::Related;
use crate::engine::Context;
use crate::k8s::Client;
use crate::model::{RateLimit, SecretObject, Sensitive};

const RATE: RateLimit = RateLimit {
    per_second: 20.0,
    burst: 20,
};
const IN_FLIGHT: usize = 8;

/// What is wrong with the Secret. It keeps no cause, as that may quote the kubeconfig.
#[derive(Debug, thiserror::Error)]
pub enum Unusable {
    #[error("does not exist")]
    Missing,
    #[error("cannot be read")]
    Unreadable,
    #[error("has no key \"value\"")]
    NoKey,
    #[error("holds no usable kubeconfig")]
    Invalid,
    #[error("names a file or a plugin; embed the credentials in its kubeconfig")]
    NotEmbedded,
}

pub async fn connect(secret: Related<SecretObject>, context: &Context) -> Result<Client, Unusable> {
    let kubeconfig = match secret {
        Related::Found(it) => embedded(it.secret.data.get("value").ok_or(Unusable::NoKey)?)?,
        Related::Missing => return Err(Unusable::Missing),
        Related::Loading | Related::Unreadable(_) => return Err(Unusable::Unreadable),
    };
    let connector = context.connector.clone();
    let connecting = (context.io).run(async move { connector.embedded(kubeconfig).await });
    let client = connecting.await.flatten().ok_or(Unusable::Invalid)?;
    Ok(context.cluster.for_cluster(client, RATE, IN_FLIGHT))
}

/// Whoever can write a Secret must not be able to have drover run a program, or send its files.
fn embedded(text: &Sensitive) -> Result<Kubeconfig, Unusable> {
    let text = str::from_utf8(text.expose()).or(Err(Unusable::Invalid))?;
    let kubeconfig = Kubeconfig::from_yaml(text).or(Err(Unusable::Invalid))?;
    let mut clusters = kubeconfig.clusters.iter().flat_map(|it| &it.cluster);
    let mut users = kubeconfig.auth_infos.iter().flat_map(|it| &it.auth_info);
    let reaches_out = clusters.any(|it| it.certificate_authority.is_some())
        || users.any(|it| {
            let files = [&it.token_file, &it.client_certificate, &it.client_key];
            it.exec.is_some() || it.auth_provider.is_some() || files.iter().any(|it| it.is_some())
        });
    match reaches_out {
        true => Err(Unusable::NotEmbedded),
        false => Ok(kubeconfig),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_workload_kubeconfig_may_name_no_file_and_no_plugin() {
        let is_taken = |cluster: Value, user: Value| {
            let kubeconfig = json!({
                "clusters": [{"name": "a", "cluster": cluster}],
                "users": [{"name": "a", "user": user}],
            });
            embedded(&Sensitive::new(kubeconfig.to_string())).is_ok()
        };
        let data = json!({"client-certificate-data": "YQ==", "client-key-data": "YQ=="});
        assert!(is_taken(
            json!({"certificate-authority-data": "YQ=="}),
            data
        ));
        assert!(!is_taken(json!({"certificate-authority": "ca"}), json!({})));
        for user in [
            json!({"exec": {"command": "plugin"}}),
            json!({"auth-provider": {"name": "gcp", "config": {}}}),
            json!({"tokenFile": "token"}),
            json!({"client-certificate": "certificate"}),
            json!({"client-key": "key"}),
        ] {
            assert!(!is_taken(json!({}), user.clone()), "{user}");
        }
        assert!(embedded(&Sensitive::new([0xff])).is_err());
    }
}
