//! The OpenShift Machine API, `machine.openshift.io/v1beta1`.

pub mod condition;
pub mod health_check;
mod infrastructure;
pub mod machine;
pub mod machine_set;
mod member;
pub mod orphans;
pub mod provider;
mod reconciler;
pub mod validation;

pub use self::provider::Provider;
pub use self::reconciler::OpenshiftReconciler;
