//! Cloud errors, classified by the cloud's code and never by the HTTP status alone.

use std::time::Duration;

use super::{Sabotage, Text};

pub type CloudResult<T> = Result<T, CloudError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct CloudError {
    pub class: ErrorClass,
    /// The cloud's code, or a word of ours such as `NoReply`.
    pub code: Text,
    /// Safe to show on an object: no URL, secret or request ID, so a repeat reads the same.
    pub message: String,
    pub origin: Origin,
    /// Whatever the class, the zone or the project lacks what was asked for, so another may do.
    pub unavailable: bool,
}

/// How far a request had got when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A look-up that had to come first. The request itself was never sent.
    Preparation,
    Call,
    /// The cloud accepted it, and the operation ended so. The same token would only replay that.
    Operation,
}

impl CloudError {
    /// The code of a call that drover's own gate held back.
    pub const NOT_SENT: &str = "NotSent";
    /// The code for a Machine whose own instance type and fallback types were all refused.
    pub const ALL_TYPES_OUT: &str = "InstanceTypesExhausted";

    pub fn new(class: ErrorClass, code: impl Into<Text>, message: impl Into<String>) -> Self {
        Self {
            class,
            code: code.into(),
            message: message.into(),
            origin: Origin::Call,
            unavailable: matches!(class, ErrorClass::Capacity | ErrorClass::Quota),
        }
    }

    pub fn with_class(self, class: ErrorClass) -> Self {
        Self { class, ..self }
    }

    /// For a call on which the codes of class `from` mean something else.
    pub fn recast(self, from: ErrorClass, to: ErrorClass) -> Self {
        let class = if self.class == from { to } else { self.class };
        self.with_class(class)
    }

    /// For a step that changes nothing, so that its lost reply is not taken for a lost create.
    pub fn harmless(self) -> Self {
        self.recast(ErrorClass::OutcomeUnknown, ErrorClass::Busy)
    }

    /// Puts `context` before the message.
    pub fn prefixed(mut self, context: &str) -> Self {
        self.message = format!("{context} {}", self.message);
        self
    }

    pub fn is_throttled(&self) -> bool {
        matches!(self.class, ErrorClass::Throttled(_))
    }

    pub fn is_shortage(&self) -> bool {
        matches!(self.class, ErrorClass::Capacity | ErrorClass::Quota)
    }

    pub fn is_all_types_out(&self) -> bool {
        self.code == Self::ALL_TYPES_OUT
    }

    /// Whether it says nothing about the request or the credentials, only about the moment.
    pub fn is_transient(&self) -> bool {
        self.is_throttled() || matches!(self.class, ErrorClass::OutcomeUnknown | ErrorClass::Busy)
    }

    /// Whether a create that ended so is known to have made no VM. It says nothing of an earlier
    /// send of the same create.
    pub fn made_nothing(&self) -> bool {
        use ErrorClass::*;
        match self.class {
            _ if self.origin == Origin::Preparation => true,
            Throttled(_) | Busy | Capacity | Quota | Auth | InvalidConfig => true,
            OutcomeUnknown => Sabotage::SilenceIsRefusal.is_on(),
            Unrecognised => Sabotage::UnknownCodeIsRefusal.is_on(),
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// Refused for now, perhaps with a hint of how long to wait.
    Throttled(Option<Duration>),
    /// The call may or may not have taken effect: no reply, a 5xx, an unreadable body.
    OutcomeUnknown,
    /// Certainly not carried out, and worth another try: a busy resource, a call never sent.
    Busy,
    Capacity,
    Quota,
    /// The credentials are malformed, refused or lack permission.
    Auth,
    /// The request names something that does not exist or cannot be. Only this fails a Machine.
    InvalidConfig,
    DeleteBlocked,
    /// The name is taken, so something may exist. The cloud never gives a name out twice.
    AlreadyUsed,
    /// The token came before with other parameters, and that call may have made something.
    TokenMismatch,
    NotFound,
    /// A code that drover does not know, so the call may have taken effect.
    Unrecognised,
}

impl ErrorClass {
    /// A bounded metric label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Throttled(_) => "throttled",
            Self::OutcomeUnknown => "outcome_unknown",
            Self::Busy => "busy",
            Self::Capacity => "capacity",
            Self::Quota => "quota",
            Self::Auth => "auth",
            Self::InvalidConfig => "invalid_config",
            Self::DeleteBlocked => "delete_blocked",
            Self::AlreadyUsed => "already_used",
            Self::TokenMismatch => "token_mismatch",
            Self::NotFound => "not_found",
            Self::Unrecognised => "unrecognised",
        }
    }
}
