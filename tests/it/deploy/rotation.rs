//! Credentials that change under a running fleet.

use drover::sim::clouds::alibaba::{self, AccessKey};
use drover::sim::fleet::CREDENTIALS;
use serde_json::json;

use crate::support::{World, phase};

#[tokio::test(start_paused = true)]
async fn a_running_fleet_moves_to_a_new_key_and_survives_the_old_ones_revocation() {
    let world = World::start().await;
    let old = world.add_running_machine("old").await;
    let rotated = AccessKey::new("LTAIrotated", "rotated-secret", alibaba::ACCOUNT);
    world.ecs().add_key(rotated.clone());
    let patch = json!({"stringData": {"credentials": rotated.credentials()}});
    let secrets = world.core("Secret");
    secrets.patch(CREDENTIALS, &patch).await.unwrap();
    world.ecs().revoke_key(alibaba::KEY_ID);

    world.add_running_machine("new").await;
    assert_eq!(phase(&world.machine(&old).await), "Running");
    world.remove(&old).await;
    assert_eq!(
        (world.cloud().vm_count(), world.cloud().ever_made()),
        (1, 2)
    );
}
