//! The actor that links Machines to Nodes, and is the only writer of Nodes.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Handler, Message};
use tokio::sync::Semaphore;
use tracing::warn;

use super::context::{Context, Vital};
use super::informer::Change;
use crate::api::Input;
use crate::k8s::{KubeError, Lane, Recall, drain_pass};
use crate::model::{Holds, Meta, Object, Text};
use crate::node::{Claim, DrainReport, DrainState, Links, Node, NodeChange, Wish, node_patch};

/// Drain passes that run at once. The others wait, so that Nodes empty one after another and not
/// all together at the end. A stuck drain holds no place between its passes.
const PASSES: usize = 32;

/// Each is about the Machine with this UID.
pub enum NodeOrder {
    /// Answered by [`Input::Node`], now and at each change. `None` withdraws it.
    Claim(Text, Option<Arc<Claim>>),
    /// One pass, answered by [`Input::Drained`].
    Drain(Text, Box<DrainState>),
    /// The pass with this number has ended.
    Passed(Text, u64, DrainReport, Box<DrainState>),
    /// Its answer says that all earlier news of Nodes has been taken in.
    Flush,
    /// A write to this version of its Node has ended.
    Wrote(Text, Meta, Result<(), KubeError>),
    Retry(Text),
}

impl Message for NodeOrder {
    type Result = ();
}

pub struct NodeSync {
    context: Rc<Context>,
    links: Rc<RefCell<Option<Links>>>,
    /// Until the Nodes are listed: those so far, and the claims that wait for the rest.
    early: (Links, HashMap<Text, Arc<Claim>>),
    writes: HashMap<Text, Writing>,
    /// Passes in progress, each with the flag that calls it off.
    passes: HashMap<Text, (u64, Recall)>,
    passes_begun: u64,
    places: Arc<Semaphore>,
    /// The Machine whose control-plane Node is being drained. The watch shows a cordon too late.
    control_plane_turn: Option<Text>,
    _vital: Vital,
}

/// A Node is written once per version. The watch brings the next, after a success as after a conflict.
struct Writing {
    tried: Option<(u64, bool)>,
    in_flight: bool,
    failures: u32,
}

impl Actor for NodeSync {
    type Context = actix::Context<Self>;
}

impl NodeSync {
    pub fn new(context: Rc<Context>, links: Rc<RefCell<Option<Links>>>) -> Self {
        Self {
            context,
            links,
            early: Default::default(),
            writes: HashMap::new(),
            passes: HashMap::new(),
            passes_begun: 0,
            places: Arc::new(Semaphore::new(PASSES)),
            control_plane_turn: None,
            _vital: Vital,
        }
    }

    fn claim(&mut self, uid: Text, claim: Option<Arc<Claim>>, ctx: &actix::Context<Self>) {
        if claim.is_none() {
            self.writes.remove(&uid);
            self.passes.remove(&uid);
            self.control_plane_turn.take_if(|turn| *turn == uid);
        }
        let concerned = match (self.links.borrow_mut().as_mut(), claim) {
            (None, Some(claim)) => return drop(self.early.1.insert(uid, claim)),
            (None, None) => return drop(self.early.1.remove(&uid)),
            (Some(links), None) => links.withdraw(&uid, self.context.now()),
            (Some(links), Some(claim)) => links.claim(&uid, claim),
        };
        self.tend(concerned, ctx);
    }

    fn end_lingering(&mut self, ctx: &actix::Context<Self>) {
        let (links, now) = (self.links.clone(), self.context.now());
        for uid in std::iter::from_fn(|| links.borrow_mut().as_mut()?.expired(now)) {
            self.claim(uid, None, ctx);
        }
    }

    /// Tells these Machines of their Nodes, and carries out their wishes.
    fn tend(&mut self, uids: Vec<Text>, ctx: &actix::Context<Self>) {
        for uid in uids {
            let Some((claim, node)) = self.link_of(&uid) else {
                continue;
            };
            self.context
                .tell(&uid, Input::Node(node.as_deref().map(Node::linked)));
            if let Some(node) = node {
                self.write(uid, &claim, node, ctx);
            }
        }
    }

    fn link_of(&self, uid: &Text) -> Option<(Arc<Claim>, Option<Arc<Node>>)> {
        let links = self.links.borrow();
        let links = links.as_ref()?;
        Some((links.claim_of(uid)?.clone(), links.node_of(uid).cloned()))
    }

    fn write(&mut self, uid: Text, claim: &Claim, node: Arc<Node>, ctx: &actix::Context<Self>) {
        let removing = matches!(claim.wish, Wish::Remove | Wish::RemoveLate(_));
        let change = NodeChange::needed(&node, claim);
        if self
            .writes
            .get(&uid)
            .is_some_and(|writing| writing.in_flight)
        {
            return;
        }
        if node.meta.deleted.is_some() || (!removing && change.is_none()) {
            self.writes.remove(&uid);
            return;
        }
        let writing = self.writes.entry(uid.clone()).or_insert(Writing {
            tried: None,
            in_flight: false,
            failures: 0,
        });
        let attempt = (node.meta.version, removing);
        if writing.tried.replace(attempt) == Some(attempt) {
            return;
        }
        writing.in_flight = true;
        let cluster = self.context.cluster.clone();
        self.context.offload(ctx.address().recipient(), async move {
            let result = match change {
                Some(change) => cluster
                    .patch::<Node>(
                        Lane::Intake,
                        &node.meta.key,
                        false,
                        &node_patch(&node, &change),
                    )
                    .await
                    .map(drop),
                None => {
                    cluster
                        .stopped_by(Holds::on_deletes)
                        .delete(Lane::State, Node::RESOURCE, &node.meta)
                        .await
                }
            };
            NodeOrder::Wrote(uid, node.meta.clone(), result)
        });
    }

