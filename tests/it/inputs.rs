//! What the Go controllers read, drover reads; and only what is permanent fails a Machine.

use drover::sim::clouds::alibaba::Image;
use drover::sim::fleet::{Cloud, Stage};
use drover::sim::simulator::Fault;
use serde_json::{Value, json};

use crate::support::{OPENSHIFT, World, on_each, provider_spec, text};

#[tokio::test(start_paused = true)]
async fn a_spec_with_no_kind_and_a_number_for_text_gets_its_vm() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let mut fields = json!({
            "kind": null,
            "tag": [{ "Key": "cost-center", "Value": 4711 }, { "Key": "spot", "Value": false }],
            "labels": { "cost-center": 4711, "spot": false },
        });
        match pair.cloud {
            Cloud::Aws => fields["tags"] = json!([{ "name": "cost-center", "value": 4711 }, { "name": "spot", "value": false }]),
            Cloud::Azure => fields["tags"] = fields["labels"].clone(),
            _ => fields["serverMetadata"] = fields["labels"].clone(),
        }
        let name = world.add_machine_with("a", &fields).await;
        world.reaches(&name, Stage::Running).await;
        let tags = world.vm(&name).tags;
        assert_eq!([&tags["cost-center"], &tags["spot"]], ["4711", "false"]);
        world.remove(&name).await;

        let blank = |machine: &mut Value| *provider_spec(machine) = json!({ "instanceType": "a" });
        let name = world.add_edited_machine("blank", blank).await;
        let event = world.event(&name, "FailedValidate").await;
        assert!(text(&event, "/message").contains("kind"), "{event}");
        assert_eq!(world.made_and_left(), (1, 0));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_name_that_ecs_refuses_as_a_host_name_still_gets_a_node_that_may_join() {
    let world = World::start().await;
    let windows = Image {
        windows: true,
        ..Image::new("m-windows")
    };
    world.ecs().options(|all| all.catalog.images.push(windows));
    let long = "long".repeat(20);
    for (suffix, image) in [
        ("a--b", None),
        (&long, None),
        ("windows.worker", Some("m-windows")),
    ] {
        let set_image = |machine: &mut Value| {
            if let Some(image) = image {
                provider_spec(machine)["imageId"] = image.into();
            }
        };
        let name = world.add_edited_machine(suffix, set_image).await;
        let status = &world.reaches(&name, Stage::Running).await["status"];
        let node = text(status, "/nodeRef/name");
        assert_eq!(node, world.node_of(&name));
        let approved = json!({ "type": "InternalDNS", "address": node });
        assert!(status["addresses"].as_array().unwrap().contains(&approved));
        world.remove(&name).await;
    }
    assert_eq!(world.made_and_left(), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_shortage_is_waited_out_and_a_spec_that_cannot_work_fails() {
    on_each(OPENSHIFT, async |pair| {
        let world = pair.world().await;
        let refuse = |(status, code)| {
            let fault = Fault::code(status, code);
            world.cloud().script(pair.create(), 1, fault);
        };
        refuse(pair.pick([
            (400, "OperationDenied.NoVlan"),
            (503, "insufficientCapacity"),
            (400, "InsufficientFreeAddressesInSubnet"),
            (409, "SkuNotAvailable"),
            (409, "IpAddressGenerationFailure"),
        ]));
        world.add_running_machine("waits").await;

        let permanent = pair.pick([
            (404, "InvalidRamRole.NotFound"),
            (413, "fieldSizeTooLarge"),
            (400, "InvalidKeyPair.NotFound"),
            (400, "InvalidParameter"),
            (400, "badRequest"),
        ]);
        // A create is called invalid only when a second, after fresh look-ups, agrees.
        (0..2).for_each(|_| refuse(permanent));
        let name = world.add_machine("fails").await;
        let machine = world.reaches(&name, Stage::Failed).await;
        assert!(text(&machine, "/status/errorMessage").contains(permanent.1));
        assert_eq!(world.made_and_left(), (1, 1));
    })
    .await;
}
