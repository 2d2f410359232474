//! Turns many Machines' requests into few cloud calls. Pure: it is told the time and the results,
//! and says what to send and when to wake.
//!
//! ```text
//! Request ─▶ inventory, look-up cache ─▶ queue per verb ─▶ batch ─▶ limiter ─▶ Call
//!    ◀─────────────── Answer ◀─────────────── operations ◀───────────────────── Reply
//! ```

mod bucket;
mod dispatcher;
mod forecast;
mod inventory;
mod limiter;
#[cfg(test)]
mod limiter_tests;
mod locate;
mod lookup_cache;
mod operations;
mod pace;
mod pause;
mod queue;
mod replies;
mod routine;
mod routing;
mod schedule;
mod shortages;
mod slots;
mod sweep;
#[cfg(test)]
mod tests;
mod throttling;
mod type_choice;
mod urgency;

pub use dispatcher::{Dispatcher, JobId, Output};
pub use forecast::{Backlog, Traffic, seconds_to_empty};
pub use limiter::{Limiter, OVERALL};
pub use queue::Ticket;
