//! Each API's whole life as its ServiceAccount, which must need all that it is granted.

use drover::sim::fleet::{Api, Cloud, Stage};
use drover::sim::kubelet;
use drover::sim::simulator::Fault;
use toml::toml;

use super::monitoring::{feeds_the_alerts_and_the_dashboard, forgets, record, serves};
use super::*;
use crate::support::{Plane, name, says};

#[tokio::test]
async fn openshift() {
    let setup = Setup {
        cloud: Cloud::Gcp,
        pods_per_node: 1,
        // A limit that holds some call back, as its series is absent until then.
        config: toml! { [orphans] period = "1s" [clouds.gcp.rate_limit] per_second = 5 burst = 1 },
        ..Setup::default().real()
    };
    let deployed = Deployed::prepare(setup).await;
    deployed.passes_preflight().await;
    let (world, namespace) = (&deployed.world, &deployed.world.namespace);
    let sets = world.scenario.objects(&world.client, "MachineSet");
    let checks = world.scenario.objects(&world.client, "MachineHealthCheck");
    let set = world.name("set");
    let quota = Fault::code(403, "quotaExceeded");
    world.cloud().script("instances.insert", 1, quota);
    world.start_controller();
    world.create(&world.scenario.machine_set(&set, 1)).await;
    let first = name(&world.all_running(1).await[0]).to_owned();
    let labels = format!(r#"name="{first}",namespace="{namespace}",reason="quota""#);
    serves(world, &format!("mapi_instance_create_failed{{{labels}}} 1")).await;
    let running = r#"mapi_machine_phase_transition_seconds_count{phase="Running"} 1"#;
    serves(world, running).await;

    let mut check = world.scenario.health_check(&set).unwrap();
    let rule = json!({"type": "Ready", "status": "Unknown", "timeout": "1s"});
    check["spec"]["unhealthyConditions"] = json!([rule]);
    check["spec"]["maxUnhealthy"] = json!(0);
    world.create(&check).await;
    let of_check = |series: &str, value: u8| {
        format!(
            r#"mapi_machinehealthcheck_{series}{{name="{set}",namespace="{namespace}"}} {value}"#
        )
    };
    serves(world, &of_check("short_circuit", 0)).await;
    let probe = async || world.core("Pod").list().await.unwrap().pop();
    world.until("its pod runs", probe).await;
    world.kubelets.fail(&first).await.unwrap();
    serves(world, &of_check("short_circuit", 1)).await;
    let scrape = serves(world, &of_check("nodes_covered", 1)).await;
    record("openshift", &scrape);
    feeds_the_alerts_and_the_dashboard(&scrape);

    let allow = json!({"spec": {"maxUnhealthy": 1}});
    checks.patch(&set, &allow).await.unwrap();
    serves(world, &of_check("remediation_success_total", 1)).await;
    // So that its pod can leave. The Node may be gone by now.
    let _ = world.kubelets.recover(&first).await;
    world.gone(&first).await;
    forgets(world, &first).await;
    world.all_running(1).await;
    checks.delete(&set).await.unwrap();
    let none = json!({"spec": {"replicas": 0}});
    sets.patch(&set, &none).await.unwrap();
    world.all_running(0).await;
    world.event(&first, "MachineDeleted").await;
    sets.delete(&set).await.unwrap();
    forgets(world, &set).await;
    assert_eq!(world.cloud().vm_count(), 0);

    stop(world).await;
    let jobs = [
        Job::of_openshift(Default::default()),
        vec![Job::LeaderElection],
    ]
    .concat();
    // The first needs OpenShift's admission plugin, and the second a kind that is not served here.
    let excused = ["update machinesets/finalizers", "watch infrastructures"];
    let used = deployed
        .account
        .has_used(world.plane(), &jobs, |need| excused.contains(&need));
    used.await;
}

#[tokio::test]
async fn cluster_api() {
    let setup = Setup {
        api: Api::ClusterApi,
        cloud: Cloud::Gcp,
        // The overlay watches every namespace.
        plane: Plane::Own,
        ..Setup::default()
    };
    let deployed = Deployed::prepare(setup).await;
    deployed.passes_preflight().await;
    let world = &deployed.world;
    world.start_controller();
    let owner = world.scenario.owner(&world.name("a")).unwrap();
    world.create(&owner).await;
    let machine = world.add_running_machine("a").await;
    record("cluster-api", &world.scrape().await);
    let probe = async || world.events(&machine).await.pop();
    world.until("it has an Event", probe).await;
    world.remove(&machine).await;
    assert_eq!(world.cloud().vm_count(), 0);

    stop(world).await;
    let jobs = [Job::ClusterApi, Job::LeaderElection];
    let used = deployed.account.has_used(world.plane(), &jobs, |_| false);
    used.await;
}

#[tokio::test]
async fn gardener() {
    let config = toml! {
        [gardener]
        health_timeout = "1s"
        max_evict_retries = 1
        evict_retry_period = "100ms"
        orphans = { delete = true, period = "1s", min_age = "1s" }
    };
    let setup = Setup {
        config,
        target: Target::Apart,
        ..Setup::gardener(Cloud::Alibaba).real()
    };
    let deployed = Deployed::prepare(setup).await;
    let (world, namespace) = (&deployed.world, &deployed.world.namespace);
    let orphan = fleet::gardener::vm(&world.scenario, "orphan");
    world.cloud().plant(orphan);
    let machine = add_machine_whose_token_expires(world).await;
    let node = world.vm(&machine).host_name;
    let labels = format!(r#"name="{machine}",namespace="{namespace}""#);
    let phase = |code: i8| format!("mcm_machine_current_status_phase{{{labels}}} {code}");
    serves(world, &phase(1)).await;
    let ready = format!(r#"mcm_machine_status_condition{{{labels},condition="Ready"}} 1"#);
    let scrape = serves(world, &ready).await;
    let info = scrape.series("mcm_machine_info").next().unwrap();
    assert_eq!(info.label("node_name"), node);
    let created = jiff::Timestamp::from_second(info.label("createdAt").parse().unwrap());
    let stored = &world.machine(&machine).await["metadata"]["creationTimestamp"];
    assert_eq!(*stored, created.unwrap().to_string());
    assert_eq!(scrape.sum("mcm_machine_items_total"), Some(1.0));
    assert!(scrape.sum("mcm_machine_join_duration_seconds").is_some());
    assert!(scrape.sum("mcm_cloud_api_requests_total") > Some(1.0));
    record("gardener", &scrape);

    add_guarded_pod_with_a_volume(world, &node).await;
    world.nodes().delete(&node).await.unwrap();
    let waits = |machine: &Value| says(machine, "to detach");
    world
        .until_machine(&machine, "waits for the volume", waits)
        .await;
    serves(world, &phase(-4)).await;
    let force = json!({"metadata": {"labels": {"force-deletion": "True"}}});
    world.machines().patch(&machine, &force).await.unwrap();
    world.gone(&machine).await;
    forgets(world, &machine).await;

    let sick = world.add_running_machine("sick").await;
    world
        .kubelets
        .fail(&world.vm(&sick).host_name)
        .await
        .unwrap();
    world.reaches(&sick, Stage::Failed).await;
    world.remove(&sick).await;
    let is_empty = || world.cloud().vm_count() == 0;
    world.until_true("the orphan has gone too", is_empty).await;

    stop(world).await;
    let jobs = [
        Job::GardenerControl,
        Job::GardenerBeside,
        Job::LeaderElection,
    ];
    // The legacy classes are not served here.
    let is_legacy =
        |need: &str| need.ends_with("machineclasses") && !need.ends_with(" machineclasses");
    // Nor need the brake keep a ledger.
    let ledger = ["get secrets", "create secrets", "update secrets"];
    deployed
        .account
        .has_used(world.plane(), &jobs, |need| {
            is_legacy(need) || ledger.contains(&need)
        })
        .await;
    let target = deployed.in_target.as_ref().zip(world.target_plane());
    let (account, plane) = target.unwrap();
    account
        .has_used(plane, &[Job::GardenerTarget], |_| false)
        .await;
}

/// Starts the controller twice, so that the second finds a bootstrap token that it must extend.
async fn add_machine_whose_token_expires(world: &World) -> String {
    let no_stock = Fault::code(403, "OperationDenied.NoStock");
    world.cloud().script("RunInstances", usize::MAX, no_stock);
    world.start_controller();
    let machine = world.add_machine("a").await;
    let refused = async || {
        let failed = world
            .scrape()
            .await
            .sum("mcm_cloud_api_requests_failed_total");
        (failed > Some(0.0) && world.cloud().count("RunInstances") > 0).then_some(())
    };
    world.until("a create is refused", refused).await;
    stop(world).await;
    let tokens = Objects::new(&world.target, "v1", "Secret", Some("kube-system"));
    let expired = json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}});
    let token = tokens.list().await.unwrap().remove(0);
    tokens.patch(name(&token), &expired).await.unwrap();
    world.cloud().clear_faults();
    world.start_controller();
    world.reaches(&machine, Stage::Running).await;
    machine
}

