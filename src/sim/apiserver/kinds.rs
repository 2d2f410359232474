//! The kinds that are served: some built-in ones, and those of the CRDs.

use std::sync::Arc;

use serde_json::{Value, json};

use super::json::{at, items, text};
use super::schema::Schema;

const NAMESPACED: u8 = 1;
const STATUS: u8 = 1 << 1;
const GENERATION: u8 = 1 << 2;
const SCALE: u8 = 1 << 3;

#[rustfmt::skip]
const BUILT_IN: [(&str, &str, &str, u8); 14] = [
    ("v1", "Namespace", "namespaces", STATUS),
    ("v1", "Node", "nodes", STATUS),
    ("coordination.k8s.io/v1", "Lease", "leases", NAMESPACED),
    ("v1", "Pod", "pods", NAMESPACED | STATUS | GENERATION),
    ("v1", "Secret", "secrets", NAMESPACED),
    ("v1", "ConfigMap", "configmaps", NAMESPACED),
    ("v1", "Event", "events", NAMESPACED),
    ("v1", "ServiceAccount", "serviceaccounts", NAMESPACED),
    ("v1", "PersistentVolume", "persistentvolumes", STATUS),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", NAMESPACED | STATUS),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", NAMESPACED | STATUS | GENERATION),
    ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", STATUS),
    ("apps/v1", "DaemonSet", "daemonsets", NAMESPACED | STATUS | GENERATION),
    ("apps/v1", "Deployment", "deployments", NAMESPACED | STATUS | GENERATION | SCALE),
];

/// One served version of a kind.
#[derive(Default)]
pub struct Kind {
    /// Where the store keeps its objects. The versions of a kind share one.
    pub collection: usize,
    pub api_version: String,
    pub group: String,
    pub name: String,
    pub plural: String,
    /// How the JSON of each object begins, up to the comma after `kind`.
    pub head: String,
    pub is_custom: bool,
    pub is_namespaced: bool,
    pub has_status: bool,
    pub has_generation: bool,
    pub scale: Option<ScalePaths>,
    pub schema: Schema,
}

pub struct ScalePaths {
    pub wanted: String,
    pub actual: String,
    pub selector: String,
}

impl Kind {
    fn new(collection: usize, api_version: &str, name: &str, plural: &str) -> Self {
        let (group, _) = api_version.split_once('/').unwrap_or_default();
        Self {
            collection,
            api_version: api_version.into(),
            group: group.into(),
            name: name.into(),
            plural: plural.into(),
            head: format!(r#"{{"apiVersion":"{api_version}","kind":"{name}","#),
            ..Self::default()
        }
    }

    fn custom(collection: usize, crd: &Value, version: &Value) -> Self {
        let api_version = format!("{}/{}", text(crd, "spec.group"), text(version, "name"));
        let (name, plural) = (text(crd, "spec.names.kind"), text(crd, "spec.names.plural"));
        let scale = at(version, "subresources.scale");
        let path = |key| text(scale, key).trim_start_matches('.').to_owned();
        Self {
            is_custom: true,
            is_namespaced: text(crd, "spec.scope") == "Namespaced",
            has_status: at(version, "subresources.status").is_object(),
            has_generation: true,
            scale: scale.is_object().then(|| ScalePaths {
                wanted: path("specReplicasPath"),
                actual: path("statusReplicasPath"),
                selector: path("labelSelectorPath"),
            }),
            schema: Schema::of_resource(at(version, "schema.openAPIV3Schema")),
            ..Self::new(collection, &api_version, name, plural)
        }
    }

    /// The name, or nothing for a custom kind, which may share its name with a built-in one.
    pub fn built_in(&self) -> &str {
        if self.is_custom { "" } else { &self.name }
    }

    /// Each with the kind that it takes.
    pub fn subresources(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let is_pod = self.built_in() == "Pod";
        let all = [
            is_pod.then_some(("binding", "Binding")),
            is_pod.then_some(("eviction", "Eviction")),
            self.has_status.then_some(("status", self.name.as_str())),
            self.scale.is_some().then_some(("scale", "Scale")),
        ];
        all.into_iter().flatten()
    }
}

pub struct Kinds {
    all: Vec<Arc<Kind>>,
    collections: usize,
}

impl Kinds {
    pub fn new(crds: &[Value]) -> Self {
        let built_in = BUILT_IN.into_iter().enumerate();
        let built_in = built_in.map(|(collection, (api_version, name, plural, traits))| Kind {
            is_namespaced: traits & NAMESPACED != 0,
            has_status: traits & STATUS != 0,
            has_generation: traits & GENERATION != 0,
            scale: (traits & SCALE != 0).then(|| ScalePaths {
                wanted: "spec.replicas".into(),
                actual: "status.replicas".into(),
                selector: String::new(),
            }),
            ..Kind::new(collection, api_version, name, plural)
        });
        let custom = crds.iter().zip(BUILT_IN.len()..).flat_map(|(crd, index)| {
            let versions = items(crd, "spec.versions").iter();
            let served = versions.filter(|it| at(it, "served") == true);
            served.map(move |version| Kind::custom(index, crd, version))
        });
        Self {
            all: built_in.chain(custom).map(Arc::new).collect(),
            collections: BUILT_IN.len() + crds.len(),
        }
    }

