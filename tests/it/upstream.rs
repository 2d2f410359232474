//! Upstream's sample manifests in `drover sandbox`, from apply to VMs and back to nothing. Only
//! names, IDs and placeholders are changed, except where a test says that a sample is broken.

#![cfg(target_os = "linux")]

use drover::sim::clouds::{alibaba, aws, gcp, openstack};
use drover::sim::fleet::{CLUSTER, CREDENTIALS, USER_DATA};
use kube::Client;
use serde_json::{Value, json};

use crate::sandbox::Run;
use crate::support::{Objects, eventually, name, phase, upstream_file};

type Changes<'a> = &'a [(&'a str, &'a str)];

fn changed(text: String, changes: Changes) -> String {
    changes.iter().fold(text, |text, (old, new)| {
        assert!(text.contains(old), "{old} is not in:\n{text}");
        text.replace(old, new)
    })
}

fn sample(file: &str, changes: Changes) -> String {
    changed(upstream_file(&format!("manifests/{file}.yaml")), changes)
}

/// Applies the samples, waits for `vms` Machines to run, deletes the samples, and waits until
/// nothing is left. Whatever is deleted first, no VM may be.
async fn come_and_go(api: &str, cloud: &str, samples: &[String], vms: usize) {
    let mut run = Run::start(&["--machines", "0", "--api", api, "--cloud", cloud]);
    let (client, namespace) = run.client().await;
    let documents = samples
        .iter()
        .map(|text| serde_saphyr::from_multiple::<Value>(text).unwrap());
    let mut manifests = Vec::from_iter(documents.flatten());
    for manifest in &mut manifests {
        manifest["metadata"]["namespace"] = json!(namespace);
        let objects = Objects::like(&client, manifest);
        objects.create(manifest).await.unwrap();
    }
    let machines = match api {
        "openshift" => ("machine.openshift.io/v1beta1", "Machine"),
        "gardener" => ("machine.sapcloud.io/v1alpha1", "Machine"),
        _ => ("infrastructure.cluster.x-k8s.io/v1beta1", "GCPMachine"),
    };
    let machines = Objects::new(&client, machines.0, machines.1, Some(&namespace));
    eventually(&format!("{vms} Machines run"), async || {
        let all = machines.list().await.unwrap();
        assert!(
            !json!(all).to_string().contains("InvalidConfiguration"),
            "{all:#?}"
        );
        let runs = |each: &Value| phase(each) == "Running" || each["status"]["ready"] == true;
        (all.len() == vms && all.iter().all(runs)).then_some(())
    })
    .await;
    run.reports(&format!("{vms} Running; VMs: {vms}")).await;

    for manifest in &manifests {
        let objects = Objects::like(&client, manifest);
        objects.delete(name(manifest)).await.unwrap();
    }
    run.reports("no Machines; VMs: 0").await;
    eventually("no object and no Node is left", async || {
        is_clear(&client, &manifests).await.then_some(())
    })
    .await;
}

