//! The manifests, held to the code.

use drover::sim::fleet::Api;
use drover::sim::permissions::{CaConfigMap, RbacScope};

use super::*;
use crate::support::name;

#[tokio::test]
async fn the_crds_render_as_drover_reads_them() {
    for api in [Api::Openshift, Api::Gardener, Api::ClusterApi] {
        let (folder, mut crds) = (format!("crd/{}", fleet::name(api)), fleet::crds(api));
        crds.sort_by_key(|crd| name(crd).to_owned());
        assert!(
            objects(&render(&folder).await) == crds,
            "config/{folder} does not render as drover reads it"
        );
    }
}

/// Namespace (empty for all), group, resource and verb.
type Grant = [String; 4];

fn words<'a>(rule: &'a Value, field: &str) -> impl Iterator<Item = &'a str> {
    let words = rule[field].as_array().unwrap().iter();
    words.map(|word| word.as_str().unwrap())
}

fn granted(objects: &[Value]) -> BTreeSet<Grant> {
    let account = &of_kind(objects, "ServiceAccount")["metadata"];
    let subjects = json!([
        {"kind": "ServiceAccount", "name": account["name"], "namespace": account["namespace"]}
    ]);
    let creates = |group, resource| json!({"apiGroups": [group], "resources": [resource], "verbs": ["create"]});
    let built_in = json!({"kind": "ClusterRole", "metadata": {"name": "system:auth-delegator"}, "rules": [
        creates("authentication.k8s.io", "tokenreviews"),
        creates("authorization.k8s.io", "subjectaccessreviews"),
    ]});
    let mut grants = BTreeSet::new();
    for binding in objects.iter().filter(|each| each["roleRef"].is_object()) {
        assert_eq!(binding["subjects"], subjects);
        let wanted = &binding["roleRef"];
        let is_it = |role: &&Value| role["kind"] == wanted["kind"] && wanted["name"] == name(role);
        let role = objects.iter().chain([&built_in]).find(is_it).unwrap();
        let namespace = text(binding, "/metadata/namespace");
        for rule in role["rules"].as_array().unwrap() {
            for group in words(rule, "apiGroups") {
                for resource in words(rule, "resources") {
                    let grant = |verb| [namespace, group, resource, verb].map(str::to_owned);
                    grants.extend(words(rule, "verbs").map(grant));
                }
            }
        }
    }
    grants
}

#[tokio::test]
async fn each_overlay_grants_what_its_jobs_need_and_no_more() {
    let openshift = [
        Job::of_openshift(Default::default()),
        vec![
            Job::TerminationNotice,
            Job::CloudTrust(CaConfigMap::MANAGED),
            Job::CloudTrust(CaConfigMap::ORIGINAL),
            Job::LeaderElection,
            Job::Standby,
            Job::Diagnostics,
        ],
    ]
    .concat();
    for (overlay, jobs) in [
        ("openshift", &openshift[..]),
        (
            "gardener",
            &[
                Job::GardenerControl,
                Job::GardenerBeside,
                Job::LeaderElection,
                Job::Standby,
                Job::Diagnostics,
            ],
        ),
        ("gardener-target", &[Job::GardenerTarget]),
        (
            "cluster-api",
            &[
                Job::ClusterApi,
                Job::LeaderElection,
                Job::Standby,
                Job::Diagnostics,
            ],
        ),
    ] {
        let objects = objects(&render(&format!("overlays/{overlay}")).await);
        let watched = || {
            let namespace = settings(&objects).remove("namespace")?;
            namespace.as_str().map(str::to_owned)
        };
        let needs = needed(jobs).into_iter().map(|need| {
            let namespace = match need.scope {
                RbacScope::Watched => watched().unwrap_or_default(),
                RbacScope::Referred => watched().unwrap_or("default".into()),
                RbacScope::Leases => {
                    let namespace = &settings(&objects)["leader_election"]["namespace"];
                    namespace.as_str().unwrap().into()
                }
                RbacScope::KubeSystem => "kube-system".into(),
                // By name, as an overlay puts all its roles in one namespace.
                RbacScope::CloudConfig(_) | RbacScope::Cluster => String::new(),
            };
            let resource = format!("{}/{}", need.resource, need.subresource);
            let resource = resource.trim_end_matches('/');
            [&namespace, need.group, resource, need.verb].map(str::to_owned)
        });
        let (needs, grants) = (needs.collect::<BTreeSet<_>>(), granted(&objects));
        let lacking: Vec<_> = needs.difference(&grants).collect();
        let surplus: Vec<_> = grants.difference(&needs).collect();
        assert!(
            lacking.is_empty() && surplus.is_empty(),
            "{overlay} lacks {lacking:?} and has no use for {surplus:?}"
        );
        let reads_all_secrets =
            |[within, _, what, _]: &Grant| within.is_empty() && what == "secrets";
        assert!(!grants.iter().any(reads_all_secrets), "{overlay}");
    }
}

