//! The body of a watch. It needs no task: its reader drives it.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use axum::body::Bytes;
use futures::Stream;
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep_until};

use super::state::State;
use super::watch::Next;

pub struct WatchBody {
    state: Arc<Mutex<State>>,
    id: u64,
    timer: Option<Pin<Box<Sleep>>>,
    is_over: bool,
}

impl WatchBody {
    pub fn new(state: Arc<Mutex<State>>, id: u64) -> Self {
        Self {
            state,
            id,
            timer: None,
            is_over: false,
        }
    }
}

impl Stream for WatchBody {
    type Item = io::Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while !self.is_over {
            let next = self.state.lock().watches.next(self.id, context.waker());
            match next {
                Next::Line(line) => return Poll::Ready(Some(Ok(line))),
                Next::Wait(None) => return Poll::Pending,
                Next::Wait(Some(due)) => {
                    self.timer.take_if(|it| it.deadline() != due);
                    let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(due)));
                    ready!(timer.as_mut().poll(context));
                }
                Next::End => self.is_over = true,
                Next::Cut => {
                    self.is_over = true;
                    return Poll::Ready(Some(Err(io::ErrorKind::ConnectionReset.into())));
                }
            }
        }
        Poll::Ready(None)
    }
}

impl Drop for WatchBody {
    fn drop(&mut self) {
        self.state.lock().watches.close(self.id);
    }
}