async fn is_clear(client: &Client, manifests: &[Value]) -> bool {
    for manifest in manifests {
        let found = Objects::like(client, manifest).get(name(manifest)).await;
        if found.unwrap().is_some() {
            return false;
        }
    }
    let nodes = Objects::new(client, "v1", "Node", None);
    nodes.list().await.unwrap().is_empty()
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn openshift_on_alibaba() {
    let v1 = [
        ("${CLUSTER_NAME}-rg", alibaba::RESOURCE_GROUP_NAME),
        ("${CLUSTER_NAME}-sg-worker", alibaba::SECURITY_GROUP),
        (
            "${CLUSTER_NAME}-vswitch-${CLUSTER_REGION}a",
            alibaba::VSWITCH,
        ),
        ("${CLUSTER_NAME}", CLUSTER),
        ("${CLUSTER_REGION}", alibaba::REGION),
        ("${WORKER_MACHINESET_IMAGE}", alibaba::IMAGE),
        (
            "${OPENSHIFT_WORKLOAD_NODE_INSTANCE_TYPE}",
            alibaba::INSTANCE_TYPE,
        ),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_SIZE}", "120"),
        ("alibabacloud-credentials", CREDENTIALS),
    ];
    let v1alpha1 = [
        ("centos_7_06_64_20G_alibase_20190711.vhd", alibaba::IMAGE),
        ("sg-bp1517hncuo5e64hg4rw", alibaba::SECURITY_GROUP),
        ("vpc-bp1td11g1i90b1fjnm7jw", alibaba::VPC),
        ("vsw-bp1ra53n8ban94mbbgb4w", alibaba::VSWITCH),
        ("alicloud-actuator-user-data-secret", USER_DATA),
    ];
    let secrets = [
        ("alibabacloud-worker-user-data-secret", USER_DATA),
        ("alibabacloud-credentials-secret", CREDENTIALS),
    ];
    let in_order = [
        alibaba::INSTANCE_TYPE,
        alibaba::IMAGE,
        alibaba::REGION,
        alibaba::ZONE,
        alibaba::SECURITY_GROUP,
        alibaba::VPC,
        alibaba::VSWITCH,
        "cloud_essd",
        "40",
        "5",
        "Sample-passw0rd",
    ];
    let v1beta1 = sample("openshift/alibaba-v1beta1-machineset", &secrets);
    let samples = [
        sample("openshift/alibaba-v1-machineset", &v1),
        sample("openshift/alibaba-v1alpha1-machine", &v1alpha1),
        in_order
            .iter()
            .fold(v1beta1, |text, value| text.replacen("FILLIN", value, 1)),
        sample("openshift/machinehealthcheck", &[]),
    ];
    come_and_go("openshift", "alibaba", &samples, 4).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn openshift_on_gcp() {
    let linux = [
        (
            "${MACHINESET_METADATA_LABEL_PREFIX}",
            "machine.openshift.io",
        ),
        ("${CLUSTER_NAME}", CLUSTER),
        ("${WORKER_MACHINESET_IMAGE}", gcp::IMAGE),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_SIZE}", "500"),
        ("${OPENSHIFT_WORKLOAD_NODE_VOLUME_TYPE}", "pd-ssd"),
        (
            "${OPENSHIFT_WORKLOAD_NODE_INSTANCE_TYPE}",
            gcp::MACHINE_TYPE,
        ),
        ("${NETWORK_NAME}", gcp::NETWORK),
        ("${SUBNET_NETWORK_NAME}", gcp::SUBNETWORK),
        ("${GCP_PROJECT}", gcp::PROJECT),
        ("${GCP_REGION}", gcp::REGION),
        (
            "${GCP_SERVICE_ACCOUNT_EMAIL}",
            "sim-project.iam.gserviceaccount.com",
        ),
        ("gcp-cloud-credentials", CREDENTIALS),
    ];
    let windows = [
        ("<infrastructure_id>-network", gcp::NETWORK),
        ("<infrastructure_id>-worker-subnet", gcp::SUBNETWORK),
        ("<infrastructure_id>", CLUSTER),
        ("<windows_server_image>", gcp::IMAGE),
        ("<project_id>", gcp::PROJECT),
        ("<region>", gcp::REGION),
        ("<zone>", gcp::ZONE),
        ("<zone_suffix>", "a"),
        ("gcp-cloud-credentials", CREDENTIALS),
        ("windows-user-data", USER_DATA),
    ];
    let samples = [
        sample("openshift/gcp-machineset", &linux),
        sample("openshift/gcp-windows-machineset", &windows),
        sample("openshift/machinehealthcheck", &[]),
    ];
    come_and_go("openshift", "gcp", &samples, 2).await;
}

const CLASS_SECRET: Changes = &[
    ("test-secret", "class-secret"),
    ("namespace: default", "namespace: shoot--sample"),
];

/// Five Machines: four of the MachineClass `test-mc`, and one of a legacy class.
fn gardener_machines(legacy_kind: &str, legacy_name: &str) -> [String; 3] {
    let of = |kind, name| [("AWSMachineClass", kind), ("test-aws", name)];
    let legacy = sample("gardener-legacy/machine", &of(legacy_kind, legacy_name));
    [
        sample("gardener/gcp-machine", &[]),
        sample("gardener/machinedeployment", &of("MachineClass", "test-mc")),
        changed(legacy, &[("test-machine", "legacy-machine")]),
    ]
}

