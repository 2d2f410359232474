//! RBAC and access reviews.

use serde_json::{Value, json};

use super::server::*;

fn rules() -> Vec<Value> {
    vec![
        json!({ "apiGroups": ["conformance.drover.io"], "resources": ["widgets"], "verbs": ["get", "patch"] }),
        json!({ "apiGroups": ["*"], "resources": ["*/scale"], "verbs": ["*"] }),
        json!({ "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "resourceNames": ["a"], "verbs": ["*"] }),
    ]
}

#[tokio::test]
async fn a_refusal_names_the_user_verb_resource_and_scope() {
    on_both(async |api| {
        let user = api.user_with(rules()).await;
        api.create(WIDGETS, widget("a")).await;
        for (method, path, code) in [
            ("GET", format!("{WIDGETS}/a"), 200),
            ("GET", format!("{WIDGETS}/a/scale"), 200),
            ("DELETE", format!("{WIDGETS}/a"), 403),
            ("GET", format!("{LEASES}/a"), 404),
            ("GET", format!("{LEASES}/b"), 403),
            ("GET", format!("{LEASES}?fieldSelector=metadata.name%3Da"), 200),
            ("GET", LEASES.into(), 403),
            ("POST", LEASES.into(), 403),
            ("GET", "/apis/none.drover.io/v1/things".into(), 403),
        ] {
            api.ask_as(&user, method, &path, Value::Null).await.is(code);
        }
        api.probe(&user, "GET", "/apis/conformance.drover.io/v1", Value::Null).await.is(200);

        let status = api.ask_as(&user, "MERGE", &format!("{WIDGETS}/a/status"), json!({})).await;
        let (group, namespace) = ("conformance.drover.io", &api.namespace);
        assert_eq!(
            status.refusal(403, "Forbidden"),
            format!(r#"widgets.{group} "a" is forbidden: User "{user}" cannot patch resource "widgets/status" in API group "{group}" in the namespace "{namespace}""#)
        );
        let watch = api.ask_as(&user, "GET", &format!("{NODES}?watch=true"), Value::Null).await;
        assert_eq!(
            watch.refusal(403, "Forbidden"),
            format!(r#"nodes is forbidden: User "{user}" cannot watch resource "nodes" in API group "" at the cluster scope"#)
        );
    })
    .await;
}

#[tokio::test]
async fn a_review_says_what_a_request_would_find() {
    on_both(async |api| {
        let user = api.user_with(rules()).await;
        let get = json!({ "verb": "get", "group": "conformance.drover.io", "resource": "widgets", "namespace": "{ns}" });
        let lease = json!({ "group": "coordination.k8s.io", "resource": "leases" });
        for (but, is_allowed) in [
            (json!({}), true),
            (json!({ "verb": "list" }), false),
            (json!({ "group": "" }), false),
            (json!({ "subresource": "status" }), false),
            (lease.clone(), false),
            (with(lease, json!({ "name": "a" })), true),
        ] {
            let review = json!({ "spec": { "resourceAttributes": with(get.clone(), but) } });
            let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
            let answer = api.ask_as(&user, "POST", path, review).await.is(201);
            assert_eq!(answer["status"]["allowed"], is_allowed, "{answer}");
        }
    })
    .await;
}
