//! Manifests as people write them.

use serde_json::{Value, json};

use super::*;

const SET: &str = "\
apiVersion: machine.openshift.io/v1beta1
kind: MachineSet
metadata: {name: workers, namespace: ns}
spec:
  replicas: 2
  selector: {matchLabels: {set: a}}
  template:
    metadata:
      creationTimestamp: null
      labels: {set: a, machine.openshift.io/cluster-api-cluster: c}
    spec:
      providerSpec:
        value:
          kind: AlibabaCloudMachineProviderConfig
          instanceType: ecs.g6.large
          imageId: m-1
          regionId: cn-hangzhou
          securityGroups: [{id: sg-1}]
          vSwitch: {type: Tags, tags: [{Key: Name, Value: v}]}
          userDataSecret: {name: boot}
";
const CLASS: &str = "\
apiVersion: machine.sapcloud.io/v1alpha1
kind: MachineClass
metadata: {name: workers, namespace: ns}
provider: Alicloud
secretRef: {name: boot}
providerSpec:
  imageID: m-1
  instanceType: ecs.g6.large
  region: cn-hangzhou
  tags: {kubernetes.io/cluster/c: '1', kubernetes.io/role/node: '1'}
";
const TEMPLATE: &str = "\
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: GCPMachineTemplate
metadata: {name: workers}
spec: {template: {spec: {instanceType: n2-standard-2, publicIP: true}}}
";
const VALUE: &str = "spec.template.spec.providerSpec.value";

fn check(text: &str) -> Validation {
    Validation::of([("f".to_owned(), Ok(text.to_owned()))].into_iter())
}

/// The faults, then the warnings.
fn remarks(text: &str) -> [Vec<String>; 2] {
    let report = check(text);
    let show = |remark: &Remark| format!("{}: {}", remark.field, remark.message);
    [report.faults, report.warnings].map(|remarks| remarks.iter().map(show).collect())
}

fn only_fault(text: &str) -> String {
    let [mut faults, _] = remarks(text);
    assert_eq!(faults.len(), 1, "{faults:?}");
    faults.remove(0)
}

#[test]
fn streams_lists_and_json_read_alike() {
    let other = "apiVersion: cluster.x-k8s.io/v1beta1\nkind: Machine\nspec: 7\n";
    let yaml = [SET, CLASS, "# nothing\n", TEMPLATE, other].join("---\n");
    let groups = documents::read(&yaml).unwrap();
    let objects = Vec::from_iter(groups[0].manifests().map(|each| each.value));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let stream: String = objects.iter().map(Value::to_string).collect();
    for text in [
        &yaml,
        &yaml.replace('\n', "\r\n"),
        &list.to_string(),
        &stream,
    ] {
        let summary = "1 file, 3 objects checked, 1 skipped: 0 faults, 0 warnings";
        assert_eq!(check(text).lines(), [summary]);
    }
}

#[test]
fn every_fault_is_named_with_its_file_object_and_field() {
    let broken = SET
        .replace("replicas: 2", "replicas: two")
        .replace("{set: a}", "{set: b}")
        .replace("m-1", "''")
        .replace("ecs.g6.large", "[31337]");
    let report = check(&broken);
    let fields: Vec<_> = report
        .faults
        .iter()
        .map(|fault| fault.field.replace(VALUE, ""))
        .collect();
    assert_eq!(
        fields,
        [
            "spec.replicas",
            "spec.selector",
            ".instanceType",
            ".imageId"
        ]
    );
    assert!(!report.is_clean() && !report.lines().concat().contains("31337"));
    assert_eq!(
        report.lines()[0],
        "f: error: MachineSet ns/workers: spec.replicas: must be a whole number, with no quotes"
    );
}

#[test]
fn an_ignored_field_is_a_warning_with_its_likely_meaning() {
    let in_value = |line: &str| format!("{SET}          {line}\n");
    for (text, warning) in [
        (
            in_value("taints: []"),
            "value.taints: is ignored here; did you mean spec.template.spec.taints?",
        ),
        (
            in_value("systemDisk: {sise: 1}"),
            "systemDisk.sise: is ignored; did you mean `size`?",
        ),
        (
            in_value("dataDisk: [{catgory: a}]"),
            "dataDisk[0].catgory: is ignored; did you mean `category`?",
        ),
        (
            in_value("qqq: 1"),
            "qqq: is ignored, as drover reads no such field",
        ),
        (
            SET.replace("replicas", "Replicas"),
            "spec.Replicas: is ignored; did you mean `replicas`?",
        ),
        (
            format!("{CLASS}keyPairName: k"),
            "keyPairName: is ignored here; did you mean providerSpec.keyPairName?",
        ),
        (
            TEMPLATE.replace("publicIP", "publicIp"),
            "publicIp: is ignored; did you mean `publicIP`?",
        ),
    ] {
        let [faults, warnings] = remarks(&text);
        assert!(faults.is_empty(), "{faults:?}");
        assert!(
            matches!(&*warnings, [only] if only.ends_with(warning)),
            "{warnings:?}"
        );
    }
    assert_eq!(remarks(&SET.replace("imageId", "IMAGEID")), [[""; 0]; 2]);
}

