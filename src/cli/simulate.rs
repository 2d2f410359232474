//! `drover simulate`: a simulated cloud for clients other than drover, such as a vendor's SDK.

use std::io::{self, Write};
use std::time::Duration;

use super::failure::Failure;
use crate::sim::fleet::Cloud;
use crate::sim::simulator::{Limit, Settings, Timing};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long)]
    cloud: Cloud,
    /// How long reads miss a new VM
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration)]
    read_lag: Duration,
    /// Calls a second above which the cloud throttles
    #[arg(long)]
    cloud_limit: Option<f64>,
}

pub fn run(arguments: Arguments) -> Result<(), Failure> {
    let runtime = tokio::runtime::Runtime::new().map_err(Failure::job)?;
    let _inside = runtime.enter();
    let settings = Settings {
        timing: Timing {
            read_lag: arguments.read_lag,
            ..Timing::default()
        },
        limits: Vec::from_iter(arguments.cloud_limit.map(Limit::per_second)),
        retry_hint: true,
        counts_only: true,
        ..Settings::default()
    };
    let cloud = (arguments.cloud.descriptor().start)(settings).map_err(Failure::job)?;
    writeln!(io::stdout(), "{}", cloud.prepare_for_sdk()).map_err(Failure::job)?;
    // It ends when stdin closes, so that it cannot outlive whoever started it.
    io::copy(&mut io::stdin(), &mut io::sink()).map_err(Failure::job)?;
    Ok(())
}
