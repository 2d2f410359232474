use super::*;

impl Bench {
    /// Repeats a change as the dispatcher does, and counts its operations.
    pub(super) async fn settle(
        &self,
        change: Change,
        names: &[InstanceId],
    ) -> Result<usize, CloudError> {
        for operations in 0..5 {
            let reply = self
                .finish(Call::Change(change.clone(), names.to_vec()))
                .await?;
            if matches!(reply, Reply::Changed { .. }) {
                return Ok(operations);
            }
        }
        panic!("the change never settles");
    }
}

fn masters(backend_service: Option<&str>) -> Group {
    Group::Instances {
        name: "masters".into(),
        backend_service: backend_service.map(Text::from),
    }
}

#[tokio::test]
async fn a_batch_changes_only_the_members_that_differ_stopped_ones_included() {
    for group in [Group::TargetPool("pool".into()), masters(None)] {
        let bench = Bench::new();
        bench.cloud.options(|options| options.page_size = 2);
        bench.cloud.add_target_pool("pool");
        bench.cloud.add_instance_group(gcp::ZONE, "masters");
        let members = || {
            [
                bench.cloud.pool_members("pool"),
                bench.cloud.group_members(gcp::ZONE, "masters").unwrap(),
            ]
            .concat()
        };
        let names = bench.plant(5);
        let join = Change::Join(group.clone());
        assert_eq!(bench.settle(join.clone(), &names[..1]).await, Ok(1));
        bench
            .cloud
            .set_state(&gcp::id(gcp::ZONE, &names[0]), VmState::Stopped);
        assert_eq!(bench.settle(join.clone(), &names[..4]).await, Ok(1));
        assert_eq!(bench.settle(join, &names[..4]).await, Ok(0));
        assert_eq!(members(), names[..4]);
        assert_eq!(bench.settle(Change::Leave(group), &names).await, Ok(1));
        assert!(members().is_empty());
    }
}

#[tokio::test]
async fn a_missing_group_is_made_and_served_beside_the_other_backends() {
    let bench = Bench::new();
    bench.cloud.add_backend_service("api");
    let names = bench.plant(2);
    let other = Group::Instances {
        name: "other".into(),
        backend_service: Some("api".into()),
    };
    assert_eq!(bench.settle(Change::Join(other), &names[1..]).await, Ok(3));

    let join = Change::Join(masters(Some("api")));
    let race = Fault::Refuse(Refusal::new(412, "conditionNotMet", "stale"));
    bench.cloud.script("regionBackendServices.patch", 1, race);
    assert_eq!(
        bench
            .settle(join.clone(), &names[..1])
            .await
            .unwrap_err()
            .class,
        ErrorClass::Busy
    );
    assert_eq!(bench.settle(join, &names[..1]).await, Ok(2));
    assert_eq!(
        bench.cloud.group_members(gcp::ZONE, "masters").unwrap(),
        names[..1]
    );
    assert_eq!(bench.cloud.backends("api").len(), 2);
}

#[tokio::test]
async fn a_group_that_others_make_is_awaited_and_counts_as_left() {
    let bench = Bench::new();
    let names = bench.plant(1);
    for group in [Group::TargetPool("pool".into()), masters(None)] {
        let error = bench
            .settle(Change::Join(group.clone()), &names)
            .await
            .unwrap_err();
        assert_eq!(error.class, ErrorClass::Busy);
        assert_eq!(bench.settle(Change::Leave(group), &names).await, Ok(0));
    }
}
