//! What a Machine asks of the target cluster, one request at a time: its bootstrap token, and its
//! Node as the template and the class want it.

use std::borrow::Cow;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Reconcile;
use super::memory::Purpose;
use crate::api::gardener::merge::{Merge, Wanted, merge};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::preservation;
use crate::api::{KubeRequest, Lister, Method};
use crate::model::{Blocked, Time};

impl<W: Lister> Reconcile<'_, W> {
    /// Whether the next request may go now. If not, the reconciler is woken when it may.
    pub(super) fn may_send(&mut self) -> bool {
        let pause = self.memory.failure.as_ref().map(|failure| failure.retry_at);
        self.memory.open.is_none() && pause.is_none_or(|until| self.has_passed(until))
    }

    pub(super) fn send(&mut self, purpose: Purpose, request: KubeRequest) {
        (self.memory.open, self.step.kube_request) = (Some(purpose), Some(request));
    }

    /// A write is sent once for each version of its object. The watch brings the next version,
    /// after a success as after a conflict.
    pub(super) fn write(&mut self, request: KubeRequest) {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(format!("{request:?}"));
        if self.may_send() && self.memory.written.replace(hash) != Some(hash) {
            self.send(Purpose::Write, request);
        }
    }

    pub(super) fn write_node(&mut self, node: &TargetNode, method: Method) {
        let key = node.core.meta.key.clone();
        self.write(KubeRequest::call::<TargetNode>(key, method));
    }

    /// Returns whether the token has gone.
    pub(super) fn withdraw_token(&mut self) -> bool {
        if let (Some(token), None) = (&mut self.memory.token, self.memory.open) {
            match token.withdraw(&self.machine.meta) {
                Some(request) => self.send(Purpose::Token, request),
                None => return true,
            }
        }
        self.memory.token.is_none()
    }

    /// Drains a Node whose VM stays, as asked for at `since`. Returns whether it is empty.
    pub(super) fn empty_node(&mut self, node: &TargetNode, since: Time, cordon: bool) -> bool {
        self.is_vacating = true;
        self.memory.draining.take_if(|it| it.asked != Some(since));
        self.vacate(node, since, cordon)
    }

    /// `first` is a write that goes before the template's. Returns what a person should know.
    pub(super) fn sync_node(
        &mut self,
        node: &TargetNode,
        first: Option<Method>,
    ) -> Option<Blocked> {
        let (machine, key) = (self.machine, &node.core.meta.key);
        let mut template = Cow::Borrowed(&*machine.template);
        if machine.status.current_status.preserve_expiry_time.is_some() {
            preservation::overrule(template.to_mut());
        }
        let wanted = Wanted {
            machine: &machine.meta.key.name,
            template: &template,
            capacity: &self.inputs.class.virtual_capacity,
            // The legacy controller would never remove it.
            finalizer: !machine.is_legacy(),
        };
        let next = match node.core.meta.deleted {
            Some(_) if machine.goes_with(node) => return None,
            Some(_) if node.has_finalizer() => Merge::Patch(node.release()),
            None if self.at.policy.controllers.node_link => merge(node, &wanted),
            _ => Merge::Done,
        };
        match (first, next) {
            (Some(write), _) => self.write_node(node, write),
            // The last write may be needed afresh, and no failure stands.
            (_, Merge::Done) => (self.memory.written, self.memory.failure) = (None, None),
            (_, Merge::Patch(patch)) => self.write_node(node, Method::Patch(patch)),
            (_, Merge::PatchStatus(patch)) => self.write_node(node, Method::PatchStatus(patch)),
            (_, Merge::Unreadable(annotation)) => {
                return Some(Blocked::Invalid(format!(
                    "Node {key} is left as it is, because its annotation {annotation} cannot be read; correct or remove that"
                )));
            }
        }
        let unreadable = machine.overrides.unreadable.join(", ");
        let remedy = r#"must be a duration such as "10m"; until then the timeout never ends"#;
        let timeouts = (!unreadable.is_empty()).then(|| format!("{unreadable}: {remedy}"));
        let error = self.memory.repeated_error();
        error.or(timeouts).map(Blocked::Invalid)
    }
}
