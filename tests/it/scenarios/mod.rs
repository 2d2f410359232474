//! The promises of docs/reference/guarantees.md, each on every API and cloud where it applies.
//! Fleets and times are scaled down.

mod creates;
mod drains;
mod leftovers;
mod limiter;
mod load;
mod nodes;
mod secrets;
mod sight;
mod stuck;
mod takeover;

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::clouds::alibaba::AccessKey;
use drover::sim::clouds::aws;
use drover::sim::fleet::{Api, CREDENTIALS};
use serde_json::json;
use toml::Table;

use crate::support::{Pair, Setup, World};

fn behind_a_relay(pair: Pair, delay: Duration, config: Table) -> Setup {
    Setup {
        watch_delay: Some(delay),
        ..pair.setup(config)
    }
}

/// Puts an Alibaba key in the credentials Secret.
async fn use_key(world: &World, key: &AccessKey) {
    if world.pair.is_gardener() {
        set_secret(world, CREDENTIALS, "accessKeyID", key.id.as_bytes()).await;
        set_secret(world, CREDENTIALS, "accessKeySecret", key.secret.as_bytes()).await;
    } else {
        set_credentials(world, &key.credentials()).await;
    }
}

async fn use_aws_key(world: &World, key: &aws::AccessKey) {
    if world.pair.is_gardener() {
        set_secret(world, CREDENTIALS, "accessKeyID", key.id.as_bytes()).await;
        set_credentials(world, &key.secret).await;
    } else {
        set_credentials(world, &key.credentials()).await;
    }
}

async fn set_credentials(world: &World, text: &str) {
    let key = match world.pair.api {
        Api::Openshift => world.pair.pick([
            "credentials",
            "service_account.json",
            "credentials",
            "azure_client_secret",
            "clouds.yaml",
        ]),
        Api::Gardener => world.pair.pick([
            "accessKeySecret",
            "serviceaccount.json",
            "secretAccessKey",
            "clientSecret",
            "password",
        ]),
        Api::ClusterApi => "credentials",
    };
    set_secret(world, CREDENTIALS, key, text.as_bytes()).await;
}

async fn set_secret(world: &World, name: &str, key: &str, value: &[u8]) {
    let patch = json!({ "data": { key: BASE64_STANDARD.encode(value) } });
    world.core("Secret").patch(name, &patch).await.unwrap();
}

fn functions_in(folder: &Path, found: &mut BTreeSet<String>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            functions_in(&path, found);
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            let source = std::fs::read_to_string(path).unwrap();
            let after_attribute = ["#[test]", "#[tokio::test"]
                .into_iter()
                .flat_map(|it| source.split(it).skip(1));
            let names = after_attribute
                .filter_map(|rest| Some(rest.split_once("fn ")?.1.split_once('(')?.0.to_owned()));
            found.extend(names);
        }
    }
}

#[test]
fn every_test_that_the_guarantees_name_exists() {
    let (root, mut tests) = (Path::new(env!("CARGO_MANIFEST_DIR")), BTreeSet::new());
    for folder in ["src", "tests/it"] {
        functions_in(&root.join(folder), &mut tests);
    }
    let page = include_str!("../../../docs/reference/guarantees.md");
    let promises = page.lines().filter(|line| line.starts_with("| "));
    let last_cells = promises.filter_map(|row| row.rsplit('|').nth(1));
    let named: Vec<_> = last_cells
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    assert!(named.len() > 22, "{named:?}");
    let missing = Vec::from_iter(named.iter().filter(|name| !tests.contains(**name)));
    assert!(missing.is_empty(), "no such tests: {missing:?}");
}
