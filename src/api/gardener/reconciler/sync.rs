//! Keeps a Machine's Node as its template and its class want it.

use std::borrow::Cow;

use super::health::takes_machine_along;
use super::{At, GardenerReconciler, Inputs, Patch};
use crate::api::gardener::merge::{Merge, Wanted, merge};
use crate::api::gardener::node::TargetNode;
use crate::api::{KubeRequest, Method, World};
use crate::model::Blocked;

const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

impl GardenerReconciler {
    /// Returns what a person should know.
    pub(super) fn sync<W: World>(
        &mut self,
        node: &TargetNode,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Option<Blocked> {
        let (machine, key) = (at.machine, &node.core.meta.key);
        let mut template = Cow::Borrowed(&*machine.template);
        if machine.is_preserved(at.now) {
            template
                .to_mut()
                .metadata
                .annotations
                .insert(NO_SCALE_DOWN.into(), "true".into());
        }
        let wanted = Wanted {
            machine: &machine.meta.key.name,
            template: &template,
            capacity: &inputs.class.virtual_capacity,
            // The legacy controller would never remove it.
            finalizer: !machine.is_legacy(),
        };
        let next = match node.core.meta.deleted {
            Some(_) if takes_machine_along(node, machine) => return None,
            Some(_) if node.has_finalizer() => Merge::Patch(node.release()),
            None if at.policy.controllers.node_link => merge(node, &wanted),
            _ => Merge::Done,
        };
        match next {
            Merge::Done => self.errands.rest(),
            Merge::Patch(patch) => self.write_node(node, Method::Patch(patch), draft),
            Merge::PatchStatus(patch) => self.write_node(node, Method::PatchStatus(patch), draft),
            Merge::Unreadable(annotation) => {
                return Some(Blocked::Invalid(format!(
                    "Node {key} is left as it is, because its annotation {annotation} cannot be read; correct or remove that"
                )));
            }
        }
        let unreadable = machine.overrides.unreadable.join(", ");
        let timeouts = (!unreadable.is_empty()).then(|| format!(r#"{unreadable}: must be a duration such as "10m"; until then the timeout never ends"#));
        self.errands
            .failure()
            .map(str::to_owned)
            .or(timeouts)
            .map(Blocked::Invalid)
    }

    pub(super) fn write_node(&mut self, node: &TargetNode, method: Method, draft: &mut Patch<'_>) {
        let kube_request = KubeRequest::call::<TargetNode>(node.core.meta.key.clone(), method);
        self.errands.write(kube_request, draft);
    }
}