async fn add_guarded_pod_with_a_volume(world: &World, node: &str) {
    let metadata = json!({"name": "data", "namespace": world.namespace});
    let size = json!({"requests": {"storage": "1Gi"}});
    let claim = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata,
        "spec": {"volumeName": "data", "accessModes": ["ReadWriteOnce"], "resources": size},
    });
    set_status(world, claim, json!({"phase": "Bound"})).await;
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": {"name": "data"},
        "spec": {"attacher": "example.com", "nodeName": node, "source": {"persistentVolumeName": "data"}},
    });
    set_status(world, attachment, json!({"attached": true})).await;
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata,
        "spec": {"minAvailable": 1, "selector": {}},
    });
    let one_of_two = json!({"observedGeneration": 1, "disruptionsAllowed": 0, "desiredHealthy": 1, "currentHealthy": 1, "expectedPods": 2});
    set_status(world, budget, one_of_two).await;
    let mut pod = kubelet::pod(&world.namespace, "data", node);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    kubelet::run_pod(&world.target, &pod).await.unwrap();
}

#[tokio::test]
async fn a_missing_permission_is_named_once_and_stops_nothing_else() {
    let deployed = Deployed::prepare(Setup::default().real()).await;
    let (world, rbac) = (&deployed.world, "rbac.authorization.k8s.io/v1");
    let roles = Objects::new(&world.client, rbac, "Role", Some(&world.namespace));
    let mut role = roles.get("drover").await.unwrap().unwrap();
    let rules = role["rules"].as_array_mut().unwrap();
    rules.retain(|rule| rule["resources"] != json!(["events"]));
    roles
        .patch("drover", &json!({"rules": rules}))
        .await
        .unwrap();
    world.start_controller();
    let names = world.add_machines(2).await;
    world.all_running(2).await;
    for name in names {
        world.remove(&name).await;
    }
    let user = format!("system:serviceaccount:{}:drover", world.namespace);
    let refusals = || {
        let requests = world.plane().requests(&user).unwrap();
        requests.iter().filter(|each| each.code == 403).count()
    };
    world
        .until_true("several Events are refused", || refusals() >= 2)
        .await;
    stop(world).await;
    let complaint = r#"cannot create resource \"events\""#;
    assert_eq!(world.controller().log().matches(complaint).count(), 1);
}
