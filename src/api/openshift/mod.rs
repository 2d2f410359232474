//! The OpenShift Machine API, `machine.openshift.io/v1beta1`.

pub mod condition;
mod flow;
pub mod health_check;
mod infrastructure;
pub mod machine;
pub mod machine_set;
mod member;
pub mod orphans;
pub mod provider;
pub mod review;

pub mod crd;

pub use flow::MachineFlow;
