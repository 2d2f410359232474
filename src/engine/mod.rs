//! The actors. They carry out what the pure folders decide, and `messages` has all that they say.
//!
//! Every actor runs on the main thread, so what they share needs no lock. HTTP, TLS and JSON run on
//! the I/O pool, and come back as messages.
//!
//! ```text
//! informer ─▶ Supervisor ─▶ MachineActor ─▶ CloudActor  (one per credential and region)
//!                           (one each)   ─▶ NodeSync    (the only writer of Nodes)
//!                                        ─▶ Fleet       (the brake)
//! ```

mod activation;
mod backlog;
mod cloud;
mod context;
mod fleet;
mod machine;
mod messages;
mod node_sync;
mod shared;
mod supervisor;
mod timers;

use std::cell::RefCell;
use std::rc::Rc;

use actix::{Actor, AsyncContext};
use futures::FutureExt;

use self::backlog::Backlog;
pub use self::cloud::{Clouds, Connect, Receipt};
pub use self::context::{ActiveConfig, Context};
use self::fleet::{Fleet, Store};
pub use self::machine::View;
pub use self::messages::Verdict;
use self::messages::{NodeMessage, Notice, SupervisorMessage};
use self::node_sync::NodeSync;
pub use self::shared::Engine;
use self::supervisor::Supervisor;
use crate::api::Reconciler;
pub use crate::k8s::CONFIRMATION;
use crate::k8s::{Informer, Lane, Listing, RelatedObjects, spawn_critical};
use crate::model::{Object, Text};
use crate::node::Node;

/// Each lane's places. Those who have one go in the order in which they came, so new work has few.
const BACKLOGS: [(Lane, usize); 2] = [(Lane::State, 1024), (Lane::Intake, 128)];

impl<F: Reconciler> Engine<F> {
    /// Starts the actors on this thread.
    pub fn start(
        context: Rc<Context>,
        clouds: Rc<Clouds>,
        machines: Rc<Informer<F::Machine>>,
        nodes: Rc<Informer<Node>>,
    ) -> Rc<Self> {
        let (links, listeners) = (Rc::default(), Rc::default());
        let node_sync = NodeSync::new(context.clone(), Rc::clone(&links)).start();
        let store = Store::for_kind(F::Machine::RESOURCE);
        let fleet = Fleet::new(context.clone(), store, Rc::clone(&listeners)).start();
        let (supervisor, flushed) = (actix::Context::new(), node_sync.clone());
        // The links are made from a listing's news, which is still in node sync's mailbox.
        let flush = move || {
            let answer = flushed.send(NodeMessage::Flush);
            answer.map(|it| it.is_ok()).boxed_local()
        };
        let retry = context.policy.timeouts.retry.after(3);
        let backlog = |(lane, places)| {
            let context = context.clone();
            Backlog::start(places, move |uid, place| {
                context.notify(uid, Notice::Admitted(lane, place))
            })
        };
        let timed = context.clone();
        spawn_critical(async move {
            let wake = |uid: &Text| timed.notify(uid, Notice::WAKE);
            timed.timers.run(timed.clock, wake).await;
        });
        let engine = Rc::new(Self {
            backlogs: BACKLOGS.map(backlog),
            related: RelatedObjects::new(context.clone(), retry, Box::new(flush)),
            supervisor: supervisor.address().recipient(),
            node_sync: node_sync.clone().recipient(),
            fleet: fleet.recipient(),
            drains: RefCell::default(),
            context,
            machines,
            nodes,
            clouds,
            links,
            listeners,
        });
        let supervisor = supervisor.run(Supervisor::new(engine.clone()));
        let (machines, nodes, relisted) = (&engine.machines, &engine.nodes, supervisor.clone());
        nodes.listen(move |change| node_sync.do_send(NodeMessage::Changed(change)));
        machines.listen(move |change| supervisor.do_send(SupervisorMessage::Changed(change)));
        machines.on_listing(move |listing, _| {
            if listing == Listing::Done {
                relisted.do_send(SupervisorMessage::Relisted);
            }
        });
        engine
    }
}
