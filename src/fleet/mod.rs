//! Decisions that span Machines: sets, health checks and the brake. No I/O and no clock.

pub mod brake;
pub mod brake_decisions;
pub mod drain_limit;
pub mod health_check;
pub mod machine_set;
pub mod member;
pub mod pool;
pub mod rollout;
pub mod scaler;
pub mod selector;
pub mod unhealthy;
