//! Leaked VMs are collected, and no other.
