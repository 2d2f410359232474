//! The rules and defaults of a providerSpec, and providerIDs.

use serde_json::{Value, json};

use super::Aws;
use crate::api::openshift::provider::{Provider, ROOT};
use crate::api::schema::with;
use crate::providers::aws::spec::parse_provider_id;

fn spec(more: Value) -> Value {
    let sound = json!({
        "ami": {"id": "ami-1"},
        "instanceType": "m5.large",
        "placement": {"region": "us-east-1"},
        "securityGroups": [{"id": "sg-1"}],
    });
    with(sound, more)
}

#[test]
fn each_fault_names_its_field() {
    let on = |host| json!({"placement": {"region": "us-east-1", "tenancy": "host", "host": host}});
    let bound = |host| on(json!({"affinity": "DedicatedHost", "dedicatedHost": host}));
    let tags = |count| Value::from_iter((0..count).map(|n| json!({"name": format!("t{n}")})));
    for (more, field) in [
        (json!({"ami": {"arn": "a"}}), "ami"),
        (json!({"instanceType": " "}), "instanceType"),
        (
            json!({"placement": {"region": "us-east-1a"}}),
            "placement.region",
        ),
        (
            json!({"placement": {"region": "us-east-1", "availabilityZone": "us-east-2a"}}),
            "placement.availabilityZone",
        ),
        (
            json!({"placement": {"region": "us-east-1", "tenancy": "mine"}}),
            "placement.tenancy",
        ),
        (json!({"securityGroups": [{}]}), "securityGroups"),
        (
            json!({"subnet": {"filters": [{"name": "tag:Name"}]}}),
            "subnet.filters[0].values",
        ),
        (
            json!({"blockDevices": [{"ebs": {}}, {"ebs": {}}]}),
            "blockDevices[1].deviceName",
        ),
        (
            json!({"placement": {"region": "us-east-1", "availabilityZone": "us-east-1"}}),
            "placement.availabilityZone",
        ),
        (
            json!({"tags": [{"key": "a", "value": "b"}]}),
            "tags[0].name",
        ),
        (
            json!({"blockDevices": [{"ebs": {"volumeSize": "120Gi"}}]}),
            "blockDevices[0].ebs.volumeSize",
        ),
        (
            json!({"spotMarketOptions": {"maxPrice": "$1"}}),
            "spotMarketOptions.maxPrice",
        ),
        (
            json!({"spotMarketOptions": {}, "marketType": "OnDemand"}),
            "spotMarketOptions",
        ),
        (
            json!({"spotMarketOptions": {}, "capacityReservationId": "cr-1"}),
            "capacityReservationId",
        ),
        (
            json!({"marketType": "CapacityBlock"}),
            "capacityReservationId",
        ),
        (
            json!({"placementGroupPartition": 1}),
            "placementGroupPartition",
        ),
        (
            json!({"placementGroupPartition": 8, "placementGroupName": "g"}),
            "placementGroupPartition",
        ),
        (
            json!({"networkInterfaceType": "fast"}),
            "networkInterfaceType",
        ),
        (
            json!({"loadBalancers": [{"name": "a"}]}),
            "loadBalancers[0].type",
        ),
        (json!({"tags": [{"name": "aws:a"}]}), "tags[0]"),
        (json!({"tags": tags(48)}), "tags"),
        (on(json!({})), "placement.host.affinity"),
        (
            on(json!({"affinity": "DedicatedHost"})),
            "placement.host.dedicatedHost",
        ),
        (bound(json!({})), "placement.host.dedicatedHost.id"),
        (
            bound(json!({"id": "h-1", "allocationStrategy": "Dynamic"})),
            "placement.host.dedicatedHost.id",
        ),
    ] {
        let faults = Aws.parse(&spec(more.clone())).launch.unwrap_err();
        let fields = Vec::from_iter(faults.into_iter().map(|it| it.field));
        assert_eq!(fields, [format!("{ROOT}.{field}")], "{more}");
    }
    assert!(Aws.parse(&spec(json!({"tags": tags(47)}))).launch.is_ok());
}

