//! drover as its users meet it, on a simulated cloud. Most tests run it in this process, on a paused
//! clock. What only the binary or a real API server can show is shown with both.

#![cfg(feature = "sim")]
// A panic is how a test and its helpers fail.
#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]

mod access;
mod architecture;
mod aws;
mod azure;
mod azure_requests;
mod bad_specs;
mod blind;
mod brake;
mod cluster_api;
mod conformance;
mod control_plane;
mod controls;
mod credentials;
mod deploy;
mod drain;
mod fallback;
mod gardener;
mod gardener_classes;
mod gcp;
mod health_check;
mod inputs;
mod leases;
#[cfg(target_os = "linux")]
mod limits;
mod loadtest;
mod machine_set;
mod main_job;
mod node_sync;
mod older_configs;
mod openstack;
mod operator;
mod orphans;
mod outcomes;
mod ownership;
mod reload;
mod rollout;
mod run;
mod sandbox;
mod scale;
mod scenarios;
mod settings_secret;
mod shadow;
mod sidecar;
mod simulation;
mod support;
mod tools;
mod tuning;
mod undrained;
mod upgrade;
mod upstream;
mod webhooks;
mod whole_life;
