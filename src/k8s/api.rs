//! The verbs of the API server, by kind of object. No other file builds a URL.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::core::params::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::request::Error::BuildRequest;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::client::{Built, Client, Effect, Result};
use super::raw::Page;
use super::{KubeError, Lane};
use crate::model::{Meta, Object, ObjectKey, Resource};

pub const CONFIG_MAPS: Resource = Resource::new("v1", "ConfigMap", "configmaps");
const PAGE: u32 = 500;
const SMALL_PAGE: u32 = 10;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

type Visit<'a> = dyn FnMut(&str) -> serde_json::Result<()> + Send + 'a;

/// The objects of one kind, in one namespace or in all. Replies are JSON text.
#[derive(Clone)]
pub struct KubeApi {
    client: Client,
    lane: Lane,
    urls: kube::core::Request,
}

impl KubeApi {
    fn read<'a>(
        &'a self,
        build: impl FnOnce() -> Built + Send + 'a,
    ) -> impl Future<Output = Result<String>> {
        self.client
            .request(self.lane, Effect::Read, Box::new(build))
    }

    fn change<'a>(
        &'a self,
        build: impl FnOnce() -> Built + Send + 'a,
    ) -> impl Future<Output = Result<String>> {
        self.client
            .request(self.lane, Effect::Change, Box::new(build))
    }

    pub async fn get(&self, name: &str) -> Result<String> {
        let build = || self.urls.get(name, &GetParams::default());
        self.read(build).await
    }

    /// What `project` makes of each object that `only` selects, read live a page at a time.
    pub async fn list<T: Send + 'static>(
        &self,
        only: ListParams,
        project: impl Fn(&str) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let listing = self
            .clone()
            .pages(only.limit(PAGE), kube::core::Request::list, project);
        Ok(self.client.on_pool(listing).await?.0)
    }

    /// The same of their metadata alone, in small pages: an annotation may hold a copy of the rest.
    pub async fn list_metadata<T: Send + 'static>(
        &self,
        project: impl Fn(&str) -> serde_json::Result<T> + Send + 'static,
    ) -> Result<Vec<T>> {
        let only = ListParams::default().limit(SMALL_PAGE);
        let listing = self
            .clone()
            .pages(only, kube::core::Request::list_metadata, project);
        Ok(self.client.on_pool(listing).await?.0)
    }

    /// Also returns the version that the listing stands at.
    async fn pages<T: Send>(
        self,
        only: ListParams,
        build: fn(&kube::core::Request, &ListParams) -> Built,
        project: impl Fn(&str) -> serde_json::Result<T> + Send,
    ) -> Result<(Vec<T>, u64)> {
        let mut all = Vec::new();
        let kept = &mut all;
        let keep = move |item: &str| project(item).map(|it| kept.push(it));
        let version = self.each_item(only, build, Box::new(keep)).await?;
        Ok((all, version))
    }

    /// Not generic, so that all kinds share its code.
    async fn each_item(
        &self,
        mut only: ListParams,
        build: fn(&kube::core::Request, &ListParams) -> Built,
        mut visit: Box<Visit<'_>>,
    ) -> Result<u64> {
        loop {
            let body = self.read(|| build(&self.urls, &only)).await?;
            let page: Page<'_> = serde_json::from_str(&body)?;
            for item in &page.items {
                visit(item.get())?;
            }
            only.continue_token = page.metadata.next();
            if only.continue_token.is_none() {
                return Ok(page.metadata.version().unwrap_or_default());
            }
        }
    }

    /// The version that the store has reached, from a listing of one object.
    pub async fn version(&self) -> Result<u64> {
        let one = ListParams::default().limit(1);
        let body = self.read(|| self.urls.list(&one)).await?;
        serde_json::from_str::<Page<'_>>(&body)?.metadata.version()
    }

    pub async fn create(&self, object: &Value) -> Result<String> {
        self.change(|| post(&self.urls, object)).await
    }

    pub async fn replace(&self, name: &str, object: &Value) -> Result<String> {
        let plain = PostParams::default();
        let build = || self.urls.replace(name, &plain, bytes(object));
        self.change(build).await
    }

    pub(super) async fn evict(&self, name: &str, eviction: &Value) -> Result<String> {
        let (urls, plain) = (&self.urls, PostParams::default());
        let build = || urls.create_subresource("eviction", name, &plain, bytes(eviction));
        self.change(build).await
    }

    /// A merge patch of the object, or of its status.
    pub async fn patch(&self, name: &str, to_status: bool, patch: &Value) -> Result<String> {
        let build = || {
            // Looking for unknown fields costs the API server a second pass, and only yields warnings.
            let lax = PatchParams::default().validation_ignore();
            let patch = Patch::Merge(patch);
            match to_status {
                true => self.urls.patch_subresource("status", name, &lax, &patch),
                false => self.urls.patch(name, &lax, &patch),
            }
        };
        self.change(build).await
    }

    /// A strategic merge patch of the status, which only built-in kinds take.
    pub async fn merge_status(&self, name: &str, patch: &Value) -> Result<String> {
        let (plain, patch) = (PatchParams::default(), Patch::Strategic(patch));
        let build = || self.urls.patch_subresource("status", name, &plain, &patch);
        self.change(build).await
    }

    /// `options` are `DeleteOptions`.
    pub async fn delete(&self, name: &str, options: &Value) -> Result<String> {
        let bare = || self.urls.delete(name, &DeleteParams::default());
        self.change(|| Ok(bare()?.map(|_| bytes(options)))).await
    }
}

