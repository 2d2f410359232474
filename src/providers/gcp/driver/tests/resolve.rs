use super::*;

#[tokio::test]
async fn the_boot_image_decides_the_shielding() {
    let bench = Bench::new();
    let shielding = async |image: &str| {
        let mut spec = Spec {
            shielding: Shielding::ByImage,
            ..spec()
        };
        spec.disks[0].image = image.into();
        let resolved = bench.resolve(spec).await.map_err(|error| error.class);
        resolved.map(|resolved| own_spec::<Spec>(&resolved).unwrap().shielding)
    };
    let family = "projects/other/global/images/family/rhcos";
    assert_eq!(shielding(family).await, Ok(Shielding::USUAL));
    assert_eq!(shielding(gcp::BIOS_IMAGE).await, Ok(Shielding::OFF));
    assert_eq!(shielding("absent").await, Err(ErrorClass::InvalidConfig));
    let forbidden = Fault::code(403, "forbidden");
    bench.cloud.script("images.get", 1, forbidden);
    assert_eq!(shielding(gcp::IMAGE).await, Ok(Shielding::Unset));
}

#[tokio::test]
async fn only_a_gpu_type_that_the_zone_lacks_keeps_an_insert_from_being_sent() {
    let bench = Bench::new();
    bench.cloud.options(|options| options.gpu_quota = 0);
    let refusal = async |machine_type: &str, kinds: &[&str]| {
        let gpu = |kind: &&str| Gpu {
            kind: (*kind).into(),
            count: 1,
        };
        let spec = Spec {
            machine_type: machine_type.into(),
            gpus: kinds.iter().map(gpu).collect(),
            ..spec()
        };
        bench.resolve(spec).await.err().map(|error| error.class)
    };
    assert_eq!(refusal("n1-standard-2", &[gcp::GPU]).await, None);
    assert_eq!(refusal("a2-highgpu-16g", &[]).await, None);
    let absent = refusal("n1-standard-2", &["voodoo"]).await;
    assert_eq!(absent, Some(ErrorClass::InvalidConfig));
    let forbidden = Fault::code(403, "forbidden");
    bench.cloud.script("acceleratorTypes.get", 1, forbidden);
    assert_eq!(refusal("n1-standard-2", &[gcp::GPU]).await, None);
}

#[tokio::test]
async fn a_resource_tag_that_may_only_be_hidden_is_waited_for() {
    let tag = ResourceTag::Named {
        parent: "1".into(),
        key: "k".into(),
        value: "v".into(),
    };
    let spec = Spec {
        resource_tags: vec![tag],
        ..spec()
    };
    let error = Bench::new().resolve(spec).await.unwrap_err();
    assert_eq!(error.class, ErrorClass::Auth);
    assert!(error.message.contains("1/k/v"), "{error}");
}

#[tokio::test]
async fn a_gpu_type_or_a_machine_type_that_the_zone_lacks_is_unavailable() {
    let bench = Bench::new();
    let gpus = vec![Gpu {
        kind: "voodoo".into(),
        count: 1,
    }];
    let gpu = bench.resolve(Spec { gpus, ..spec() }).await.unwrap_err();
    let measured = bench.call(Call::Measure("x9-mega".into())).await;
    let message = "Machine type with name 'x9-mega' does not exist in zone 'us-central1-a'.";
    let refusal = Fault::Refuse(Refusal::new(400, "invalid", message));
    bench.cloud.script("instances.insert", 1, refusal);
    let created = bench.finish(plain("a")).await;
    let absent = LaunchSpec::new(Spec {
        machine_type: "x9-mega".into(),
        ..spec()
    });
    let not_found = bench.finish(create("a", absent, b"")).await;
    for error in [Err(gpu), measured, created, not_found].map(Result::unwrap_err) {
        assert!(error.unavailable, "{error}");
    }
    let mut imageless = spec();
    imageless.disks[0].image = "absent".into();
    let created = bench.finish(create("b", LaunchSpec::new(imageless), b""));
    assert!(!created.await.unwrap_err().unavailable);
}
