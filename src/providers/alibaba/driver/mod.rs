//! Alibaba Cloud ECS. `ecs` answers each call through `client`, which pages and holds the key, and
//! `gateway`, which signs and sends.

mod auth;
mod client;
mod codes;
mod credentials;
mod ecs;
mod errors;
mod gateway;
mod launch;
mod product;
mod resolve;
mod sign;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod wire;

pub use self::auth::METADATA;
pub use self::ecs::Ecs;
pub use self::product::{ACTIONS, is_read};
pub use self::sign::SIGNATURE;
