//! The API server in memory must answer as kube-apiserver does.
//!
//! Each test is a script that runs against both. Its own assertions hold for each, and then the two
//! transcripts are compared: every status code, reason, object and watch event.

mod access;
mod deletes;
mod lists;
mod pods;
mod server;
mod transcript;
mod watches;
mod writes;
