use super::*;
use crate::model::Origin;

fn delete(name: &str) -> Call {
    Call::Change(Change::Delete, vec![name.into()])
}

#[tokio::test]
async fn a_vm_answers_to_its_owner_until_it_is_deleted() {
    let bench = Bench::new();
    let call = plain("a");
    let first = bench.finish(call.clone()).await.unwrap();
    assert_eq!(
        bench.finish(call).await.unwrap(),
        first,
        "a resend is the same operation"
    );
    let taken = bench.finish(plain("a")).await.unwrap_err();
    assert_eq!(
        (taken.class, bench.cloud.ever_made()),
        (ErrorClass::AlreadyUsed, 1)
    );

    bench
        .finish(Call::Change(
            Change::Tag(tags([("new", "1")])),
            vec!["a".into()],
        ))
        .await
        .unwrap();
    bench
        .finish(Call::Change(Change::Stop, vec!["a".into()]))
        .await
        .unwrap();
    let vm = bench
        .see(Call::Search(vec![owner("a")]))
        .await
        .unwrap()
        .remove(0);
    assert!(vm.was_made_for(&owner("a")));
    assert_eq!(
        *vm.tags,
        tags([("cluster", "owned"), ("network-tag:role", ""), ("new", "1")])
    );
    assert_eq!(
        (vm.power, &*vm.state, &*vm.project),
        (Power::Stopped, "TERMINATED", gcp::PROJECT)
    );
    assert_eq!(vm.addresses[0].address, bench.cloud.vms()[0].ip.to_string());
    assert!(vm.created > crate::model::Time::EPOCH);
    assert_eq!(bench.see(Call::List(None)).await.unwrap(), [vm]);

    bench.finish(delete("a")).await.unwrap();
    assert_eq!(bench.see(Call::Find(vec!["a".into()])).await.unwrap(), []);
    assert_eq!(
        bench.finish(delete("a")).await.unwrap_err().class,
        ErrorClass::NotFound
    );
}

#[tokio::test]
async fn a_wrong_project_or_zone_is_never_an_empty_result() {
    for (project, zone, bad) in [("nope", gcp::ZONE, "nope"), ("", "mars-1-a", "mars-1-a")] {
        let bench = Bench {
            project,
            zone,
            ..Bench::new()
        };
        let many = Call::Find(vec!["a".into(), "b".into()]);
        for call in [
            Call::Search(vec![owner("a")]),
            Call::List(None),
            many,
            delete("a"),
            plain("a"),
        ] {
            let error = bench.call(call).await.unwrap_err();
            assert_eq!(error.class, ErrorClass::InvalidConfig);
            assert!(error.message.contains(bad), "{error}");
        }
    }
}

#[tokio::test]
async fn absence_does_not_depend_on_the_wording_of_a_404() {
    let bench = Bench::new();
    bench
        .cloud
        .script("instances.get", 1, Fault::code(404, "notFound"));
    assert_eq!(bench.see(Call::Search(vec![owner("a")])).await.unwrap(), []);
    assert_eq!(bench.cloud.count("instances.list"), 1);
}

#[tokio::test]
async fn many_vms_cost_pages_and_only_a_get_proves_absence() {
    let bench = Bench::new();
    bench.cloud.options(|options| options.page_size = 10);
    let mut names = bench.plant(25);
    names.push("gone".into());
    assert_eq!(
        bench.see(Call::Find(names.clone())).await.unwrap().len(),
        25
    );
    let counts = || {
        (
            bench.cloud.count("instances.list"),
            bench.cloud.count("instances.get"),
        )
    };
    assert_eq!(counts(), (3, 1));
    assert_eq!(
        bench
            .see(Call::Find(names[20..22].to_vec()))
            .await
            .unwrap()
            .len(),
        2
    );
    assert_eq!(counts(), (3, 3), "two gets beat three pages");
}