/// This sample is a Helm template, half of whose providerSpec has lost its indentation.
fn alicloud_class() -> String {
    let values = [
        ("name", "test-mc"),
        ("imageID", alibaba::IMAGE),
        ("instanceType", alibaba::INSTANCE_TYPE),
        ("region", alibaba::REGION),
        ("zoneID", alibaba::ZONE),
        ("securityGroupID", alibaba::SECURITY_GROUP),
        ("vSwitchID", alibaba::VSWITCH),
        ("systemDisk.category", "cloud_essd"),
        ("systemDisk.size", "40"),
        ("dataDisks", "[{name: data, size: 40}]"),
        ("instanceChargeType", "PostPaid"),
        ("internetChargeType", "PayByTraffic"),
        ("internetMaxBandwidthIn", "5"),
        ("spotStrategy", "NoSpot"),
        ("keyPairName", CLUSTER),
        (
            "tags",
            "{kubernetes.io/cluster/sample: '1', kubernetes.io/role/node: '1'}",
        ),
    ];
    let render = |line: &str| match line.split_once("{{") {
        None => line.to_owned(),
        Some((_, action)) if action.starts_with('-') => String::new(),
        Some((before, action)) => {
            let is_it = |(key, _): &&(&str, _)| action.contains(&format!("$machineClass.{key} "));
            let value = values.iter().find(is_it).map_or("shoot--sample", |it| it.1);
            format!("{before}{value}")
        }
    };
    let template = sample("gardener/alicloud-machineclass", &[]);
    let text = Vec::from_iter(template.lines().map(render)).join("\n");
    let (head, rest) = text.split_once("\ndataDisks").unwrap();
    let (astray, secret) = rest.split_once("\nsecretRef").unwrap();
    let (astray, secret) = (
        astray.replace('\n', "\n  "),
        secret.replace("test-mc", "class-secret"),
    );
    format!("{head}\n  dataDisks{astray}\nsecretRef{secret}\n")
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn gardener_on_alibaba() {
    let ids = [
        (
            "coreos_1745_7_0_64_30G_alibase_20180705.vhd",
            alibaba::IMAGE,
        ),
        ("ecs.n1.medium", alibaba::INSTANCE_TYPE),
        ("cn-hangzhou-e", alibaba::ZONE),
        ("sg-1234567890", alibaba::SECURITY_GROUP),
        ("vsw-1234567890", alibaba::VSWITCH),
    ];
    let legacy = sample("gardener-legacy/alicloud-machineclass", &ids);
    let mut samples = vec![alicloud_class(), changed(legacy, CLASS_SECRET)];
    samples.extend(gardener_machines("AlicloudMachineClass", "test-alicloud"));
    come_and_go("gardener", "alibaba", &samples, 5).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn gardener_on_gcp() {
    let class = |file, ids: Changes| {
        let networks = [
            ("network-name", gcp::NETWORK),
            ("sub-net-name", gcp::SUBNETWORK),
        ];
        changed(sample(file, &[ids, &networks].concat()), CLASS_SECRET)
    };
    let legacy = [
        ("image-name-goes-here", gcp::IMAGE),
        ("YOUR_CLUSTER_NAME", CLUSTER),
        ("YOUR_ROLE_NAME", "node"),
        ("namespace: \"default\"", "namespace: default"),
    ];
    let current = [("coreos-stable-1688-5-3-v20180403", gcp::IMAGE)];
    let mut samples = vec![
        class("gardener/gcp-machineclass", &current),
        class("gardener-legacy/gcp-machineclass", &legacy),
    ];
    samples.extend(gardener_machines("GCPMachineClass", "test-gcp"));
    come_and_go("gardener", "gcp", &samples, 5).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn openshift_on_aws() {
    let changes = [
        ("clusterID", CLUSTER),
        ("machineName", "worker"),
        ("ami-0df3f99538fbef10f", aws::IMAGE),
        ("aws-cloud-credentials", CREDENTIALS),
    ];
    come_and_go(
        "openshift",
        "aws",
        &[sample("openshift/aws-machine", &changes)],
        1,
    )
    .await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn gardener_on_aws() {
    let ids = [
        ("ami-123456", aws::IMAGE),
        ("subnet-acbd1234", aws::SUBNET),
        ("sg-xyz12345", aws::SECURITY_GROUP),
    ];
    let class = |file| changed(sample(file, &ids), CLASS_SECRET);
    let mut samples = vec![
        class("gardener/aws-machineclass"),
        class("gardener-legacy/aws-machineclass"),
    ];
    samples.extend(gardener_machines("AWSMachineClass", "test-aws"));
    come_and_go("gardener", "aws", &samples, 5).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn cluster_api_on_gcp() {
    let values = [
        ("${CLUSTER_NAME}", "demo"),
        ("${GCP_PROJECT}", gcp::PROJECT),
        ("${GCP_REGION}", gcp::REGION),
        ("${GCP_NETWORK_NAME}", gcp::NETWORK),
        ("${GCP_CONTROL_PLANE_MACHINE_TYPE}", gcp::MACHINE_TYPE),
        ("${GCP_NODE_MACHINE_TYPE}", gcp::MACHINE_TYPE),
        ("${IMAGE_ID}", gcp::IMAGE),
        ("${KUBERNETES_VERSION}", "v1.34.1"),
        ("${CONTROL_PLANE_MACHINE_COUNT}", "1"),
        ("${WORKER_MACHINE_COUNT}", "2"),
    ];
    let cluster = sample("cluster-api/cluster-template", &values);
    // The GPU sample is a bare template, so a copy of the cluster's deployment uses it.
    let mut documents = cluster.split("---\n");
    let deployment = documents.find(|each| each.contains("kind: MachineDeployment"));
    let gpus = deployment
        .unwrap()
        .replace("demo-md-0", "mygcpmachinetemplate");
    let ids = [("myproject", gcp::PROJECT), ("myimage", gcp::IMAGE)];
    let samples = [
        sample("cluster-api/gcpmachinetemplate-gpu", &ids),
        cluster,
        gpus,
    ];
    come_and_go("cluster-api", "gcp", &samples, 5).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn openshift_on_openstack() {
    let changes = [
        ("${CLUSTER_NAME}", CLUSTER),
        (
            "${OPENSHIFT_WORKLOAD_NODE_INSTANCE_TYPE}",
            openstack::FLAVOR,
        ),
        ("openstack-cloud-credentials", CREDENTIALS),
    ];
    let samples = [sample("openshift/openstack-machineset", &changes)];
    come_and_go("openshift", "openstack", &samples, 1).await;
}

#[tokio::test]
#[ignore = "needs DROVER_UPSTREAM"]
async fn gardener_on_openstack() {
    let current = [
        ("core-openstack", "class-secret"),
        (
            "namespace: shoot--foobar--openstack",
            "namespace: shoot--sample",
        ),
    ];
    let legacy = [
        ("<flavor_name>", openstack::FLAVOR),
        ("<keypair_name>", openstack::KEY_NAME),
        ("<image_name>", openstack::IMAGE_ID),
        ("<server_group_id>", "''"),
        ("<network_id>", openstack::NETWORK_ID),
        ("<security_group_name>", openstack::SECURITY_GROUP),
        ("<region>", openstack::REGION),
        ("<availability_zone>", openstack::ZONE),
        ("<pod_network_cidr>", "100.96.0.0/11"),
    ];
    let mut samples = vec![
        sample("gardener/openstack-machineclass", &current),
        changed(
            sample("gardener-legacy/openstack-machineclass", &legacy),
            CLASS_SECRET,
        ),
    ];
    samples.extend(gardener_machines("OpenStackMachineClass", "test-openstack"));
    come_and_go("gardener", "openstack", &samples, 5).await;
}
