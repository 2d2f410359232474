//! The pods that a drain waits for, and the budgets that keep them. Nothing is evicted to find out.

use std::collections::HashMap;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fleet::selector::{LabelSelector, Selector};
use crate::model::{Object, Parts, Time, Wait};
use crate::node::{Budget, DrainReport, DrainState, Node, Pod};
use crate::tools::session::{Session, having, named};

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

pub async fn waits(session: &Session, node: &Node, deleted: Time) -> Vec<Wait> {
    let labelled = |json: &str| {
        let Parts::<IgnoredAny, IgnoredAny> { metadata, .. } = serde_json::from_str(json)?;
        Ok((Pod::parse(json)?, (metadata.meta().key, metadata.labels)))
    };
    let api = session.api(Pod::RESOURCE, true, None);
    let on_node = having("spec.nodeName", &node.meta.key.name);
    let (pods, labels): (_, HashMap<_, _>) = match api.list(on_node, labelled).await {
        Ok(pods) => pods.into_iter().unzip(),
        Err(error) => return vec![Wait::new("Drain", format!("cannot list its pods: {error}"))],
    };
    let plan = DrainState::default().plan(pods, node, session.clients.now());
    let (evicted, mut waits) = (plan.evict.iter().map(|pod| &pod.meta.key), Vec::new());
    for namespace in evicted.clone().map(|pod| &pod.namespace).unique() {
        let api = session.api(Budget::RESOURCE, true, Some(namespace));
        // Whoever may not read budgets still gets the refusal from the Machine's status.
        let budgets = api.list(named(None), exhausted).await.unwrap_or_default();
        for (selector, budget) in budgets.into_iter().flatten() {
            let here = evicted.clone().filter(|pod| pod.namespace == *namespace);
            for pod in here.filter(|pod| labels.get(pod).is_some_and(|it| selector.matches(it))) {
                let message = format!("pod {pod} is kept by PodDisruptionBudget {budget}");
                waits.push(Wait::new("DisruptionBudget", message));
            }
        }
    }
    match plan.report(&[]) {
        DrainReport::Leaving(pods) if waits.is_empty() && node.cordoned => {
            vec![Wait::new("Drain", pods).since(Some(deleted))]
        }
        _ => waits,
    }
}

/// The selector and a description of a budget that allows no eviction now.
fn exhausted(json: &str) -> serde_json::Result<Option<(Selector, String)>> {
    let budget: Parts<BudgetSpec, BudgetStatus> = serde_json::from_str(json)?;
    let (key, status) = (budget.metadata.meta().key, budget.status);
    let (needs, has) = (status.desired_healthy, status.current_healthy);
    let description = format!("{key}, which needs {needs} healthy pods and has {has}");
    let stated = budget.spec.selector;
    let stated = stated.filter(|_| status.disruptions_allowed <= 0);
    Ok(stated.and_then(|it| Some((Selector::new(it, "").ok()?, description))))
}