#[tokio::test]
async fn one_list_tells_how_many_operations_ended() {
    let bench = Bench::new();
    bench.cloud.options(|options| options.quota = Some(2));
    let mut operations = Vec::new();
    for name in ["a", "b", "c"] {
        let Ok(Reply::Accepted(operation)) = bench.call(plain(name)).await else {
            panic!()
        };
        operations.push(operation);
    }
    operations.push("operation-999".into());
    let Ok(Reply::Finished(ended)) = bench.call(Call::Follow(operations.clone())).await else {
        panic!()
    };
    let ended = BTreeMap::from_iter(ended);
    let endings: Vec<_> = operations
        .iter()
        .map(|id| ended[id].as_deref().map_err(|e| e.class))
        .collect();
    assert_eq!(
        endings,
        [
            Ok("a"),
            Ok("b"),
            Err(ErrorClass::Quota),
            Err(ErrorClass::OutcomeUnknown)
        ]
    );
    assert_eq!(bench.cloud.count("zoneOperations.list"), 1);
    assert_eq!(bench.cloud.count("zoneOperations.get"), 1);

    bench
        .cloud
        .script("zoneOperations.list", 1, Fault::code(403, "forbidden"));
    let reply = bench.call(Call::Follow(operations.clone())).await;
    assert!(matches!(reply, Ok(Reply::Finished(ended)) if ended.len() == 4));

    // One that cannot be read neither hides the others nor passes for having failed.
    let broken = Fault::code(503, "backendError");
    bench.cloud.script("zoneOperations.get", 1, broken);
    let Ok(Reply::Finished(news)) = bench.call(Call::Follow(operations[..3].into())).await else {
        panic!()
    };
    let origins = news.iter().map(|(_, it)| Some(it.as_ref().err()?.origin));
    assert_eq!(
        Vec::from_iter(origins),
        [Some(Origin::Call), None, Some(Origin::Operation)]
    );
}

#[tokio::test]
async fn a_protected_vm_can_be_deleted_once_it_is_released() {
    let bench = Bench::new();
    bench.plant(1);
    let id = gcp::id(gcp::ZONE, "vm-0");
    bench.cloud.edit(&id, |vm| vm.protected = true);
    assert_eq!(
        bench.finish(delete("vm-0")).await.unwrap_err().class,
        ErrorClass::DeleteBlocked
    );
    bench.cloud.edit(&id, |vm| vm.protected = false);
    bench.finish(delete("vm-0")).await.unwrap();
    let sent = bench.cloud.calls_of("instances.delete");
    assert_ne!(
        sent[0].parameter("requestId"),
        sent[1].parameter("requestId")
    );
}

#[tokio::test]
async fn a_spent_minute_is_throttling() {
    let bench = Bench::new();
    bench
        .cloud
        .options(|options| options.writes_per_minute = Some(0));
    assert_eq!(
        bench.call(plain("a")).await.unwrap_err().class,
        ErrorClass::Throttled(None)
    );
}

#[tokio::test]
async fn what_compute_engine_cannot_take_is_never_sent() {
    let bench = Bench::new();
    let with_data = |data: &[u8]| create("a", LaunchSpec::new(spec()), data);
    let too_long = with_data(&vec![b'x'; MAX_METADATA_VALUE + 1]);
    for call in [
        plain("a.b"),
        with_data(b"\x1f\x8b"),
        too_long,
        delete("../../x"),
        Call::Measure("?".into()),
    ] {
        assert_eq!(
            bench.call(call).await.unwrap_err().class,
            ErrorClass::InvalidConfig
        );
    }
    assert_eq!(
        bench.see(Call::Search(vec![owner("a.b")])).await.unwrap(),
        []
    );
    assert!(bench.cloud.calls().is_empty());
}

#[tokio::test]
async fn user_data_goes_under_the_key_that_the_guest_reads() {
    for (boot_script, data, key, value) in [
        (BootScript::UserData, "{}\n", "user-data", "{}\n"),
        (
            BootScript::Windows,
            "<powershell>\r\nRun\r\n</powershell>\r\n<persist>true</persist>",
            "sysprep-specialize-script-ps1",
            "Run",
        ),
        (
            BootScript::ByContent,
            "#cloud-config\n",
            "user-data",
            "#cloud-config\n",
        ),
        (
            BootScript::ByContent,
            "#!/bin/sh",
            "startup-script",
            "#!/bin/sh",
        ),
    ] {
        let spec = Spec {
            boot_script,
            ..spec()
        };
        let Call::Create(launch, _) = create("a", LaunchSpec::new(spec.clone()), data.as_bytes())
        else {
            panic!()
        };
        let body = insert::body("p", "z", &launch, &spec).unwrap();
        assert_eq!(
            body["metadata"]["items"],
            json!([{"key": key, "value": value}])
        );
    }
}

#[tokio::test]
async fn a_machine_type_is_measured() {
    let bench = Bench::new();
    for (name, wanted) in [
        ("t2a-standard-2", (2, 8192, 0, "arm64")),
        ("a2-highgpu-2g", (24, 174_080, 2, "amd64")),
    ] {
        let Ok(Reply::Capacity(size)) = bench.call(Call::Measure(name.into())).await else {
            panic!()
        };
        assert_eq!(
            (
                size.cpus,
                size.memory_mib,
                size.gpus,
                &*size.architecture.unwrap()
            ),
            wanted
        );
    }
}

