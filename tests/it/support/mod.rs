//! What the tests share. Most need only a [`World`].

mod admission;
mod controller;
mod in_memory;
mod observe;
mod pairs;
mod plane;
mod real;
mod setup;
mod world;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

pub use controller::Controller;
pub use drover::sim::now;
pub use drover::sim::objects::{Objects, condition, text};
pub use pairs::{GARDENER, OPENSHIFT, PAIRS, Pair, RESENDING, WITH_NODES, on_each};
pub use plane::{Crds, next_name, open_crd, own_plane, shared};
pub use setup::{Plane, REFRESH, Setup, Target};
pub use world::World;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_mins(2);

pub fn drover() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_drover"))
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder of other projects' CRDs and manifests, if the tests were given one.
fn upstream() -> Option<PathBuf> {
    std::env::var_os("DROVER_UPSTREAM")
        .filter(|folder| !folder.is_empty())
        .map(PathBuf::from)
}

/// A file in that folder. A test that reads one is marked `#[ignore]`.
pub fn upstream_file(path: &str) -> String {
    let folder = upstream().expect("DROVER_UPSTREAM must name the folder of upstream files");
    std::fs::read_to_string(folder.join(path)).unwrap()
}

fn install_crypto() {
    #[expect(deprecated, reason = "ring is the provider that drover is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// Polls until `probe` gives a value, and fails the test if it never does.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if let Some(found) = probe().await {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        // A costly probe, or one of many, must leave the CPU to what it waits for.
        let spacing = (asked.elapsed() * 3).max(start.elapsed() / 20);
        sleep(spacing.max(Duration::from_millis(50))).await;
    }
}

pub fn phase(machine: &Value) -> &str {
    match text(machine, "/status/phase") {
        "" => text(machine, "/status/currentStatus/phase"),
        phase => phase,
    }
}

pub fn name(object: &Value) -> &str {
    text(object, "/metadata/name")
}

/// A condition's status and reason, such as `("False", "InstanceMissing")`; empty if it is absent.
pub fn verdict<'a>(object: &'a Value, kind: &str) -> (&'a str, &'a str) {
    condition(object, kind).map_or(("", ""), |found| {
        (text(found, "/status"), text(found, "/reason"))
    })
}

/// Whether `words` appear anywhere in the object's status.
pub fn says(object: &Value, words: &str) -> bool {
    object["status"].to_string().contains(words)
}

/// The providerSpec of an OpenShift Machine or MachineSet manifest.
pub fn provider_spec(manifest: &mut Value) -> &mut Value {
    let template = if manifest["kind"] == "MachineSet" {
        &mut manifest["spec"]["template"]
    } else {
        manifest
    };
    &mut template["spec"]["providerSpec"]["value"]
}
