//! The OpenShift Machine API, `machine.openshift.io/v1beta1`.

pub mod admission;
mod capacity;
pub mod condition;
mod defaults;
mod findings;
pub mod health_check;
pub mod infrastructure;
pub mod machine;
pub mod machine_set;
mod member;
pub mod orphans;
pub mod provider;
mod reconciler;
pub mod route;
mod set_options;
mod spec_cache;
pub mod validation;

pub use self::provider::Provider;
pub use self::reconciler::OpenshiftReconciler;
