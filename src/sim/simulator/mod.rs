//! What every simulated cloud is built from: VMs and their timing, latency, rate limits, faults and
//! a record of calls. A cloud adds its wire format, passes each request through [`Core::call`], and
//! fills in a [`Descriptor`]. Everything can be changed while it runs.

mod calls;
mod core;
pub mod descriptor;
mod faults;
mod limiter;
mod permissions;
mod running;
mod server;
mod shown;
mod store;
#[cfg(test)]
mod tests;
mod vm;

pub use self::calls::{Call, Count, Outcome, Refusal};
pub use self::core::{Core, Settings, Spot};
pub use self::descriptor::Descriptor;
pub use self::faults::{Dialect, Fault, FaultRates, Gate, UNKNOWN_CODE};
pub use self::limiter::Limit;
pub use self::permissions::Permissions;
pub use self::running::{CloudServer, CloudService, Part, Running, Simulator};
pub use self::server::{
    Handler, Request, Response, Server, json_response, json_text_response, serve_connection,
};
pub use self::store::{Key, Store, Timing};
pub use self::vm::{Vm, VmChange, VmEvent, VmState};
