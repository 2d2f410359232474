//! The vocabulary that every other folder shares. It imports nothing of ours.

pub mod alibaba;
mod blocked;
mod call;
mod drift;
mod election;
mod error;
mod gardener;
pub mod gcp;
mod hold;
mod instance;
mod launch;
mod limits;
mod object;
mod orphans;
mod policy;
mod request;
mod scope;
mod text;
mod time;
mod wait;

pub use blocked::*;
pub use call::*;
pub use drift::drift;
pub use election::*;
pub use error::*;
pub use gardener::*;
pub use hold::*;
pub use instance::*;
pub use launch::*;
pub use limits::*;
pub use object::*;
pub use orphans::*;
pub use policy::*;
pub use request::*;
pub use scope::*;
pub use text::*;
pub use time::*;
pub use wait::*;

/// One copy of a value for all who hold an equal one, freed with the last holder. The Machines of
/// a set share their labels and launch spec this way. Comparing and hashing cost one pointer.
pub type Shared<T> = internment::ArcIntern<T>;

/// Kubernetes labels and annotations, or cloud tags.
pub type Tags = std::collections::BTreeMap<Text, Text>;
