//! What an earlier release stored carries on.
