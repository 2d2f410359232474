//! Whether a change that was sent for a Machine has an outcome that is still unknown. It feeds a
//! metric and no decision.

use crate::model::{Answer, ErrorClass, Outcome, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Create,
    Change,
}

#[derive(Debug, Default)]
pub struct UnknownOutcome {
    asked: Option<Kind>,
    unknown: Option<Kind>,
}

impl UnknownOutcome {
    pub fn asked(&mut self, request: &Request) {
        self.asked = match request {
            Request::Create(_) => Some(Kind::Create),
            Request::Update(..) | Request::Delete(_) => Some(Kind::Change),
            _ => None,
        };
    }

    /// Returns whether an outcome is unknown, if that has changed.
    pub fn heard(&mut self, answer: &Answer) -> Option<bool> {
        let before = self.unknown;
        self.unknown = match (self.asked.take(), answer) {
            (Some(kind), Err(error)) if error.class == ErrorClass::OutcomeUnknown => Some(kind),
            (Some(Kind::Create), Err(error)) if !error.made_nothing() => Some(Kind::Create),
            (_, Ok(Outcome::Revoked)) | (None, Err(_)) => before,
            (Some(_), Err(error)) if matches!(error.class, ErrorClass::Busy | ErrorClass::Auth) => {
                before
            }
            // A look settles a change, and settles a create only by finding its VM.
            (None, Ok(Outcome::Seen(seen)))
                if seen.instances.iter().any(|it| !it.is_leftover()) =>
            {
                None
            }
            (None, _) => before.filter(|kind| *kind == Kind::Create),
            (Some(_), _) => None,
        };
        (before.is_some() != self.unknown.is_some()).then_some(self.unknown.is_some())
    }
}
