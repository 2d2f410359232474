//! The four containers of `machine-api-controllers`, each a process of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use drover::sim::fleet::Cloud;
use drover::sim::port::Port;
use toml::toml;

use super::*;
use crate::health_check::{add_check, silence};
use crate::machine_set::add_set;
use crate::support::{Objects, Setup, phase, provider_spec, says, verdict};

const COMMON: &str =
    "--logtostderr=true --v=3 --leader-elect=true --leader-elect-lease-duration=120s";
/// With what the latest operator adds for each.
const CONTAINERS: [(&str, &str); 4] = [
    (
        "machine-controller-manager",
        "--feature-gates=MachineAPIMigration=false --max-concurrent-reconciles=10",
    ),
    (
        "machineset-controller",
        "--feature-gates=MachineAPIMigration=false --tls-min-version=VersionTLS12 \
         --tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    ),
    ("nodelink-controller", ""),
    ("machine-healthcheck", ""),
];

/// If the test fails, dropping it prints every container's log.
struct Pod(Vec<(Process, Port)>);

impl Pod {
    /// The operator's ports are fixed and on every interface, so only they are changed.
    fn start(world: &World, account: &Account) -> Self {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let scratch = &account.scratch;
        scratch.write("tls.crt", made.cert.pem()).unwrap();
        scratch
            .write("tls.key", made.signing_key.serialize_pem())
            .unwrap();
        let start = |(program, own): (&str, &str)| {
            let port = Port::reserve().unwrap();
            let line = format!(
                "{COMMON} --namespace={0} {own} --leader-elect-resource-namespace={0} --health-addr={1} \
                 --metrics-bind-address=0 --webhook-port=0 --webhook-cert-dir={2}",
                world.namespace,
                port.address(),
                scratch.path("").display()
            );
            (account.start(world, program, &line, &[]), port)
        };
        Self(CONTAINERS.map(start).into())
    }

    async fn passes_its_probes(&mut self) {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let http = http.build().unwrap();
        for (process, port) in &mut self.0 {
            for path in ["healthz", "readyz"] {
                let url = format!("http://{}/{path}", port.address());
                let ask = async || {
                    process.check_running().unwrap();
                    http.get(&url).send().await.ok()?.error_for_status().ok()
                };
                eventually(&format!("{url} answers"), ask).await;
            }
        }
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        for (process, _) in self.0.iter().filter(|_| std::thread::panicking()) {
            eprintln!("--- a container's log ---\n{}", process.log());
        }
    }
}

fn settings(world: &World, hold: &[&str]) -> Value {
    let hold = hold.to_vec();
    let mut settings = toml! { hold = hold leader_election.retry_period = "500ms" };
    for key in ["clouds", "timeouts", "drain", "refresh_period"] {
        settings.insert(key.into(), world.config[key].clone());
    }
    (world.scenario).secret("drover-settings", "drover.toml", &settings.to_string())
}

async fn with_condition(world: &World, kind: &str, count: usize) {
    eventually(&format!("{count} Machines are {kind}"), async || {
        let machines = world.machines().list().await.unwrap();
        let found = machines.iter().filter(|it| verdict(it, kind).0 == "True");
        (found.count() == count).then_some(())
    })
    .await;
}

#[tokio::test]
async fn four_processes_do_a_job_each_with_the_operators_role() {
    let setup = Setup {
        cloud: Cloud::Gcp,
        pods_per_node: 1,
        ..Setup::default().real()
    };
    let world = World::prepare(setup).await;
    let account = Account::grant(&world, CONTROLLERS, IN_NAMESPACE, IN_CLUSTER).await;
    let kubelet = Account::grant(&world, "kubelet", &[], OF_KUBELET).await;
    let writes = || {
        Vec::from_iter(
            account
                .requests(&world)
                .into_iter()
                .filter(|it| it.is_write()),
        )
    };
    world.create(&settings(&world, &["all"])).await;
    add_set(&world, "spot", 3, |set| {
        provider_spec(set)["preemptible"] = json!(true);
        provider_spec(set)["onHostMaintenance"] = json!("Terminate");
    })
    .await;
    add_termination_check(&world).await;
    let mut pod = Pod::start(&world, &account);
    pod.passes_its_probes().await;
    assert_eq!(writes().len(), 0, "it is held");

    let secrets = world.core("Secret");
    secrets
        .patch("drover-settings", &settings(&world, &[]))
        .await
        .unwrap();
    let first = spot_fleet(&world, 3, &[]).await;
    let leases = Objects::new(
        &world.client,
        "coordination.k8s.io/v1",
        "Lease",
        Some(&world.namespace),
    );
    let leases = leases.list().await.unwrap();
    let holders = BTreeSet::from_iter(leases.iter().map(|it| text(it, "/spec/holderIdentity")));
    assert_eq!((leases.len(), holders.len()), (4, 4));
    assert!(
        leases
            .iter()
            .all(|it| it["spec"]["leaseDurationSeconds"] == 120)
    );

    // The whole pool is reclaimed at once, which is past what the brake allows of losses.
    let mut handlers = Vec::new();
    for node in &first {
        let metadata = world.gce().metadata_server(&world.vm(node).id).unwrap();
        handlers.push((
            kubelet.handler(&world, node, &metadata.endpoint(), 1).await,
            metadata,
        ));
    }
    assert!(!kubelet.requests(&world).iter().any(|it| it.is_write()));
    first
        .iter()
        .for_each(|it| assert!(world.cloud().interrupt(&world.vm(it).id)));
    let second = spot_fleet(&world, 3, &first).await;
    let evicted = writes()
        .into_iter()
        .filter(|it| it.subresource == "eviction" && it.code < 300);
    assert_eq!(BTreeSet::from_iter(evicted.map(|it| it.name)).len(), 3);
    handlers
        .iter_mut()
        .for_each(|it| it.0.check_running().unwrap());

    // The provider and the health checks each say why a Machine waits, and nobody unsays it.
    world.kubelets.allow_joining(false);
    let no_secret = |it: &mut Value| provider_spec(it)["userDataSecret"]["name"] = json!("missing");
    world.add_edited_machine("stuck", no_secret).await;
    add_check(&world, |_| {}).await;
    silence(&world, &second).await;
    with_condition(&world, "RemediationBlocked", 2).await;
    let to_machines = || {
        writes()
            .iter()
            .filter(|it| it.resource == "machines")
            .count()
    };
    eventually("the writes end", async || {
        let before = to_machines();
        tokio::time::sleep(Duration::from_millis(1500)).await;
        (world.cloud().ever_made() == 7 && to_machines() == before).then_some(())
    })
    .await;
    with_condition(&world, "RemediationBlocked", 2).await;
    let stuck = world.machine(&world.name("stuck")).await;
    assert_eq!(verdict(&stuck, "Blocked").0, "True");

    // Two lost VMs would be within the allowance, had the health checks not used some of it.
    let lost = [world.add_machine("a").await, world.add_machine("b").await];
    for name in &lost {
        let has_vm = async || (phase(&world.machine(name).await) == "Provisioned").then_some(());
        eventually("it has a VM", has_vm).await;
    }
    for name in &lost {
        assert!(world.cloud().remove(&world.vm(name).id));
    }
    eventually("the provider's brake holds one", async || {
        let both = [world.machine(&lost[0]).await, world.machine(&lost[1]).await];
        both.into_iter().find(|it| says(it, "the fleet brake"))
    })
    .await;

    let mut refused = account.requests(&world);
    refused.retain(|it| it.code == 403);
    assert!(refused.is_empty(), "{refused:?}");
}
