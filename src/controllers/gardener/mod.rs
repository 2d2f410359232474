//! The loops that only Gardener has.

pub mod class_finalizers;
pub mod classes;
pub mod deployment;
pub mod target;
