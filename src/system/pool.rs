//! Where work runs that would hold up the actors.
//!
//! Work is boxed, as each type of task would bring its own copy of the runtime's code.

use std::io;

use futures::FutureExt;
use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet, spawn_local};

#[derive(Clone)]
pub enum Pool {
    Threads(Handle),
    /// Among the actors, so that a simulation can pause or kill all of one process's tasks.
    #[cfg_attr(not(feature = "sim"), expect(dead_code))]
    Local,
}

impl Pool {
    /// The runtime that the caller is in.
    pub fn current() -> Self {
        Self::Threads(Handle::current())
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let work = work.boxed();
        match self {
            Self::Threads(handle) => handle.spawn(work),
            Self::Local => spawn_local(work),
        }
    }

    /// `None` if it panicked. Dropping the future ends the work.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let ((done, result), mut task) = (oneshot::channel(), JoinSet::new());
        let work = work.map(|it| drop(done.send(it))).boxed();
        match self {
            Self::Threads(handle) => task.spawn_on(work, handle),
            Self::Local => task.spawn_local(work),
        };
        result.await.ok()
    }

    /// Runs `work` where no backlog of the pool can delay it.
    pub fn spawn_apart(
        &self,
        name: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        let Self::Threads(_) = self else {
            self.spawn(work);
            return Ok(());
        };
        // Built there, as a runtime must not be dropped in a task. A failure drops `work`.
        let run = move || {
            let runtime = Builder::new_current_thread().enable_all().build();
            runtime.map(|it| it.block_on(work))
        };
        std::thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .map(drop)
    }

    /// Whether the caller runs on it.
    pub fn is_current(&self) -> bool {
        match self {
            Self::Threads(handle) => Handle::current().id() == handle.id(),
            Self::Local => true,
        }
    }
}
