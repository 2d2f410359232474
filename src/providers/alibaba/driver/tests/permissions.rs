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
async fn a_resource_group_that_cannot_be_listed_is_the_only_one_with_all_the_security_groups() {
    for hides in [false, true] {
        let (sim, client) = given_by(Api::Openshift);
        sim.options(|options| {
            options.hide_resource_groups = hides;
            options
                .catalog
                .resource_groups
                .push(ResourceGroup::new("rg-2", "two"));
            let elsewhere = |id: &str, name| SecurityGroup {
                id: id.into(),
                resource_group: "rg-2".into(),
                ..SecurityGroup::new(name)
            };
            let both = [
                SecurityGroup::new("both"),
                elsewhere("both-2", "both"),
                elsewhere("far", "far"),
            ];
            options.catalog.security_groups.extend(both);
        });
        let create = async |fields| client.create(&launch(spec(fields), b"")).await;
        create(installed(&["both", alibaba::SECURITY_GROUP]))
            .await
            .unwrap();
        let vm = sim.vms().remove(0);
        let sent = [
            "ResourceGroupId",
            "SecurityGroupIds.1",
            "SecurityGroupIds.3",
        ];
        assert_eq!(
            sent.map(|name| vm.parameter(name)),
            [Some(alibaba::RESOURCE_GROUP), Some("both"), None]
        );
        let by_id = json!({"resourceGroup": {"name": alibaba::RESOURCE_GROUP_NAME}});
        for unclear in [
            installed(&["both"]),
            installed(&["far", alibaba::SECURITY_GROUP]),
            by_id,
        ] {
            let error = create(unclear).await.unwrap_err();
            assert_eq!(error.class, ErrorClass::Auth);
            assert!(error.message.contains("ListResourceGroups"), "{error}");
        }
        assert_eq!(sim.count("ListResourceGroups"), if hides { 4 } else { 1 });
    }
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
