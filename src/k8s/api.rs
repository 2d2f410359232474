//! The verbs of the API server, by kind of object. No other file builds a URL.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::core::params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::client::{Client, KubeError, Lane, unreadable};
use super::raw::Page;
use crate::model::{Meta, Object, ObjectKey, Resource};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
pub(super) const PAGE: u32 = 500;

type Result<T> = std::result::Result<T, KubeError>;

/// The objects of one kind, in one namespace or in all. Replies are JSON text.
#[derive(Clone)]
pub struct KubeApi {
    client: Client,
    lane: Lane,
    pub(super) requests: kube::core::Request,
}

impl KubeApi {
    pub async fn get(&self, name: &str) -> Result<String> {
        let request = self.requests.get(name, &GetParams::default())?;
        self.client.request(self.lane, request).await
    }

    /// What `project` makes of each object that `only` selects, read live a page at a time.
    pub async fn list<T: Send + 'static>(
        &self,
        only: ListParams,
        project: impl Fn(&str) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        Ok(self.list_at_version(only.limit(PAGE), project).await?.0)
    }

    /// As `list`, with no page size of its own, and with the version that the listing stands at.
    async fn list_at_version<T: Send + 'static>(
        &self,
        mut only: ListParams,
        project: impl Fn(&str) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<(Vec<T>, u64)> {
        let (api, mut all) = (self.clone(), Vec::new());
        let listing = async move {
            loop {
                let request = api.requests.list(&only)?;
                let body = api.client.request(api.lane, request).await?;
                let page = Page::parse(&body)?;
                for item in &page.items {
                    all.push(project(item.get()).map_err(unreadable)?);
                }
                only.continue_token = page.next();
                if only.continue_token.is_none() {
                    return Ok((all, page.metadata.version().unwrap_or_default()));
                }
            }
        };
        self.client.on_pool(listing).await
    }

    /// The version that the store has reached, from a listing of one object.
    pub async fn version(&self) -> Result<u64> {
        let request = self.requests.list(&ListParams::default().limit(1))?;
        let body = self.client.request(self.lane, request).await?;
        Page::parse(&body)?.metadata.version()
    }

    pub async fn create(&self, object: &Value) -> Result<String> {
        let request = self.requests.create(&PostParams::default(), bytes(object));
        self.client.request(self.lane, request?).await
    }

    pub(super) async fn evict(&self, name: &str, eviction: &Value) -> Result<String> {
        let (plain, body) = (PostParams::default(), bytes(eviction));
        let request = (self.requests).create_subresource("eviction", name, &plain, body);
        self.client.request(self.lane, request?).await
    }

    /// A merge patch of the object, or of its status.
    pub async fn patch(&self, name: &str, to_status: bool, patch: &Value) -> Result<String> {
        // Looking for unknown fields costs the API server a second pass, and only yields warnings.
        let (lax, patch) = (
            PatchParams::default().validation_ignore(),
            Patch::Merge(patch),
        );
        let request = match to_status {
            true => self
                .requests
                .patch_subresource("status", name, &lax, &patch),
            false => self.requests.patch(name, &lax, &patch),
        };
        self.client.request(self.lane, request?).await
    }

    /// `options` are `DeleteOptions`.
    pub async fn delete(&self, name: &str, options: &Value) -> Result<String> {
        let request = self.requests.delete(name, &DeleteParams::default())?;
        (self
            .client
            .request(self.lane, request.map(|_| bytes(options))))
        .await
    }
}

impl Client {
    /// An empty namespace means all, or none for a kind that has none.
    pub fn api(&self, lane: Lane, resource: Resource, namespace: &str) -> KubeApi {
        self.api_named(lane, resource.api_version, resource.plural, namespace)
    }

    /// As `api`, for a kind that is only known at run time.
    pub fn api_named(&self, lane: Lane, version: &str, plural: &str, namespace: &str) -> KubeApi {
        let root = if version.contains('/') { "apis" } else { "api" };
        let url = match utf8_percent_encode(namespace, ESCAPED) {
            _ if namespace.is_empty() => format!("/{root}/{version}/{plural}"),
            namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
        };
        KubeApi {
            client: self.clone(),
            lane,
            requests: kube::core::Request::new(url),
        }
    }

    /// The kinds of a `group/version`, without their subresources. Empty if it is not served.
    pub async fn discover(&self, lane: Lane, api_version: &str) -> Result<Vec<APIResource>> {
        let request = http::Request::get(format!("/apis/{api_version}")).body(Vec::new());
        let request = request.map_err(kube::core::request::Error::BuildRequest)?;
        let mut served: APIResourceList = match self.request(lane, request).await {
            Err(KubeError::NotFound(_)) => return Ok(Vec::new()),
            body => serde_json::from_str(&body?).map_err(unreadable)?,
        };
        served.resources.retain(|kind| !kind.name.contains('/'));
        Ok(served.resources)
    }

    pub async fn get<T: Object>(&self, lane: Lane, key: &ObjectKey) -> Result<T> {
        let api = self.api(lane, T::RESOURCE, &key.namespace);
        T::parse(&api.get(&key.name).await?).map_err(unreadable)
    }

    pub async fn get_opt<T: Object>(&self, lane: Lane, key: &ObjectKey) -> Result<Option<T>> {
        match self.get(lane, key).await {
            Err(KubeError::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    pub async fn list<T: Object>(
        &self,
        lane: Lane,
        namespace: &str,
        only: ListParams,
    ) -> Result<Vec<T>> {
        let api = self.api(lane, T::RESOURCE, namespace);
        api.list(only, T::parse).await
    }

    /// The pods of a Node, and the listing's version. The API server's cache is cheap, and may lag.
    pub async fn pods_on<T: Object>(
        &self,
        lane: Lane,
        node: &str,
        from_cache: bool,
    ) -> Result<(Vec<T>, u64)> {
        let mut only = ListParams::default().fields(&format!("spec.nodeName={node}"));
        only.resource_version = from_cache.then(|| "0".to_owned());
        let api = self.api(lane, T::RESOURCE, "");
        api.list_at_version(only, T::parse).await
    }

    /// A merge patch of the object, or of its status.
    pub async fn patch<T: Object>(
        &self,
        lane: Lane,
        key: &ObjectKey,
        to_status: bool,
        patch: &Value,
    ) -> Result<T> {
        let api = self.api(lane, T::RESOURCE, &key.namespace);
        T::parse(&api.patch(&key.name, to_status, patch).await?).map_err(unreadable)
    }

    /// Deletes this object, and not a later one of its name. One that is gone counts as deleted.
    pub async fn delete(&self, lane: Lane, resource: Resource, meta: &Meta) -> Result<()> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": meta.uid}});
        let api = self.api(lane, resource, &meta.key.namespace);
        match api.delete(&meta.key.name, &options).await {
            Ok(_) | Err(KubeError::NotFound(_) | KubeError::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}

pub(super) fn bytes(body: &Value) -> Vec<u8> {
    body.to_string().into_bytes()
}
