//! `drover run` as a child process.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use toml::{Table, Value, toml};

use crate::sim::Result;
use crate::sim::port::Port;
use crate::sim::process::{Process, Scratch};

/// It dereferences to its [`Process`], and is killed when dropped.
pub struct Controller {
    process: Process,
    scratch: Scratch,
    metrics_port: Port,
}

impl Controller {
    /// Of our environment it gets only `RUST_LOG`, so that no real credential, proxy or cluster is
    /// in its reach. Its metrics are on a free loopback port, whatever `config` says.
    pub fn start(program: &Path, kubeconfig: &Path, config: &Table) -> Result<Self> {
        Self::start_with(program, kubeconfig, config, |command| command)
    }

    /// `prepare` adds arguments and environment.
    pub fn start_with(
        program: &Path,
        kubeconfig: &Path,
        config: &Table,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let metrics_port = Port::reserve()?;
        let address = metrics_port.address().to_string();
        let mut config = config.clone();
        merge(&mut config, toml! { [metrics] address = address });

        let scratch = Scratch::new()?;
        let file = scratch.write("drover.toml", config.to_string())?;
        let process = Process::spawn(program, &scratch.path("drover.log"), |command| {
            command
                .args(["run", "--config"])
                .arg(file)
                .env_clear()
                .env("KUBECONFIG", kubeconfig)
                .envs(std::env::var_os("RUST_LOG").map(|filter| ("RUST_LOG", filter)));
            prepare(command)
        })?;
        Ok(Self {
            process,
            scratch,
            metrics_port,
        })
    }

    pub fn config_path(&self) -> PathBuf {
        self.scratch.path("drover.toml")
    }

    pub fn log_path(&self) -> PathBuf {
        self.scratch.path("drover.log")
    }

    pub fn metrics_url(&self) -> String {
        format!("http://{}/metrics", self.metrics_port.address())
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Controller {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// Lays `over` on `base`, table by table.
pub fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