#[test]
fn each_kind_is_held_to_its_parsers_rules() {
    let gardener = "apiVersion: machine.sapcloud.io/v1alpha1\nmetadata: {name: m}\nkind:";
    let spec = "{class: {kind: MachineClass, name: c}, drainTimeout: soon}";
    let machine = TEMPLATE.replace("MachineTemplate", "Machine");
    let machine = machine
        .replace("{template: {spec: ", "")
        .replace("}}}", "}");
    for (text, fault) in [
        (
            SET.replace(", machine.openshift.io/cluster-api-cluster: c", ""),
            "spec.template.metadata.labels: machine.",
        ),
        (
            format!("{}value: {{}}", SET.split_once("value:").unwrap().0),
            "kind: is required, as no field tells the cloud",
        ),
        (
            SET.replace("v1beta1", "v1"),
            "apiVersion: must be machine.openshift.io/v1beta1",
        ),
        (SET.replace("apiVersion", "#"), "apiVersion: is required"),
        (
            SET.replace("name: workers, ", ""),
            "metadata.name: is required",
        ),
        (
            format!("{SET}      taints: [{{key: a}}]"),
            "taints[0].effect: is required",
        ),
        (
            CLASS.replace("cn-hangzhou", "'?'"),
            "providerSpec.region: must be a region",
        ),
        (
            format!("{gardener} Machine\nspec: {spec}"),
            "spec.drainTimeout: must be a duration",
        ),
        (
            format!("{gardener} MachineSet\nspec: {{template: {{spec: {spec}}}}}"),
            "spec.template.spec.drainTimeout: must",
        ),
        (
            TEMPLATE.replace("n2-standard-2", "''"),
            "spec.template.spec.instanceType: is required",
        ),
        (machine.replace("workers", "9lives"), "metadata.name: "),
        (
            SET.replace("MachineSet", "MachineSte"),
            "kind: is unknown; did you mean MachineSet?",
        ),
        (
            SET.replace("shift.io/v1b", "shift.oi/v1b"),
            "apiVersion: is unknown; did you mean",
        ),
        (SET.replace("kind: ", "kind:\u{a0}"), "no-break space"),
        ("[some, words]".to_owned(), "is not a Kubernetes object"),
    ] {
        let found = only_fault(&text);
        assert!(found.contains(fault), "{found}");
    }
    for kind in ["Alicloud", "AWS", "Azure", "GCP", "OpenStack", "Packet"] {
        let [faults, _] = remarks(&format!("{gardener} {kind}MachineClass\nspec: {{}}"));
        assert!(
            faults
                .iter()
                .any(|fault| fault.starts_with("spec.tags: must include")),
            "{kind}"
        );
    }
}

#[test]
fn a_secret_is_checked_only_if_it_is_in_the_input() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: boot, namespace: ns}\nstringData:";
    let with = |keys: &str| remarks(&format!("{SET}---\n{CLASS}---\n{secret} {keys}"));
    let [faults, warnings] = with("{accessKeyID: hunter2, accessKeySecret: hunter2}");
    assert!(faults.is_empty() && warnings.len() == 2, "{warnings:?}");
    assert!(
        warnings
            .iter()
            .all(|each| each.contains("userData") && !each.contains("hunter2"))
    );
    assert_eq!(
        with("{accessKeyID: a, accessKeySecret: b, userData: c}"),
        [[""; 0]; 2]
    );
}

fn template(parameters: &str, object: &str) -> String {
    format!(
        "apiVersion: template.openshift.io/v1\nkind: Template\nparameters: [{parameters}]\n\
         objects:\n- {}\n",
        object.trim_end().replace('\n', "\n  ")
    )
}