/// `tests/sdk/gce.py` checks the same file against Google's discovery document.
#[tokio::test]
async fn every_field_reaches_the_recorded_requests() {
    let bench = Bench::new();
    bench
        .cloud
        .options(|options| options.resource_tags.push("1/env/live".into()));
    bench.cloud.add_target_pool("pool");
    bench.cloud.add_backend_service("api");
    let encrypted = |key| {
        Some(Encryption {
            key,
            service_account: "kms@p".into(),
        })
    };
    let spec = Spec {
        machine_type: "n1-standard-4".into(),
        description: "A VM".into(),
        min_cpu_platform: "Intel Skylake".into(),
        disks: vec![
            Disk {
                auto_delete: true,
                size_gb: 128,
                disk_type: "hyperdisk-balanced".into(),
                labels: tags([("empty", "")]),
                provisioned_iops: 3000,
                provisioned_throughput: 140,
                storage_pool: "fast".into(),
                encryption: encrypted(DiskKey::Kms(
                    "locations/global/keyRings/r/cryptoKeys/k".into(),
                )),
                ..spec().disks.remove(0)
            },
            Disk {
                scratch: true,
                interface: "NVME".into(),
                ..Disk::default()
            },
            Disk {
                encryption: encrypted(DiskKey::Raw(Sensitive::new("cmF3"))),
                ..Disk::default()
            },
            Disk {
                encryption: encrypted(DiskKey::RsaEncrypted(Sensitive::new("cnNh"))),
                ..Disk::default()
            },
        ],
        interfaces: vec![Interface {
            project: "host".into(),
            network: gcp::NETWORK.into(),
            subnetwork: gcp::SUBNETWORK.into(),
            public_ip: true,
            stack_type: "IPV4_IPV6".into(),
            ipv6_access_type: "INTERNAL".into(),
            alias_ranges: vec![AliasRange {
                cidr: "/24".into(),
                subnetwork_range: "pods".into(),
            }],
        }],
        service_accounts: vec![ServiceAccount {
            email: "default".into(),
            scopes: vec!["scope".into()],
        }],
        labels: tags([("team", "web")]),
        network_tags: vec!["web".into(), "role".into()],
        metadata: [("user-data".into(), Sensitive::new("from the spec"))].into(),
        boot_script: BootScript::UserData,
        resource_tags: vec![ResourceTag::Named {
            parent: "1".into(),
            key: "env".into(),
            value: "live".into(),
        }],
        skips_unresolved_tags: false,
        can_ip_forward: true,
        deletion_protection: false,
        nested_virtualization: Some(true),
        scheduling: Scheduling {
            preemptible: true,
            model: Some(ProvisioningModel::Spot),
            automatic_restart: Some(false),
            on_host_maintenance: Some(Maintenance::Terminate),
        },
        gpus: vec![Gpu {
            kind: gcp::GPU.into(),
            count: 2,
        }],
        shielding: Shielding::ByImage,
        confidential: Some(Confidential::SevSnp),
    };
    let resolved = bench.resolve(spec).await.unwrap();
    bench
        .finish(create("a", resolved, b"from the Secret"))
        .await
        .unwrap();
    assert!(bench.see(Call::List(None)).await.unwrap()[0].interruptible);
    let masters = Group::Instances {
        name: "masters".into(),
        backend_service: Some("api".into()),
    };
    for group in [Group::TargetPool("pool".into()), masters] {
        bench
            .settle(Change::Join(group.clone()), &["a".into()])
            .await
            .unwrap();
        bench
            .settle(Change::Leave(group), &["a".into()])
            .await
            .unwrap();
    }
    bench
        .call(Call::Follow(vec![
            "operation-1".into(),
            "operation-4".into(),
        ]))
        .await
        .unwrap();
    for change in [
        Change::Tag(tags([("k", "v")])),
        Change::Stop,
        Change::Delete,
    ] {
        bench
            .finish(Call::Change(change, vec!["a".into()]))
            .await
            .unwrap();
    }

    let mut first_of_each = BTreeMap::new();
    for call in bench
        .cloud
        .calls()
        .into_iter()
        .filter(|call| !call.account.is_empty())
    {
        let mut sent = Value::clone(&call.parameters);
        for varying in ["/requestId", "/body/fingerprint", "/body/labelFingerprint"] {
            sent.pointer_mut(varying)
                .into_iter()
                .for_each(|value| *value = "AAAA".into());
        }
        first_of_each.entry(call.action).or_insert(sent);
    }
    let sent = json!(first_of_each);
    let recorded = include_str!("../../../../../tests/sdk/gce-requests.json");
    assert!(
        serde_json::from_str::<Value>(recorded).unwrap() == sent,
        "the requests are now:\n{sent:#}\n"
    );
}
