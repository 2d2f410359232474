//! Pure decisions about Nodes: which is whose, what to put on it, and which pods to evict.

mod drain;
mod links;
mod metadata;
mod object;
mod pacing;
mod parse;
#[cfg(test)]
mod tests;
mod volumes;

pub use drain::{DrainPlan, DrainReport, DrainState, Pod, Refused, name_pods};
pub use links::{Claim, Clues, Links, Wish, instance_in};
pub use metadata::{NodeChange, NodeTemplate, Taint};
pub use object::{Fingerprints, LinkedNode, Node, NodeCondition, NodeRef, internal_ips};
pub use pacing::{Attachment, ClaimingPod, Pace, Pacing};
pub use parse::node_patch;
pub use volumes::{Budget, VolumeClaim};
