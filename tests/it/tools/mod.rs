//! The commands that look and change nothing.

mod audit;
mod explain;
mod preflight;
mod rollout;
mod validate;

use std::ffi::OsStr;
use std::process::Stdio;

use drover::sim::fleet::{Api, Cloud};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::support::{Setup, World, drover};

#[derive(Debug)]
pub struct Ran {
    code: i32,
    out: String,
    err: String,
}

impl Ran {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:?}"))
    }

    #[track_caller]
    pub fn expect(&self, code: i32, phrases: &[&str]) -> &Self {
        let said = format!("{}{}", self.out, self.err);
        let lacking: Vec<_> = phrases
            .iter()
            .filter(|each| !said.contains(*each))
            .collect();
        let actual = self.code;
        assert!(
            actual == code && lacking.is_empty(),
            "exit {actual}, lacking {lacking:?}:\n{said}"
        );
        self
    }
}

/// With no environment, so that no real cluster or credential is in its reach.
pub async fn run(arguments: &[impl AsRef<OsStr>], input: &[u8]) -> Ran {
    let mut child = Command::new(drover())
        .args(arguments)
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    Ran {
        code: output.status.code().unwrap(),
        out: String::from_utf8(output.stdout).unwrap(),
        err: String::from_utf8(output.stderr).unwrap(),
    }
}

/// A command on this world's cluster and cloud, as the user that its controller would be.
pub async fn tool(world: &World, arguments: &[&str]) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("drover.toml");
    std::fs::write(&config, world.config.to_string()).unwrap();
    let (config, kubeconfig) = (
        config.to_str().unwrap(),
        world.kubeconfig().to_str().unwrap(),
    );
    run(
        &[arguments, &["--config", config, "--kubeconfig", kubeconfig]].concat(),
        b"",
    )
    .await
}

/// With no `--config`. The settings in the cluster must name the world's cloud.
async fn unconfigured(world: &World, arguments: &[&str], input: &str) -> Ran {
    let cluster = ["--kubeconfig", world.kubeconfig().to_str().unwrap()];
    run(&[arguments, &cluster].concat(), input.as_bytes()).await
}

/// The settings Secret, with the world's cloud and this `hold`.
fn settings_secret(world: &World, hold: &str) -> Value {
    let clouds = toml::Table::from_iter([("clouds".into(), world.config["clouds"].clone())]);
    let settings = format!("hold = [{hold:?}]\n{clouds}");
    world
        .scenario
        .secret("drover-settings", "drover.toml", &settings)
}

/// As [`tool`], for a world whose controller is not running.
async fn without_changes(world: &World, arguments: &[&str]) -> Ran {
    let changes = || {
        let writes = world.writes().into_iter();
        let writes = writes
            .filter(|it| it.resource != "selfsubjectaccessreviews" && it.resource != "events");
        (writes.count(), format!("{:?}", world.cloud().vms()))
    };
    let (before, ran) = (changes(), tool(world, arguments).await);
    assert_eq!(changes(), before);
    ran
}

fn cluster_api() -> Setup {
    Setup {
        api: Api::ClusterApi,
        cloud: Cloud::Gcp,
        ..Setup::default().real()
    }
}
