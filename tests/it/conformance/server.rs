//! Either server, as a script sees it.

use std::cell::RefCell;

use drover::sim::apiserver::ApiServer;
use drover::sim::envtest::ADMIN;
use drover::sim::fleet::Api;
use drover::sim::objects::{create_all, install_crds};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::transcript::Transcript;
use crate::support::{Crds, eventually, name, next_name, shared, text, yaml};

pub const WIDGETS: &str = "/apis/conformance.drover.io/v1/namespaces/{ns}/widgets";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/{ns}/leases";
pub const MAPS: &str = "/api/v1/namespaces/{ns}/configmaps";
pub const PODS: &str = "/api/v1/namespaces/{ns}/pods";
/// Other tests share the real server, so a Node is named after its script's namespace.
pub const NODES: &str = "/api/v1/nodes";

const CRDS: &str = "
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: { name: widgets.conformance.drover.io }
  spec:
    group: conformance.drover.io
    scope: Namespaced
    names: { kind: Widget, plural: widgets }
    versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: { specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector }
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                replicas: { type: integer, default: 1 }
                ports: { type: object, additionalProperties: { type: object, properties: { number: { type: integer } } } }
                disks: { type: array, items: { type: object, properties: { size: { type: integer, default: 10 } } } }
    - { name: v2, served: true, storage: false, schema: *schema }
    - { name: v3, served: false, storage: false, schema: *schema }
";

/// Runs `script` against both servers, in a namespace of its own.
pub async fn on_both(script: impl AsyncFn(&Server)) {
    static INSTALLED: OnceCell<()> = OnceCell::const_new();
    let crds: Vec<Value> = serde_json::from_value(yaml(CRDS)).unwrap();
    let plane = shared(Api::Openshift, Crds::Usual).await;
    let real = plane.client_that_retries(ADMIN, false).await.unwrap();
    let install = async || install_crds(&real, &crds).await.unwrap();
    INSTALLED.get_or_init(install).await;

    let (namespace, in_memory) = (next_name(), ApiServer::new(&crds));
    let run = async |client, in_memory: Option<ApiServer>| {
        println!("in memory: {}", in_memory.is_some());
        let server = Server {
            client,
            in_memory,
            namespace: namespace.clone(),
            transcript: RefCell::default(),
        };
        server.create("/api/v1/namespaces", named("{ns}")).await;
        // The real server refuses these until it has filled its cache of the new kind.
        for version in ["v1", "v2"] {
            let path = format!(
                "{}?watch=true&timeoutSeconds=1&resourceVersion=1",
                WIDGETS.replace("v1", version)
            );
            let is_served =
                async || server.open(ADMIN, "GET", &path, Value::Null).await.status() == 200;
            eventually("Widgets are served", async || {
                is_served().await.then_some(())
            })
            .await;
        }
        script(&server).await;
        server.transcript.into_inner()
    };
    let real = run(real, None).await;
    let ours = run(in_memory.client(ADMIN), Some(in_memory)).await;
    let differences = real.differences(&ours);
    assert!(differences.is_empty(), "\n{}", differences.join("\n"));
}

/// In paths and bodies, `{ns}` stands for the namespace.
pub struct Server {
    client: kube::Client,
    in_memory: Option<ApiServer>,
    pub namespace: String,
    transcript: RefCell<Transcript>,
}

pub struct Reply {
    pub code: u16,
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn is(self, code: u16) -> Value {
        assert_eq!(self.code, code, "{}", self.body);
        self.body
    }

    /// Returns the message.
    #[track_caller]
    pub fn refusal(self, code: u16, reason: &str) -> String {
        assert_eq!(text(&self.body, "/reason"), reason, "{}", self.body);
        text(&self.is(code), "/message").to_owned()
    }
}

