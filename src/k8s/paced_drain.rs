//! Carries out one pass of a paced drain. See [`Pacing`] for the rules.

use http::Method;
use serde_json::json;

use super::drain::{blocked, cordoned, evict};
use super::{Client, KubeError, Lane, path};
use crate::model::{Object, ObjectKey, Text, Time};
use crate::node::{
    Attachment, Budget, ClaimingPod, DrainReport, DrainState, Node, Pacing, Pod, Refused,
    VolumeClaim,
};

type Result<T> = std::result::Result<T, KubeError>;

pub async fn paced_pass(
    cluster: &Client,
    node: &Node,
    state: &mut DrainState,
    pacing: &mut Pacing,
    now: Time,
) -> DrainReport {
    pacing.deleted.clear();
    let node = match cordoned(cluster, node, state).await {
        Ok(node) => node,
        Err(report) => return report,
    };
    let mut pass = Pass {
        cluster,
        node: &node,
        state,
        pacing,
        now,
        refused: Vec::new(),
    };
    let report = pass.run().await;
    report.unwrap_or_else(|error| blocked("drain", &node, error))
}

/// Deletes the VolumeAttachments of a Node.
pub async fn detach(cluster: &Client, node: &str) -> Result<()> {
    for attachment in attachments(cluster).await? {
        if attachment.node == node && attachment.meta.deleted.is_none() {
            cluster
                .delete(Lane::Drain, Attachment::RESOURCE, &attachment.meta)
                .await?;
        }
    }
    Ok(())
}

async fn attachments(cluster: &Client) -> Result<Vec<Attachment>> {
    let url = path(Attachment::RESOURCE, &ObjectKey::default(), None);
    cluster
        .list_labelled(Lane::Drain, &url, "", Attachment::parse)
        .await
}

struct Pass<'a> {
    cluster: &'a Client,
    node: &'a Node,
    state: &'a mut DrainState,
    pacing: &'a mut Pacing,
    now: Time,
    refused: Vec<Refused>,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<DrainReport> {
        let (cluster, name) = (self.cluster, &self.node.meta.key.name);
        let pods: Vec<ClaimingPod> = cluster
            .list_where(Lane::Drain, "spec.nodeName", name)
            .await?;
        let all = pods.iter().map(|each| each.pod.clone());
        let plan = self.state.plan(all.clone().collect(), self.node, self.now);
        if self.pacing.pace.forced {
            for pod in all.filter(|pod| !pod.bound_to_node) {
                let result = self.delete(&pod).await;
                self.note(&pod, result);
            }
            return Ok(plan.report(&self.refused));
        }
        let (plain, claiming): (Vec<_>, Vec<_>) = pods
            .iter()
            .filter(|each| plan.evict.contains(&each.pod))
            .cloned()
            .partition(|each| each.claims.is_empty());
        for each in &plain {
            self.send_away(&each.pod).await;
        }
        let awaited = self.move_volumes(&claiming, &pods).await?;
        Ok(match (plan.report(&self.refused), awaited) {
            (report @ DrainReport::Blocked(_), _) | (report, None) => report,
            (_, Some(volume)) => DrainReport::Leaving(volume),
        })
    }

    /// Returns what the pods with volumes are waiting for.
    async fn move_volumes(
        &mut self,
        due: &[ClaimingPod],
        pods: &[ClaimingPod],
    ) -> Result<Option<String>> {
        if !self.pacing.is_moving() && due.is_empty() {
            return Ok(None);
        }
        let (name, attachments) = (&self.node.meta.key.name, attachments(self.cluster).await?);
        let awaited = self.pacing.follow(name, &attachments, self.now);
        for next in self.pacing.queue(due) {
            let mut volumes = self.own_volumes(next, pods).await?;
            volumes.retain(|volume| {
                attachments
                    .iter()
                    .any(|each| each.volume == *volume && each.node == *name)
            });
            if self.send_away(&next.pod).await {
                self.pacing.begin_move(volumes, self.now);
                break;
            }
        }
        Ok(awaited)
    }

    /// A volume that another pod here uses too will not detach yet.
    async fn own_volumes(&self, owner: &ClaimingPod, pods: &[ClaimingPod]) -> Result<Vec<Text>> {
        let is_shared = |claim| {
            pods.iter()
                .any(|other| other != owner && other.claims.contains(claim))
        };
        let mut volumes = Vec::new();
        for claim in &owner.claims {
            if is_shared(claim) {
                continue;
            }
            match self.cluster.get::<VolumeClaim>(Lane::Drain, claim).await {
                Ok(claim) => volumes.extend(claim.volume),
                Err(KubeError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(volumes)
    }

    /// Returns whether the pod is on its way.
    async fn send_away(&mut self, pod: &Pod) -> bool {
        let mut result = evict(self.cluster, pod, None, false).await;
        if let Err(KubeError::Refused(reason)) = &result
            && let Some(budget) = budget_named_in(reason)
            && self.pacing.runs_out_for(pod, self.now)
        {
            let key = ObjectKey::new(pod.meta.key.namespace.clone(), budget);
            // Such a budget says that the pod must stay, and only a forced drain overrules it.
            let budget = self.cluster.get::<Budget>(Lane::Drain, &key).await;
            if budget.is_ok_and(|budget| !budget.never_allows) {
                result = self.delete(pod).await;
            }
        }
        self.note(pod, result)
    }

    async fn delete(&mut self, pod: &Pod) -> Result<String> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": pod.meta.uid}});
        let url = path(Pod::RESOURCE, &pod.meta.key, None);
        let reply = self
            .cluster
            .send(Lane::Drain, Method::DELETE, url, Some(&options))
            .await?;
        self.pacing.deleted.push(pod.meta.key.clone());
        Ok(reply)
    }

    fn note(&mut self, pod: &Pod, result: Result<String>) -> bool {
        match result {
            Ok(_) | Err(KubeError::NotFound(_) | KubeError::Conflict(_)) => {
                self.state.note_eviction(pod, self.now);
                true
            }
            Err(error) => {
                self.refused.push(Refused {
                    pod: pod.meta.key.clone(),
                    reason: error.to_string(),
                });
                false
            }
        }
    }
}

fn budget_named_in(refusal: &str) -> Option<&str> {
    refusal
        .strip_prefix("The disruption budget ")?
        .split(' ')
        .next()
}
