//! What every provider shares. A driver makes HTTP calls one at a time, never retries, and knows
//! nothing of Kubernetes. Queueing, batching and caching happen before it, in `dispatch`.

pub mod credential_cache;
pub mod denials;
mod driver;
pub mod errors;
pub mod fields;
pub mod form;
pub mod http;
pub mod metadata;
pub mod transport;
pub mod wire;

pub use self::driver::*;
pub use self::http::{Http, Tls, client};
#[cfg(feature = "sim")]
pub use self::http::{Lost, Network};
