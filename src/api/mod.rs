//! One folder per API family: objects in, patches out, and no I/O.

mod brake;
pub mod check;
pub mod cluster_api;
pub mod conform;
pub mod decode;
pub mod fallback;
pub mod gardener;
pub mod inspect;
mod kube_request;
pub mod openshift;
pub mod orphans;
pub mod permissions;
mod policy;
mod quantity;
mod reconciler;
pub mod schema;
pub mod shape;
pub mod validation;

pub use self::brake::*;
pub use self::kube_request::*;
pub use self::policy::*;
pub use self::reconciler::*;