    fn wrote(
        &mut self,
        uid: Text,
        node: &Meta,
        result: Result<(), KubeError>,
        ctx: &mut actix::Context<Self>,
    ) {
        let Some(writing) = self.writes.get_mut(&uid) else {
            return;
        };
        if let Err(error @ (KubeError::Refused(_) | KubeError::Unknown(_))) = result {
            if self.context.gate.is_open() {
                warn!(node = %node.key, "cannot write the Node, and will try again: {error}");
            }
            writing.failures = writing.failures.saturating_add(1);
            let delay = self
                .context
                .policy
                .timeouts
                .retry
                .spread(writing.failures, &uid);
            // A task of its own, as thousands of timers in one ctx would slow every message.
            return self.context.offload(ctx.address().recipient(), async move {
                tokio::time::sleep(delay).await;
                NodeOrder::Retry(uid)
            });
        }
        writing.in_flight = false;
        self.tend(vec![uid], ctx);
    }

    fn drain(&mut self, uid: Text, mut state: Box<DrainState>, ctx: &actix::Context<Self>) {
        let links = self.links.borrow();
        let node = links
            .as_ref()
            .and_then(|links| links.named(&state.node.name));
        let node = node.filter(|node| node.meta.uid == state.node.uid).cloned();
        drop(links);
        let Some(node) = node else {
            return self
                .context
                .tell(&uid, Input::Drained(DrainReport::node_changed(), state));
        };
        if node.control_plane && !node.cordoned {
            if self.context.is_blind() {
                let reason =
                    "a watch is stale, and only one control-plane Node may be cordoned at a time";
                return self.context.tell(
                    &uid,
                    Input::Drained(DrainReport::NotBegun(reason.to_owned()), state),
                );
            }
            if let Some(other) = self.control_plane_node_out(&uid) {
                let reason = format!(
                    "control-plane Node {other} is cordoned, and only one may be at a time"
                );
                return self
                    .context
                    .tell(&uid, Input::Drained(DrainReport::NotBegun(reason), state));
            }
            self.control_plane_turn = Some(uid.clone());
        }
        self.passes_begun += 1;
        let (number, recall) = (self.passes_begun, Recall::default());
        let cluster = self
            .context
            .cluster
            .stopped_by(Holds::on_deletes)
            .until(&recall);
        self.passes.insert(uid.clone(), (number, recall));
        let (places, clock) = (self.places.clone(), self.context.clock);
        self.context.offload(ctx.address().recipient(), async move {
            let _place = places.acquire().await;
            let report = drain_pass(&cluster, &node, &mut state, clock.now()).await;
            NodeOrder::Passed(uid, number, report, state)
        });
    }

    fn passed(&mut self, uid: &Text, number: u64, report: DrainReport, state: Box<DrainState>) {
        let report = match self.passes.get(uid) {
            Some((latest, _)) if *latest == number => report,
            // Its successor will answer.
            Some(_) => return,
            None => DrainReport::called_off(),
        };
        self.passes.remove(uid);
        self.context.tell(uid, Input::Drained(report, state));
    }

    /// Another control-plane Node that is cordoned, or about to be.
    fn control_plane_node_out(&self, uid: &Text) -> Option<Text> {
        let links = self.links.borrow();
        let links = links.as_ref()?;
        let in_turn = self
            .control_plane_turn
            .as_ref()
            .filter(|turn| *turn != uid)
            .and_then(|turn| links.node_of(turn));
        let cordoned = || {
            links
                .nodes()
                .filter(|node| node.control_plane && node.cordoned)
                .min_by_key(|node| &node.meta.key)
        };
        in_turn
            .or_else(cordoned)
            .map(|node| node.meta.key.name.clone())
    }
}

impl Handler<NodeOrder> for NodeSync {
    type Result = ();

    fn handle(&mut self, order: NodeOrder, ctx: &mut actix::Context<Self>) {
        self.end_lingering(ctx);
        match order {
            NodeOrder::Claim(uid, claim) => self.claim(uid, claim, ctx),
            NodeOrder::Drain(uid, state) => self.drain(uid, state, ctx),
            NodeOrder::Flush => {}
            NodeOrder::Passed(uid, number, report, state) => {
                self.passed(&uid, number, report, state)
            }
            NodeOrder::Wrote(uid, node, result) => self.wrote(uid, &node, result, ctx),
            NodeOrder::Retry(uid) => {
                self.writes
                    .entry(uid.clone())
                    .and_modify(|writing| (writing.in_flight, writing.tried) = (false, None));
                self.tend(vec![uid], ctx);
            }
        }
    }
}

impl Handler<Change<Node>> for NodeSync {
    type Result = ();

    fn handle(&mut self, change: Change<Node>, ctx: &mut actix::Context<Self>) {
        self.end_lingering(ctx);
        let mut shared = self.links.borrow_mut();
        let links = shared.as_mut().unwrap_or(&mut self.early.0);
        let concerned = match change {
            Change::Put { new, .. } => links.put(new),
            Change::Removed(old, _) => links.remove(&old.meta.key.name),
            Change::Failing => Vec::new(),
            Change::Synced => {
                let (mut links, claims) = std::mem::take(&mut self.early);
                let mut claims: Vec<_> = claims.into_iter().collect();
                // Those that already hold a Node go first, so that no search can take it from them.
                claims.sort_by_key(|(_, claim)| claim.held.is_none());
                let uids = claims
                    .into_iter()
                    .flat_map(|(uid, claim)| links.claim(&uid, claim))
                    .collect();
                *shared = Some(links);
                uids
            }
        };
        drop(shared);
        self.tend(concerned, ctx);
    }
}
