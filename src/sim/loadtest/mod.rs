//! `drover loadtest`: puts a controller through a fleet's life and measures each stage.
//!
//! The controller is a process of its own. Every figure that compares controllers is taken from
//! outside: from a watch, the simulated cloud, the API server's metrics and `/proc`.

mod audit;
mod bottleneck;
mod bounds;
mod chaos;
mod charts;
mod compare;
mod controller;
mod counters;
mod disrupt;
mod extremes;
mod figures;
mod floor;
mod harness;
mod html;
mod incumbent;
mod meter;
mod plan;
mod plane;
mod probe;
mod quotas;
mod repeat;
mod report;
mod rollout;
mod run;
mod saved;
mod scrape;
mod seed;
mod stages;
mod table;
mod tracker;
mod tuning;
mod usage;
mod vm_times;

pub use self::bounds::{Amount, Bounds};
pub use self::compare::Comparison;
pub use self::html::{comparison_page, page};
pub use self::plan::{ControllerChoice, Plan, Stage, Tune};
pub use self::plane::ApiServerChoice;
pub use self::quotas::combine as combine_limits;
pub use self::report::Report;
pub use self::run::run;
pub use self::saved::Saved;
pub use self::scrape::Scrape;
