//! Alibaba Cloud ECS. `ecs` answers the calls; `gateway` signs and sends each request.

mod action;
mod auth;
mod credentials;
mod ecs;
mod endpoints;
mod errors;
mod gateway;
mod launch;
mod parameters;
mod resolve;
mod sign;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod wire;

pub use self::action::ALL as ACTIONS;
pub use self::ecs::Ecs;
pub use self::sign::{SIGNATURE, Signature};
