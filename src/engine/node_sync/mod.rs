//! The actor that links Machines to Nodes. It is the only writer of Nodes: every other client
//! refuses to change one.

mod request;
mod rules;

use std::rc::Rc;
use std::sync::Arc;

use actix::{Actor, AsyncContext, Handler, Message};
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::warn;

pub use self::request::{is_about_a_node, send};
use self::rules::{ControlPlaneTurn, Writes};
use super::context::Context;
use super::messages::NodeMessage;
use super::shared::SharedLinks;
use crate::api::Input;
use crate::k8s::{Change, Client, ExitOnPanic, KubeError, Lane, drain_pass};
use crate::model::{HashMap, Holds, Object, ObjectKey, Text};
use crate::node::{
    Claim, DrainReport, DrainState, Links, Node, NodeChange, NodeIntent, node_patch,
};

/// Drain passes that run at once: so many that begin a drain, and so many that go on with one. The
/// others wait. Were there one line, no Node would be found empty until all had had their first pass.
/// A stuck drain holds no place between its passes.
const PASSES: [usize; 2] = [16, 32];

pub struct NodeSync {
    context: Rc<Context>,
    cluster: Client,
    links: SharedLinks,
    /// Until the Nodes are listed: those so far, and the claims that wait for the rest.
    early: (Links, HashMap<Text, Arc<Claim>>),
    writes: Writes,
    /// The passes in progress. Dropping one calls it off.
    passes: HashMap<Text, DropGuard>,
    places: [Arc<Semaphore>; 2],
    control_plane: ControlPlaneTurn,
    _exit_on_panic: ExitOnPanic,
}

/// What has ended, for the Machine with this UID.
enum Ended {
    Write(Text, ObjectKey, Result<(), KubeError>),
    BackOff(Text),
    /// The first one of Nodes.
    Listing(Text),
    Pass(Text, CancellationToken, DrainReport, Box<DrainState>),
}

impl Message for Ended {
    type Result = ();
}

impl Actor for NodeSync {
    type Context = actix::Context<Self>;
}

impl Handler<NodeMessage> for NodeSync {
    type Result = ();

    fn handle(&mut self, message: NodeMessage, ctx: &mut Self::Context) {
        self.end_lingering(ctx);
        match message {
            NodeMessage::Changed(change) => {
                let is_all = matches!(change, Change::Synced);
                let concerned = self.take_in(change);
                match is_all {
                    // Each in a message of its own, so that their actors run in between.
                    true => concerned
                        .into_iter()
                        .for_each(|uid| ctx.address().do_send(Ended::Listing(uid))),
                    false => self.tend(concerned, ctx),
                }
            }
            NodeMessage::Claim(uid, claim) => self.claim(uid, claim, ctx),
            NodeMessage::Drain(uid, state) => self.drain(uid, state, ctx),
            NodeMessage::Write(cluster, lane, request, reply_to) => {
                let cluster = cluster.for_node_sync();
                send(&self.context, cluster, lane, *request, reply_to);
            }
            NodeMessage::Flush => {}
        }
    }
}

impl Handler<Ended> for NodeSync {
    type Result = ();

    fn handle(&mut self, ended: Ended, ctx: &mut Self::Context) {
        self.end_lingering(ctx);
        match ended {
            Ended::Write(uid, node, Err(error)) if !error.is_outdated() => {
                let Some(failures) = self.writes.failed(&uid) else {
                    return;
                };
                if self.context.gate.is_open() {
                    warn!(%node, "cannot write the Node, and will try again: {error}");
                }
                let delay = self.context.policy.timeouts.retry.spread(failures, &uid);
                // A task of its own, as thousands of timers in one actor would slow every message.
                self.context.offload(ctx.address().recipient(), async move {
                    tokio::time::sleep(delay).await;
                    Ended::BackOff(uid)
                });
            }
            Ended::Write(uid, ..) => {
                self.writes.done(&uid);
                self.tend(vec![uid], ctx);
            }
            Ended::Listing(uid) => self.tend(vec![uid], ctx),
            Ended::BackOff(uid) => {
                self.writes.retry(uid.clone());
                self.tend(vec![uid], ctx);
            }
            Ended::Pass(uid, pass, mut report, state) => {
                match self.passes.get(&uid) {
                    // Its successor will answer.
                    Some(_) if pass.is_cancelled() => return,
                    Some(_) => drop(self.passes.remove(&uid)),
                    None => report = DrainReport::called_off(),
                }
                self.context.tell(&uid, Input::Drained(report, state));
            }
        }
    }
}

impl NodeSync {
    pub fn new(context: Rc<Context>, links: SharedLinks) -> Self {
        Self {
            cluster: context.cluster.for_node_sync(),
            context,
            links,
            early: Default::default(),
            writes: Writes::default(),
            passes: HashMap::default(),
            places: PASSES.map(Semaphore::new).map(Arc::new),
            control_plane: ControlPlaneTurn::default(),
            _exit_on_panic: ExitOnPanic,
        }
    }

