//! Credentials and user data reach the cloud, and nothing that people read.

use base64::prelude::{BASE64_STANDARD, Engine};
use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::clouds::{aws, azure, openstack};
use drover::sim::fleet::{Api, Cloud, Stage, USER_DATA};
use drover::sim::simulator::{Fault, Refusal};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use toml::toml;

use super::{set_credentials, set_secret, use_aws_key, use_key};
use crate::support::{PAIRS, World, on_each, text};

/// Starts everything secret that the test plants. Its length suits base64.
const MARKER: &str = "MARKEDsecret";

/// Files that cannot be used, each failing at another step.
fn bad_credentials(world: &World) -> Vec<String> {
    if world.pair.cloud == Cloud::Alibaba {
        return vec![
            format!("[{MARKER}"),
            format!("[default]\ntype = access_key\n{MARKER}\n"),
            format!("[default]\ntype = access_key\naccess_key_secret = {MARKER}\n"),
            // A sound file, whose signature the cloud refuses.
            AccessKey::new(alibaba::KEY_ID, MARKER, alibaba::ACCOUNT).credentials(),
        ];
    }
    if world.pair.cloud == Cloud::Aws {
        return vec![
            format!("[{MARKER}"),
            format!("[default]\n{MARKER} = {MARKER}\n"),
            format!("[default]\nrole_arn = {MARKER}\nweb_identity_token_file = /{MARKER}\n"),
            aws::AccessKey::new(aws::KEY_ID, MARKER, aws::ACCOUNT).credentials(),
        ];
    }
    if world.pair.cloud == Cloud::Azure {
        return vec![MARKER.into(), format!("{MARKER}\n{MARKER}")];
    }
    if world.pair.cloud == Cloud::Openstack {
        return vec![
            format!("clouds: [{MARKER}"),
            format!("clouds: {{ openstack: {{ auth: {MARKER} }} }}"),
            sound_credentials(world).replace(openstack::PASSWORD, MARKER),
        ];
    }
    let sound = world.gce().credentials();
    let with = |fields: Value| {
        let mut key: Value = sound.parse().unwrap();
        let fields = fields.as_object().unwrap().clone();
        key.as_object_mut().unwrap().extend(fields);
        key.to_string()
    };
    vec![
        format!("\"{MARKER}\""),
        sound.chars().take(sound.len() / 2).collect(),
        with(json!({ "private_key": MARKER })),
        with(json!({ "private_key": [MARKER] })),
        with(json!({ "type": "impersonated_service_account", "source_credentials": MARKER })),
        with(
            json!({ "type": "authorized_user", "client_id": "a", "client_secret": MARKER, "refresh_token": MARKER }),
        ),
    ]
}

/// What `set_credentials` replaced, on a cloud whose simulator has one secret.
fn sound_credentials(world: &World) -> String {
    match world.pair.cloud {
        Cloud::Azure => azure::CLIENT_SECRET.into(),
        Cloud::Openstack if world.pair.is_gardener() => openstack::PASSWORD.into(),
        _ => world.scenario.simulator.credentials(),
    }
}

async fn set_user_data(world: &World, data: &[u8]) {
    let key = match world.pair.api {
        Api::ClusterApi => "value",
        _ => "userData",
    };
    set_secret(world, USER_DATA, key, data).await;
}

/// Starts a controller afresh, so that it has certainly read the Secrets as they are now, and
/// returns all that it showed up to a new Machine's complaint.
async fn provoke(world: &World, suffix: String) -> String {
    world.start_controller();
    let name = world.add_machine(&suffix).await;
    let complaint = async || {
        let status = world.machine(&name).await["status"].to_string();
        let shown = format!("{status}{}", json!(world.events(&name).await));
        let signs = ["Blocked", "Failed", "CrashLoop", "failureReason", "Warning"];
        signs.iter().any(|sign| shown.contains(sign)).then_some(())
    };
    world.until("the Machine complains", complaint).await;
    let shown = world.scrape().await.0;
    world.kill_controller();
    world.machines().delete(&name).await.unwrap();
    let release = json!({ "metadata": { "finalizers": null } });
    let _ = world.machines().patch(&name, &release).await;
    shown + &world.controller().log()
}

