//! Parts that all Machines depend on. If one panics the process ends, because a restart rebuilds
//! everything and a silent stall would not.

use std::cell::Cell;

thread_local! {
    static END: Cell<fn()> = const { Cell::new(|| std::process::exit(1)) };
}

/// Held by such a part.
pub struct Vital;

impl Vital {
    /// Gives this thread a more orderly way to end.
    pub fn on_panic(end: fn()) {
        END.set(end);
    }
}

impl Drop for Vital {
    fn drop(&mut self) {
        if std::thread::panicking() {
            END.get()();
        }
    }
}

/// Runs such a part on this thread.
pub fn spawn_vital(task: impl Future<Output = ()> + 'static) {
    tokio::task::spawn_local(async move {
        let _vital = Vital;
        task.await;
    });
}
