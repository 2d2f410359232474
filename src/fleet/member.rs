//! A Machine, as sets and health checks see it in any API.

use std::time::Duration;

use super::selector::Selector;
use crate::model::{Meta, Shared, Tags, Text, Time};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Member {
    pub meta: Meta,
    pub labels: Shared<Tags>,
    /// The UID of the object that controls it.
    pub controller: Option<Text>,
    /// When it last came closer to running. The start-up timeout counts from here.
    pub progressed: Time,
    pub node: Option<Text>,
    pub failed: bool,
    /// What its status gives as the reason that it failed or is stuck.
    pub trouble: Option<Text>,
    pub vm: VmState,
    /// The cloud may take its VM back.
    pub spot: bool,
    /// Paused, left out by `act_on`, or on a cloud that drover does not drive. It is counted and never touched.
    pub hands_off: bool,
    /// Someone has chosen it to go when its set shrinks.
    pub marked: bool,
    /// A rollout made it, beyond the set's replicas.
    pub surge: bool,
    /// It failed only to tell an autoscaler that its instance types were all out.
    pub sold_out: bool,
    /// Its status has an error, so it goes next.
    pub errored: bool,
    /// The last look at the cloud failed.
    pub unseen: bool,
    /// Handed to an outside controller for repair.
    pub in_repair: bool,
    /// An operator has let it past the brake.
    pub released: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum VmState {
    Never,
    #[default]
    Up,
    /// Stopped or gone.
    Down,
}

impl Member {
    /// When one that is sold out is replaced, so that its pool fills once the shortage ends. Until
    /// then it is left for an autoscaler to see.
    pub fn retry_at(&self) -> Option<Time> {
        (self.sold_out).then(|| self.progressed + Duration::from_mins(5))
    }

    /// Hands off, unless `act_on` selects it.
    pub fn within(mut self, act_on: &Selector) -> Self {
        self.hands_off |= !act_on.matches(&self.labels);
        self
    }
}

#[cfg(test)]
pub mod samples {
    use std::time::Duration;

    use super::*;
    use crate::model::ObjectKey;
    use crate::node::NodeCondition;

    pub fn at(second: u64) -> Time {
        Time::EPOCH + Duration::from_secs(second)
    }

    /// Controlled by "set", and running on a Node of its own name.
    pub fn member(name: &str) -> Member {
        Member {
            meta: Meta {
                key: ObjectKey::new("ns", name),
                uid: name.into(),
                ..Meta::default()
            },
            controller: Some("set".into()),
            node: Some(name.into()),
            ..Member::default()
        }
    }

    pub fn born(name: &str, second: u64) -> Member {
        let mut member = member(name);
        member.meta.created = at(second);
        member
    }

    pub fn deleting(mut member: Member) -> Member {
        member.meta.deleted = Some(at(0));
        member
    }

    pub fn ready(status: &str, since: u64) -> NodeCondition {
        NodeCondition {
            kind: "Ready".into(),
            status: status.into(),
            since: Some(at(since)),
        }
    }
}