impl Server {
    /// Besides HTTP's methods there are `MERGE`, `STRATEGIC` and `APPLY` for the kinds of patch,
    /// and `METADATA` for a list of only that.
    pub async fn open(
        &self,
        user: &str,
        method: &str,
        path: &str,
        body: Value,
    ) -> http::Response<kube::client::Body> {
        let (method, header, media) = match method {
            "MERGE" => ("PATCH", CONTENT_TYPE, "merge-patch+json"),
            "STRATEGIC" => ("PATCH", CONTENT_TYPE, "strategic-merge-patch+json"),
            "APPLY" => ("PATCH", CONTENT_TYPE, "apply-patch+yaml"),
            "METADATA" => (
                "GET",
                ACCEPT,
                "json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            ),
            method => (method, CONTENT_TYPE, "json"),
        };
        let mut request = http::Request::builder()
            .method(method)
            .uri(path.replace("{ns}", &self.namespace))
            .header(header, format!("application/{media}"));
        let client = match &self.in_memory {
            Some(server) => server.client(user),
            None => self.client.clone(),
        };
        if user != ADMIN {
            request = request.header("Impersonate-User", user);
        }
        let body = match body {
            Value::Null => String::new(),
            body => body.to_string().replace("{ns}", &self.namespace),
        };
        let request = request.body(body.into_bytes().into()).unwrap();
        client.send(request).await.unwrap()
    }

    /// Left out of the transcript, for a wait or for an answer that has chance in it.
    pub async fn probe(&self, user: &str, method: &str, path: &str, body: Value) -> Reply {
        let (head, body) = self.open(user, method, path, body).await.into_parts();
        let body = body.collect_bytes().await.unwrap();
        Reply {
            code: head.status.as_u16(),
            body: serde_json::from_slice(&body).unwrap_or_default(),
        }
    }

    pub async fn ask_as(&self, user: &str, method: &str, path: &str, body: Value) -> Reply {
        let request = format!("{method} {path} {body}");
        let reply = self.probe(user, method, path, body).await;
        (self.transcript.borrow_mut()).note(request, reply.code, reply.body.clone());
        reply
    }

    pub async fn ask(&self, method: &str, path: &str, body: Value) -> Reply {
        self.ask_as(ADMIN, method, path, body).await
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.ask("GET", path, Value::Null).await
    }

    pub async fn delete(&self, path: &str) -> Reply {
        self.ask("DELETE", path, Value::Null).await
    }

    pub async fn create(&self, path: &str, object: Value) -> Value {
        self.ask("POST", path, object).await.is(201)
    }

    pub async fn merge(&self, path: &str, patch: Value) -> Value {
        self.ask("MERGE", path, patch).await.is(200)
    }

    /// The first events of a watch, or all if it ends sooner.
    pub async fn probe_watch(&self, path: &str, query: &str, most: usize) -> Vec<Value> {
        let path = format!("{path}?watch=true&{query}");
        let reply = self.open(ADMIN, "GET", &path, Value::Null).await;
        assert_eq!(reply.status(), 200);
        let chunks = axum::body::Body::new(reply.into_body()).into_data_stream();
        let lines = chunks
            .map_err(std::io::Error::other)
            .into_async_read()
            .lines();
        let events = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        events.take(most).collect().await
    }

    /// Expects a watch to begin with these events, such as `ADDED a`. Returns their objects.
    pub async fn watch(&self, path: &str, query: &str, expected: &[&str]) -> Vec<Value> {
        let query = format!("{query}&timeoutSeconds=60");
        let events = self.probe_watch(path, &query, expected.len()).await;
        let show = |it: &Value| format!("{} {}", text(it, "/type"), name(&it["object"]));
        assert_eq!(Vec::from_iter(events.iter().map(show)), expected);
        for event in &events {
            (self.transcript.borrow_mut()).note(show(event), 200, event["object"].clone());
        }
        events
            .into_iter()
            .map(|mut it| it["object"].take())
            .collect()
    }

    /// Returns a user who has these rules in every namespace, once it may list ConfigMaps.
    pub async fn user_with(&self, mut rules: Vec<Value>) -> String {
        let user = format!("{}-limited", self.namespace);
        rules.push(json!({ "apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"] }));
        if let Some(server) = &self.in_memory {
            let rules: Vec<_> = serde_json::from_value(rules.into()).unwrap();
            server.grant(&user, &rules);
            return user;
        }
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({ "name": user }));
        let role = json!({ "apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules });
        let binding = json!({
            "apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": { "kind": "ClusterRole", "name": user },
            "subjects": [{ "kind": "User", "name": user }],
        });
        create_all(&self.client, [role, binding]).await.unwrap();
        let lists = async || self.probe(&user, "GET", MAPS, Value::Null).await.code == 200;
        eventually("the role applies", async || lists().await.then_some(())).await;
        user
    }
}

pub fn named(name: &str) -> Value {
    json!({ "metadata": { "name": name } })
}

pub fn with(mut object: Value, more: Value) -> Value {
    json_patch::merge(&mut object, &more);
    object
}

pub fn widget(name: &str) -> Value {
    let more = json!({ "apiVersion": "conformance.drover.io/v1", "kind": "Widget", "spec": { "size": "s" } });
    with(named(name), more)
}

pub fn metadata(fields: Value) -> Value {
    json!({ "metadata": fields })
}

pub fn version(object: &Value) -> &str {
    text(object, "/metadata/resourceVersion")
}

/// The query of a watch that shows what came after this object or list.
pub fn after(object: &Value) -> String {
    format!("resourceVersion={}", version(object))
}

pub fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}
