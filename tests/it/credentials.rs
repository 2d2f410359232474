//! Secrets that are missing, and keys that cannot see what they should.

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::fleet::{CREDENTIALS, Stage, USER_DATA};
use serde_json::{Value, json};
use toml::toml;

use crate::support::{Setup, World, says, verdict};

async fn set_credentials(world: &World, file: &str) {
    let patch = json!({ "stringData": { "credentials": file } });
    world
        .core("Secret")
        .patch(CREDENTIALS, &patch)
        .await
        .unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_missing_secret_is_named_and_used_as_soon_as_it_appears() {
    for secret in [CREDENTIALS, USER_DATA] {
        // No timer is due within the test, so only news of the Secret can wake the Machine.
        let config = toml! { refresh_period = "1h" [timeouts] retry_min = "1h" retry_max = "1h" };
        let world = World::prepare(Setup {
            config,
            ..Setup::default()
        })
        .await;
        world.core("Secret").delete(secret).await.unwrap();
        world.start_controller();
        let name = world.add_machine("a").await;
        world
            .until_machine(&name, "names the Secret", |machine| says(machine, secret))
            .await;
        assert_eq!(world.cloud().ever_made(), 0);
        let secrets = world.scenario.prerequisites();
        world
            .create(
                secrets
                    .iter()
                    .find(|found| found["metadata"]["name"] == secret)
                    .unwrap(),
            )
            .await;
        let machine = world.reaches(&name, Stage::Running).await;
        assert!(!says(&machine, secret), "{machine:#}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_never_had_credentials_can_be_deleted() {
    let world = World::prepare(Setup::default()).await;
    world.core("Secret").delete(CREDENTIALS).await.unwrap();
    world.start_controller();
    let name = world.add_machine("a").await;
    world
        .until_machine(&name, "names the Secret", |machine| {
            says(machine, CREDENTIALS)
        })
        .await;
    world.remove(&name).await;
    assert_eq!(world.cloud().calls().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_machine_whose_key_loses_its_permission_says_that_it_cannot_check() {
    let world = World::start().await;
    let name = world.add_running_machine("a").await;
    for (permitted, expected) in [(false, "Unknown"), (true, "True")] {
        world.ecs().add_key(AccessKey {
            permitted,
            ..AccessKey::new(alibaba::KEY_ID, alibaba::KEY_SECRET, alibaba::ACCOUNT)
        });
        let shows = |machine: &Value| verdict(machine, "InstanceExists").0 == expected;
        let machine = world.until_machine(&name, expected, shows).await;
        assert_eq!(says(&machine, "ErrorCheckingProvider"), !permitted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_secret_is_reported_without_being_shown_and_a_rotated_key_takes_over() {
    let world = World::prepare(Setup::default()).await;
    let wrong = AccessKey::new(alibaba::KEY_ID, "mistyped-secret", alibaba::ACCOUNT);
    set_credentials(&world, &wrong.credentials()).await;
    world.start_controller();
    let name = world.add_machine("a").await;
    let refused = world
        .until_machine(&name, "names the refusal", |machine| {
            says(machine, "Signature")
        })
        .await;

    let rotated = AccessKey::new("LTAIrotated", "rotated-secret", alibaba::ACCOUNT);
    world.ecs().add_key(rotated.clone());
    set_credentials(
        &world,
        &format!("\u{feff}{}", rotated.credentials().replace('\n', "\r\n")),
    )
    .await;
    let running = world.reaches(&name, Stage::Running).await;
    let events = json!(world.events(&name).await);
    let shown = format!("{refused}{running}{events}{}", world.controller().log());
    for secret in [&wrong.secret, &rotated.secret, "ignition"] {
        assert!(!shown.contains(secret), "{secret} is shown in {shown}");
    }
}