    /// Returns the Machines that the change concerns.
    fn take_in(&mut self, change: Change<Node>) -> Vec<Text> {
        let mut shared = self.links.borrow_mut();
        let links = shared.as_mut().unwrap_or(&mut self.early.0);
        match change {
            Change::Put { new, .. } => links.put(new),
            Change::Removed(old, _) => links.remove(&old.meta.key.name),
            Change::Failing => Vec::new(),
            Change::Synced => {
                let (links, claims) = std::mem::take(&mut self.early);
                let (links, mut claims) = (shared.insert(links), Vec::from_iter(claims));
                // Those that already hold a Node go first, so that no search can take it from them.
                claims.sort_by_key(|(_, claim)| claim.held.is_none());
                let claim = |(uid, claim)| links.claim(&uid, claim);
                claims.into_iter().flat_map(claim).collect()
            }
        }
    }

    fn claim(&mut self, uid: Text, claim: Option<Arc<Claim>>, ctx: &actix::Context<Self>) {
        if claim.is_none() {
            self.writes.forget(&uid);
            self.passes.remove(&uid);
            self.control_plane.leave(&uid);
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
        let shared = self.links.clone();
        let links = shared.borrow();
        let claimed = |uid| Some((uid, links.as_ref()?, links.as_ref()?.claim_of(uid)?));
        for (uid, links, claim) in uids.iter().filter_map(claimed) {
            let node = links.node_of(uid);
            let linked = node.map(|node| node.linked());
            self.context.tell(uid, Input::Node(linked));
            if let Some(node) = node {
                self.write(uid, claim, node, ctx);
            }
        }
    }

    fn write(&mut self, uid: &Text, claim: &Claim, node: &Arc<Node>, ctx: &actix::Context<Self>) {
        let removing = matches!(claim.wish, NodeIntent::Remove | NodeIntent::RemoveLate(_));
        let change = NodeChange::needed(node, claim);
        let marking = claim.wish == NodeIntent::MarkTerminating && !node.is_terminating();
        let is_needed = node.meta.deleted.is_none() && (removing || marking || change.is_some());
        let needed = is_needed.then_some((node.meta.version, removing));
        if !self.writes.begin(uid, needed) {
            return;
        }
        let (cluster, uid, node) = (self.cluster.clone(), uid.clone(), node.clone());
        let mark = marking.then(|| node.terminating_patch(true, self.context.now()));
        self.context.offload(ctx.address().recipient(), async move {
            let result = if let Some(change) = change {
                let patch = node_patch(&node, &change);
                let nodes = cluster.api(Lane::Intake, Node::RESOURCE, "");
                (nodes.patch(&node.meta.key.name, false, &patch).await).map(drop)
            } else if let Some(patch) = mark {
                let nodes = cluster.api(Lane::State, Node::RESOURCE, "");
                (nodes.merge_status(&node.meta.key.name, &patch).await).map(drop)
            } else {
                let held = cluster.stopped_by(Holds::on_deletes);
                held.delete(Lane::State, Node::RESOURCE, &node.meta).await
            };
            Ended::Write(uid, node.meta.key.clone(), result)
        });
    }

    fn node_to_drain(&mut self, uid: &Text, state: &DrainState) -> Result<Arc<Node>, DrainReport> {
        let (links, blind) = (self.links.borrow(), self.context.is_blind());
        let links = links.as_ref().ok_or_else(DrainReport::node_changed)?;
        let node = links.named(&state.node.name);
        let node = node.filter(|node| node.meta.uid == state.node.uid);
        let node = node.ok_or_else(DrainReport::node_changed)?;
        match self.control_plane.take(uid, node, links, blind) {
            Ok(()) => Ok(node.clone()),
            Err(wait) => Err(DrainReport::NotBegun(wait.to_string())),
        }
    }

    fn drain(&mut self, uid: Text, mut state: Box<DrainState>, ctx: &actix::Context<Self>) {
        let node = match self.node_to_drain(&uid, &state) {
            Ok(node) => node,
            Err(report) => return self.context.tell(&uid, Input::Drained(report, state)),
        };
        let pass = CancellationToken::new();
        let cluster = self.cluster.stopped_by(Holds::on_deletes).until(&pass);
        self.passes.insert(uid.clone(), pass.clone().drop_guard());
        let ([first, later], clock) = (&self.places, self.context.clock);
        let places = if state.has_cordoned { later } else { first }.clone();
        self.context.offload(ctx.address().recipient(), async move {
            let _place = places.acquire().await;
            let report = drain_pass(&cluster, &node, &mut state, clock.now()).await;
            Ended::Pass(uid, pass, report, state)
        });
    }
}
