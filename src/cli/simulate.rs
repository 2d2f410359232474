//! `drover simulate`: a simulated cloud for clients other than drover, such as a vendor's SDK.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::Failure;
use crate::sim::cloud::{Limit, Settings, Timing};
use crate::sim::clouds::alibaba::{self, AccessKey, Ecs};
use crate::sim::clouds::gcp::{self, Gce};
use crate::sim::fleet::Cloud;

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
    match arguments.cloud {
        Cloud::Alibaba => alibaba(settings),
        Cloud::Gcp => gcp(settings),
    }
    .map_err(Failure::job)
}

fn alibaba(settings: Settings) -> io::Result<()> {
    let cloud = Ecs::start(settings)?;
    let unpermitted = AccessKey {
        permitted: false,
        ..AccessKey::new("LTAIunpermitted", "unpermitted-secret", alibaba::ACCOUNT)
    };
    let stranger = AccessKey::new("LTAIstranger", "stranger-secret", "2000000000000002");
    let description = json!({
        "endpoint": cloud.endpoint(),
        "account": alibaba::ACCOUNT,
        "keys": {
            "usual": [alibaba::KEY_ID, alibaba::KEY_SECRET],
            "unpermitted": [unpermitted.id, unpermitted.secret],
            "other_account": [stranger.id, stranger.secret],
        },
        "region": alibaba::REGION,
        "image": alibaba::IMAGE,
        "instance_type": alibaba::INSTANCE_TYPE,
        "vswitch": alibaba::VSWITCH,
        "security_group": alibaba::SECURITY_GROUP,
        "resource_group_name": alibaba::RESOURCE_GROUP_NAME,
        "role_arn": alibaba::ROLE_ARN,
        "oidc_provider_arn": alibaba::OIDC_PROVIDER_ARN,
        "oidc_token": alibaba::OIDC_TOKEN,
    });
    cloud.add_key(unpermitted);
    cloud.add_key(stranger);
    announce_and_wait(&description)
}

fn gcp(settings: Settings) -> io::Result<()> {
    let cloud = Gce::start(settings)?;
    let (sold_out_zone, target_pool) = (format!("{}-f", gcp::REGION), "pool");
    cloud.options(|options| options.sold_out.push(sold_out_zone.clone()));
    cloud.add_target_pool(target_pool);
    announce_and_wait(&json!({
        "endpoint": cloud.endpoint(),
        "credentials": cloud.credentials(),
        "subject_token": gcp::SUBJECT_TOKEN,
        "project": gcp::PROJECT,
        "region": gcp::REGION,
        "zone": gcp::ZONE,
        "sold_out_zone": sold_out_zone,
        "image": gcp::IMAGE,
        "machine_type": gcp::MACHINE_TYPE,
        "target_pool": target_pool,
    }))
}

/// Returns when stdin closes, so that the simulator cannot outlive whoever started it.
fn announce_and_wait(description: &serde_json::Value) -> io::Result<()> {
    writeln!(io::stdout(), "{description}")?;
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop)
}
