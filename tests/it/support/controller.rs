//! One run of drover, in this process or as the binary.

use std::sync::Arc;

use drover::sim::fleet::{self, merge};
use drover::sim::replica::Replica;
use parking_lot::Mutex;
use rustix::process::Signal;
use toml::Table;

use super::eventually;

/// It is killed when dropped.
pub enum Controller {
    Replica {
        replica: Replica,
        config: Table,
        log: Arc<Mutex<String>>,
    },
    Process(fleet::Controller),
}

impl Controller {
    /// For its pid, its files or its address.
    pub fn process(&mut self) -> &mut fleet::Controller {
        match self {
            Self::Replica { .. } => panic!("this drover is in memory; ask for `Setup::real`"),
            Self::Process(process) => process,
        }
    }

    pub fn log(&self) -> String {
        match self {
            Self::Replica { replica, log, .. } => match replica.exit() {
                // The binary's last words.
                Some(Err(error)) => format!("{}error: {error}\n", log.lock()),
                _ => log.lock().clone(),
            },
            Self::Process(process) => process.log(),
        }
    }

    /// As an edit of its config file that lays `change` over it.
    pub fn reconfigure(&mut self, change: Table) {
        let Self::Replica {
            replica, config, ..
        } = self
        else {
            panic!("this drover is the binary; edit its file");
        };
        merge(config, change);
        replica.reload(config);
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        match self {
            Self::Replica { replica, .. } => replica.kill(),
            Self::Process(process) => process.kill(),
        }
    }

    /// SIGTERM.
    pub fn stop(&mut self) {
        match self {
            Self::Replica { replica, .. } => replica.stop(),
            Self::Process(process) => process.signal(Signal::TERM),
        }
    }

    /// Stops it, and waits for the exit.
    pub async fn terminate(&mut self) {
        self.stop();
        eventually("drover exits", async || self.exit_code()).await;
    }

    /// `None` while it runs, and `Some(None)` if it was killed.
    pub fn exit_code(&mut self) -> Option<Option<i32>> {
        match self {
            Self::Replica { replica, .. } => {
                let code = replica.exit().map(|outcome| outcome.is_err().into());
                replica.has_ended().then_some(code)
            }
            Self::Process(process) => process.status().map(|status| status.code()),
        }
    }

    /// Fails, saying why, if it has ended.
    pub fn check_running(&mut self) -> Result<(), String> {
        match self {
            Self::Replica { replica, .. } if replica.has_ended() => {
                Err(format!("drover stopped: {:?}", replica.exit()))
            }
            Self::Replica { .. } => Ok(()),
            Self::Process(process) => process.check_running().map_err(|error| error.to_string()),
        }
    }
}
