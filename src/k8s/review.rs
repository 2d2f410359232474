//! Asks the API server whose a token is, and whether that user may read a path.

use http::Method;
use serde_json::{Value, json};

use super::client::unreadable;
use super::{Client, KubeError};

const TOKEN_REVIEWS: &str = "/apis/authentication.k8s.io/v1/tokenreviews";
const ACCESS_REVIEWS: &str = "/apis/authorization.k8s.io/v1/subjectaccessreviews";

impl Client {
    /// `None` if the token is nobody's. Neither review stores anything, so no gate applies.
    pub async fn may_read(&self, token: &str, path: &str) -> Result<Option<bool>, KubeError> {
        let identity = self.review(TOKEN_REVIEWS, json!({ "token": token })).await;
        // Whatever stands before the API server may quote the request.
        let hide = |error: KubeError| error.to_string().replace(token, "[hidden]");
        let identity = identity.map_err(|error| KubeError::Unknown(hide(error)))?;
        if identity.pointer("/status/authenticated") != Some(&Value::Bool(true)) {
            return Ok(None);
        }
        let user = |field: &str| identity.pointer(&format!("/status/user/{field}"));
        let question = json!({
            "user": user("username"),
            "uid": user("uid"),
            "groups": user("groups"),
            "extra": user("extra"),
            "nonResourceAttributes": { "verb": "get", "path": path },
        });
        let answer = self.review(ACCESS_REVIEWS, question).await?;
        Ok(Some(
            answer.pointer("/status/allowed") == Some(&Value::Bool(true)),
        ))
    }

    async fn review(&self, url: &str, spec: Value) -> Result<Value, KubeError> {
        let body = json!({ "spec": spec });
        let reply = self.send_now(Method::POST, url.into(), Some(&body)).await?;
        serde_json::from_str(&reply).map_err(unreadable)
    }
}
