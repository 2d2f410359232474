//! Carries out one pass of a paced drain. See [`Pacing`] for the rules.

use kube::core::params::ListParams;
use serde_json::json;

use super::client::{Client, Result};
use super::drain::{blocked, cordoned, evict, refusal, refusing_budget};
use super::fields::named;
use super::{KubeError, Lane};
use crate::model::{HashMap, Object, ObjectKey, Text, Time};
use crate::node::{
    Attachment, Budget, ClaimingPod, DrainReport, DrainState, Node, Pacing, Pod, Refused,
    VolumeClaim,
};

pub async fn paced_pass(
    cluster: &Client,
    node: &Node,
    state: &mut DrainState,
    pacing: &mut Pacing,
    now: Time,
) -> DrainReport {
    pacing.deleted.clear();
    let node = match pacing.pace.skip_cordon {
        true if cluster.is_called_off() => Err(DrainReport::called_off()),
        true => Ok(node.clone()),
        false => cordoned(cluster, node, state).await,
    };
    let node = match node {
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
        budgets: HashMap::default(),
    };
    let report = pass.run().await;
    report.unwrap_or_else(|error| blocked("drain", &node, error))
}

/// Deletes the VolumeAttachments of a Node.
pub async fn detach(cluster: &Client, node: &str) -> Result<()> {
    for Attachment { meta, node: on, .. } in attachments(cluster).await? {
        if on == node && meta.deleted.is_none() {
            let resource = Attachment::RESOURCE;
            cluster.delete(Lane::Drain, resource, &meta).await?;
        }
    }
    Ok(())
}

async fn attachments(cluster: &Client) -> Result<Vec<Attachment>> {
    cluster.list(Lane::Drain, "", ListParams::default()).await
}

struct Pass<'a> {
    cluster: &'a Client,
    node: &'a Node,
    state: &'a mut DrainState,
    pacing: &'a mut Pacing,
    now: Time,
    refused: Vec<Refused>,
    /// Whether each budget that has refused can never allow an eviction.
    budgets: HashMap<ObjectKey, bool>,
}

impl Pass<'_> {
    async fn run(&mut self) -> Result<DrainReport> {
        let (cluster, name) = (self.cluster, &self.node.meta.key.name);
        let pods: Vec<ClaimingPod> = cluster.pods_on(Lane::Drain, name, false).await?.0;
        let all = pods.iter().map(|each| each.pod.clone());
        let plan = self.state.plan(all.clone().collect(), self.node, self.now);
        if self.pacing.pace.forced {
            for pod in all.filter(|pod| !pod.bound_to_node) {
                let result = self.delete(&pod).await;
                self.note(&pod, result);
            }
            return Ok(plan.report(&self.refused));
        }
        let due = pods.iter().filter(|each| plan.evict.contains(&each.pod));
        let (plain, claiming): (Vec<_>, _) = due.cloned().partition(|it| it.claims.is_empty());
        for each in &plain {
            self.send_away(&each.pod).await;
        }
        let awaited = self.move_volumes(&claiming, &pods).await?;
        Ok(match (plan.report(&self.refused), awaited) {
            (report @ (DrainReport::Blocked(_) | DrainReport::Failed(_)), _) | (report, None) => {
                report
            }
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
            let here = || attachments.iter().filter(|each| each.node == *name);
            volumes.retain(|volume| here().any(|each| each.volume == *volume));
            if self.send_away(&next.pod).await {
                self.pacing.begin_move(volumes, next.grace, self.now);
                break;
            }
        }
        Ok(awaited)
    }

    /// A volume that another pod here uses too will not detach yet.
    async fn own_volumes(&self, owner: &ClaimingPod, pods: &[ClaimingPod]) -> Result<Vec<Text>> {
        let others = || pods.iter().filter(|other| *other != owner);
        let mut volumes = Vec::new();
        for key in &owner.claims {
            if !others().any(|other| other.claims.contains(key)) {
                let claim: Option<VolumeClaim> = self.cluster.get_opt(Lane::Drain, key).await?;
                volumes.extend(claim.and_then(|claim| claim.volume));
            }
        }
        Ok(volumes)
    }

    /// Returns whether the pod is on its way.
    async fn send_away(&mut self, pod: &Pod) -> bool {
        let mut result = evict(self.cluster, pod, None, false).await;
        if let Some(budget) = result.as_ref().err().and_then(refusing_budget) {
            let key = ObjectKey::new(pod.meta.key.namespace.clone(), budget);
            let end = self.pacing.patience_ends(pod, self.now);
            match self.never_allows(&key).await {
                // Such a budget says that the pod must stay, and only a forced drain overrules it.
                Ok(true) => result = Err(KubeError::Refused(Budget::misconfigured(&key))),
                Ok(false) if end <= self.now => result = self.delete(pod).await,
                Ok(false) => self.state.due = Time::earliest(self.state.due, Some(end)),
                Err(error) => {
                    let reason = format!("cannot read disruption budget {key}: {error}");
                    result = Err(KubeError::Unknown(reason));
                }
            }
        }
        self.note(pod, result)
    }

    /// gardenlet's role lets budgets be listed, but not read by name.
    async fn never_allows(&mut self, key: &ObjectKey) -> Result<bool> {
        if let Some(known) = self.budgets.get(key) {
            return Ok(*known);
        }
        let only = named(Some(&key.name));
        let found: Vec<Budget> = self.cluster.list(Lane::Drain, &key.namespace, only).await?;
        let never_allows = found.iter().any(|budget| budget.never_allows);
        self.budgets.insert(key.clone(), never_allows);
        Ok(never_allows)
    }

    async fn delete(&mut self, pod: &Pod) -> Result<String> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "gracePeriodSeconds": 0, "preconditions": {"uid": pod.meta.uid}});
        let key = &pod.meta.key;
        let pods = self.cluster.api(Lane::Drain, Pod::RESOURCE, &key.namespace);
        let reply = pods.delete(&key.name, &options).await?;
        self.pacing.deleted.push(pod.meta.key.clone());
        Ok(reply)
    }

    fn note(&mut self, pod: &Pod, result: Result<String>) -> bool {
        if let Some(error) = result.err().filter(|error| !error.is_outdated()) {
            self.refused.push(refusal(pod, error));
            return false;
        }
        self.state.note_eviction(pod, self.now);
        true
    }
}
