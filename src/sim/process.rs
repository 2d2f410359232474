//! Child processes and scratch folders that do not outlive this process, even if it is killed.
//!
//! Each is guarded by a shell that reads a pipe whose other end only this process holds. The
//! kernel closes that end however we die, and the shell then cleans up.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{Context, Error, Result};

/// The program replaces the shell, so its pid and exit status are the child's own. The guard
/// kills its process group and not a pid, which could have been reused.
const TETHER: &str = r#"exec 3<&0
{ read -r _ <&3; kill -s KILL 0; } >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-"#;

/// The pause lets tethered processes die first, so that they write nothing afterwards.
const JANITOR: &str = r#"read -r _; sleep 1; rm -rf -- "$1""#;

fn guard(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    // In a group of its own, Ctrl-C reaches only us, and we stop things in order.
    command.args(["-c", script, "drover"]).process_group(0);
    command.stdin(Stdio::piped());
    command
}

/// A running program. Dropping it kills it and all that it started.
pub struct Process {
    name: String,
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Runs `program`, appending its output to `log`. `prepare` adds arguments and environment.
    pub fn spawn(
        program: impl AsRef<OsStr>,
        log: &Path,
        prepare: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Result<Self> {
        let program = Path::new(&program);
        let name = program
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        let open_log = || {
            let file = File::options().create(true).append(true).open(log);
            file.cannot(format!("open {}", log.display()))
        };
        let mut command = guard(TETHER);
        command.arg(program).stdout(open_log()?).stderr(open_log()?);
        let child = prepare(&mut command)
            .spawn()
            .cannot(format!("start {name}"))?;
        Ok(Self {
            name,
            child,
            log: log.into(),
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Fails, quoting the end of the log, if the process has exited.
    pub fn check_running(&mut self) -> Result<()> {
        match self.status() {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("stopped ({status})"))),
        }
    }

    /// An error that says what this process did and quotes the end of its log.
    pub fn failure(&self, what: &str) -> Error {
        let log = self.log();
        let mut last: Vec<_> = log.lines().rev().take(10).collect();
        last.reverse();
        Error(format!(
            "{} {what}; its last output was:\n{}",
            self.name,
            last.join("\n")
        ))
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once the child is reaped its pid may be someone else's.
        if self.status().is_none() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    pub async fn exited(&mut self) -> ExitStatus {
        loop {
            if let Some(status) = self.status() {
                return status;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.exited().await
    }

    /// `kill -9`. The process is gone when this returns.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary folder that only this user can read.
pub struct Scratch {
    folder: TempDir,
    janitor: Child,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("drover-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .cannot("make a temporary folder")?;
        let mut janitor = guard(JANITOR);
        janitor
            .arg(folder.path())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let janitor = janitor.spawn().cannot("start /bin/sh")?;
        Ok(Self { folder, janitor })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::write(&path, contents).cannot(format!("write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_child_dies_when_its_parents_end_of_the_pipe_closes() {
        let scratch = Scratch::new().unwrap();
        let mut child = Process::spawn("sleep", &scratch.path("log"), |c| c.arg("600")).unwrap();
        assert!(child.check_running().is_ok());
        drop(child.child.stdin.take());
        let status = tokio::time::timeout(Duration::from_secs(60), child.exited()).await;
        assert!(!status.unwrap().success());
    }

    #[tokio::test]
    async fn arguments_stay_text_and_a_failure_quotes_the_log() {
        let scratch = Scratch::new().unwrap();
        let text = "two  words; $HOME";
        let mut child = Process::spawn("echo", &scratch.path("log"), |c| c.arg(text)).unwrap();
        child.exited().await;
        assert!(child.check_running().unwrap_err().0.ends_with(text));
    }
}
