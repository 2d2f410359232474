//! A request that keeps failing: when to try it again, and when to say so.

use crate::lifecycle::Subject;
use crate::model::{Blocked, CloudError, ErrorClass, Instance, Power, Time};

/// An error may be a passing one until it has come this often.
const QUIET_FAILURES: u32 = 3;

#[derive(Debug)]
pub struct Failure {
    pub blocked: Blocked,
    count: u32,
    /// How many of the latest were of one class.
    pub repeats: u32,
    pub retry_at: Time,
}

impl Failure {
    /// Adds one to the failures so far.
    pub fn record(so_far: &mut Option<Box<Self>>, blocked: Blocked, subject: &Subject<'_>) {
        let before = so_far.take();
        let count = before.as_ref().map_or(0, |it| it.count).saturating_add(1);
        let alike = before.filter(|it| class(&it.blocked) == class(&blocked));
        let (retry, refresh) = (subject.timeouts.retry, subject.timeouts.refresh_period);
        let longest = match blocked {
            // Back in the queue before the next sweep, so that the first good one clears it.
            Blocked::Lookup(_) | Blocked::WrongAccount(_) => refresh / 2,
            _ if class(&blocked) == Some(ErrorClass::Auth) => refresh,
            _ => retry.max,
        };
        let wait = retry.spread(count, &subject.owner.uid);
        *so_far = Some(Box::new(Self {
            blocked,
            count,
            repeats: alike.map_or(0, |it| it.repeats).saturating_add(1),
            retry_at: subject.now + wait.min(longest.max(retry.min)),
        }));
    }

    /// Of a change. A passing error is an ordinary wait at first.
    pub fn is_worth_telling(&self) -> bool {
        self.count >= QUIET_FAILURES
            || !matches!(
                class(&self.blocked),
                Some(ErrorClass::Busy | ErrorClass::OutcomeUnknown | ErrorClass::Throttled(_))
            )
    }

    pub fn is_invalid(&self) -> bool {
        class(&self.blocked) == Some(ErrorClass::InvalidConfig)
    }

    pub fn is_lasting(&self) -> bool {
        self.repeats >= QUIET_FAILURES
    }
}

/// Why the create failed, if this is a VM that never ran. Where the cloud only calls it failed, the
/// lack of a Node has to show that.
pub fn boot_failure(vm: &Instance, subject: &Subject<'_>) -> Option<Blocked> {
    let never_ran = matches!(vm.power, Power::Failed | Power::Deleted) && !subject.provisioned;
    let is_idle = || vm.power == Power::Failed && !subject.neighbours.has_node_on(vm);
    let is_plain = vm.sold_out || vm.power == Power::Deleted || vm.addresses.is_empty();
    let is_proven = || (is_plain && vm.was_made_for(&subject.owner)) || is_idle();
    (never_ran && !vm.deletion_protected && is_proven()).then(|| {
        let class = match vm.sold_out {
            true => ErrorClass::Capacity,
            false => ErrorClass::Unrecognised,
        };
        Blocked::Create(CloudError::new(class, "FailedToStart", &*vm.state))
    })
}

fn class(blocked: &Blocked) -> Option<ErrorClass> {
    match blocked {
        Blocked::Lookup(error)
        | Blocked::Create(error)
        | Blocked::Update(error)
        | Blocked::Delete(error) => Some(error.class),
        _ => None,
    }
}
