//! The binary against moto, an AWS that others wrote. It ignores client tokens, and launches one
//! instance a call, so every batch is a short one.
//!
//! `DROVER_PYTHON` is a Python that has what `tests/sdk/requirements.txt` lists.

use std::process::Stdio;

use drover::sim::fleet::{CREDENTIALS, Stage, gardener, merge};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use toml::toml;

use super::*;
use crate::machine_set::add_set;
use crate::support::{provider_spec, repository, text};

struct Moto {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Moto {
    fn start() -> Self {
        let mut command = Command::new(std::env::var_os("DROVER_PYTHON").expect("DROVER_PYTHON"));
        let command = command
            .arg("-B")
            .arg(repository("tests/moto/peer.py"))
            .env_clear()
            .kill_on_drop(true);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// What it was set up with, and what it has now.
    async fn state(&mut self) -> Value {
        self.process
            .stdin
            .as_mut()
            .unwrap()
            .write_all(b"\n")
            .await
            .unwrap();
        self.lines
            .next_line()
            .await
            .unwrap()
            .expect("moto has ended")
            .parse()
            .unwrap()
    }

    async fn until(&mut self, world: &World, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        world
            .until(what, async || Some(self.state().await).filter(&holds))
            .await
    }
}

async fn world_on(pair: Pair, moto: &Value) -> World {
    let endpoint = text(moto, "/endpoint");
    let mut world = World::prepare(
        pair.setup(toml! { refresh_period = "2s" timeouts.lag_window = "1m" })
            .real(),
    )
    .await;
    merge(
        &mut world.config,
        toml! { [clouds.aws] endpoint = endpoint token_endpoint = endpoint },
    );
    world
}

async fn is_recorded(world: &World, moto: &mut Moto, name: &str) -> Value {
    let machine = world.reaches(name, Stage::Provisioned).await;
    let instance = moto.state().await["instances"][name].take();
    assert!(
        text(&machine, "/spec/providerID").ends_with(instance["id"].as_str().unwrap()),
        "{instance}"
    );
    machine
}

#[tokio::test]
#[ignore = "needs DROVER_PYTHON"]
async fn a_whole_life_passes_against_moto() {
    let mut moto = Moto::start();
    let given = moto.state().await;
    openshift(&mut moto, &given).await;
    gardener(&mut moto, &given).await;
}

async fn openshift(moto: &mut Moto, given: &Value) {
    let world = world_on(ON_OPENSHIFT, given).await;
    let on_moto =
        |manifest: &mut Value| provider_spec(manifest)["ami"]["id"] = given["image"].clone();
    let mut names = Vec::new();
    for suffix in ["a", "b", "c", "d"] {
        names.push(world.add_edited_machine(suffix, on_moto).await);
    }
    let fields =
        json!({"ami": {"id": given["image"]}, "loadBalancers": balancers(), "publicIp": true});
    names.push(world.add_machine_with("master", &fields).await);
    let set = add_set(&world, "set", 0, on_moto).await;
    world.start_controller();
    for name in &names {
        let machine = is_recorded(&world, moto, name).await;
        assert!(
            machine["status"]["addresses"]
                .to_string()
                .contains("Hostname"),
            "{machine:#}"
        );
    }
    let state = moto
        .until(&world, "it has joined", |it| {
            it["targets"].as_array().unwrap().len() == 3
        })
        .await;
    assert_eq!(state["count"], 5);
    let sets = world.scenario.objects(&world.client, "MachineSet");
    assert_eq!(
        sets.get(&set).await.unwrap().unwrap()["metadata"]["annotations"]["machine.openshift.io/vCPU"],
        "2"
    );

    world.start_controller();
    let tags =
        json!({"spec": {"providerSpec": {"value": {"tags": [{"name": "team", "value": "a&b"}]}}}});
    world.machines().patch(&names[1], &tags).await.unwrap();
    moto.until(&world, "it is retagged", |it| {
        it["instances"][&names[1]]["tags"]["team"] == "a&b"
    })
    .await;
    world.machines().delete_all().await.unwrap();
    world.all_running(0).await;
    let state = moto.state().await;
    assert_eq!(
        (&state["count"], &state["instances"]),
        (&json!(5), &json!({}))
    );
    assert!(!state["targets"].to_string().contains("10.0."), "{state}");
}

async fn gardener(moto: &mut Moto, given: &Value) {
    let (mut world, token) = (
        world_on(ON_GARDENER, given).await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    std::fs::write(&token, "any-token").unwrap();
    world.set_variable("AWS_WEB_IDENTITY_TOKEN_FILE", token.path());
    let identity = json!({"workloadIdentityTokenFile": token.path(), "roleARN": "arn:aws:iam::123456789012:role/drover"});
    world
        .core("Secret")
        .patch(CREDENTIALS, &json!({"stringData": identity}))
        .await
        .unwrap();
    let interface = json!({"subnetID": given["subnet"], "securityGroupIDs": [given["group"]]});
    let fields = json!({"ami": given["image"], "networkInterfaces": [interface], "srcAndDstChecksEnabled": false});
    let classes = world.scenario.objects(&world.client, "MachineClass");
    classes
        .patch(gardener::CLASS, &json!({"providerSpec": fields}))
        .await
        .unwrap();
    world.start_controller();
    let name = world.add_machine("a").await;
    let machine = is_recorded(&world, moto, &name).await;
    let state = moto.state().await;
    let instance = &state["instances"][&name];
    assert_eq!(
        (&instance["name"], &instance["checks_source"]),
        (&machine["metadata"]["labels"]["node"], &json!(false))
    );
    assert_eq!(state["sessions"], 1);
    world.remove(&name).await;
    assert_eq!(moto.state().await["instances"], json!({}));
}
