//! `drover run` within this thread: the real manager, with its edges swapped. It is meant for a
//! paused clock, after [`simulate_time`](super::simulate_time).

mod control;
mod network;

use std::cell::RefCell;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use futures::channel::mpsc;
use futures::stream::FuturesUnordered;
use jiff::SignedDuration;
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use toml::Table;
use tracing::Dispatch;
use tracing_subscriber::EnvFilter;

pub use self::control::Control;
use super::simulator::Handler;
use super::{Context, Result};
use crate::cloud::{self, Http};
use crate::config::reload::Edit;
use crate::config::{ConfigFile, LogFormat};
use crate::manager::{Edges, Manager};
use crate::model::Kubeconfig;
use crate::system::Pool;
use crate::telemetry::{Metrics, logs};

/// It only builds requests, and is too costly to make for each replica.
static BUILDER: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(cloud::client);

pub struct Wiring {
    pub config: Table,
    pub cluster: Arc<dyn Handler>,
    /// Gardener's target cluster, or Cluster API's workload cluster.
    pub target: Arc<dyn Handler>,
    pub cloud: Arc<dyn Handler>,
    pub environment: Vec<(String, String)>,
    /// How far its time of day is ahead.
    pub skew: SignedDuration,
    pub log: Option<Log>,
    /// A new one. The caller makes it, so that the handlers can have it too.
    pub control: Control,
}

#[derive(Clone)]
pub struct Log {
    /// As in `RUST_LOG`.
    pub filter: String,
    /// Gets each line, as the binary would print it.
    pub write: Arc<dyn Fn(&str) + Send + Sync>,
}

impl io::Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        (self.write)(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// It dereferences to its [`Control`], and is killed when dropped.
#[derive(derive_more::Deref)]
pub struct Replica {
    #[deref]
    control: Control,
    pub metrics: Arc<Metrics>,
    edits: mpsc::UnboundedSender<Edit>,
    stop: watch::Sender<bool>,
    exit: Rc<RefCell<Option<Result<(), String>>>>,
}

impl Replica {
    /// Must be called where tasks may be local.
    pub fn start(wiring: Wiring) -> Result<Self> {
        let config = parse(&wiring.config).cannot("start a replica")?;
        let (control, metrics) = (wiring.control, Arc::<Metrics>::default());
        let variables = wiring.environment.into_iter();
        let edges = Edges {
            io: Pool::Local,
            clusters: Arc::new(network::Clusters {
                control: wiring.cluster,
                target: wiring.target,
            }),
            clouds: Http {
                client: BUILDER.as_ref().cannot("make an HTTP client")?.clone(),
                network: Arc::new(network::Cloud {
                    server: wiring.cloud,
                    control: control.clone(),
                }),
            },
            environment: Arc::new(variables.map(|(name, it)| (name.into(), it)).collect()),
        };
        let log = wiring.log.map(|log| {
            let (filter, json) = (
                EnvFilter::new(&log.filter),
                config.log_format == LogFormat::Json,
            );
            Dispatch::new(logs::subscriber(filter, false, json, move || log.clone()))
        });
        let ((edits, edited), (stop, stopped)) = (mpsc::unbounded(), watch::channel(false));
        let manager = Manager {
            control: Kubeconfig::Inferred,
            shadow: None,
            metrics: metrics.clone(),
            edges,
            stop: stopped,
        };
        let exit = Rc::<RefCell<_>>::default();
        let (switches, exited) = (control.clone(), exit.clone());
        spawn_local(async move {
            // Every task of the replica is in this set, so they pause and end together.
            let tasks = LocalSet::new();
            let process = tasks.run_until(only_when_woken(manager.run(config, edited)));
            let outcome = switches.run(process, wiring.skew, log).await;
            exited.replace(outcome.map(|it| it.map_err(|error| error.to_string())));
        });
        Ok(Self {
            control,
            metrics,
            edits,
            stop,
            exit,
        })
    }

    /// As SIGTERM does.
    pub fn stop(&self) {
        self.stop.send_replace(true);
    }

    /// As an edit of its config file does.
    pub fn reload(&self, config: &Table) {
        let _ = self.edits.unbounded_send(parse(config));
    }

    /// How it ended, if it did so by itself.
    pub fn exit(&self) -> Option<Result<(), String>> {
        self.exit.borrow().clone()
    }
}

impl Drop for Replica {
    fn drop(&mut self) {
        self.control.kill();
    }
}

/// A `LocalSet` polls its main future whenever any of its tasks is woken.
pub async fn only_when_woken<T>(work: impl Future<Output = T>) -> T {
    FuturesUnordered::from_iter([work]).select_next_some().await
}

fn parse(config: &Table) -> Edit {
    ConfigFile::of_bytes(Path::new("drover.toml"), config.to_string().as_bytes())?.parse()
}
