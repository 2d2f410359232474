//! Calls whose outcome is unknown, and errors that pass.
