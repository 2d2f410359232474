//! A health check's requests to the API server.

use std::rc::Rc;

use futures::FutureExt;
use futures::future::{join, join_all};
use serde::de::IgnoredAny;
use serde_json::json;
use tracing::info;

use super::health_check::Checks;
use super::reconcile_loop::{Failure, Target};
use crate::api::openshift::health_check::{annotation, remediated, request};
use crate::api::openshift::machine::Machine;
use crate::fleet::health_check::{CheckSpec, Health, Reason, Remediation, Template};
use crate::fleet::member::Member;
use crate::k8s::{KubeApi, KubeError, Lane, ListParams};
use crate::model::{HashSet, Holds, Meta, Object, ObjectKey, Parts, Sabotage, Text};
use crate::node::Node;
use crate::telemetry::logs;

type Result<T = (), E = KubeError> = std::result::Result<T, E>;

impl Target<Checks> {
    pub async fn list_requests(self: Rc<Self>, template: Template) -> Result<(), Failure> {
        let owners = |json: &str| {
            let request: Parts<IgnoredAny, IgnoredAny> = serde_json::from_str(json)?;
            Ok(request.metadata.owner_references)
        };
        let failed = |error| Failure::new("spec.remediationTemplate", error);
        let requests = self.api(&template, "", |_| None).await.map_err(failed)?;
        let all = requests.list(ListParams::default(), owners).await;
        let uids = all.map_err(failed)?.into_iter().flatten().map(|it| it.uid);
        let state = &mut *self.state.borrow_mut();
        (state.listed, state.requested) = (Some(template), uids.collect());
        Ok(())
    }

    /// Remediates the `unhealthy`, and deletes the requests of the `recovered`.
    pub async fn run(
        self: Rc<Self>,
        check: CheckSpec,
        unhealthy: Vec<Meta>,
        recovered: Vec<Meta>,
    ) -> Result<(), Failure> {
        let context = &self.engine.context;
        // The Nodes that may be these Machines' are listed once, and only if one asks.
        let keys: HashSet<_> = unhealthy.iter().map(|it| it.key.clone()).collect();
        let is_candidate = move |node: &Node| node.machine.iter().all(|it| keys.contains(it));
        let project = move |json: &str| Ok(Some(Node::parse(json)?).filter(&is_candidate));
        let all = context.cluster.api(Lane::State, Node::RESOURCE, "");
        let nodes = all.list(ListParams::default(), project);
        let nodes = (nodes.map(|it| Ok(it?.into_iter().flatten().collect()))).shared();
        let remediations = unhealthy.iter().map(async |it| {
            let what = format!("cannot remediate Machine {}", it.key.name);
            let confirmed = self.remediate(&check, it, nodes.clone()).await;
            if !confirmed.map_err(|error| Failure::new(what, error))? {
                self.state.borrow_mut().rests_until = context.now() + context.policy.timeouts.poll;
            }
            Ok(())
        });
        let withdrawals = recovered.iter().map(|it| self.withdraw(&check, it));
        let (first, second) = join(join_all(remediations), join_all(withdrawals)).await;
        let exists = |uid: &Text| context.has_machine(uid);
        self.state.borrow_mut().requested.retain(exists);
        first.into_iter().chain(second).collect()
    }

    /// A late watch shows a recovered Node as silent and a new one as missing, so both are read live.
    /// Returns whether they bore the watch out.
    async fn remediate(
        &self,
        check: &CheckSpec,
        meta: &Meta,
        nodes: impl Future<Output = Result<Rc<[Node]>>>,
    ) -> Result<bool> {
        let context = &self.engine.context;
        let cluster = context.cluster.stopped_by(Holds::on_remediation);
        let Some(live) = cluster.get_opt::<Machine>(Lane::State, &meta.key).await? else {
            return Ok(false);
        };
        let machine = Member::from(&live);
        if live.meta.uid != meta.uid || machine.hands_off || !check.selector.matches(&live.labels) {
            return Ok(false);
        }
        let key = ObjectKey::new("", machine.node.clone().unwrap_or_default());
        let node: Option<Node> = match key.name.is_empty() {
            true => None,
            false => cluster.get_opt(Lane::State, &key).await?,
        };
        let conditions = node.as_ref().map(|node| &*node.conditions);
        let health = check.assess(&machine, conditions, context.now());
        let (Health::Unhealthy(why), Some(how)) = (health, check.remediation_of(&machine)) else {
            return Ok(false);
        };
        let may_have_joined = why == Reason::NeverJoined && !Sabotage::IgnoreStaleness.is_on();
        if may_have_joined && nodes.await?.iter().any(|node| live.may_run(node)) {
            let joined = &mut self.state.borrow_mut().tracker.joined;
            joined.insert(meta.uid.clone(), context.now());
            return Ok(true);
        }
        let (engine, lane) = (&self.engine, Lane::State);
        match how {
            Remediation::Delete => cluster.delete(lane, Machine::RESOURCE, meta).await?,
            Remediation::Annotate => {
                let patch = annotation(meta);
                engine
                    .patch_machine(&cluster, lane, &meta.uid, patch)
                    .await?;
            }
            Remediation::Request(template) => self.create_request(template, meta).await?,
        }
        let event = remediated(&machine, how, &why);
        logs::about(&meta.key).in_scope(|| info!("{}", event.message));
        context.emit(Machine::RESOURCE, &machine.meta, event);
        let state = &mut *self.state.borrow_mut();
        state.requested.insert(meta.uid.clone());
        state.tracker.remediated(meta.uid.clone());
        state.remediated += 1;
        Ok(true)
    }

    async fn create_request(&self, template: &Template, machine: &Meta) -> Result {
        let api = |suffix| self.api(template, suffix, Holds::on_remediation);
        let stored = api("Template").await?.get(&template.name).await?;
        let request = request(template, &serde_json::from_str(&stored)?, machine);
        match api("").await?.create(&request).await {
            Ok(_) | Err(KubeError::Conflict(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn withdraw(&self, check: &CheckSpec, machine: &Meta) -> Result<(), Failure> {
        if let Remediation::Request(template) = &check.remediation {
            let (kind, name) = (template.request_kind(), &machine.key.name);
            let failed = |error| Failure::new(format!("cannot delete {kind} {name}"), error);
            let requests = self.api(template, "", |_| None).await.map_err(failed)?;
            match requests.delete(name, &json!({})).await {
                Ok(_) | Err(KubeError::NotFound(_)) => {}
                Err(error) => return Err(failed(error)),
            }
        }
        self.state.borrow_mut().requested.remove(&machine.uid);
        Ok(())
    }

    /// The requests, or with the suffix `Template` their templates. Only the template names the kind.
    async fn api(
        &self,
        template: &Template,
        suffix: &str,
        hold: fn(Holds) -> Option<&'static str>,
    ) -> Result<KubeApi> {
        let cluster = self.engine.context.cluster.stopped_by(hold);
        let (version, namespace) = (&template.api_version, &self.object.meta.key.namespace);
        let kind = [template.request_kind(), suffix].concat();
        let mut served = cluster.discover(Lane::State, version).await?.into_iter();
        let found = served.find(|it| it.kind == kind && !it.name.contains('/'));
        let missing = || format!("the cluster has no kind {kind} in {version}; install its CRD");
        let plural = found.ok_or_else(|| KubeError::Refused(missing()))?.name;
        Ok(cluster.api_named(Lane::State, version, &plural, namespace))
    }
}
