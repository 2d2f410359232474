//! The settings of `drover run`: a TOML file in, a checked [`Config`] or every problem out.
//!
//! A setting is a field with its default, a line in `keys.rs` that reads it, and one in
//! `config/drover.toml`. The field's comment begins with the key, and is its row in the reference.

mod file;
mod file_edits;
pub mod flags;
mod ineffective;
mod keys;
mod problem;
mod rate_limits;
pub mod reload;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod values;

pub use self::file::{ConfigError, ConfigFile, decode};
pub use self::file_edits::file_edits;
pub use self::flags::Flags;
pub use self::problem::Problem;
pub use self::settings::{Config, LogFormat};
#[cfg(feature = "sim")]
pub use self::values::same_word;
pub use crate::api::Api;
