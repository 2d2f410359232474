//! A history's clock, and the order of its events.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::Instant;

use super::event::Event;
use super::trace::describe;

/// Clones share it.
#[derive(Clone)]
pub struct Timeline {
    start: Instant,
    sender: UnboundedSender<(Duration, Event)>,
    /// The lines that are yet to be printed. Adding one wakes no task, so a trace changes nothing.
    lines: Option<Arc<Mutex<Vec<String>>>>,
}

impl Timeline {
    pub fn new(is_traced: bool) -> (Self, UnboundedReceiver<(Duration, Event)>) {
        let (start, (sender, receiver)) = (Instant::now(), mpsc::unbounded_channel());
        let lines = is_traced.then(Arc::default);
        (
            Self {
                start,
                sender,
                lines,
            },
            receiver,
        )
    }

    /// Since the history began.
    pub fn now(&self) -> Duration {
        self.start.elapsed()
    }

    pub async fn until(&self, time: Duration) {
        tokio::time::sleep_until(self.start + time).await;
    }

    pub fn tell(&self, event: Event) {
        self.note(|| describe(&event));
        let _ = self.sender.send((self.now(), event));
    }

    /// Only for the trace.
    pub fn note(&self, what: impl FnOnce() -> Option<String>) {
        if let Some(lines) = &self.lines {
            let line = |what| format!("{:9.3} {what}", self.now().as_secs_f64());
            lines.lock().extend(what().map(line));
        }
    }

    pub fn take_lines(&self) -> Vec<String> {
        let lines = self.lines.as_ref();
        lines
            .map(|it| std::mem::take(&mut *it.lock()))
            .unwrap_or_default()
    }
}
