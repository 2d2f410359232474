//! In a Go controller's pod, which mounts no file, the settings come from a Secret.

use drover::sim::fleet::Api;
use drover::sim::process::{Process, Scratch};
use serde_json::{Value, json};
use toml::{Table, toml};

use crate::support::{PAIRS, World, drover, eventually, on_each};

const NAME: &str = "drover-settings";

fn secret(key: &str, settings: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": NAME}, "stringData": {key: settings}})
}

fn settings(world: &World, mut settings: Table) -> Value {
    for key in ["clouds", "timeouts"] {
        settings.insert(key.into(), world.config[key].clone());
    }
    secret("drover.toml", &settings.to_string())
}

fn start(world: &World, scratch: &Scratch) -> Process {
    let line = match world.pair.api {
        Api::Openshift => "--logtostderr=true --health-addr=0 --metrics-bind-address=0",
        Api::Gardener => "--address=127.0.0.1 --port=0",
        Api::ClusterApi => "--leader-election-namespace=NS --health-addr=0 --diagnostics-address=0",
    };
    let line = format!("{line} --namespace=NS").replace("NS", &world.namespace);
    let process = Process::spawn(drover(), &scratch.path("log"), |command| {
        command
            .env_clear()
            .env("KUBECONFIG", world.kubeconfig())
            .env("SSL_CERT_FILE", world.plane().certificate())
            .args(line.split(' '))
    });
    process.unwrap()
}

async fn logs(process: &Process, words: &str) {
    let what = format!("the log says {words}");
    eventually(&what, async || process.log().contains(words).then_some(())).await;
}

#[tokio::test]
async fn the_secret_holds_drover_and_only_a_good_edit_lifts_the_hold() {
    on_each([PAIRS[0], PAIRS[2], PAIRS[4]], async |pair| {
        let world = World::prepare(pair.setup(Table::new()).real()).await;
        let (secrets, scratch) = (world.core("Secret"), Scratch::new().unwrap());
        let held = settings(&world, toml! { hold = ["all"] metrics.address = ":1" });
        secrets.create(&held).await.unwrap();
        world.add_machine("a").await;
        let process = start(&world, &scratch);
        logs(&process, "all: on hold").await;
        logs(&process, "command settles: metrics").await;

        let typo = secret("drover.toml", "hodl = []");
        secrets.patch(NAME, &typo).await.unwrap();
        logs(&process, "drover-settings:1: hodl: unknown key").await;
        secrets.delete(NAME).await.unwrap();
        logs(&process, "drover-settings: is gone").await;
        assert_eq!((world.writes().len(), world.cloud().calls().len()), (0, 0));

        let lifted = settings(&world, toml! { hold = [] });
        secrets.create(&lifted).await.unwrap();
        let made = async || (world.cloud().ever_made() == 1).then_some(());
        eventually("the VM is made", made).await;
    })
    .await;
}

#[tokio::test]
async fn a_secret_that_cannot_be_understood_stops_the_start() {
    let world = World::prepare(PAIRS[2].setup(Table::new()).real()).await;
    for (key, settings, words) in [
        ("held.toml", "hold = ['all']", "has no key drover.toml"),
        ("drover.toml", "\n", "drover-settings: is empty"),
    ] {
        let (secrets, scratch) = (world.core("Secret"), Scratch::new().unwrap());
        secrets.create(&secret(key, settings)).await.unwrap();
        let mut process = start(&world, &scratch);
        let exited = eventually("it exits", async || process.status()).await;
        assert_eq!(exited.code(), Some(2));
        assert!(process.log().contains(words), "{}", process.log());
        secrets.delete(NAME).await.unwrap();
    }
}
