//! providerSpecs, classes, GCPMachines and providerIDs.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{damage, damage_text, for_each_seed};
use crate::api::cluster_api::InfraMachine;
use crate::api::gardener::class::{Class, ClassKind, ClassProvider};
use crate::api::openshift::machine::Machine;
use crate::api::openshift::machine_set::MachineSet;
use crate::api::openshift::provider;
use crate::model::{Fault, LaunchSpec, Object, Shared};
use crate::sim::fleet::{Api, Scenario, gardener, pairs};

/// The parsers' own source names their fields and keywords, and they read them in any letter case.
const SOURCES: [&str; 13] = [
    include_str!("../../providers/azure/openshift/config.rs"),
    include_str!("../../providers/azure/gardener/config.rs"),
    include_str!("../../providers/openstack/openshift/config.rs"),
    include_str!("../../providers/openstack/gardener/config.rs"),
    include_str!("../../providers/aws/openshift/config.rs"),
    include_str!("../../providers/aws/gardener/config.rs"),
    include_str!("../../providers/aws/spec.rs"),
    include_str!("../../providers/alibaba/openshift/config.rs"),
    include_str!("../../providers/gcp/openshift/config.rs"),
    include_str!("../../providers/alibaba/gardener.rs"),
    include_str!("../../providers/gcp/gardener/config.rs"),
    include_str!("../../providers/gcp/cluster_api/template.rs"),
    include_str!("../../providers/gcp/manifest/fields.rs"),
];

type Launch = Result<Shared<LaunchSpec>, Vec<Fault>>;

struct Sample {
    api: Api,
    object: Value,
    /// Where the description of the VM is.
    root: &'static str,
}

fn samples() -> Vec<Sample> {
    let each = pairs().into_iter().map(|(api, cloud)| {
        let scenario = Scenario::start(api, cloud, "ns", Default::default()).unwrap();
        let (object, root) = match api {
            Api::Openshift => (scenario.machine("m"), "/spec/providerSpec/value"),
            Api::Gardener => (gardener::class(&scenario, "c"), "/providerSpec"),
            Api::ClusterApi => (scenario.machine("m"), "/spec"),
        };
        Sample { api, object, root }
    });
    each.collect()
}

impl Sample {
    fn with(&self, change: impl FnOnce(&mut Value)) -> String {
        let mut object = self.object.clone();
        change(object.pointer_mut(self.root).unwrap());
        object.to_string()
    }

    /// The object must be readable whatever its spec. `None` if that is no longer for our clouds.
    fn read(&self, json: &str) -> Option<Launch> {
        match self.api {
            Api::Openshift => {
                let machine = Machine::parse(json).unwrap();
                let provider = machine.provider.as_ref()?;
                provider.name_faults(&machine.meta.key.name);
                Some(provider.launch_in("c", &Value::Null, &machine.labels))
            }
            Api::Gardener => match Class::parse(ClassKind::MACHINE_CLASS, json)
                .unwrap()
                .provider
            {
                ClassProvider::Driven(driven) => Some(driven.launch),
                _ => None,
            },
            Api::ClusterApi => {
                let template = InfraMachine::parse(json).unwrap().template;
                Some(match template.faults.as_slice() {
                    [] => Ok(Shared::new(LaunchSpec::new(template.spec.clone()))),
                    faults => Err(faults.to_vec()),
                })
            }
        }
    }
}

fn vocabulary() -> Vec<String> {
    let words = SOURCES
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    let words: BTreeSet<_> = words.map(|word| word.replace('_', "")).collect();
    words.into_iter().collect()
}

#[tokio::test]
async fn any_spec_gives_a_launch_or_faults_that_name_a_field() {
    let (samples, keys) = (samples(), vocabulary());
    for_each_seed(|rng| {
        let sample = rng.choice(&samples).unwrap();
        let json = sample.with(|spec| (0..rng.u8(1..30)).for_each(|_| damage(spec, &keys, rng)));
        if let Some(Err(faults)) = sample.read(&json) {
            let is_named = |fault: &Fault| fault.field.to_lowercase().contains("spec");
            assert!(
                !faults.is_empty() && faults.iter().all(is_named),
                "{faults:?} for {json}"
            );
        }
        if sample.api == Api::Gardener {
            let legacy = json.replace("\"providerSpec\"", "\"spec\"");
            for kind in ClassKind::all() {
                Class::parse(kind, &legacy).unwrap();
            }
        }
    });
}