#[test]
fn a_template_is_checked_as_it_would_be_processed() {
    let set = SET
        .replace("replicas: 2", "replicas: ${{COUNT}}")
        .replace("cn-hangzhou", "cn-${CITY}")
        .replace("set: a", "set: '${SET}'");
    let with = |count, city| {
        let values = format!("{{name: COUNT, value: '{count}'}}, {{name: CITY, value: '{city}'}}");
        template(&format!("{values}, {{name: SET, value: a}}"), &set)
    };
    let summary = "1 file, 1 object checked, 0 skipped: 0 faults, 0 warnings";
    assert_eq!(check(&with("2", "hangzhou")).lines(), [summary]);
    assert!(only_fault(&with("two", "hangzhou")).starts_with("spec.replicas: must be a whole"));
    assert!(only_fault(&with("2", "\"")).contains("regionId: must be a region"));

    // What depends on a missing value is no fault, and hides no other.
    let [faults, warnings] = remarks(&with("", "").replace("m-1", "''"));
    assert_eq!(faults, [format!("{VALUE}.imageId: is required")]);
    assert!(matches!(&*warnings, [only] if only.contains("no value for CITY, COUNT,")));

    let machine = "apiVersion: machine.openshift.io/v1beta1\nkind: Machine\nmetadata: {name: m1}\n\
        spec: {providerSpec: {value: {regionId: r, imageId: m, instanceType: t, securityGroupId: s}}}";
    let bare = template("", machine);
    assert!(only_fault(&bare).contains("cluster-api-cluster is missing"));
    for slip in [
        ("kind: Template", "kind: Tempalte"),
        ("template.openshift.io/", ""),
    ] {
        assert_eq!(only_fault(&bare.replace(slip.0, slip.1)), only_fault(&bare));
    }
    let labelled = format!("{bare}labels: {{machine.openshift.io/cluster-api-cluster: c}}");
    assert_eq!(check(&labelled).lines(), [summary]);
}

#[test]
fn having_checked_nothing_is_a_fault() {
    let other = "apiVersion: v1\nkind: ConfigMap";
    for text in ["", "# later\n", "[]", other, &template("", other)] {
        assert!(only_fault(text).contains("nothing was checked"), "{text}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let laughs = format!("a0: &a0 x\n{}", (1..30).map(level).collect::<String>());
    let echoes = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(1 << 20),
        "*a, ".repeat(40_000)
    );
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    for (text, fault) in [
        (laughs, "aliases expand past"),
        (echoes, "aliases expand past"),
        (nested(65), "nested more than 64"),
        (nested(100_000), "nested more than 64"),
        ("- ".repeat(100_000), "nested more than 64"),
        (nested(64), "nothing was checked"),
        (
            format!("{CLASS}x: [{}]", "0,".repeat(100_000)),
            "more than 100000 keys",
        ),
        (
            template(
                &format!("{{name: A, value: {}}}", "x".repeat(1 << 19)),
                &format!("a: '{}'", "${A}".repeat(200)),
            ),
            "grows past 64 MiB",
        ),
    ] {
        let found = only_fault(&text);
        assert!(found.contains(fault), "{found}");
    }
    let nameless = r#"{"apiVersion": "machine.sapcloud.io/v1alpha1"}"#;
    let report = check(&nameless.repeat(MAX_LISTED + 2));
    assert_eq!((report.faults.len(), report.unlisted), (MAX_LISTED, 2));
    let crowded: String = (0..5000).map(|n| format!("key{n}: 1\n")).collect();
    assert_eq!(check(&format!("{CLASS}{crowded}")).warnings.len(), 100);
}

#[test]
fn a_syntax_error_has_its_line_and_quotes_nothing() {
    let lines = check("kind: Secret\npassword: hunter2\n  oops: [\n").lines();
    assert!(
        lines[0].starts_with("f:3: error: not valid YAML"),
        "{lines:?}"
    );
    assert!(!lines.concat().contains("hunter2"));
}

#[test]
fn a_manifest_is_judged_with_its_defaults_and_told_what_only_the_webhook_refuses() {
    let (head, _) = SET.split_once("value:").unwrap();
    let least = "zone: us-east1-b, serviceAccounts: [{email: a, scopes: [s]}]";
    let with = |more: &str| remarks(&format!("{head}value: {{{least}, {more}}}"));
    assert_eq!(with("region: us-east1"), [[""; 0]; 2]);
    let [faults, warnings] = with("region: ''");
    let is_it = |it: &str| it.contains("value.region: is required") && it.contains("webhook");
    assert!(
        faults.is_empty() && matches!(&*warnings, [only] if is_it(only)),
        "{warnings:?}"
    );
}