/// No kubelet runs here, so this is what shows that the pod finds its files and its port.
#[tokio::test]
async fn each_deployment_agrees_with_its_settings() {
    for overlay in ["openshift", "gardener", "cluster-api"] {
        let objects = objects(&render(&format!("overlays/{overlay}")).await);
        let pod = &of_kind(&objects, "Deployment")["spec"]["template"]["spec"];
        let (container, settings) = (&pod["containers"][0], json!(settings(&objects)));
        let volume_of = |file: &str| {
            let folder = Path::new(file).parent().unwrap().to_str().unwrap();
            let mut mounts = container["volumeMounts"].as_array().unwrap().iter();
            let mount = mounts.find(|mount| mount["mountPath"] == folder).unwrap();
            let mut volumes = pod["volumes"].as_array().unwrap().iter();
            volumes
                .find(|volume| volume["name"] == mount["name"])
                .unwrap()
        };
        let config = text(container, "/args/2");
        assert!(config.ends_with("/drover.toml"));
        let map = name(of_kind(&objects, "ConfigMap"));
        assert_eq!(volume_of(config)["configMap"]["name"], map);
        if let Some(target) = settings["gardener"]["target_kubeconfig"].as_str() {
            assert!(volume_of(target)["projected"].is_object());
        }
        if let Some(folder) = settings["webhooks"]["cert_dir"].as_str() {
            assert!(volume_of(&format!("{folder}/tls.crt"))["secret"].is_object());
        }
        for port in container["ports"].as_array().unwrap() {
            let table = text(port, "/name").replace("webhook-server", "webhooks");
            let address = format!("0.0.0.0:{}", port["containerPort"]);
            assert_eq!(settings[table]["address"], address);
        }
        assert_eq!(settings["api"], overlay);
        assert_eq!(settings["hold"], json!(["all"]), "{overlay}");
    }
}

#[tokio::test]
async fn the_openshift_overlay_fits_the_oldest_release_and_the_newest() {
    let rendered = render("overlays/openshift").await;
    for refused_by_4_10 in ["seccompProfile", "runAsUser", "unhealthyPodEvictionPolicy"] {
        assert!(!rendered.contains(refused_by_4_10), "{refused_by_4_10}");
    }
    let objects = objects(&rendered);
    let pod = &of_kind(&objects, "Deployment")["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    let policy = &of_kind(&objects, "NetworkPolicy")["spec"];
    // Until the takeover, the Go controller alone answers the webhooks.
    assert_eq!(
        policy["podSelector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    let numbers = |ports: &Value, field: &str| -> BTreeSet<_> {
        let ports = ports.as_array().unwrap().iter();
        ports.map(|port| port[field].as_u64().unwrap()).collect()
    };
    assert_eq!(
        numbers(&policy["ingress"][0]["ports"], "port"),
        numbers(&container["ports"], "containerPort")
    );
    assert_eq!(policy["egress"], json!([{}]));
    let election = json!(settings(&objects)["leader_election"]);
    let times = ["lease_duration", "renew_deadline", "retry_period"].map(|key| &election[key]);
    assert_eq!(times, ["137s", "107s", "26s"]);
}
