//! A health check's requests to the API server.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{join, join_all};
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::info;

use super::reconcile_loop::Failure;
use crate::api::openshift::health_check::{annotation, remediated, request};
use crate::api::openshift::machine::Machine;
use crate::engine::Context;
use crate::fleet::health_check::{CheckSpec, Health, Reason, Remediation, Template};
use crate::fleet::member::Member;
use crate::fleet::unhealthy::UnhealthyTracker;
use crate::k8s::{Client, KubeApi, KubeError, Lane, ListParams};
use crate::model::{Holds, Meta, Object, ObjectKey, Parts, Text, Time};
use crate::node::Node;
use crate::telemetry::logs;

/// What is kept for each check.
#[derive(Default)]
pub struct State {
    pub tracker: UnhealthyTracker,
    /// The UIDs of the Machines that have a request from this template.
    pub requested: Option<(Template, HashSet<Text>)>,
    /// A watch is stale, or a live read has contradicted it. It gets until then to catch up.
    pub rests_until: Time,
    pub remediated: usize,
}

pub struct Job {
    pub context: Rc<Context>,
    pub namespace: Text,
    pub check: CheckSpec,
    pub state: Rc<RefCell<State>>,
}

impl Job {
    pub async fn list_requests(self, template: Template) -> Result<(), Failure> {
        let owners = |json: &str| {
            let request: Parts<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
            Ok(request.metadata.owner_references)
        };
        let failed = |error| Failure::new("spec.remediationTemplate", error);
        let requests = discover(
            &self.context.cluster,
            &template,
            template.request_kind(),
            &self.namespace,
        )
        .await;
        let requests = requests.map_err(failed)?;
        let all = requests.list(ListParams::default(), owners).await;
        let uids = all.map_err(failed)?.into_iter().flatten().map(|it| it.uid);
        self.state.borrow_mut().requested = Some((template, uids.collect()));
        Ok(())
    }

    /// Remediates the `unhealthy`, and deletes the requests of the `recovered`.
    pub async fn run(self, unhealthy: Vec<Meta>, recovered: Vec<Meta>) -> Result<(), Failure> {
        // The Nodes that may be these Machines' are listed once, and only if one asks.
        let keys: HashSet<Text> = unhealthy
            .iter()
            .map(|it| it.key.to_string().into())
            .collect();
        let is_candidate = move |node: &Node| node.machine.iter().all(|it| keys.contains(it));
        let project = move |json: &str| Ok(Some(Node::parse(json)?).filter(&is_candidate));
        let all = self.context.cluster.api(Lane::State, Node::RESOURCE, "");
        let nodes = all.list(ListParams::default(), project);
        let nodes = nodes
            .map(|it| Ok(it?.into_iter().flatten().collect()))
            .shared();
        let remediations = unhealthy.iter().map(async |it| {
            let what = format!("cannot remediate Machine {}", it.key.name);
            (self.remediate(it, nodes.clone()).await).map_err(|error| Failure::new(what, error))
        });
        let withdrawals = recovered.iter().map(|it| self.withdraw(it));
        let (first, second) = join(join_all(remediations), join_all(withdrawals)).await;
        if let Some((_, uids)) = &mut self.state.borrow_mut().requested {
            uids.retain(|uid| self.context.directory.borrow().contains_key(uid));
        }
        first.into_iter().chain(second).collect()
    }

