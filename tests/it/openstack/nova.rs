//! The binary against the real Nova, with its scheduler and its fake hypervisor. No Node joins.
//!
//! `tests/nova/run` installs it, and runs these with `DROVER_NOVA_PYTHON` set.

use std::process::Stdio;

use drover::sim::clouds::openstack::IMAGE;
use drover::sim::fleet::{Api, CREDENTIALS, Cloud, Stage, gardener};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};
use toml::toml;

use crate::support::{Pair, World, repository, text};

struct Nova {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Nova {
    fn start() -> Self {
        let python = std::env::var_os("DROVER_NOVA_PYTHON").expect("DROVER_NOVA_PYTHON");
        let mut process = Command::new(python)
            .args(["-B", "-W", "ignore"])
            .arg(repository("tests/nova/peer.py"))
            .env_clear()
            .env("OS_NOVA_DISABLE_EVENTLET_PATCHING", "true")
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    /// Changes these settings, and returns what the cloud has.
    async fn set(&mut self, settings: Value) -> Value {
        let (stdin, line) = (
            self.process.stdin.as_mut().unwrap(),
            format!("{settings}\n"),
        );
        stdin.write_all(line.as_bytes()).await.unwrap();
        let reply = self.lines.next_line().await.unwrap();
        reply.expect("Nova has ended").parse().unwrap()
    }

    async fn state(&mut self) -> Value {
        self.set(json!({})).await
    }

    async fn until(&mut self, world: &World, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let probe = async || Some(self.state().await).filter(&holds);
        world.until(what, probe).await
    }

    /// A running drover whose Secret leads here. It finds all but Keystone in the catalog.
    async fn world(&mut self, api: Api) -> World {
        let state = self.set(json!({"page_size": 2})).await;
        let cloud = Cloud::Openstack;
        let config =
            toml! { refresh_period = "2s" timeouts.lag_window = "20s" timeouts.poll = "500ms" };
        let mut world = World::prepare(Pair { api, cloud }.setup(config).real()).await;
        let clouds = world.config["clouds"].as_table_mut().unwrap();
        clouds.remove(&cloud.to_string());
        let simulated = world.scenario.simulator.endpoint();
        let secret = world.scenario.prerequisites().remove(0).to_string();
        let secret = secret.replace(&simulated, text(&state, "/endpoint"));
        let (secrets, secret) = (world.core("Secret"), secret.parse().unwrap());
        secrets.patch(CREDENTIALS, &secret).await.unwrap();
        world.start_controller();
        world
    }

    /// Waits until the Machine has one server, which runs and is the one in its providerID.
    async fn has_one(&mut self, world: &World, name: &str) -> Value {
        world.reaches(name, Stage::Provisioned).await;
        let probe = async || {
            let (state, machine) = (self.state().await, world.machine(name).await);
            let [server] = having(&state, "servers", "name", name)[..] else {
                return None;
            };
            let is_recorded = text(&machine, "/spec/providerID").ends_with(text(server, "/id"));
            (is_recorded && server["status"] == "ACTIVE").then(|| server.clone())
        };
        world.until(&format!("{name} has one server"), probe).await
    }

    async fn creates(&mut self) -> Value {
        self.state().await["calls"]["create 202"].take()
    }

    /// Nothing may be left by the time that the last finalizer goes.
    async fn clear(&mut self, world: &World, names: &[String]) {
        for name in names {
            world.machines().delete(name).await.unwrap();
        }
        for name in names {
            world.gone(name).await;
        }
        let state = self.state().await;
        for kind in ["servers", "ports", "trunks", "volumes"] {
            assert_eq!(state[kind], json!([]), "{kind}");
        }
    }
}

fn having<'a>(state: &'a Value, kind: &str, field: &str, value: &str) -> Vec<&'a Value> {
    let all = state[kind].as_array().unwrap().iter();
    all.filter(|it| it[field] == value).collect()
}

/// Adds a Gardener Machine with a class of its own.
async fn add_with_class(world: &World, suffix: &str, fields: Value) -> String {
    let mut spec = gardener::class(&world.scenario, suffix)["providerSpec"].take();
    json_patch::merge(&mut spec, &json!({"spec": fields}));
    world.add_machine_with(suffix, &spec).await
}

/// What each API must live through. Returns the Machines that it has added.
async fn meet_faults(nova: &mut Nova, world: &World) -> Vec<String> {
    let before = nova.creates().await.as_u64().unwrap();
    nova.set(json!({"creates": ["lose_reply"], "revoke_tokens": true}))
        .await;
    let lost = world.add_machine("lost").await;
    nova.has_one(world, &lost).await;
    assert_eq!(nova.creates().await, before + 1);

    nova.set(json!({"stock_out": true})).await;
    let short = world.add_machine("short").await;
    world.tells(&short, "No valid host was found").await;
    nova.set(json!({"stock_out": false})).await;
    nova.has_one(world, &short).await;

    nova.set(json!({"quota": 1})).await;
    let refused = world.add_machine("refused").await;
    world.tells(&refused, "Quota exceeded for instances").await;
    // Its port is there, and its server never will be.
    world.remove(&refused).await;
    nova.set(json!({"quota": -1})).await;

    nova.set(json!({"creates": ["repeat"]})).await;
    let raced = world.add_machine("raced").await;
    // The loser may unbind the winner's port, and then Gardener's Machine gets no further.
    nova.until(world, "the loser has gone", |state| {
        matches!(having(state, "servers", "name", &raced)[..], [it] if it["status"] == "ACTIVE")
    })
    .await;

    let before = nova.creates().await;
    world.start_controller();
    let pages = |state: &Value| state["calls"]["later page"].as_u64().unwrap_or(0);
    let read = pages(&nova.state().await);
    nova.until(world, "it sweeps in pages", |it| pages(it) >= read + 4)
        .await;
    assert_eq!(nova.creates().await, before);
    assert!(world.failed().await.is_empty());
    vec![lost, short, raced]
}

