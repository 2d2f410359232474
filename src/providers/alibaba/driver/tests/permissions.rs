//! The driver with no more than real installations give it.

use serde_json::{Value, json};

use super::{Client, KEY, launch, simulator, spec};
use crate::api::Api;
use crate::model::{Call, Capacity, Change, ErrorClass, Reply, Tags};
use crate::sim::clouds::alibaba::{self, Ecs, ResourceGroup, SecurityGroup};
use crate::sim::simulator::{Fault, Simulator, Vm};

fn given_by(api: Api) -> (Ecs, Client) {
    let sim = simulator();
    sim.permit(sim.permissions_of(api));
    let client = Client::with(&sim, KEY);
    (sim, client)
}

/// With the resource group by name and security groups by tag, as OpenShift's installer writes.
fn installed(security_groups: &[&str]) -> Value {
    let tagged = |name: &&str| json!({"tags": [{"key": "Name", "value": name}]});
    json!({
        "resourceGroup": {"type": "Name", "name": alibaba::RESOURCE_GROUP_NAME},
        "securityGroupId": null, "securityGroups": Value::from_iter(security_groups.iter().map(tagged)),
        "ramRoleName": alibaba::ROLE,
    })
}

#[tokio::test]
async fn a_vms_whole_life_needs_no_more_than_any_installation_gives() {
    let by_name = installed(&[alibaba::SECURITY_GROUP]);
    for (api, fields) in [(Api::Openshift, by_name), (Api::Gardener, json!({}))] {
        let (sim, client) = given_by(api);
        client.call(Call::Identify).await.unwrap();
        assert_eq!(client.instances(Call::List(None)).await, []);
        let Ok(Reply::Created(id)) = client.create(&launch(spec(fields), b"")).await else {
            panic!("not created");
        };
        client
            .call(Call::Measure(alibaba::INSTANCE_TYPE.into()))
            .await
            .unwrap();
        let tag = Change::Tag(Tags::from([("k".into(), "v".into())]));
        for change in [tag, Change::Stop, Change::Delete] {
            let reply = client.call(Call::Change(change, vec![id.clone()])).await;
            assert_eq!(reply, Ok(Reply::CHANGED));
        }
        assert_eq!(client.instances(Call::Find(vec![id])).await, []);
        assert_eq!((sim.ever_made(), sim.vm_count()), (1, 0));
    }
}

#[tokio::test]
async fn a_create_that_lacks_any_permission_makes_nothing_and_fails_no_machine() {
    for lacking in [
        "ecs:RunInstances",
        "ecs:DescribeImages",
        "ecs:DescribeSecurityGroups",
        "vpc:DescribeVSwitches",
        "vpc:DescribeVpcs",
        "ram:PassRole",
    ] {
        let (sim, client) = given_by(Api::Openshift);
        sim.permit(sim.permissions().without(lacking));
        let launch = launch(spec(installed(&[alibaba::SECURITY_GROUP])), b"");
        let error = client.create(&launch).await.unwrap_err();
        assert_eq!(
            (error.class, sim.ever_made()),
            (ErrorClass::Auth, 0),
            "{lacking}"
        );
    }
}

#[tokio::test]
async fn only_the_installers_resource_group_is_found_without_a_listing() {
    const TAG: &str = "kubernetes.io/cluster/one";
    let (sim, client) = given_by(Api::Openshift);
    sim.options(|options| {
        let catalog = &mut options.catalog;
        catalog.resource_groups = vec![ResourceGroup::new("rg-1", "one-rg")];
        for (id, group) in [("own", "rg-1"), ("moved", "rg-2")] {
            let mut tagged = SecurityGroup::new(id);
            tagged.resource_group = group.into();
            tagged.tags.insert(TAG.into(), "owned".into());
            catalog.security_groups.push(tagged);
        }
    });
    let create = async |group: &str, security_groups: &[&str]| {
        let mut fields = installed(security_groups);
        fields["resourceGroup"]["name"] = group.into();
        for each in fields["securityGroups"].as_array_mut().unwrap() {
            let tags = each["tags"].as_array_mut().unwrap();
            tags.push(json!({"key": TAG, "value": "owned"}));
        }
        client.create(&launch(spec(fields), b"")).await
    };
    let refuse = |times| {
        sim.script(
            "ListResourceGroups",
            times,
            Fault::code(403, "NoPermission"),
        )
    };

    refuse(3);
    for (group, security_groups) in [
        ("other", &["own"][..]),
        ("other-rg", &["own"]),
        ("one-rg", &["own", "moved"]),
    ] {
        let error = create(group, security_groups).await.unwrap_err();
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(error.message.contains("ListResourceGroups"), "{error}");
    }
    let listings = || sim.count("ListResourceGroups");
    assert_eq!(listings(), 3, "a grant is seen at the next try");

    refuse(1);
    create("one-rg", &["own"]).await.unwrap();
    assert_eq!(sim.vms()[0].parameter("ResourceGroupId"), Some("rg-1"));
    let error = create("other", &["own"]).await.unwrap_err();
    assert_eq!((error.class, listings()), (ErrorClass::Auth, 4));

    sim.options(|options| options.catalog.resource_groups.clear());
    let error = create("other", &["own"]).await.unwrap_err();
    assert_eq!((error.class, listings()), (ErrorClass::Auth, 5));
}

#[tokio::test]
async fn a_passing_failure_is_no_reason_to_infer_the_resource_group() {
    let sim = simulator();
    sim.script(
        "ListResourceGroups",
        1,
        Fault::code(503, "ServiceUnavailable"),
    );
    let resolve = Call::Resolve(spec(installed(&[alibaba::SECURITY_GROUP])));
    let error = Client::with(&sim, KEY).call(resolve).await.unwrap_err();
    assert_eq!(error.class, ErrorClass::Busy);
}

#[tokio::test]
async fn a_type_that_cannot_be_read_has_the_size_of_a_vm_of_it() {
    let ((sim, client), name) = (given_by(Api::Openshift), "ecs.gn6.xlarge");
    sim.plant(alibaba::instance("smaller"));
    let error = client.call(Call::Measure(name.into())).await.unwrap_err();
    assert_eq!(error.class, ErrorClass::Auth);
    assert!(
        error.message.contains("ecs:DescribeInstanceTypes"),
        "{error}"
    );
    sim.plant(Vm {
        instance_type: name.into(),
        ..alibaba::instance("sample")
    });
    let size = Capacity {
        cpus: 4,
        memory_mib: 16_384,
        gpus: 1,
        architecture: None,
    };
    assert_eq!(
        client.call(Call::Measure(name.into())).await,
        Ok(Reply::Capacity(size))
    );
    assert_eq!(sim.count("DescribeInstanceTypes"), 1);
}
