//! The things to try: shell lines that work as they are pasted, in order or each lesson alone.

use serde_json::{Value, json};

use super::fixtures::{self, SET};
use crate::sim::fleet::{Api, gardener};
use crate::sim::simulator::Descriptor;

/// Each begins with a sentence, and goes on with indented lines.
pub fn lessons(api: Api, cloud: &Descriptor, machines: usize) -> Vec<String> {
    let lessons = [
        Some(held_drain(api)),
        (api == Api::Openshift).then(|| rolling_update(cloud)),
        fallback(api, cloud, machines),
    ];
    lessons.into_iter().flatten().collect()
}

fn held_drain(api: Api) -> String {
    // A Machine may have another name than its Node.
    let machine = match api {
        Api::Gardener => "-l node=$NODE",
        Api::Openshift => "$(kubectl get machines -o wide | grep -w $NODE | cut -d' ' -f1)",
        Api::ClusterApi => "$NODE",
    };
    format!(
        "Watch a budget hold a drain, and then release it:

  kubectl create deployment web --image=web --replicas=2
  kubectl create poddisruptionbudget web --selector=app=web --min-available=2
  kubectl rollout status deployment web
  NODE=$(kubectl get pod web-0 -o 'jsonpath={{.spec.nodeName}}')
  kubectl delete machine {machine} --wait=false
  sleep 2
  drover explain
  kubectl scale deployment web --replicas=3"
    )
}

fn rolling_update(cloud: &Descriptor) -> String {
    let (old, [new, _]) = (cloud.instance_type, cloud.other_types);
    let patch = template_patch(cloud, new);
    format!(
        "Roll the set from {old} to {new}:

  kubectl annotate machineset {SET} drover.io/update-strategy=RollingUpdate drover.io/max-surge=50%
  PATCH='{patch}'
  drover rollout plan {SET} --patch \"$PATCH\"
  kubectl patch machineset {SET} --type=merge -p \"$PATCH\"
  drover rollout status {SET}
  kubectl get machines"
    )
}

fn fallback(api: Api, cloud: &Descriptor, machines: usize) -> Option<String> {
    let (sold_out, [other, _]) = (fixtures::sold_out(cloud), cloud.other_types);
    // The fallback is a type that the Machines do not have by now, so that it stands out.
    let (object, patch, fallback, columns) = match api {
        Api::Openshift => (
            format!("machineset {SET}"),
            template_patch(cloud, sold_out),
            cloud.instance_type,
            "",
        ),
        Api::Gardener => (
            format!("machineclass {}", gardener::CLASS),
            json!({ "providerSpec": (cloud.gardener.spec.type_fields)(sold_out) }),
            other,
            " -L node.kubernetes.io/instance-type",
        ),
        Api::ClusterApi => return None,
    };
    // More than the first lines scale it to.
    let replicas = machines + 6;
    Some(format!(
        "Ask for {sold_out}, which is always sold out here, and get {fallback} instead:

  kubectl annotate {object} drover.io/fallback-instance-types={fallback}
  kubectl patch {object} --type=merge -p '{patch}'
  kubectl scale machineset {SET} --replicas={replicas}
  kubectl wait machineset {SET} --for=jsonpath='{{.status.readyReplicas}}'={replicas} --timeout=2m
  kubectl get machines{columns}"
    ))
}

fn template_patch(cloud: &Descriptor, instance_type: &str) -> Value {
    let fields = (cloud.openshift.spec.type_fields)(instance_type);
    json!({ "spec": { "template": { "spec": { "providerSpec": { "value": fields } } } } })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::fleet::Cloud;

    /// The integration tests run what is printed, so this makes them hold for the manual too.
    #[test]
    fn the_manual_has_the_lines_that_are_printed() {
        let (manual, cloud) = (
            include_str!("../../../docs/try.md"),
            Cloud::default().descriptor(),
        );
        let fallbacks = [Api::Openshift, Api::Gardener].map(|api| fallback(api, cloud, 10));
        let lessons = fallbacks.into_iter().flatten();
        for lesson in lessons.chain([rolling_update(cloud)]) {
            for line in lesson.lines().filter_map(|it| it.strip_prefix("  ")) {
                assert!(manual.contains(line), "docs/try.md lacks: {line}");
            }
        }
    }
}
