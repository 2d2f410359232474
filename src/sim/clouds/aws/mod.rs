//! A simulated AWS: EC2, both load-balancing APIs, STS and the metadata services on one port.
//! It shares no code with the driver, so that each checks the other.

mod balancers;
mod catalog;
mod change;
mod defaults;
mod describe;
mod descriptor;
mod ec2;
mod filters;
mod hosts;
mod identity;
mod metadata;
mod options;
mod permissions;
mod request;
mod run;
mod service;
mod signature;
mod tokens;
mod xml;

pub use self::defaults::*;
pub use self::descriptor::DESCRIPTOR;
pub use self::ec2::Ec2;
pub use self::identity::AccessKey;
pub use self::options::Options;
