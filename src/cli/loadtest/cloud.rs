//! The flags for the simulated cloud's speed and faults.

use std::time::Duration;

use super::values::{duration, share};
use crate::cli::failure::Failure;
use crate::sim::simulator::{FaultRates, Settings, Timing};

#[derive(clap::Args)]
#[command(next_help_heading = "Simulated cloud")]
pub struct CloudFlags {
    /// How long each call takes
    #[arg(long, value_name = "TIME", default_value = "50ms", value_parser = duration)]
    latency: Duration,
    /// How long a VM takes to boot
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = duration)]
    boot: Duration,
    /// How long a VM takes to stop
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = duration)]
    stop: Duration,
    /// How long a deleted VM takes to go
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = duration)]
    delete: Duration,
    /// How long reads miss a new VM
    #[arg(long, value_name = "TIME", default_value = "0s", default_value_if("chaos", "true", "2s"), value_parser = duration)]
    read_lag: Duration,
    /// Do not tell a throttled caller how long to wait
    #[arg(long)]
    no_retry_hint: bool,
    /// The share of calls, such as 0.05 or 5%, that are throttled whatever the rate
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "2%"), value_parser = share)]
    throttle_rate: f64,
    /// The share of calls that get a server error, half of them after taking effect
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "2%"), value_parser = share)]
    error_rate: f64,
    /// The share of calls that take effect and get no reply
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "10%"), value_parser = share)]
    lost_reply_rate: f64,
    /// The share of calls that hang for up to 8 s, half of them before taking effect
    #[arg(long, value_name = "SHARE", default_value = "0", default_value_if("chaos", "true", "1%"), value_parser = share)]
    hang_rate: f64,
}

impl CloudFlags {
    pub fn settings(&self) -> Result<Settings, Failure> {
        if self.throttle_rate + self.error_rate + self.lost_reply_rate + self.hang_rate >= 1.0 {
            return Err(Failure::usage(
                "--throttle-rate, --error-rate, --lost-reply-rate and --hang-rate leave no call to succeed; keep their sum below 1",
            ));
        }
        Ok(Settings {
            latency: self.latency,
            timing: Timing {
                boot: self.boot,
                stop: self.stop,
                delete: self.delete,
                read_lag: self.read_lag,
            },
            retry_hint: !self.no_retry_hint,
            fault_rates: FaultRates {
                throttle: self.throttle_rate,
                error: self.error_rate,
                lost_reply: self.lost_reply_rate,
                hang: self.hang_rate,
                ..FaultRates::default()
            },
            counts_only: true,
            ..Settings::default()
        })
    }
}
