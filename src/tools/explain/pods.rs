//! The pods that a drain waits for, and the budgets that keep them. Nothing is evicted to find out.

use std::collections::HashMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::fleet::selector::{Selector, Stated};
use crate::model::{Object, ObjectKey, Parts, Tags, Time, Wait};
use crate::node::{Budget, DrainReport, DrainState, Node, Pod};
use crate::tools::session::Session;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    selector: Option<Stated>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    disruptions_allowed: i64,
    current_healthy: i64,
    desired_healthy: i64,
}

/// A budget that allows no eviction now.
struct Spent {
    key: ObjectKey,
    selector: Selector,
    status: Status,
}

pub async fn waits(session: &Session, node: &Node, deleted: Time) -> Vec<Wait> {
    let labelled = |json: &str| {
        let parts: Parts<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
        Ok((Pod::parse(json)?, parts.metadata.labels))
    };
    let only = Some(("spec.nodeName", node.meta.key.name.as_str()));
    let pods = match session
        .list((Pod::RESOURCE, true), None, only, labelled)
        .await
    {
        Ok(pods) => pods,
        Err(error) => return vec![Wait::new("Drain", format!("cannot list its pods: {error}"))],
    };
    let labels: HashMap<ObjectKey, Tags> = pods
        .iter()
        .map(|(pod, labels)| (pod.meta.key.clone(), labels.clone()))
        .collect();
    let pods = pods.into_iter().map(|(pod, _)| pod).collect();
    let plan = DrainState::default().plan(pods, node, session.visit.now());
    let mut waits = Vec::new();
    for pods in plan
        .evict
        .chunk_by(|one, other| one.meta.key.namespace == other.meta.key.namespace)
    {
        let namespace = pods.first().map(|pod| &pod.meta.key.namespace);
        // Whoever may not read budgets still gets the refusal from the Machine's status.
        let budgets = session
            .list((Budget::RESOURCE, true), namespace, None, spent)
            .await;
        for Spent {
            key,
            selector,
            status,
        } in budgets.into_iter().flatten().flatten()
        {
            let kept = pods.iter().map(|pod| &pod.meta.key);
            let kept = kept.filter(|pod| labels.get(pod).is_some_and(|it| selector.matches(it)));
            waits.extend(kept.map(|pod| {
                let Status { current_healthy, desired_healthy, .. } = status;
                let message = format!(
                    "pod {pod} is kept by PodDisruptionBudget {key}, which needs {desired_healthy} healthy pods and has {current_healthy}"
                );
                Wait::new("DisruptionBudget", message)
            }));
        }
    }
    if let (DrainReport::Leaving(pods), true) =
        (plan.report(&[]), waits.is_empty() && node.cordoned)
    {
        waits.push(Wait::new("Drain", pods).since(Some(deleted)));
    }
    waits
}

fn spent(json: &str) -> serde_json::Result<Option<Spent>> {
    let Parts::<Spec, Status> {
        metadata,
        spec,
        status,
    } = serde_json::from_str(json)?;
    let selector = spec
        .selector
        .and_then(|stated| Selector::new(stated, "").ok());
    let selector = selector.filter(|_| status.disruptions_allowed <= 0);
    Ok(selector.map(|selector| Spent {
        key: metadata.meta().key,
        selector,
        status,
    }))
}
