//! The rest of a cluster: kubelets, and whoever owns the Machines. Each looks at the objects after
//! every change, and writes what is missing.

mod kubelets;
mod owners;
mod pass;

pub use self::kubelets::Kubelets;
pub use self::owners::{Owners, POOLS, pool_name};

pub use self::pass::Pass;
