//! What ends `drover run` from outside: a signal, or a step of the system's clock.
//!
//! The actors' clock is the time of day at start, moved on by a monotonic clock. NTP slews the two
//! alike, so only a step or a suspend parts them. To follow the step would cut waits short, and to
//! ignore it would misread every timestamp of the API. A fresh start does neither, because it
//! begins each wait again.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use jiff::Timestamp;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

/// Hosts differ by about as much, and no timeout is that short by default.
const TOLERANCE: Duration = Duration::from_secs(10);

pub struct Stop {
    pub asked: watch::Receiver<bool>,
    /// Whether the clock alone is the cause.
    pub to_restart: watch::Receiver<bool>,
}

impl Stop {
    /// The first SIGTERM or SIGINT asks for a stop. A second one ends the process.
    pub fn listen() -> io::Result<Self> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let ((stop, asked), (restart, to_restart)) = (watch::channel(false), watch::channel(false));
        tokio::spawn(async move {
            let mut signalled = false;
            loop {
                let stepped = tokio::select! {
                    _ = terminate.recv() => false,
                    _ = interrupt.recv() => false,
                    step = clock_step(Timestamp::now), if !*stop.borrow() => {
                        warn!("the system's clock has stepped by {step:+} s, so drover starts afresh");
                        true
                    }
                };
                if !stepped && std::mem::replace(&mut signalled, true) {
                    warn!("stopping at once");
                    std::process::exit(1);
                }
                restart.send_replace(stepped);
                stop.send_replace(true);
                info!("stopping");
            }
        });
        Ok(Self { asked, to_restart })
    }
}

/// Replaces this process with a new run of the same command line. Returns only if it cannot.
pub fn restart() -> io::Error {
    let mut arguments = std::env::args_os();
    // The program's name says in whose place it runs.
    let name = arguments.next().unwrap_or_default();
    match std::env::current_exe() {
        Ok(program) => Command::new(program).arg0(name).args(arguments).exec(),
        Err(error) => error,
    }
}

/// Returns once `wall` has parted from the monotonic clock, and tells by how many seconds.
async fn clock_step(wall: impl Fn() -> Timestamp) -> i64 {
    let (started, since) = (wall(), Instant::now());
    loop {
        sleep(Duration::from_secs(1)).await;
        let step = wall().duration_since(started).as_secs_f64() - since.elapsed().as_secs_f64();
        if step.abs() > TOLERANCE.as_secs_f64() {
            return step.round() as i64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn steps_either_way_are_noticed_once_they_add_up() {
        // The clock steps by this much each minute.
        for (each, noticed) in [
            (0, None),
            (3600, Some(3600)),
            (-3600, Some(-3600)),
            (4, Some(12)),
        ] {
            let since = Instant::now();
            let wall = || {
                let elapsed = since.elapsed().as_secs().cast_signed();
                Timestamp::from_second(elapsed + elapsed / 60 * each).unwrap()
            };
            let step = tokio::time::timeout(Duration::from_mins(10), clock_step(wall)).await;
            assert_eq!(step.ok(), noticed);
        }
    }
}
