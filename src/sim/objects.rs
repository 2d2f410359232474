//! Kubernetes objects of any kind as plain JSON, the way `kubectl` handles them.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams,
};
use serde_json::Value;

use super::{Context, Error, Result};
pub use crate::api::inspect::text;

const CREATES_IN_FLIGHT: usize = 16;

/// The objects of one kind, in one namespace or (with `None`) the whole cluster.
#[derive(Clone)]
pub struct Objects {
    client: Client,
    api: Api<DynamicObject>,
    kind: String,
}

impl Objects {
    pub fn new(client: &Client, api_version: &str, kind: &str, namespace: Option<&str>) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        Self {
            client: client.clone(),
            api,
            kind: kind.into(),
        }
    }

    /// The objects of the same kind and namespace as `manifest`.
    pub fn like(client: &Client, manifest: &Value) -> Self {
        let namespace = manifest
            .pointer("/metadata/namespace")
            .and_then(Value::as_str);
        Self::new(
            client,
            text(manifest, "/apiVersion"),
            text(manifest, "/kind"),
            namespace,
        )
    }

    /// For watches and whatever else is not wrapped here.
    pub fn api(&self) -> &Api<DynamicObject> {
        &self.api
    }

    pub async fn create(&self, manifest: &Value) -> Result<Value> {
        let request = self
            .requests()
            .create(&Default::default(), manifest.to_string().into());
        self.send(request)
            .await
            .cannot(self.action("create", text(manifest, "/metadata/name")))
    }

    /// Creates the object unless one of its name exists.
    pub async fn ensure(&self, manifest: &Value) -> Result<()> {
        let request = self
            .requests()
            .create(&Default::default(), manifest.to_string().into());
        match self.send(request).await {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
            other => other
                .map(drop)
                .cannot(self.action("create", text(manifest, "/metadata/name"))),
        }
    }

    pub async fn get(&self, name: &str) -> Result<Option<Value>> {
        let found = self
            .send(self.requests().get(name, &Default::default()))
            .await;
        unless_missing(found).cannot(self.action("read", name))
    }

    pub async fn list(&self) -> Result<Vec<Value>> {
        let list = self.send(self.requests().list(&Default::default())).await;
        match list
            .cannot(self.action("list", "objects"))?
            .get_mut("items")
        {
            Some(Value::Array(items)) => Ok(std::mem::take(items)),
            _ => Ok(Vec::new()),
        }
    }

    /// A merge patch.
    pub async fn patch(&self, name: &str, patch: &Value) -> Result<Value> {
        let request = self
            .requests()
            .patch(name, &like_drover(), &Patch::Merge(patch));
        self.send(request).await.cannot(self.action("patch", name))
    }

    /// A merge patch of `status` or `scale`.
    pub async fn patch_subresource(
        &self,
        subresource: &str,
        name: &str,
        patch: &Value,
    ) -> Result<Value> {
        let request = self.requests().patch_subresource(
            subresource,
            name,
            &like_drover(),
            &Patch::Merge(patch),
        );
        self.send(request).await.cannot(self.action("patch", name))
    }

    /// Posts a `binding` or an `eviction`. Returns the API server's reason if it will not have it.
    pub async fn offer(
        &self,
        subresource: &str,
        name: &str,
        body: &Value,
    ) -> Result<Option<String>> {
        let (plain, body) = (Default::default(), body.to_string().into());
        let request = self
            .requests()
            .create_subresource(subresource, name, &plain, body);
        match self.send(request).await {
            Err(kube::Error::Api(status)) => Ok(Some(status.message)),
            other => other.map(|_| None).cannot(self.action("change", name)),
        }
    }

    /// Succeeds if the object is gone already.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, &DeleteParams::default()).await
    }

    pub async fn delete_with(&self, name: &str, options: &DeleteParams) -> Result<()> {
        let deleted = self.send(self.requests().delete(name, options)).await;
        unless_missing(deleted)
            .map(drop)
            .cannot(self.action("delete", name))
    }

    pub async fn delete_all(&self) -> Result<()> {
        let request = self
            .requests()
            .delete_collection(&Default::default(), &Default::default());
        self.send(request)
            .await
            .map(drop)
            .cannot(self.action("delete", "objects"))
    }

    fn requests(&self) -> kube::core::Request {
        kube::core::Request::new(self.api.resource_url())
    }

    async fn send(
        &self,
        request: Result<http::Request<Vec<u8>>, kube::core::request::Error>,
    ) -> kube::Result<Value> {
        self.client
            .request(request.map_err(kube::Error::BuildRequest)?)
            .await
    }

    fn action(&self, verb: &str, name: &str) -> String {
        format!("{verb} {} {name}", self.kind)
    }
}

fn unless_missing(reply: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match reply {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        other => other.map(Some),
    }
}

/// Null if there is nothing at `pointer`.
pub fn part<'a>(object: &'a Value, pointer: &str) -> &'a Value {
    object.pointer(pointer).unwrap_or(&Value::Null)
}

/// The entry of `status.conditions` with this type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    let conditions = object.pointer("/status/conditions")?.as_array()?;
    conditions
        .iter()
        .find(|condition| text(condition, "/type") == kind)
}

/// Creates objects of any kinds, several at a time and so in no fixed order.
pub async fn create_all(client: &Client, manifests: impl IntoIterator<Item = Value>) -> Result<()> {
    let create = |manifest| async move {
        Objects::like(client, &manifest)
            .create(&manifest)
            .await
            .map(drop)
    };
    stream::iter(manifests)
        .map(Ok)
        .try_for_each_concurrent(CREATES_IN_FLIGHT, create)
        .await
}

/// Returns once the kinds are served. For five more seconds the API server holds each create of
/// them for two, so wait that out before timing anything.
pub async fn install_crds(client: &Client, crds: &[Value]) -> Result<()> {
    create_all(client, crds.to_vec()).await?;
    let established = async {
        for crd in crds {
            let (crds, name) = (Objects::like(client, crd), text(crd, "/metadata/name"));
            while !crds
                .get(name)
                .await?
                .is_some_and(|crd| is_established(&crd))
            {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    };
    let outcome = tokio::time::timeout(Duration::from_mins(1), established).await;
    outcome.map_err(|_| Error("the API server did not establish the CRDs".into()))?
}

fn is_established(crd: &Value) -> bool {
    condition(crd, "Established").is_some_and(|found| text(found, "/status") == "True")
}

/// The load test's floor must not pay for a check that drover skips.
fn like_drover() -> PatchParams {
    PatchParams::default().validation_ignore()
}