/// Other letter case, quoted numbers and booleans, and nulls. Users' own keys stay as they are.
fn untidy(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                if !["labels", "tags", "additionalLabels", "serverMetadata"].contains(&&*key)
                    || field.is_array()
                {
                    untidy(&mut field, rng);
                }
                let spellings = [key.to_lowercase(), key.to_uppercase(), key];
                let spelling = rng.choice(spellings).unwrap();
                fields.insert(spelling, field);
            }
            for key in ["description", "metadata", "dataDisks", "deletionProtection"] {
                if !fields.keys().any(|known| known.eq_ignore_ascii_case(key)) {
                    fields.insert(key.into(), Value::Null);
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| untidy(item, rng)),
        Value::Bool(_) | Value::Number(_) if rng.bool() => *value = value.to_string().into(),
        _ => {}
    }
}

#[tokio::test]
async fn an_untidy_spec_launches_what_the_clean_one_does() {
    let samples = samples();
    for_each_seed(|rng| {
        let sample = rng.choice(&samples).unwrap();
        let clean = sample.read(&sample.with(|_| ())).unwrap().unwrap();
        let json = sample.with(|spec| untidy(spec, rng));
        assert_eq!(sample.read(&json), Some(Ok(clean)), "{json}");
    });
}

/// As text, because a `Value` this deep could not even be dropped.
fn nested(depth: usize) -> String {
    format!("{}{}", "[".repeat(depth), "]".repeat(depth))
}

#[tokio::test]
async fn a_spec_past_a_limit_is_refused_by_name_and_its_object_is_still_read() {
    let zeros = |count| json!(vec![0; count]).to_string();
    let letters = |count| json!("x".repeat(count)).to_string();
    for sample in samples() {
        let with = |extra: &str| {
            sample
                .with(|spec| spec["extra"] = "HERE".into())
                .replace("\"HERE\"", extra)
        };
        for (within, past, limit) in [
            (nested(32), nested(33), "32 deep"),
            (nested(32), nested(9_000), "32 deep"),
            (zeros(9_900), zeros(10_000), "10000 values"),
            (letters(1_040_000), letters(1 << 20), "1 MiB"),
        ] {
            assert!(sample.read(&with(&within)).unwrap().is_ok(), "{limit}");
            let faults = sample.read(&with(&past)).unwrap().unwrap_err();
            assert!(faults[0].problem.contains(limit), "{faults:?}");
        }
    }
    let set = format!(
        r#"{{"metadata":{{}},"spec":{{"template":{{"spec":{{"a":{}}}}}}}}}"#,
        nested(9_000)
    );
    assert!(MachineSet::parse(&set).is_ok());
}

#[tokio::test]
async fn thousands_of_faults_fit_a_status_message() {
    let sample = &samples()[0];
    let json = sample.with(|spec| spec["tag"] = json!(vec![0; 5_000]));
    let message = Fault::list(&sample.read(&json).unwrap().unwrap_err());
    assert!(message.len() < 8_100 && message.ends_with("(and more)"));
}

#[test]
fn a_provider_id_gives_nothing_or_parts_that_are_safe_in_a_url() {
    let forms = [
        "alicloud://cn-hangzhou.i-abc123",
        "alibabacloud:///rg-1/cn-hangzhou/cn-hangzhou-a/i-abc123",
        "cn-hangzhou.i-abc123",
        "openstack:///3f2b8a1c-0d4e-4f6a-9b7c-1a2b3c4d5e6f",
        "azure:///subscriptions/5ab5c819-0000-4000-8000-000000000001/resourceGroups/group/providers/Microsoft.Compute/virtualMachines/worker-0",
        "aws:///us-west-2-lax-1a/i-abc123",
        "gce://project-1/us-central1-a/worker-0",
        "gce:///example.com:project-1/us-central1-a/worker-0",
    ];
    let is_safe = |text: &str, more: &str| {
        text.chars()
            .all(|c| c.is_alphanumeric() || c == '-' || more.contains(c))
    };
    for_each_seed(|rng| {
        for form in forms {
            assert!(provider::parse_provider_id(form).is_some(), "{form}");
            let id = damage_text(form, rng);
            let read = [
                provider::parse_provider_id(&id),
                crate::api::gardener::provider::parse_provider_id(&id),
            ];
            for (place, instance) in read.into_iter().flatten() {
                assert!(!instance.is_empty() && id.contains(&*instance), "{id:?}");
                // An OpenStack region is only looked for in the catalog.
                let is_unsent = place.cloud.name() == "openstack";
                assert!(
                    is_safe(&instance, "._")
                        && !instance.starts_with('.')
                        && (is_unsent || is_safe(&place.location, "")),
                    "{id:?}"
                );
                assert!(
                    is_safe(&place.project, ".:_()") && !place.project.starts_with('.'),
                    "{id:?}"
                );
            }
        }
    });
}
