//! Which security groups a name stands for.

use itertools::Itertools;

use super::*;
use crate::model::LaunchSpec;
use crate::providers::openstack::spec::{self, Filter, Image, Port, Spec};

/// The IDs that a port gets, where groups of its group's name have these IDs and projects.
async fn resolved(groups: Pairs<'static>, has_exact_groups: bool) -> CloudResult<String> {
    let cloud = Script::new();
    cloud.answer(move |url| {
        let mut reply = token();
        let mut glance = reply["token"]["catalog"][1].clone();
        glance["type"] = json!("image");
        reply["token"]["catalog"][2] = glance;
        if url.path().ends_with("/tokens") {
            return Some((201, reply));
        }
        let project = url.query_pairs().find(|it| it.0 == "project_id");
        let seen = groups.iter().filter(|it| project.as_ref().is_none_or(|own| own.1 == it.1));
        let seen = seen.map(|it| json!({"id": it.0})).collect_vec();
        let one = json!([{"id": "x", "name": "x"}]);
        let reply = json!({"id": "x", "flavors": one, "networks": one, "extensions": [], "security_groups": seen});
        Some((200, reply))
    });
    let port = Port {
        network: spec::Network {
            filter: Filter::by_id("x"),
            has_pods: false,
        },
        groups: Some(vec![Filter::new([("name", "nodes")])]),
        has_exact_groups,
        ..Port::default()
    };
    let spec = LaunchSpec::new(Spec {
        flavor: "x".into(),
        image: Image {
            id: "x".into(),
            ..Image::default()
        },
        ports: vec![port],
        ..Spec::default()
    });
    let Reply::Resolved(spec) = call(&cloud.driver(), Call::Resolve(spec.into())).await? else {
        panic!("not resolved");
    };
    let groups = &spec.get::<Spec>().unwrap().ports[0].groups;
    Ok(groups.iter().flatten().map(Filter::id).join(" "))
}

#[tokio::test]
async fn a_classs_group_is_the_projects_own_or_else_the_one_that_is_shared() {
    let both = resolved(&[("shared", "p2"), ("own", "p1")], true).await;
    assert_eq!(both.unwrap(), "own");
    assert_eq!(resolved(&[("shared", "p2")], true).await.unwrap(), "shared");
    assert_eq!(resolved(&[], true).await.unwrap_err().code, "NotFound");
}

#[tokio::test]
async fn a_classs_group_name_that_fits_several_is_refused() {
    for groups in [&[("a", "p1"), ("b", "p1")], &[("a", "p2"), ("b", "p3")]] {
        let shown = resolved(groups, true).await.unwrap_err().to_string();
        assert!(
            shown.contains("2 of security group name=\"nodes\"; put the ID"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn a_provider_specs_filter_takes_all_the_projects_matches() {
    let found = resolved(&[("a", "p1"), ("b", "p1"), ("c", "p2")], false).await;
    assert_eq!(found.unwrap(), "a b");
}