/// Also those that the controller came by itself.
fn secrets(world: &World) -> Vec<String> {
    let mut secrets = vec![MARKER.into(), BASE64_STANDARD.encode(MARKER)];
    if world.pair.cloud == Cloud::Gcp {
        let key: Value = world.gce().credentials().parse().unwrap();
        secrets.extend(text(&key, "/private_key").lines().nth(1).map(String::from));
        // How every access token begins, and every signed assertion.
        secrets.extend(["simulated.", "eyJ"].map(String::from));
    }
    if world.pair.cloud == Cloud::Azure {
        secrets.extend([azure::CLIENT_SECRET, "Bearer simulated."].map(String::from));
    }
    if world.pair.cloud == Cloud::Openstack {
        secrets.extend([openstack::PASSWORD, openstack::ADMIN_PASS, "gAAAAA"].map(String::from));
    }
    for vm in world.cloud().vms() {
        let fields = [
            "/UserData",
            "/properties/osProfile/customData",
            "/server/user_data",
        ];
        let encoded = BASE64_STANDARD.decode(fields.map(|it| text(&vm.parameters, it)).concat());
        let on_gce = text(&vm.parameters, "/metadata/items/0/value");
        let data = String::from_utf8(encoded.unwrap()).unwrap() + on_gce;
        assert!(data.starts_with(MARKER), "{data}");
        // Gardener's bootstrap token, after its public ID.
        secrets.extend(data.split_once('.').map(|(_, secret)| secret.into()));
    }
    secrets
}

#[tokio::test]
async fn no_credential_or_user_data_reaches_a_log_event_status_or_metric() {
    on_each(PAIRS, async |pair| {
        // The older signature puts the request in the URL, and so in more error messages.
        let signature = if pair.is_gardener() {
            "hmac-sha1"
        } else {
            "v3"
        };
        let config = toml! { clouds.alibaba.signature = signature };
        let mut world = World::prepare(pair.setup(config).real()).await;
        world.set_variable("RUST_LOG", "trace");
        let (machines, all) = (world.machines(), Default::default());
        let mut history = machines.api().watch(&all, "0").await.unwrap().boxed();
        let user_data = format!("{MARKER} <<BOOTSTRAP_TOKEN>>");
        set_user_data(&world, user_data.as_bytes()).await;
        let mut shown = String::new();

        for (n, file) in bad_credentials(&world).iter().enumerate() {
            set_credentials(&world, file).await;
            shown += &provoke(&world, format!("key{n}")).await;
        }
        if pair.cloud == Cloud::Alibaba {
            let key = AccessKey::new("LTAImarked", MARKER, alibaba::ACCOUNT);
            world.ecs().add_key(key.clone());
            use_key(&world, &key).await;
        } else if pair.cloud == Cloud::Aws {
            let key = aws::AccessKey::new("AKIAMARKED", MARKER, aws::ACCOUNT);
            world.ec2().add_key(key.clone());
            use_aws_key(&world, &key).await;
        } else {
            set_credentials(&world, &sound_credentials(&world)).await;
        }

        set_user_data(&world, MARKER.repeat(30_000).as_bytes()).await;
        shown += &provoke(&world, "long".into()).await;
        // A cloud may quote a value that it refuses.
        let plain = format!("{MARKER}\n{MARKER}");
        set_user_data(&world, plain.as_bytes()).await;
        let quote = if pair.cloud == Cloud::Gcp {
            plain
        } else {
            BASE64_STANDARD.encode(&plain)
        };
        let code = pair.pick([
            "InvalidUserData.NotSupported",
            "invalid",
            "InvalidUserData.Malformed",
            "InvalidParameter",
            "badRequest",
        ]);
        let refusal = Refusal::new(400, code, format!("Invalid value: '{quote}'."));
        for (suffix, fault) in [
            ("quoted", Fault::Refuse(refusal)),
            ("lost", Fault::DropRequest),
        ] {
            world.cloud().script(pair.create(), usize::MAX, fault);
            shown += &provoke(&world, suffix.into()).await;
            world.cloud().clear_faults();
        }

        set_user_data(&world, user_data.as_bytes()).await;
        world.start_controller();
        let name = world.add_machine("sound").await;
        world.reaches(&name, Stage::Running).await;
        let secrets = secrets(&world);
        world.remove(&name).await;
        shown += &world.scrape().await.0;
        shown += &world.controller().log();
        shown += &json!(world.core("Event").list().await.unwrap()).to_string();
        while let Some(event) = history.try_next().await.unwrap() {
            let event = json!(event);
            shown += &format!("\n{event}");
            if event["type"] == "DELETED" && event["object"]["metadata"]["name"] == name {
                break;
            }
        }

        assert!(shown.contains("DEBUG"), "the log level had no effect");
        for secret in secrets {
            let line = shown.lines().find(|line| line.contains(&secret));
            assert_eq!(line, None, "{secret} is shown");
        }
    })
    .await;
}
