//! The control planes that tests run on. Starting one takes seconds, so most tests share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use drover::sim::envtest::{ADMIN, Binaries, ControlPlane, Options};
use drover::sim::fleet::{self, Api};
use drover::sim::objects::install_crds;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::{upstream, yaml};

/// Tokens are fixed when the API server starts, so users are made ahead of need.
const USERS: usize = 2000;
/// For this long after a CRD is established, the API server holds each create of its kind.
const CRD_HOLD: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Crds {
    /// Upstream's if `DROVER_UPSTREAM` is set, and otherwise drover's.
    #[default]
    Usual,
    /// drover's, for a field that upstream's default schema prunes.
    Own,
    /// drover's, with no conditions on a MachineSet, as up to OpenShift 4.16.
    NoSetConditions,
    /// Gardener's old generation: upstream's if `DROVER_UPSTREAM` is set, and otherwise drover's.
    Legacy,
    /// drover's of that generation, whose classes take any spec.
    OwnLegacy,
}

impl Crds {
    pub(super) fn manifests(self, api: Api) -> Vec<Value> {
        let upstream = match (self.resolved(), upstream()) {
            (Self::Usual | Self::Legacy, Some(upstream)) => upstream,
            (Self::OwnLegacy, _) => return fleet::gardener::legacy_crds(),
            (Self::NoSetConditions, _) => return without_set_conditions(fleet::crds(api)),
            _ => return fleet::crds(api),
        };
        let folder = match api {
            Api::Openshift => "crds/openshift",
            Api::ClusterApi => "crds/cluster-api",
            Api::Gardener if self == Self::Legacy => "crds/gardener-legacy",
            Api::Gardener => "crds/gardener",
        };
        let files = std::fs::read_dir(upstream.join(folder)).unwrap();
        let class = upstream.join("crds/gardener/machineclasses.yaml");
        files
            .map(|file| file.unwrap().path())
            .chain((self == Self::Legacy).then_some(class))
            .map(|path| yaml(&std::fs::read_to_string(path).unwrap()))
            .collect()
    }

    fn resolved(self) -> Self {
        match (self, upstream()) {
            (Self::Usual, None) => Self::Own,
            (Self::Legacy, None) => Self::OwnLegacy,
            _ => self,
        }
    }
}

fn without_set_conditions(mut crds: Vec<Value>) -> Vec<Value> {
    let is_of_sets = |crd: &&mut Value| crd["spec"]["names"]["kind"] == "MachineSet";
    let status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties";
    let fields = crds
        .iter_mut()
        .find(is_of_sets)
        .unwrap()
        .pointer_mut(status);
    let fields = fields.unwrap().as_object_mut().unwrap();
    fields.remove("conditions").unwrap();
    crds
}

/// The CRD of a kind that takes any field.
pub fn open_crd(group: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    })
}

/// A name that no other test has, and that every control plane knows as an audited user.
pub fn next_name() -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    user(NEXT.fetch_add(1, Ordering::Relaxed))
}

fn user(number: usize) -> String {
    format!("w{number}")
}

/// A control plane with no CRDs, for one test alone.
pub async fn own_plane() -> ControlPlane {
    let options = Options {
        users: (0..USERS).map(user).collect(),
        audit: true,
    };
    ControlPlane::start(&Binaries::find().await.unwrap(), &options)
        .await
        .unwrap()
}

pub async fn with_crds(api: Api, crds: Crds, more: &[Value]) -> Arc<ControlPlane> {
    let plane = own_plane().await;
    let crds = [&crds.manifests(api), more].concat();
    install_crds(&plane.client(ADMIN).await.unwrap(), &crds)
        .await
        .unwrap();
    Arc::new(plane)
}

/// Never dropped: its processes and files go when the test process ends.
pub async fn shared(api: Api, crds: Crds) -> Arc<ControlPlane> {
    type Slot = Arc<OnceCell<Arc<ControlPlane>>>;
    static PLANES: Mutex<Vec<((Api, Crds), Slot)>> = Mutex::new(Vec::new());
    let key = (api, crds.resolved());
    let slot = {
        let mut planes = PLANES.lock();
        match planes.iter().find(|(started, _)| *started == key) {
            Some((_, slot)) => slot.clone(),
            None => planes.push_mut((key, Slot::default())).1.clone(),
        }
    };
    let start = async || {
        let plane = with_crds(api, crds, &[]).await;
        tokio::time::sleep(CRD_HOLD).await;
        plane
    };
    slot.get_or_init(start).await.clone()
}
