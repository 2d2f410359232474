//! The driver with no more than real installations give it.

use super::*;
use crate::api::Api;
use crate::model::{OperationId, Origin};
use crate::sim::clouds::gcp::permissions::{admin_roles, given_by, openshift_4_15};
use crate::sim::simulator::{Outcome, Permissions};

fn bench_with(permissions: Permissions) -> Bench {
    let bench = Bench::new();
    bench.cloud.permit(permissions);
    bench.cloud.add_target_pool("pool");
    bench.cloud.add_backend("api", gcp::ZONE, "masters");
    bench
}

fn pool() -> Group {
    Group::TargetPool("pool".into())
}

fn served(name: &str) -> Group {
    Group::Instances {
        name: name.into(),
        backend_service: Some("api".into()),
    }
}

fn full_spec() -> Spec {
    let mut spec = Spec {
        service_accounts: vec![ServiceAccount {
            email: gcp::SERVICE_ACCOUNT.into(),
            scopes: Vec::new(),
        }],
        shielding: Shielding::ByImage,
        ..spec()
    };
    spec.disks[0].labels = tags([("a", "b")]);
    spec.interfaces[0].public_ip = true;
    spec
}

impl Bench {
    async fn begin(&self, change: Change, vm: &InstanceId) -> OperationId {
        match self.call(Call::Change(change, vec![vm.clone()])).await {
            Ok(Reply::Accepted(operation)) => operation,
            other => panic!("{other:?}"),
        }
    }

    async fn ended(&self, operations: &[OperationId]) -> Vec<CloudResult<InstanceId>> {
        match self.call(Call::Follow(operations.into())).await {
            Ok(Reply::Finished(ended)) => ended.into_iter().map(|it| it.1).collect(),
            other => panic!("{other:?}"),
        }
    }
}

