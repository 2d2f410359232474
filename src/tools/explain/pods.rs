//! The pods that a drain waits for, and the budgets that keep them. Nothing is evicted to find out.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::waits::Waits;
use super::way_out::Command;
use crate::fleet::selector::{LabelSelector, Selector};
use crate::k8s::{having, named};
use crate::model::{Object, Parts, Text, Time, Wait};
use crate::node::{Budget, DrainReport, DrainState, Node, Pod};
use crate::tools::report::shell_word;
use crate::tools::session::Session;

#[derive(Default, Deserialize)]
struct BudgetSpec {
    selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

pub async fn add_waits(session: &Session, node: &Node, since: Option<Time>, waits: &mut Waits) {
    let labelled = |json: &str| {
        let Parts::<IgnoredAny, IgnoredAny> { metadata, .. } = serde_json::from_str(json)?;
        Ok((Pod::parse(json)?, (metadata.meta().key, metadata.labels)))
    };
    let api = session.api(Pod::RESOURCE, true, None);
    let on_node = having("spec.nodeName", &node.meta.key.name);
    let (pods, labels): (_, HashMap<_, _>) = match api.list(on_node, labelled).await {
        Ok(pods) => pods.into_iter().unzip(),
        Err(error) => {
            return waits.add(
                "objects",
                [Wait::new("Drain", format!("cannot list its pods: {error}"))],
            );
        }
    };
    let plan = DrainState::default().plan(pods, node, session.clients.now());
    let (evicted, mut is_kept) = (plan.evict.iter().map(|pod| &pod.meta.key), false);
    for namespace in evicted.clone().map(|pod| &pod.namespace).unique() {
        let api = session.api(Budget::RESOURCE, true, Some(namespace));
        // Whoever may not read budgets still gets the refusal from the Machine's status.
        let budgets = api.list(named(None), exhausted).await.unwrap_or_default();
        let kubectl = format!("{} -n {namespace}", session.kubectl(true));
        for (selector, name, budget) in budgets.into_iter().flatten() {
            let here = evicted.clone().filter(|pod| pod.namespace == *namespace);
            for pod in here.filter(|pod| labels.get(pod).is_some_and(|it| selector.matches(it))) {
                let message = format!("pod {pod} is kept by PodDisruptionBudget {budget}");
                let commands = [
                    (
                        "loosen the budget",
                        format!("{kubectl} edit poddisruptionbudget {}", shell_word(&name)),
                    ),
                    (
                        "end this pod in spite of it",
                        format!("{kubectl} delete pod {}", pod.name),
                    ),
                ];
                let commands = commands.map(|(purpose, command)| Command { purpose, command });
                waits.add_with(
                    "objects",
                    Wait::new("DisruptionBudget", message),
                    commands.into(),
                );
                is_kept = true;
            }
        }
    }
    if let (DrainReport::Leaving(pods), false, true) = (plan.report(&[]), is_kept, node.cordoned) {
        waits.add("objects", [Wait::new("Drain", pods).since(since)]);
    }
}

/// The selector, the name and a description of a budget that allows no eviction now.
fn exhausted(json: &str) -> serde_json::Result<Option<(Selector, Text, String)>> {
    let budget: Parts<BudgetSpec, BudgetStatus> = serde_json::from_str(json)?;
    let (key, status) = (budget.metadata.meta().key, budget.status);
    let (needs, has) = (status.desired_healthy, status.current_healthy);
    let description = format!("{key}, which needs {needs} healthy pods and has {has}");
    let stated = budget.spec.selector;
    let stated = stated.filter(|_| status.disruptions_allowed <= 0);
    Ok(stated.and_then(|it| Some((Selector::new(it, "").ok()?, key.name, description))))
}
