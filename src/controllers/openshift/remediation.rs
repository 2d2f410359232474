//! A health check's requests to the API server. They run on the I/O pool.

use std::collections::HashSet;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use crate::api::openshift::health_check::{SOURCE, hand_over, request};
use crate::api::openshift::machine::Machine;
use crate::engine::context::Clock;
use crate::fleet::health_check::{CheckSpec, Remedy, Symptom, Template, Verdict};
use crate::fleet::member::Member;
use crate::k8s::{Client, Collection, KubeError, Lane, path};
use crate::model::{Event, Holds, Meta, Object, ObjectKey, Text};
use crate::node::Node;

pub struct Treatment {
    pub cluster: Client,
    pub clock: Clock,
    pub namespace: Text,
}

/// A live listing of the Nodes that may belong to some Machines. It is made once, if any asks.
pub type Unlinked = Shared<BoxFuture<'static, Result<Arc<[Node]>, KubeError>>>;

/// `machines` are `namespace/name`.
pub fn unlinked(cluster: Client, machines: HashSet<Text>) -> Unlinked {
    let listing = async move {
        let is_candidate = |node: &Node| node.machine.iter().all(|it| machines.contains(it));
        let project = |json: &str| Ok(Some(Node::parse(json)?).filter(is_candidate));
        let url = path(Node::RESOURCE, &ObjectKey::default(), None);
        let nodes = cluster
            .list_labelled(Lane::State, &url, "", project)
            .await?;
        Ok(nodes.into_iter().flatten().collect())
    };
    listing.boxed().shared()
}

pub enum Done {
    Treated(Meta, Event),
    /// A live read showed no reason to act.
    Spared,
    /// The Machine with this UID has a Node, which is not linked yet.
    Joined(Text),
    /// The request for the Machine with this UID is gone.
    Withdrawn(Text),
    /// The UIDs of the Machines that have a request.
    Listed(Template, Vec<Text>),
}

impl Treatment {
    pub async fn remediate(
        mut self,
        check: CheckSpec,
        machine: Meta,
        nodes: Unlinked,
    ) -> Result<Done, String> {
        self.cluster = self.cluster.stopped_by(Holds::on_remediation);
        let done = self.confirm_and_treat(&check, &machine, nodes).await;
        done.map_err(|error| format!("cannot remediate Machine {}: {error}", machine.key.name))
    }

    pub async fn withdraw(self, template: Template, machine: Meta) -> Result<Done, String> {
        let name = &machine.key.name;
        let deleted = async { self.collection(&template, "").await?.delete(name).await }.await;
        deleted
            .map_err(|error| format!("cannot delete {} {name}: {error}", template.request_kind))?;
        Ok(Done::Withdrawn(machine.uid))
    }

    pub async fn list(self, template: Template) -> Result<Done, String> {
        let owners = async { self.collection(&template, "").await?.owners().await }.await;
        let owners = owners.map_err(|error| format!("spec.remediationTemplate: {error}"))?;
        Ok(Done::Listed(template, owners))
    }

    /// A late watch shows a recovered Node as silent and a new one as missing, so both are read live.
    async fn confirm_and_treat(
        &self,
        check: &CheckSpec,
        meta: &Meta,
        nodes: Unlinked,
    ) -> Result<Done, KubeError> {
        let Some(live) = self.read::<Machine>(&meta.key).await? else {
            return Ok(Done::Spared);
        };
        let is_target = |live: &Member| {
            live.meta.uid == meta.uid && !live.hands_off && check.selector.matches(&live.labels)
        };
        let Some(machine) = Some(Member::from(&live)).filter(is_target) else {
            return Ok(Done::Spared);
        };
        let node = match machine.node.clone().filter(|name| !name.is_empty()) {
            Some(name) => self.read::<Node>(&ObjectKey::new("", name)).await?,
            None => None,
        };
        let verdict = check.judge(
            &machine,
            node.as_ref().map(|node| &*node.conditions),
            self.clock.now(),
        );
        let (Verdict::Unhealthy(symptom), Some(remedy)) = (verdict, check.remedy_for(&machine))
        else {
            return Ok(Done::Spared);
        };
        if symptom == Symptom::NeverJoined && nodes.await?.iter().any(|node| live.may_run(node)) {
            return Ok(Done::Joined(machine.meta.uid));
        }
        let (reason, what) = match remedy {
            Remedy::Delete => {
                self.cluster
                    .delete(Lane::State, Machine::RESOURCE, meta)
                    .await?;
                ("MachineDeleted", "Deleted the Machine")
            }
            Remedy::HandOver => {
                self.cluster
                    .patch::<Machine>(Lane::State, &meta.key, false, &hand_over(meta))
                    .await?;
                (
                    "ExternalAnnotationAdded",
                    "Marked the Machine for external remediation",
                )
            }
            Remedy::Request(template) => {
                let stored = self
                    .collection(template, "Template")
                    .await?
                    .get(&template.name)
                    .await?;
                self.collection(template, "")
                    .await?
                    .create(&request(template, &stored, meta))
                    .await?;
                (
                    "RemediationRequested",
                    "Requested remediation of the Machine",
                )
            }
        };
        let cause = machine.trouble.map(|trouble| format!(": {trouble}"));
        let message = format!("{what}, because {symptom}{}", cause.unwrap_or_default());
        Ok(Done::Treated(
            machine.meta,
            Event::normal(SOURCE, reason, message),
        ))
    }

    async fn read<T: Object>(&self, key: &ObjectKey) -> Result<Option<T>, KubeError> {
        match self.cluster.get(Lane::State, key).await {
            Err(KubeError::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn collection(&self, template: &Template, suffix: &str) -> Result<Collection, KubeError> {
        let kind = format!("{}{suffix}", template.request_kind);
        Collection::discover(&self.cluster, &template.api_version, &kind, &self.namespace).await
    }
}