#[tokio::test]
#[ignore = "needs DROVER_NOVA_PYTHON"]
async fn a_whole_life_of_openshift_machines_passes_against_nova() {
    let mut nova = Nova::start();
    let world = nova.world(Api::Openshift).await;
    let plain = world.add_machine("plain").await;
    let fields = json!({
        "trunk": true, "keyName": "sample", "configDrive": true, "serverGroupName": "workers",
        "rootVolume": {"diskSize": 100, "sourceUUID": IMAGE},
    });
    let rich = world.add_machine_with("rich", &fields).await;
    let storage = json!({"name": "etcd", "sizeGiB": 10, "storage": {"type": "Volume"}});
    let fields = json!({"additionalBlockDevices": [storage]});
    let data = world.add_machine_with("data", &fields).await;

    let server = nova.has_one(&world, &plain).await;
    let address = text(&server, "/addresses/sample/0/addr");
    let shows = |it: &Value| it["status"]["addresses"][0]["address"] == address;
    world
        .until_machine(&plain, "shows its address", shows)
        .await;
    for name in [&rich, &data] {
        let server = nova.has_one(&world, name).await;
        let volume = &server["os-extended-volumes:volumes_attached"][0];
        assert_eq!(volume["delete_on_termination"], true, "{server:#}");
    }
    let state = nova.state().await;
    assert_eq!(state["calls"]["create 202"], 3);
    assert_eq!(
        having(&state, "trunks", "name", &format!("{rich}-0")).len(),
        1
    );
    let ports = having(&state, "ports", "name", &format!("{plain}-0"));
    assert_eq!(ports[0]["device_id"], server["id"]);

    let fields = json!({"serverMetadata": {"team": "a&b"}, "tags": ["cost=low"]});
    let metadata = json!({"annotations": {"drover.io/sync-tags": "true"}});
    let patch = json!({"metadata": metadata, "spec": {"providerSpec": {"value": fields}}});
    world.machines().patch(&plain, &patch).await.unwrap();
    nova.until(&world, "it is retagged", |state| {
        let server = having(state, "servers", "name", &plain)[0];
        server["metadata"]["team"] == "a&b" && server["tags"].to_string().contains("cost=low")
    })
    .await;

    let others = meet_faults(&mut nova, &world).await;
    nova.clear(&world, &[vec![plain, rich, data], others].concat())
        .await;
}

#[tokio::test]
#[ignore = "needs DROVER_NOVA_PYTHON"]
async fn a_whole_life_of_gardener_machines_passes_against_nova() {
    let mut nova = Nova::start();
    let world = nova.world(Api::Gardener).await;
    let plain = world.add_machine("plain").await;
    let fields = json!({"subnetID": "", "rootDiskSize": 100, "podNetworkCIDRs": ["100.64.0.0/13"]});
    let own = add_with_class(&world, "own", fields).await;
    let fields = json!({"rootDiskSize": 100, "rootDiskType": "lvm-1"});
    let typed = add_with_class(&world, "typed", fields).await;
    for (name, cidrs) in [(&plain, 1), (&own, 2), (&typed, 1)] {
        let server = nova.has_one(&world, name).await;
        nova.until(&world, "its pods may send", |state| {
            let ports = having(state, "ports", "device_id", text(&server, "/id"));
            ports.len() == 1 && ports[0]["allowed_address_pairs"].as_array().unwrap().len() == cidrs
        })
        .await;
    }
    assert_eq!(nova.creates().await, 3);

    // With no port to contend for, both servers run.
    nova.set(json!({"creates": ["repeat lose_reply"]})).await;
    let twin = add_with_class(&world, "twin", json!({"subnetID": ""})).await;
    nova.has_one(&world, &twin).await;

    // Nothing hints at this one's twin.
    nova.set(json!({"creates": ["repeat"]})).await;
    let hidden = add_with_class(&world, "hidden", json!({"subnetID": ""})).await;
    world.reaches(&hidden, Stage::Provisioned).await;
    let state = nova.state().await;
    assert_eq!(having(&state, "servers", "name", &hidden).len(), 2);
    // So it stays until the search for leaks, or until its Machine goes.
    world.remove(&hidden).await;
    assert_eq!(nova.state().await["servers"].as_array().unwrap().len(), 4);

    let others = meet_faults(&mut nova, &world).await;
    nova.clear(&world, &[vec![plain, own, typed, twin], others].concat())
        .await;
}
