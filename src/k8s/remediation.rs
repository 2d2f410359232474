//! Remediation requests: objects of a kind that only a health check's template names.

use http::Method;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::client::unreadable;
use super::{Client, KubeError, Lane};
use crate::model::{Parts, Text};

/// The objects of one kind in one namespace. Names must be safe in a URL.
pub struct Collection {
    cluster: Client,
    url: String,
}

#[derive(Deserialize)]
struct Served {
    resources: Vec<ServedKind>,
}

#[derive(Deserialize)]
struct ServedKind {
    name: Text,
    kind: Text,
}

impl Collection {
    pub async fn discover(
        cluster: &Client,
        api_version: &str,
        kind: &str,
        namespace: &str,
    ) -> Result<Self, KubeError> {
        let root = format!("/apis/{api_version}");
        let served = match read::<Served>(cluster, root.clone()).await {
            Err(KubeError::NotFound(_)) => Vec::new(),
            served => served?.resources,
        };
        let found = served
            .iter()
            .find(|each| each.kind == kind && !each.name.contains('/'));
        let missing =
            || format!("the cluster has no kind {kind} in {api_version}; install its CRD");
        let plural = &found.ok_or_else(|| KubeError::Refused(missing()))?.name;
        Ok(Self {
            cluster: cluster.clone(),
            url: format!("{root}/namespaces/{namespace}/{plural}"),
        })
    }

    pub async fn get(&self, name: &str) -> Result<Value, KubeError> {
        read(&self.cluster, format!("{}/{name}", self.url)).await
    }

    /// The UIDs of all that own an object here.
    pub async fn owners(&self) -> Result<Vec<Text>, KubeError> {
        let owners = |json: &str| {
            let object: Parts<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
            Ok(object.metadata.owner_references)
        };
        let all = self
            .cluster
            .list_labelled(Lane::State, &self.url, "", owners)
            .await?;
        Ok(all.into_iter().flatten().map(|owner| owner.uid).collect())
    }

    /// Succeeds if one of that name exists.
    pub async fn create(&self, object: &Value) -> Result<(), KubeError> {
        match self
            .cluster
            .send(Lane::State, Method::POST, self.url.clone(), Some(object))
            .await
        {
            Ok(_) | Err(KubeError::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Succeeds if it is gone.
    pub async fn delete(&self, name: &str) -> Result<(), KubeError> {
        let url = format!("{}/{name}", self.url);
        match self
            .cluster
            .send(Lane::State, Method::DELETE, url, None)
            .await
        {
            Ok(_) | Err(KubeError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

async fn read<T: DeserializeOwned>(cluster: &Client, url: String) -> Result<T, KubeError> {
    serde_json::from_str(&cluster.send(Lane::State, Method::GET, url, None).await?)
        .map_err(unreadable)
}
