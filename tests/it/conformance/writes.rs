//! Creates, updates and patches.

use drover::sim::envtest::ADMIN;
use serde_json::{Value, json};

use super::server::*;
use crate::support::{name, text};

#[tokio::test]
async fn a_create_fills_in_metadata_and_defaults_and_drops_the_status() {
    on_both(async |api| {
        let sent = json!({
            "metadata": { "uid": "mine", "generation": 7, "labels": {}, "deletionTimestamp": "2030-01-01T00:00:00Z" },
            "spec": { "disks": [{}, { "size": 5 }] },
            "status": { "phase": "Running" },
        });
        let made = api.create(WIDGETS, with(widget("a"), sent)).await;
        let spec = json!({ "size": "s", "replicas": 1, "disks": [{ "size": 10 }, { "size": 5 }] });
        assert_eq!((&made["spec"], &made["status"]), (&spec, &Value::Null));
        assert_eq!(made["metadata"]["generation"], 1);
        assert_eq!(text(&made, "/metadata/uid").len(), 36);
        assert_eq!(api.get(&format!("{WIDGETS}/a")).await.is(200), made);

        let generated = with(widget(""), metadata(json!({ "generateName": "set-" })));
        let generated = api.probe(ADMIN, "POST", WIDGETS, generated).await.is(201);
        assert_eq!(name(&generated).strip_prefix("set-").map(str::len), Some(5));
    })
    .await;
}

#[tokio::test]
async fn a_field_that_the_schema_lacks_is_pruned_unless_its_parent_keeps_any() {
    on_both(async |api| {
        let spec = |extra: Value| {
            let (disk, port) = (json!({ "size": 5 }), json!({ "number": 80 }));
            let (disk, port) = (with(disk, extra.clone()), with(port, extra));
            json!({ "size": "s", "replicas": 1, "any": { "a": 1 }, "disks": [disk], "ports": { "web": port } })
        };
        let sent = json!({ "unknown": 1, "spec": spec(json!({ "unknown": 1 })) });
        let made = api.create(WIDGETS, with(widget("a"), sent.clone())).await;
        assert_eq!((made.get("unknown"), &made["spec"]), (None, &spec(json!({}))));

        let again = api.ask("MERGE", &format!("{WIDGETS}/a"), sent).await;
        assert_eq!(again.is(200), made, "a write of pruned fields is no change");
    })
    .await;
}

#[tokio::test]
async fn a_create_is_refused_for_a_bad_name_namespace_or_version() {
    on_both(async |api| {
        api.create(WIDGETS, widget("a")).await;
        let again = api.ask("POST", WIDGETS, widget("a")).await;
        let message = r#"widgets.conformance.drover.io "a" already exists"#;
        assert_eq!(again.refusal(409, "AlreadyExists"), message);
        for (fields, code, reason) in [
            (json!({ "name": null }), 422, "Invalid"),
            (json!({ "namespace": "default" }), 400, "BadRequest"),
            (json!({ "resourceVersion": "5" }), 500, ""),
        ] {
            let object = with(widget("b"), metadata(fields));
            api.ask("POST", WIDGETS, object).await.refusal(code, reason);
        }
        let nowhere = api
            .ask("POST", "/api/v1/namespaces/none/configmaps", named("a"))
            .await;
        assert_eq!(
            nowhere.refusal(404, "NotFound"),
            r#"namespaces "none" not found"#
        );
        api.ask("POST", "/api/v1/events", named("a")).await.is(405);
        api.ask("POST", MAPS, json!(["a"]))
            .await
            .refusal(400, "BadRequest");
    })
    .await;
}

#[tokio::test]
async fn only_a_change_moves_the_version_and_only_the_spec_moves_the_generation() {
    on_both(async |api| {
        let (path, status) = (format!("{WIDGETS}/a"), format!("{WIDGETS}/a/status"));
        let mut last = api.create(WIDGETS, widget("a")).await;
        for (path, patch, is_change, generation) in [
            (
                &path,
                json!({ "spec": { "size": "s", "replicas": null } }),
                false,
                1,
            ),
            (
                &path,
                metadata(json!({ "finalizers": [], "generation": 9 })),
                false,
                1,
            ),
            (&path, metadata(json!({ "labels": { "a": "b" } })), true, 1),
            (&path, metadata(json!({ "labels": { "a": null } })), true, 1),
            (&path, json!({ "spec": { "size": "m" } }), true, 2),
            (&path, json!({ "status": { "phase": "Up" } }), false, 2),
            (
                &status,
                json!({ "status": { "phase": "Up", "list": [{ "a": 1, "b": null }] } }),
                true,
                2,
            ),
            (
                &status,
                json!({ "status": { "phase": "Up" }, "spec": { "size": "l" } }),
                false,
                2,
            ),
            (
                &status,
                json!({ "metadata": { "labels": { "a": "b" } }, "status": { "phase": "Down" } }),
                true,
                2,
            ),
            (&status, json!({ "status": null }), true, 2),
        ] {
            let new = api.merge(path, patch.clone()).await;
            assert_eq!(version(&new) != version(&last), is_change, "{patch}");
            assert_eq!(new["metadata"]["generation"], generation, "{patch}");
            last = new;
        }
        assert_eq!(last["metadata"]["labels"], Value::Null);
        assert_eq!(api.ask("PUT", &path, last.clone()).await.is(200), last);
    })
    .await;
}

