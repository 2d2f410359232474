//! A Machine in the terms that every API shares. Its reconciler reads this off its objects.

use super::{Intent, Neighbours};
use crate::model::{
    Blocked, Group, Holds, InstanceId, LaunchSpec, Owner, Place, Scope, Semantics, Shared, Text,
    Time, Timeouts,
};

pub struct Subject<'a> {
    pub owner: Owner,
    /// Where the VM is, or would be made.
    pub place: Option<Place>,
    pub scope: Result<Scope, Blocked>,
    /// From the providerID or the status.
    pub stored_id: Option<InstanceId>,
    /// A Machine that has had a VM never gets another.
    pub provisioned: bool,
    pub has_finalizer: bool,
    pub intent: Option<&'a Intent>,
    /// As the object shows it, the intent aside.
    pub history: History,
    pub spec: Option<Shared<LaunchSpec>>,
    /// The instance types to try when the spec's own is sold out.
    pub fallbacks: Vec<Text>,
    pub groups: Vec<Group>,
    /// Whether the API gives other Machines the same user data, so that creates can be batched.
    pub may_batch: bool,
    /// Whether the API has a step that initializes a new VM, and the Machine is not past it.
    pub is_initializing: bool,
    /// The internal addresses that the Machine has stored, once its VM is to leave its groups.
    pub addresses: Vec<Text>,
    /// The ID of the dedicated host that was allocated for it.
    pub host: Option<Text>,
    /// Whether the object is known to be current, from a write or a read of our own just now.
    pub confirmed: bool,
    /// Whether a rollout waits for its VM to come or go.
    pub is_urgent: bool,
    pub hold: Holds,
    pub neighbours: &'a dyn Neighbours,
    pub timeouts: &'a Timeouts,
    pub now: Time,
}

/// What may have been sent for a Machine before this process met it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum History {
    /// No controller has held it.
    Fresh,
    /// No create is outstanding.
    Settled,
    /// Its stored attempt may have been sent. That token can be sent again.
    Attempted,
    /// Another controller may have sent a create, with no token that we could repeat, or the VM is
    /// so young that a stale read could leave it out. It would show by this time.
    Inherited(Time),
}

impl<'a> Subject<'a> {
    /// A Machine that has stored nothing.
    pub fn new(
        owner: Owner,
        scope: Result<Scope, Blocked>,
        neighbours: &'a dyn Neighbours,
        timeouts: &'a Timeouts,
        now: Time,
    ) -> Self {
        Self {
            owner,
            place: scope.as_ref().ok().map(|scope| scope.place.clone()),
            scope,
            stored_id: None,
            provisioned: false,
            has_finalizer: false,
            intent: None,
            history: History::Fresh,
            spec: None,
            fallbacks: Vec::new(),
            groups: Vec::new(),
            may_batch: false,
            is_initializing: false,
            addresses: Vec::new(),
            host: None,
            confirmed: false,
            is_urgent: false,
            hold: Holds::default(),
            neighbours,
            timeouts,
            now,
        }
    }

    pub fn is_stored(&self, id: &InstanceId) -> bool {
        self.stored_id.as_ref() == Some(id)
    }

    /// `spec`, with the fallback type that the latest attempt had, if any.
    pub fn as_attempted(&self, spec: Shared<LaunchSpec>) -> Shared<LaunchSpec> {
        let fallback = self.intent.and_then(|it| it.instance_type.as_ref());
        fallback.map_or(spec.clone(), |it| spec.with_instance_type(it).into())
    }

    pub(super) fn stored_attempt(&self) -> u32 {
        self.intent.map_or(0, |intent| intent.attempt)
    }

    pub(super) fn cloud_is(&self, test: impl FnOnce(Semantics) -> bool) -> bool {
        self.place
            .as_ref()
            .is_some_and(|place| test(place.cloud.semantics()))
    }
}