#[test]
fn admission_refuses_what_openshift_does_and_warns_of_what_ec2_would() {
    let review = |more: &Value| {
        let named = json!({
            "subnet": {"id": "subnet-1"}, "iamInstanceProfile": {"id": "p"},
            "userDataSecret": {"name": "u"}, "credentialsSecret": {"name": "c"},
        });
        let mut whole = spec(named);
        whole
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        let review = Aws.admission_rules(&whole);
        [review.faults, review.warnings].map(|all| {
            String::from_iter(
                all.iter()
                    .map(|it| it.field.replace(&format!("{ROOT}."), "")),
            )
        })
    };
    let disk = |ebs| json!({"blockDevices": [{"ebs": ebs}]});
    for (more, fault, warning) in [
        (json!({}), "", ""),
        (json!({"marketType": "spot"}), "marketType", ""),
        (
            json!({"placement": {"tenancy": "Dedicated"}}),
            "placement.tenancy",
            "",
        ),
        (
            json!({"capacityReservationId": "cr-ZZZZZZZZZZZZZZZZZ"}),
            "capacityReservationId",
            "",
        ),
        (
            json!({"placement": {"host": {"dedicatedHost": {"id": "h-12"}}}}),
            "placement.host.dedicatedHost.id",
            "",
        ),
        (json!({"ami": {"id": "rhcos"}}), "", "ami.id"),
        (
            json!({"subnet": {"filters": [{"name": "Name"}]}}),
            "",
            "subnet.filters[0].name",
        ),
        (
            json!({"securityGroups": [{"arn": "a"}]}),
            "",
            "securityGroups[0].arn",
        ),
        (
            json!({"iamInstanceProfile": {"id": "arn:aws:iam::1:p"}}),
            "",
            "iamInstanceProfile.id",
        ),
        (json!({"spotMarketOptions": null}), "", "spotMarketOptions"),
        (
            disk(json!({"volumeType": "ssd"})),
            "",
            "blockDevices[0].ebs.volumeType",
        ),
        (
            disk(json!({"volumeType": "io1", "iops": 0})),
            "",
            "blockDevices[0].ebs.iops",
        ),
    ] {
        assert_eq!(review(&more), [fault, warning], "{more}");
    }
}

#[test]
fn defaults_are_those_of_openshifts_webhook() {
    let (bare, platform) = (
        json!({"Placement": {"availabilityZone": "eu-west-1a"}}),
        json!({"aws": {"region": "us-east-2"}}),
    );
    let mut filled = Aws.defaults(&bare, "c", &platform);
    assert!(
        filled
            .remove("instanceType")
            .unwrap()
            .as_str()
            .unwrap()
            .ends_with(".large")
    );
    let wanted = json!({
        "Placement": {"availabilityZone": "eu-west-1a", "region": "us-east-2"},
        "credentialsSecret": {"name": "aws-cloud-credentials"},
        "userDataSecret": {"name": "worker-user-data"},
    });
    assert_eq!(Value::from(filled), wanted);
    assert_eq!(
        Aws.defaults(&bare, "c", &Value::Null)["Placement"]["region"],
        "eu-west-1"
    );
    let whole = with(wanted, json!({"instanceType": "c5.large"}));
    assert!(Aws.defaults(&whole, "c", &platform).is_empty());
}

#[test]
fn a_provider_id_gives_its_region_whatever_the_kind_of_zone() {
    for (zone, region) in [
        ("us-east-1a", "us-east-1"),
        ("us-east-1", "us-east-1"),
        ("us-gov-west-1b", "us-gov-west-1"),
        ("us-west-2-lax-1a", "us-west-2"),
        ("us-east-1-wl1-bos-wlz-1", "us-east-1"),
        ("eusc-de-east-1a", "eusc-de-east-1"),
    ] {
        let (place, id) = parse_provider_id(&format!("aws:///{zone}/i-0abc")).unwrap();
        assert_eq!((&*place.location, &*id), (region, "i-0abc"));
    }
    for id in [
        "aws:///i-0abc",
        "aws:///us-east-1a/",
        "aws:///us-east-1a/i-*",
        "aws:///a.b-c-1/i-1",
    ] {
        assert_eq!(parse_provider_id(id), None, "{id}");
    }
}
