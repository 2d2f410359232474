//! A health check's requests to the API server. They run on the I/O pool.

use super::hub::Clock;
use crate::api::openshift::health_check::{SOURCE, hand_over, request};
use crate::api::openshift::machine::Machine;
use crate::api::{Event, Object};
use crate::cluster::{Cluster, ClusterError, Collection, Lane};
use crate::fleet::health_check::{CheckSpec, Remedy, Template, Verdict};
use crate::fleet::member::Member;
use crate::model::{Holds, Meta, ObjectKey, Text};
use crate::node::Node;

pub struct Treatment {
    pub cluster: Cluster,
    pub clock: Clock,
    pub namespace: Text,
}

pub enum Done {
    Treated(Meta, Event),
    /// A live read showed no reason to act.
    Spared,
    /// The request for the Machine with this UID is gone.
    Withdrawn(Text),
    /// The UIDs of the Machines that have a request.
    Listed(Template, Vec<Text>),
}

impl Treatment {
    pub async fn remediate(mut self, check: CheckSpec, machine: Meta) -> Result<Done, String> {
        self.cluster = self.cluster.stopped_by(Holds::on_remediation);
        let done = self.confirm_and_treat(&check, &machine).await;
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
    ) -> Result<Done, ClusterError> {
        let live = self
            .read::<Machine>(&meta.key)
            .await?
            .map(|live| Member::from(&live));
        let is_target = |live: &Member| {
            live.meta.uid == meta.uid && !live.hands_off && check.selector.matches(&live.labels)
        };
        let Some(machine) = live.filter(is_target) else {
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
        Ok(Done::Treated(
            machine.meta,
            Event::normal(SOURCE, reason, format!("{what}, because {symptom}")),
        ))
    }

    async fn read<T: Object>(&self, key: &ObjectKey) -> Result<Option<T>, ClusterError> {
        match self.cluster.get(Lane::State, key).await {
            Err(ClusterError::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn collection(
        &self,
        template: &Template,
        suffix: &str,
    ) -> Result<Collection, ClusterError> {
        let kind = format!("{}{suffix}", template.request_kind);
        Collection::discover(&self.cluster, &template.api_version, &kind, &self.namespace).await
    }
}
