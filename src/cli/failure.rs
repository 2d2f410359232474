//! Why a command ended badly: what to tell the user, and the exit code.

use std::fmt::Display;

pub struct Failure {
    pub message: String,
    pub code: u8,
}

impl Failure {
    pub fn job(error: impl Display) -> Self {
        let message = error.to_string();
        Self { message, code: 1 }
    }

    pub fn usage(error: impl Display) -> Self {
        let message = error.to_string();
        Self { message, code: 2 }
    }
}
