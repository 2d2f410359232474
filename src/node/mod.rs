//! Pure decisions about Nodes: which is whose, what to put on it, and which pods to evict.

mod claim;
mod drain;
mod links;
mod object;
mod pacing;
mod parse;
#[cfg(test)]
mod tests;
mod volumes;

pub use claim::{Claim, NodeChange, NodeHints, NodeIntent, NodeTemplate, node_patch};
pub use drain::{DrainPlan, DrainReport, DrainState, Pod, Refused, name_pods};
pub use links::Links;
pub use object::*;
pub use pacing::{Attachment, ClaimingPod, Pace, Pacing};
pub use parse::{NodeSpec, NodeStatus};
pub use volumes::{Budget, VolumeClaim};
