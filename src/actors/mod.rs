//! Thin shells that carry out what the pure folders decide. The only folder that names actix.
//!
//! Every actor runs on the main thread, so what they share needs no lock. HTTP, TLS and JSON run on
//! the I/O pool, and come back as messages.
//!
//! ```text
//! watch ─▶ Supervisor ─▶ MachineActor ─▶ CloudActor  (one per credential and region)
//!                        (one each)   ─▶ NodeSync
//!                                     ─▶ Fleet       (the brake)
//! watch ─▶ Rounds (one each for sets, their capacity, and health checks)
//! ```

#[cfg(feature = "sim")]
pub mod bench;
mod capacity;
mod choice;
mod classes;
mod cloud;
mod clouds;
mod companions;
mod custodian;
mod deployment;
mod desk;
mod engine;
mod fleet;
mod health_check;
mod hub;
mod inquiry;
mod job;
mod live;
mod machine;
mod machine_set;
mod mandate;
mod mirror;
mod node_sync;
mod orphans;
mod related;
mod relay;
mod remedy;
mod reports;
mod rounds;
mod scene;
mod shadow;
mod shielding;
mod start;
mod supervisor;
mod target;
mod term;
#[cfg(test)]
mod tests;
mod visit;

pub use choice::{Choice, choose, contradiction};
pub use start::{StartError, run};
pub use visit::Visit;