impl Client {
    /// An empty namespace means all, or none for a kind that has none.
    pub fn api(&self, lane: Lane, resource: Resource, namespace: &str) -> KubeApi {
        self.api_named(lane, resource.api_version, resource.plural, namespace)
    }

    /// As `api`, for a kind that is only known at run time.
    pub fn api_named(&self, lane: Lane, version: &str, plural: &str, namespace: &str) -> KubeApi {
        let (client, urls) = (self.clone(), urls(version, plural, namespace));
        KubeApi { client, lane, urls }
    }

    /// The resources and subresources of a `group/version`. Empty if it is not served.
    pub async fn discover(&self, lane: Lane, api_version: &str) -> Result<Vec<APIResource>> {
        let get = http::Request::get(format!("/apis/{api_version}"));
        let build = || get.body(Vec::new()).map_err(BuildRequest);
        match self.request(lane, Effect::Read, Box::new(build)).await {
            Err(KubeError::NotFound(_)) => Ok(Vec::new()),
            body => Ok(serde_json::from_str::<APIResourceList>(&body?)?.resources),
        }
    }

    pub async fn get<T: Object>(&self, lane: Lane, key: &ObjectKey) -> Result<T> {
        let (api, name) = (
            self.api(lane, T::RESOURCE, &key.namespace),
            key.name.clone(),
        );
        self.on_pool(async move { Ok(T::parse(&api.get(&name).await?)?) })
            .await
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
        self.on_pool(api.pages(only, kube::core::Request::list, T::parse))
            .await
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
        Ok(T::parse(&api.patch(&key.name, to_status, patch).await?)?)
    }

    /// Deletes this object, and not a later one of its name. One that is gone counts as deleted.
    pub async fn delete(&self, lane: Lane, resource: Resource, meta: &Meta) -> Result<()> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": meta.uid}});
        let api = self.api(lane, resource, &meta.key.namespace);
        match api.delete(&meta.key.name, &options).await {
            Err(error) if !error.is_outdated() => Err(error),
            _ => Ok(()),
        }
    }
}

pub(super) fn urls(version: &str, plural: &str, namespace: &str) -> kube::core::Request {
    let root = if version.contains('/') { "apis" } else { "api" };
    kube::core::Request::new(match utf8_percent_encode(namespace, ESCAPED) {
        _ if namespace.is_empty() => format!("/{root}/{version}/{plural}"),
        namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    })
}

pub(super) fn post(urls: &kube::core::Request, object: &Value) -> Built {
    urls.create(&PostParams::default(), bytes(object))
}

fn bytes(body: &Value) -> Vec<u8> {
    body.to_string().into_bytes()
}