    /// A late watch shows a recovered Node as silent and a new one as missing, so both are read live.
    async fn remediate(
        &self,
        meta: &Meta,
        nodes: impl Future<Output = Result<Rc<[Node]>, KubeError>>,
    ) -> Result<(), KubeError> {
        let (context, check) = (&self.context, &self.check);
        let cluster = context.cluster.stopped_by(Holds::on_remediation);
        let spare =
            || self.state.borrow_mut().rests_until = context.now() + context.policy.timeouts.poll;
        let live = cluster.get_opt::<Machine>(Lane::State, &meta.key).await?;
        let is_target = |it: &Member| {
            it.meta.uid == meta.uid && !it.hands_off && check.selector.matches(&it.labels)
        };
        let Some((machine, live)) = live.as_ref().map(Member::from).filter(is_target).zip(live)
        else {
            spare();
            return Ok(());
        };
        let node: Option<Node> = match machine.node.clone().filter(|name| !name.is_empty()) {
            Some(name) => {
                cluster
                    .get_opt(Lane::State, &ObjectKey::new("", name))
                    .await?
            }
            None => None,
        };
        let health = check.assess(
            &machine,
            node.as_ref().map(|it| &*it.conditions),
            context.now(),
        );
        let (Health::Unhealthy(why), Some(how)) = (health, check.remediation_of(&machine)) else {
            spare();
            return Ok(());
        };
        if why == Reason::NeverJoined && nodes.await?.iter().any(|node| live.may_run(node)) {
            let joined = &mut self.state.borrow_mut().tracker.joined;
            joined.insert(meta.uid.clone(), context.now());
            return Ok(());
        }
        let machines = cluster.api(Lane::State, Machine::RESOURCE, &self.namespace);
        match how {
            Remediation::Delete => cluster.delete(Lane::State, Machine::RESOURCE, meta).await?,
            Remediation::Annotate => {
                _ = machines
                    .patch(&meta.key.name, false, &annotation(meta))
                    .await?
            }
            Remediation::Request(template) => create_request(&cluster, template, meta).await?,
        }
        let event = remediated(&machine, how, &why);
        logs::about(&meta.key).in_scope(|| info!("{}", event.message));
        context.emit(Machine::RESOURCE, &machine.meta, event);
        let state = &mut *self.state.borrow_mut();
        (state.requested.iter_mut()).for_each(|(_, uids)| _ = uids.insert(meta.uid.clone()));
        state.tracker.remediated(meta.uid.clone());
        state.remediated += 1;
        Ok(())
    }

    async fn withdraw(&self, machine: &Meta) -> Result<(), Failure> {
        if let Remediation::Request(template) = &self.check.remediation {
            let (kind, name) = (template.request_kind(), &machine.key.name);
            let failed = |error| Failure::new(format!("cannot delete {kind} {name}"), error);
            let requests = discover(&self.context.cluster, template, kind, &self.namespace).await;
            match requests.map_err(failed)?.delete(name, &json!({})).await {
                Ok(_) | Err(KubeError::NotFound(_)) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        let requested = &mut self.state.borrow_mut().requested;
        (requested.iter_mut()).for_each(|(_, uids)| _ = uids.remove(&machine.uid));
        Ok(())
    }
}

async fn create_request(
    cluster: &Client,
    template: &Template,
    machine: &Meta,
) -> Result<(), KubeError> {
    let api = |kind| discover(cluster, template, kind, &machine.key.namespace);
    let stored = api(&template.kind).await?.get(&template.name).await?;
    let unreadable = |error| KubeError::Unknown(format!("the template is unreadable: {error}"));
    let request = request(
        template,
        &serde_json::from_str(&stored).map_err(unreadable)?,
        machine,
    );
    match api(template.request_kind()).await?.create(&request).await {
        Ok(_) | Err(KubeError::Conflict(_)) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The objects of a kind that only a template names.
async fn discover(
    cluster: &Client,
    template: &Template,
    kind: &str,
    namespace: &str,
) -> Result<KubeApi, KubeError> {
    let version = &template.api_version;
    let served = cluster.discover(Lane::State, version).await?;
    let missing = || format!("the cluster has no kind {kind} in {version}; install its CRD");
    let found = served.iter().find(|each| each.kind == kind);
    let plural = &found.ok_or_else(|| KubeError::Refused(missing()))?.name;
    Ok(cluster.api_named(Lane::State, version, plural, namespace))
}
