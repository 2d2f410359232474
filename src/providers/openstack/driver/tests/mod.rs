//! The driver by itself.

mod parts;
mod replies;
