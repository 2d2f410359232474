//! A pod's `eviction`, which obeys disruption budgets, and its `binding`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::built_in::has_finished;
use super::call::Query;
use super::delete::DeleteOptions;
use super::json::{at, field, items, now, number, set, slot, text};
use super::kinds::{Kind, Target};
use super::list::Page;
use super::refusal::{Refusal, Result};
use super::stored::Stored;
use super::write::Writer;
use crate::fleet::selector::{LabelSelector, Selector};

const TWO_BUDGETS: &str = "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
const VIOLATION: &str = "Cannot evict pod as it would violate the pod's disruption budget.";

impl Writer<'_> {
    pub fn evict(&mut self, target: Target, eviction: &Value) -> Result<()> {
        if text(eviction, "metadata.name") != target.name {
            let message = "name in URL does not match name in Eviction object";
            return Err(Refusal::bad_request(message));
        }
        let options = Option::<DeleteOptions>::deserialize(at(eviction, "deleteOptions"))?;
        let options = options.unwrap_or_default();
        self.dry_run |= options.is_dry_run();
        self.is_evicting = true;
        let pod = self.store.get(target)?;
        let is_pending = text(pod.value(), "status.phase") == "Pending";
        if !(is_pending || has_finished(pod.value()) || pod.is_deleting()) {
            self.ask_budgets(target, &pod)?;
        }
        // Only now, so an eviction that is meant for an earlier pod of this name costs a disruption.
        options.check(target, pod.value())?;
        if !pod.is_deleting() {
            let why =
                json!({ "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting" });
            self.save(
                target.kind,
                &pod,
                with_condition(&pod, "DisruptionTarget", why),
            );
        }
        let checked = DeleteOptions {
            preconditions: None,
            ..options
        };
        self.delete(target, &checked).map(drop)
    }

    fn ask_budgets(&mut self, target: Target, pod: &Arc<Stored>) -> Result<()> {
        let kind = self.kinds.by_name("policy/v1", "PodDisruptionBudget");
        let kind = kind.ok_or_else(Refusal::not_served)?;
        let all = Target::new(kind, target.namespace, "");
        let mut budgets = Page::read(self.store, all, &Query::default())?.items;
        budgets.retain(|budget| covers(budget.value(), pod));
        match budgets.as_slice() {
            [] => Ok(()),
            [budget] if is_free_to_go(pod.value(), budget.value()) => Ok(()),
            [budget] => self.spend(kind, budget, target.name),
            _ => Err(Refusal::new(500, "", TWO_BUDGETS)),
        }
    }

    fn spend(&mut self, kind: &Kind, budget: &Arc<Stored>, pod: &str) -> Result<()> {
        let status = |field| number(at(budget.value(), "status"), field);
        let name = text(budget.value(), "metadata.name");
        if status("observedGeneration") < number(budget.value(), "metadata.generation") {
            return Err(violation(
                name,
                "is still being processed by the server.",
                Some(10),
            ));
        }
        if status("disruptionsAllowed") <= 0 {
            let (needs, has) = (status("desiredHealthy"), status("currentHealthy"));
            let cause = format!("needs {needs} healthy pods and has {has} currently");
            return Err(violation(name, &cause, None));
        }
        let mut new = budget.to_value();
        set(
            &mut new,
            "status.disruptionsAllowed",
            status("disruptionsAllowed") - 1,
        );
        *field(slot(&mut new, "status.disruptedPods"), pod) = now().to_string().into();
        self.save(kind, budget, new);
        Ok(())
    }

    pub fn bind(&mut self, target: Target, binding: &Value) -> Result<()> {
        let pod = self.store.get(target)?;
        let (name, node) = (target.name, text(pod.value(), "spec.nodeName"));
        if !node.is_empty() {
            let cause = format!("pod {name} is already assigned to node {node:?}");
            return Err(Refusal::conflict(target, cause));
        }
        let mut new = with_condition(&pod, "PodScheduled", json!({}));
        set(&mut new, "spec.nodeName", text(binding, "target.name"));
        self.save(target.kind, &pod, new);
        Ok(())
    }
}

fn with_condition(pod: &Stored, kind: &str, mut condition: Value) -> Value {
    set(&mut condition, "type", kind);
    set(&mut condition, "status", "True");
    set(&mut condition, "lastTransitionTime", now().to_string());
    let (mut pod, mut all) = (
        pod.to_value(),
        items(pod.value(), "status.conditions").to_vec(),
    );
    all.retain(|it| text(it, "type") != kind);
    all.push(condition);
    set(&mut pod, "status.conditions", all);
    pod
}

/// A budget with no selector covers no pod, and one with an empty selector covers all.
fn covers(budget: &Value, pod: &Arc<Stored>) -> bool {
    let stated = LabelSelector::deserialize(at(budget, "spec.selector")).ok();
    let selector = stated.and_then(|it| Selector::new(it, "spec.selector").ok());
    selector.is_some_and(|it| it.matches(pod.labels()))
}

/// A pod that is not Ready takes nothing from a budget that is met without it.
fn is_free_to_go(pod: &Value, budget: &Value) -> bool {
    let mut conditions = items(pod, "status.conditions").iter();
    let is_ready = conditions.any(|it| text(it, "type") == "Ready" && text(it, "status") == "True");
    let needs = number(budget, "status.desiredHealthy");
    let is_met = needs > 0 && number(budget, "status.currentHealthy") >= needs;
    !is_ready && (is_met || text(budget, "spec.unhealthyPodEvictionPolicy") == "AlwaysAllow")
}

fn violation(budget: &str, cause: &str, retry_after: Option<u32>) -> Refusal {
    let message = format!("The disruption budget {budget} {cause}");
    let causes = json!([{ "reason": "DisruptionBudget", "message": message }]);
    Refusal {
        details: json!({ "causes": causes, "retryAfterSeconds": retry_after }),
        ..Refusal::new(429, "TooManyRequests", VIOLATION)
    }
}
