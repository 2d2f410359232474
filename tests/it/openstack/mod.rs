//! What is particular to OpenStack.

mod nova;
