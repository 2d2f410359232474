//! Asks the API server who may do what. No review stores anything, so no gate applies.

use serde_json::{Value, json};

use super::api::{post, urls};
use super::client::{Built, Client, Effect, Result};
use super::{KubeError, Lane};
use crate::model::{ObjectKey, Resource};

const AUTHORIZATION: &str = "authorization.k8s.io/v1";

impl Client {
    /// Whether this user may do what these `resourceAttributes` describe.
    pub async fn allows(&self, attributes: Value) -> Result<bool> {
        let spec = json!({ "resourceAttributes": attributes });
        let build = || review(AUTHORIZATION, "selfsubjectaccessreviews", spec);
        is_allowed(
            &self
                .request(Lane::State, Effect::Read, Box::new(build))
                .await?,
        )
    }

    /// For what a role may well lack: a refusal would read as a fault, here and in the audit log.
    /// An empty name means every object. If even asking is refused, the request itself must tell.
    pub async fn may(&self, verb: &str, resource: Resource, key: &ObjectKey) -> Result<bool> {
        let (group, _) = resource.api_version.split_once('/').unwrap_or_default();
        let attributes = json!({
            "verb": verb,
            "group": group,
            "resource": resource.plural,
            "namespace": key.namespace,
            "name": key.name,
        });
        match self.allows(attributes).await {
            Err(KubeError::Refused(_)) => Ok(true),
            answer => answer,
        }
    }

    /// Whether a token's user may read a path. `None` if the token is nobody's.
    pub async fn may_read(&self, token: &str, path: &str) -> Result<Option<bool>> {
        let spec = json!({ "token": token });
        let identity = self.send_now(review("authentication.k8s.io/v1", "tokenreviews", spec));
        // Whatever stands before the API server may quote the request.
        let hide = |error: KubeError| error.to_string().replace(token, "[hidden]");
        let identity = identity.await.map_err(hide).map_err(KubeError::Unknown)?;
        let identity: Value = serde_json::from_str(&identity)?;
        if identity.pointer("/status/authenticated") != Some(&Value::Bool(true)) {
            return Ok(None);
        }
        let user = |field: &str| identity.pointer(&format!("/status/user/{field}"));
        let spec = json!({
            "user": user("username"),
            "uid": user("uid"),
            "groups": user("groups"),
            "extra": user("extra"),
            "nonResourceAttributes": { "verb": "get", "path": path },
        });
        let answer = self.send_now(review(AUTHORIZATION, "subjectaccessreviews", spec));
        is_allowed(&answer.await?).map(Some)
    }
}

fn review(version: &str, plural: &str, spec: Value) -> Built {
    post(&urls(version, plural, ""), &json!({ "spec": spec }))
}

fn is_allowed(reply: &str) -> Result<bool> {
    let reply: Value = serde_json::from_str(reply)?;
    Ok(reply.pointer("/status/allowed") == Some(&Value::Bool(true)))
}