async fn pass(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn a_vms_whole_life_needs_no_more_than_any_installation_gives() {
    for (permissions, refused) in [
        (admin_roles(), vec![]),
        (openshift_4_15(), vec!["regionOperations.get"]),
        (given_by(Api::Openshift), vec!["regionOperations.get"]),
    ] {
        let (bench, vm) = (bench_with(permissions), [InstanceId::from("a")]);
        assert_eq!(bench.see(Call::Search(vec![owner("a")])).await, Ok(vec![]));
        bench
            .call(Call::Measure(gcp::MACHINE_TYPE.into()))
            .await
            .unwrap();
        let resolved = bench.resolve(full_spec()).await.unwrap();
        bench.finish(create("a", resolved, b"{}")).await.unwrap();
        assert_eq!(bench.see(Call::List(None)).await.unwrap().len(), 1);
        for group in [pool(), served("masters")] {
            assert_eq!(bench.settle(Change::Join(group.clone()), &vm).await, Ok(1));
            assert_eq!(bench.settle(Change::Leave(group), &vm).await, Ok(1));
        }
        for change in [Change::Tag(tags([("k", "v")])), Change::Delete] {
            bench
                .finish(Call::Change(change, vm.to_vec()))
                .await
                .unwrap();
        }
        assert_eq!(bench.see(Call::Find(vm.to_vec())).await, Ok(vec![]));
        let mut calls = bench.cloud.calls();
        calls.retain(|it| matches!(&it.outcome, Outcome::Refused(code) if code == "forbidden"));
        assert_eq!(Vec::from_iter(calls.iter().map(|it| &it.action)), refused);
    }
}

#[tokio::test]
async fn a_create_that_lacks_any_permission_makes_nothing_and_fails_no_machine() {
    for lacking in [
        "compute.instances.create",
        "compute.instances.setLabels",
        "compute.instances.setMetadata",
        "compute.instances.setTags",
        "compute.instances.setServiceAccount",
        "compute.disks.create",
        "compute.disks.setLabels",
        "compute.images.useReadOnly",
        "compute.subnetworks.use",
        "compute.subnetworks.useExternalIp",
        "iam.serviceAccounts.actAs",
    ] {
        let bench = bench_with(openshift_4_15().without(lacking));
        let resolved = bench.resolve(full_spec()).await.unwrap();
        let error = bench
            .finish(create("a", resolved, b"{}"))
            .await
            .unwrap_err();
        assert_eq!(
            (error.class, bench.cloud.ever_made()),
            (ErrorClass::Auth, 0),
            "{lacking}"
        );
    }
}

#[tokio::test]
async fn credentials_that_may_not_read_vms_never_find_none() {
    let bench = bench_with(admin_roles().without("compute.instances.get compute.instances.list"));
    let find = Call::Find(vec!["a".into()]);
    for call in [Call::List(None), find, Call::Search(vec![owner("a")])] {
        assert_eq!(bench.call(call).await.unwrap_err().class, ErrorClass::Auth);
    }
}

#[tokio::test]
async fn an_operation_that_may_not_be_read_ends_when_its_effect_shows() {
    let bench = bench_with(openshift_4_15().with("compute.instanceGroups.use"));
    bench.cloud.add_instance_group(gcp::ZONE, "new");
    let vms = bench.plant(3);
    assert_eq!(bench.settle(Change::Join(pool()), &vms[..1]).await, Ok(1));
    bench
        .cloud
        .options(|it| it.operation_time = Duration::from_secs(600));
    let operations = [
        bench.begin(Change::Leave(pool()), &vms[0]).await,
        bench.begin(Change::Join(pool()), &vms[1]).await,
        bench.begin(Change::Join(served("new")), &vms[2]).await,
    ];
    let reads = bench.cloud.count("targetPools.get");
    assert_eq!(bench.ended(&operations).await, []);
    assert_eq!(bench.cloud.count("targetPools.get"), reads + 1);
    pass(600).await;
    let ended = bench.ended(&operations).await;
    assert!(
        ended.len() == 3 && ended.iter().all(Result::is_ok),
        "{ended:?}"
    );
    assert_eq!(bench.cloud.pool_members("pool"), vms[1..2]);
    assert_eq!(bench.cloud.backends("api").len(), 2);
    assert_eq!(bench.cloud.count("regionOperations.get"), 1);
}

#[tokio::test]
async fn an_effect_that_never_shows_is_given_up_with_the_remedy() {
    let bench = bench_with(openshift_4_15());
    bench
        .cloud
        .options(|it| it.operation_time = Duration::from_secs(600));
    let operation = bench.begin(Change::Join(pool()), &bench.plant(1)[0]).await;
    let mut older: Value = operation.parse().unwrap();
    older["due"] = (jiff::Timestamp::now().as_second() - 1).into();
    let error = bench
        .ended(&[older.to_string().into()])
        .await
        .remove(0)
        .unwrap_err();
    assert_eq!(error.origin, Origin::Operation);
    assert!(
        error.message.contains("compute.regionOperations.get"),
        "{error}"
    );
    bench.cloud.permit(admin_roles());
    assert_eq!(bench.ended(&[operation]).await, []);
    let reads = bench.cloud.count("regionOperations.get");
    assert_eq!(reads, 2, "the remedy works at once");
}

#[tokio::test]
async fn a_list_of_operations_that_is_denied_is_asked_for_again_only_with_a_new_token() {
    let bench = bench_with(admin_roles().without("compute.zoneOperations.list"));
    let mut operations = Vec::new();
    for vm in bench.plant(2) {
        operations.push(bench.begin(Change::Delete, &vm).await);
    }
    for _ in 0..3 {
        assert_eq!(bench.ended(&operations).await.len(), 2);
    }
    assert_eq!(bench.cloud.count("zoneOperations.list"), 1);

    let revoked = Fault::code(401, "authError");
    bench.cloud.script("instances.list", 1, revoked);
    bench.call(Call::List(None)).await.unwrap_err();
    bench.call(Call::List(None)).await.unwrap();
    bench.ended(&operations).await;
    assert_eq!(bench.cloud.count("zoneOperations.list"), 2);
}

#[tokio::test]
async fn a_new_backend_names_the_permission_that_openshift_lacks() {
    let bench = bench_with(given_by(Api::Openshift));
    let joined = bench
        .settle(Change::Join(served("new")), &bench.plant(1))
        .await;
    let error = joined.unwrap_err();
    assert_eq!(error.class, ErrorClass::Auth);
    assert!(
        error.message.contains("compute.instanceGroups.use"),
        "{error}"
    );
}

#[tokio::test]
async fn a_tag_is_left_out_only_if_the_spec_says_so_and_the_answer_is_final() {
    let bench = Bench::new();
    bench
        .cloud
        .options(|it| it.resource_tags.push("1/k/known".into()));
    let resolve = async |skips_unresolved_tags| {
        let named = |value: &str| ResourceTag::Named {
            parent: "1".into(),
            key: "k".into(),
            value: value.into(),
        };
        let spec = Spec {
            resource_tags: vec![named("unknown"), named("known")],
            skips_unresolved_tags,
            ..spec()
        };
        let resolved = bench.resolve(spec).await.map_err(|error| error.class);
        resolved.map(|it| own_spec::<Spec>(&it).unwrap().resource_tags.len())
    };
    bench
        .cloud
        .script("token", 1, Fault::code(403, "PERMISSION_DENIED"));
    assert_eq!(resolve(true).await, Err(ErrorClass::Auth));
    assert_eq!(
        (resolve(true).await, resolve(false).await),
        (Ok(1), Err(ErrorClass::Auth))
    );
    for (status, code, outcome) in [
        (404, "NOT_FOUND", Ok(1)),
        (400, "INVALID_ARGUMENT", Ok(1)),
        (403, "SERVICE_DISABLED", Ok(1)),
        (503, "UNAVAILABLE", Err(ErrorClass::OutcomeUnknown)),
    ] {
        bench
            .cloud
            .script("tagValues.getNamespaced", 1, Fault::code(status, code));
        assert_eq!(resolve(true).await, outcome, "{code}");
    }
    bench.cloud.permit(admin_roles());
    assert_eq!(resolve(true).await, Ok(0));
}
