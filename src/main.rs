//! The `drover` program. Its image starts as root for the termination handler's sake, so every
//! other command first changes to the user in `DROVER_USER`.

use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::{env, fs};

const USER: &str = "DROVER_USER";

fn main() -> ExitCode {
    if let Some(user) = env::var_os(USER).filter(|_| is_needlessly_root()) {
        let Some(id) = user.to_str().and_then(|id| id.parse().ok()) else {
            let _ = writeln!(
                io::stderr(),
                "error: {USER} is {user:?}; set it to a user's number, such as 65532"
            );
            return ExitCode::from(2);
        };
        // A pod that drops all capabilities cannot change its user, and is confined as it is.
        let error = restart_as(id);
        let _ = writeln!(
            io::stderr(),
            "warning: still root, as drover cannot become user {id}: {error}; set the pod's runAsUser"
        );
    }
    drover::main()
}

fn is_needlessly_root() -> bool {
    let mut command = env::args_os().take(2);
    !command.any(|word| Path::new(&word).ends_with("termination-handler"))
        && fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0)
}

/// Returns only if it fails. The process keeps its ID, and the name that chooses its job.
fn restart_as(id: u32) -> io::Error {
    let mut line = env::args_os();
    let program = match env::current_exe() {
        Ok(program) => program,
        Err(error) => return error,
    };
    Command::new(program)
        .arg0(line.next().unwrap_or_default())
        .args(line)
        .env_remove(USER)
        .uid(id)
        .gid(id)
        .exec()
}
