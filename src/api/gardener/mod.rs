//! Gardener's machine API, `machine.sapcloud.io`.

pub mod class;
pub mod class_finalizers;
pub mod deployment;
pub mod machine;
mod merge;
pub mod node;
pub mod orphans;
mod preservation;
pub mod provider;
mod reconciler;
mod token;
mod update;
pub mod validation;

pub use self::provider::{Provider, driven};
pub use self::reconciler::GardenerReconciler;
