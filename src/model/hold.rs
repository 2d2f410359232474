//! The operator's stop button.

use super::{Blocked, Call, Change, Request};

/// `hold`: What not to do for now: any of `"creates"`, `"deletes"` and `"remediation"`, or `"all"`
/// to change nothing and take no Lease from a Go controller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holds {
    pub all: bool,
    pub creates: bool,
    pub deletes: bool,
    pub remediation: bool,
}

impl Holds {
    pub const ALL: Blocked = Blocked::Held("all");
    pub const CREATES: Blocked = Blocked::Held("creates");
    pub const DELETES: Blocked = Blocked::Held("deletes");

    /// Each by its name in the config.
    pub fn each(self) -> [(&'static str, bool); 4] {
        [
            ("all", self.all),
            ("creates", self.creates),
            ("deletes", self.deletes),
            ("remediation", self.remediation),
        ]
    }

    /// Remediation deletes a Machine so that another is created, so every hold stops it.
    pub fn on_remediation(self) -> Option<&'static str> {
        let mut each = self.each().into_iter().rev();
        each.find_map(|(name, on)| on.then_some(name))
    }

    pub fn on_deletes(self) -> Option<&'static str> {
        self.deletes.then_some("deletes")
    }

    pub fn on_request(self, request: &Request) -> Option<Blocked> {
        match request {
            Request::Create(_) => self.creates.then_some(Self::CREATES),
            Request::Update(_, change) => self.on_change(change),
            Request::Delete(_) => self.on_change(&Change::Delete),
            _ => None,
        }
    }

    pub fn on_call(self, call: &Call) -> Option<Blocked> {
        match call {
            Call::Create(..) | Call::CreateBatch(..) => self.creates.then_some(Self::CREATES),
            Call::Change(change, _) => self.on_change(change),
            _ => None,
        }
    }

    fn on_change(self, change: &Change) -> Option<Blocked> {
        match change {
            Change::Stop | Change::Delete | Change::Leave(_) | Change::Release(_) => {
                self.deletes.then_some(Self::DELETES)
            }
            Change::Allocate(_) => self.creates.then_some(Self::CREATES),
            _ => None,
        }
    }
}