    pub(super) fn collections(&self) -> usize {
        self.collections
    }

    pub(super) fn by_plural(&self, api_version: &str, plural: &str) -> Option<&Arc<Kind>> {
        (self.all.iter()).find(|it| it.plural == plural && it.api_version == api_version)
    }

    pub(super) fn by_name(&self, api_version: &str, name: &str) -> Option<&Arc<Kind>> {
        (self.all.iter()).find(|it| it.name == name && it.api_version == api_version)
    }

    /// The `APIResourceList` of a group version, if that is served.
    pub(super) fn discover(&self, api_version: &str) -> Option<Value> {
        let mut resources = Vec::new();
        for kind in self.all.iter().filter(|it| it.api_version == api_version) {
            let mut add = |name: &str, takes: &str, verbs: &str| {
                resources.push(json!({
                    "name": name,
                    "singularName": if name == kind.plural { takes.to_lowercase() } else { String::new() },
                    "namespaced": kind.is_namespaced,
                    "kind": takes,
                    "verbs": Vec::from_iter(verbs.split(' ')),
                }));
            };
            let verbs = "delete deletecollection get list patch create update watch";
            add(&kind.plural, &kind.name, verbs);
            for (name, takes) in kind.subresources() {
                let verbs = match name {
                    "status" | "scale" => "get patch update",
                    _ => "create",
                };
                add(&format!("{}/{name}", kind.plural), takes, verbs);
            }
        }
        (!resources.is_empty()).then(|| {
            json!({ "apiVersion": "v1", "kind": "APIResourceList", "groupVersion": api_version, "resources": resources })
        })
    }
}

/// What a request is about. The parts that it does not name are empty.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub kind: &'a Arc<Kind>,
    pub namespace: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

impl<'a> Target<'a> {
    pub fn new(kind: &'a Arc<Kind>, namespace: &'a str, name: &'a str) -> Self {
        Self {
            kind,
            namespace: if kind.is_namespaced { namespace } else { "" },
            name,
            subresource: "",
        }
    }

    pub fn of(kind: &'a Arc<Kind>, object: &'a Value) -> Self {
        let namespace = text(object, "metadata.namespace");
        Self::new(kind, namespace, text(object, "metadata.name"))
    }

    pub fn status(self) -> Self {
        Self {
            subresource: "status",
            ..self
        }
    }

    /// As in etcd, whose order is that of a list. With no name, what the keys begin with.
    pub fn key(&self) -> String {
        match self.namespace {
            "" => self.name.to_owned(),
            namespace => [namespace, "/", self.name].concat(),
        }
    }
}
