//! Amazon EC2. `ec2` hands each call to the file of its job, which sends through `client`.

mod auth;
mod balancers;
mod batch;
mod client;
mod credentials;
mod domains;
mod ec2;
mod errors;
mod gateway;
mod hosts;
mod initialize;
mod instances;
mod launch;
mod resolve;
mod service;
mod sign;
#[cfg(test)]
#[cfg(feature = "sim")]
mod tests;
mod wire;

pub use self::auth::METADATA;
pub use self::ec2::Ec2;
pub use self::service::{ACTIONS, is_read, limits};
