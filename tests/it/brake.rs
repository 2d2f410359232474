//! The brake protects a fleet and never strands it.
