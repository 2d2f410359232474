//! The vocabulary that every other folder shares. It imports nothing of ours.

mod binding;
mod blocked;
mod call;
mod cloud;
mod cloud_limits;
mod drift;
mod error;
mod hash;
mod hold;
mod host;
mod instance;
mod instance_type;
mod kubeconfig;
mod launch;
mod limits;
mod object;
mod obstacle;
mod policy;
mod request;
mod resource;
mod sabotage;
mod scope;
mod secret;
mod text;
mod time;
mod type_choice;
mod wait;
mod write;

pub use self::binding::*;
pub use self::blocked::*;
pub use self::call::*;
pub use self::cloud::*;
pub use self::cloud_limits::*;
pub use self::drift::{Difference, drift};
pub use self::error::*;
pub use self::hash::*;
pub use self::hold::*;
pub use self::host::*;
pub use self::instance::*;
pub use self::instance_type::*;
pub use self::kubeconfig::*;
pub use self::launch::*;
pub use self::limits::*;
pub use self::object::*;
pub use self::obstacle::*;
pub use self::policy::*;
pub use self::request::*;
pub use self::resource::*;
pub use self::sabotage::*;
pub use self::scope::*;
pub use self::secret::*;
pub use self::text::*;
pub use self::time::*;
pub use self::type_choice::*;
pub use self::wait::*;
pub use self::write::*;

/// One copy of a value for all who hold an equal one, freed with the last holder. The Machines of
/// a set share their labels and launch spec this way. Comparing and hashing cost one pointer, so a
/// table with such keys must be an `IndexMap` if its order matters.
pub type Shared<T> = internment::ArcIntern<T>;

/// Kubernetes labels and annotations, or cloud tags.
pub type Tags = std::collections::BTreeMap<Text, Text>;

/// A list that needs no allocation for up to two pointers, as every Machine has several such.
pub type Few<T> = smallvec::SmallVec<[T; 2]>;