#[tokio::test]
async fn a_write_to_an_older_version_or_another_uid_is_refused() {
    on_both(async |api| {
        let (path, status) = (format!("{WIDGETS}/a"), format!("{WIDGETS}/a/status"));
        let old = api.create(WIDGETS, widget("a")).await;
        let stale = metadata(json!({ "resourceVersion": version(&old) }));
        let new = api
            .merge(
                &path,
                with(stale.clone(), json!({ "spec": { "size": "m" } })),
            )
            .await;
        for path in [&path, &status] {
            api.ask("MERGE", path, stale.clone())
                .await
                .refusal(409, "Conflict");
            api.ask("PUT", path, old.clone())
                .await
                .refusal(409, "Conflict");
        }
        let other = metadata(json!({ "uid": "another" }));
        api.ask("MERGE", &path, other.clone())
            .await
            .refusal(422, "Invalid");
        api.ask("MERGE", &status, other.clone()).await.is(200);
        api.ask("PUT", &path, with(new, other))
            .await
            .refusal(409, "Conflict");
        api.ask("PUT", &path, widget("a"))
            .await
            .refusal(422, "Invalid");
        api.ask("PUT", &path, widget("b"))
            .await
            .refusal(400, "BadRequest");
        api.ask("STRATEGIC", &path, json!({})).await.is(415);

        api.delete(&path).await.is(200);
        let gone = api
            .ask("MERGE", &path, stale)
            .await
            .refusal(404, "NotFound");
        assert_eq!(gone, r#"widgets.conformance.drover.io "a" not found"#);
        api.ask("PUT", &path, old).await.refusal(404, "NotFound");
    })
    .await;
}

#[tokio::test]
async fn a_lease_has_one_winner_and_is_created_by_an_update() {
    on_both(async |api| {
        let path = format!("{LEASES}/a");
        let holder = |who: &str| json!({ "spec": { "holderIdentity": who, "renewTime": "2030-01-01T00:00:00.000001Z" } });
        let seen = api.create(LEASES, named("a")).await;
        let won = api.ask("PUT", &path, with(seen.clone(), holder("one"))).await.is(200);
        let second = api.ask("PUT", &path, with(seen, holder("two"))).await;
        second.refusal(409, "Conflict");
        api.ask("PUT", &path, named("a")).await.refusal(422, "Invalid");
        assert_eq!(api.get(&path).await.is(200)["spec"], holder("one")["spec"]);

        api.delete(&path).await.is(200);
        api.ask("PUT", &path, won.clone()).await.refusal(409, "Conflict");
        api.ask("PUT", &path, with(won, metadata(json!({ "uid": null })))).await.is(201);

        let path = format!("{LEASES}/b?fieldManager=kubelet&force=true");
        let lease = with(named("b"), json!({ "apiVersion": "coordination.k8s.io/v1", "kind": "Lease" }));
        api.ask("APPLY", &path, with(lease.clone(), holder("one"))).await.is(201);
        let applied = api.ask("APPLY", &path, with(lease, holder("two"))).await.is(200);
        assert_eq!(applied["spec"]["holderIdentity"], "two");
    })
    .await;
}

#[tokio::test]
async fn the_scale_subresource_writes_only_the_replicas() {
    on_both(async |api| {
        let (path, scale) = (format!("{WIDGETS}/a"), format!("{WIDGETS}/a/scale"));
        api.create(WIDGETS, widget("a")).await;
        let status = json!({ "replicas": 2, "selector": "a=b" });
        api.merge(&format!("{path}/status"), json!({ "status": status }))
            .await;
        let seen = api.get(&scale).await.is(200);
        assert_eq!(
            (&seen["spec"]["replicas"], &seen["status"]),
            (&json!(1), &status)
        );
        api.ask(
            "PUT",
            &scale,
            with(seen.clone(), json!({ "spec": { "replicas": 3 } })),
        )
        .await
        .is(200);
        api.ask("PUT", &scale, seen).await.refusal(409, "Conflict");
        api.merge(&scale, json!({ "spec": { "replicas": 0 } }))
            .await;
        let scaled = api.get(&path).await.is(200);
        assert_eq!(scaled["spec"], json!({ "size": "s", "replicas": 0 }));
        assert_eq!(scaled["metadata"]["generation"], 3);
    })
    .await;
}

#[tokio::test]
async fn a_node_keeps_its_first_status_and_merges_conditions_by_type() {
    on_both(async |api| {
        let (path, status) = (format!("{NODES}/{{ns}}"), format!("{NODES}/{{ns}}/status"));
        let reports = |kind: &str, status: &str| json!({ "status": { "conditions": [{ "type": kind, "status": status }] } });
        let node = api.create(NODES, with(named("{ns}"), reports("Ready", "True"))).await;
        api.ask("STRATEGIC", &status, reports("Terminating", "True")).await.is(200);
        let both = api.ask("STRATEGIC", &status, reports("Ready", "False")).await.is(200);
        assert_eq!(text(&both, "/status/conditions/0/type"), "Terminating");
        assert_eq!(text(&both, "/status/conditions/1/status"), "False");
        let one = api.merge(&status, with(reports("Ready", "True"), metadata(json!({ "labels": { "a": "b" } })))).await;
        assert_eq!(one["status"]["conditions"], node["status"]["conditions"]);
        assert_eq!(one["metadata"]["labels"]["a"], "b");

        let other = metadata(json!({ "uid": "another" }));
        api.ask("MERGE", &path, other.clone()).await.refusal(422, "Invalid");
        api.ask("STRATEGIC", &status, other).await.refusal(422, "Invalid");
        api.merge(&path, json!({ "spec": { "unschedulable": true } })).await;
        let open = api.merge(&path, json!({ "spec": { "unschedulable": false, "taints": [] } })).await;
        assert_eq!(open["spec"], json!({}));
        api.delete(&path).await.is(200);
    })
    .await;
}

#[tokio::test]
async fn built_in_kinds_get_what_the_server_adds() {
    on_both(async |api| {
        let secrets = "/api/v1/namespaces/{ns}/secrets";
        let data = json!({ "data": { "a": "YQ==", "b": "YQ==" }, "stringData": { "b": "b" } });
        api.create(secrets, with(named("a"), data)).await;
        let secret = api.merge(&format!("{secrets}/a"), json!({ "stringData": { "c.d": "c" } })).await;
        assert_eq!(secret["data"], json!({ "a": "YQ==", "b": "Yg==", "c.d": "Yw==" }));

        let claims = "/api/v1/namespaces/{ns}/persistentvolumeclaims";
        let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
        let claim = api.create(claims, with(named("a"), json!({ "spec": spec }))).await;
        assert_eq!(text(&claim, "/metadata/finalizers/0"), "kubernetes.io/pvc-protection");

        let attachments = "/apis/storage.k8s.io/v1/volumeattachments";
        let spec = json!({ "attacher": "a", "nodeName": "{ns}", "source": { "persistentVolumeName": "a" } });
        api.create(attachments, with(named("{ns}"), json!({ "spec": spec }))).await;
        let deleted = api.delete(&format!("{attachments}/{{ns}}")).await.is(200);
        assert_eq!(deleted["status"]["attached"], false);

        let deployments = "/apis/apps/v1/namespaces/{ns}/deployments";
        let template = json!({ "metadata": { "labels": { "a": "b" } }, "spec": { "containers": [{ "name": "a", "image": "a" }] } });
        let spec = json!({ "selector": { "matchLabels": { "a": "b" } }, "template": template });
        api.create(deployments, with(named("a"), json!({ "spec": spec }))).await;
        let path = format!("{deployments}/a");
        api.merge(&path, json!({ "spec": { "replicas": 0 } })).await;
        let noted = api.merge(&path, metadata(json!({ "annotations": { "a": "b" } }))).await;
        assert_eq!(noted["metadata"]["generation"], 3);
    })
    .await;
}

#[tokio::test]
async fn a_dry_run_stores_nothing() {
    on_both(async |api| {
        let (path, dry) = (format!("{WIDGETS}/a"), format!("{WIDGETS}/a?dryRun=All"));
        api.create(&format!("{WIDGETS}?dryRun=All"), widget("a"))
            .await;
        api.get(&path).await.is(404);
        let made = api.create(WIDGETS, widget("a")).await;
        let patched = api.merge(&dry, json!({ "spec": { "size": "m" } })).await;
        assert_eq!(patched["spec"]["size"], "m");
        api.delete(&dry).await.is(200);
        api.ask("DELETE", &path, json!({ "dryRun": ["All"] }))
            .await
            .is(200);
        assert_eq!(api.get(&path).await.is(200), made);
    })
    .await;
}
