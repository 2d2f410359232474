//! Stands in for the rest of a drover process: its watches, supervisor, Node sync and fleet actor.
//! A crash forgets all of it.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::Sabotage;
use super::plan::{CONFIRMATION, seconds};
use super::run::Run;
use super::state::{Address, Process, Topic, Watch};
use super::store::{Change, Kind, NODE, Replied, Store, Stored};
use crate::api::{Input, Membership, Policy, Reconciler, Suspicion, Terms};
use crate::model::{ObjectKey, Text};
use crate::node::{Claim, Links, Node, NodeChange, NodeIntent, node_patch};

impl<F: Reconciler> Run<F> {
    pub fn start_process(&mut self) {
        self.trace(|_| "drover starts".into());
        for kind in self.samples.kinds() {
            self.process.watches.insert(kind, Watch::default());
            let delay = self.dice.up_to(seconds(1));
            self.stall(kind, delay);
        }
        self.judge_suspects();
    }

    /// A standby takes over at once, or the process starts again later.
    pub fn crash(&mut self) {
        if !self.process.watches.is_empty() {
            self.trace(|_| "drover crashes".into());
            self.counts.crashes += 1;
            self.process.ledgers = std::mem::take(&mut self.process).ledgers;
            let longest = self.dice.one_of([Duration::ZERO, seconds(5), seconds(100)]);
            let delay = self.dice.up_to(longest);
            self.after(delay, Self::start_process);
        }
    }

    /// The watch hears nothing for this long, and then lists again.
    pub fn stall(&mut self, kind: Kind, duration: Duration) {
        if let Some(watch) = self.process.watches.get_mut(kind) {
            watch.stream = None;
            self.in_process(duration, move |run| run.list(kind));
        }
    }

    fn list(&mut self, kind: Kind) {
        let stream = self.serial();
        let watch = self.process.watches.entry(kind).or_default();
        let was_synced = std::mem::replace(&mut watch.synced, true);
        watch.stream = Some(stream);
        let listed = self.store.all(kind).map(|each| &each.meta.key);
        let keys: BTreeSet<_> = watch.objects.keys().chain(listed).cloned().collect();
        for key in keys {
            let object = self.store.get(kind, &key).ok();
            self.apply(kind, key, object);
        }
        if !was_synced {
            self.wake_readers(|topic| topic.0 == kind);
            if kind == NODE && F::HAS_NODES {
                self.begin_linking();
            }
        }
    }

    pub fn announce(&mut self, Change { new, removed, .. }: Change) {
        let (kind, lag) = (new.kind, self.dice.up_to(self.plan.watch_lag));
        let Some(watch) = self.process.watches.get_mut(kind) else {
            return;
        };
        watch.busy_until = watch.busy_until.max(self.now + lag);
        let (stream, delay) = (watch.stream, watch.busy_until - self.now);
        self.in_process(delay, move |run| {
            let watch = run.process.watches.get(kind);
            if stream.is_some() && watch.is_some_and(|watch| watch.stream == stream) {
                run.apply(kind, new.meta.key.clone(), (!removed).then_some(new));
            }
        });
    }

    pub fn apply(&mut self, kind: Kind, key: ObjectKey, new: Option<Rc<Stored>>) {
        let objects = &mut self.process.watches.entry(kind).or_default().objects;
        let mut old = match &new {
            Some(new) => objects.insert(key.clone(), new.clone()),
            None => objects.remove(&key),
        };
        if old.as_ref().map(|old| &old.meta) == new.as_ref().map(|new| &new.meta) {
            return;
        }
        self.wake_readers(|topic| topic.0 == kind && topic.1 == key);
        if kind == self.samples.machine_kind() {
            let uid = new.as_ref().map(|new| &new.meta.uid);
            if let Some(gone) = old.take_if(|old| Some(&old.meta.uid) != uid) {
                self.retire(&gone.meta.uid);
                self.process.consents.forget(&gone.meta.uid);
            }
            new.into_iter()
                .for_each(|new| self.supervise(old.as_deref(), new));
        } else if let Some(links) = self.process.links.as_mut().filter(|_| kind == NODE) {
            let concerned = match new.and_then(|new| new.parse()) {
                Some(node) => links.put(node),
                None => links.remove(&key.name),
            };
            self.tend_links(concerned);
        }
    }

    fn supervise(&mut self, old: Option<&Stored>, new: Rc<Stored>) {
        let (uid, process) = (&new.meta.uid, &mut self.process);
        let before = old.and_then(|old| old.parse::<F::Machine>());
        if let Some(machine) = new.parse::<F::Machine>()
            && let Some(news) = Membership::news(before.as_deref(), &*machine)
        {
            news.tell(&mut process.consents, self.now);
        }
        let goes_back = old.is_some_and(|old| old.meta.version > new.meta.version);
        match process.actors.get(uid).map(|actor| actor.address.clone()) {
            Some(address) => self.observe(&address, new, goes_back),
            None => self.spawn(new, false),
        }
    }

    fn wake_readers(&mut self, is_news: impl Fn(&Topic) -> bool) {
        let actors = self.process.actors.values();
        let readers = actors.filter(|actor| actor.topics.iter().any(&is_news));
        for address in Vec::from_iter(readers.map(|actor| actor.address.clone())) {
            self.tell(address, Duration::ZERO, Input::Wake);
        }
    }

    pub fn read_live(&mut self, topic: Topic) {
        let (begun, (kind, key)) = (self.now, topic.clone());
        self.process.live.insert(topic.clone(), (begun, None));
        let hear = move |run: &mut Self, reply: Replied| {
            let good_for = if reply.is_ok() {
                CONFIRMATION
            } else {
                seconds(4)
            };
            run.process.live.insert(topic.clone(), (begun, Some(reply)));
            run.wake_readers(|read| *read == topic);
            run.in_process(good_for, move |run| {
                if run
                    .process
                    .live
                    .get(&topic)
                    .is_some_and(|read| read.0 == begun)
                {
                    run.process.live.remove(&topic);
                    run.wake_readers(|read| *read == topic);
                }
            });
        };
        self.request(move |store, _| store.get(kind, &key), hear);
    }

    fn begin_linking(&mut self) {
        let mut links = Links::default();
        for node in self.store.all(NODE).filter_map(|node| node.parse()) {
            links.put(node);
        }
        self.process.links = Some(links);
        let actors = self.process.actors.iter();
        let claims = actors.filter_map(|(uid, actor)| Some((uid.clone(), actor.claim.clone()?)));
        let mut claims: Vec<_> = claims.collect();
        claims.sort_by_key(|(_, claim)| claim.held.is_none());
        claims
            .into_iter()
            .for_each(|(uid, claim)| self.claim(&uid, Some(claim)));
    }

    pub fn claim(&mut self, uid: &Text, claim: Option<Arc<Claim>>) {
        let concerned = match (&mut self.process.links, claim) {
            (None, _) => return,
            (Some(links), None) => links.withdraw(uid, self.now),
            (Some(links), Some(claim)) => links.claim(uid, claim),
        };
        self.in_process(Duration::ZERO, |run| run.tend_links(concerned));
    }

    fn tend_links(&mut self, uids: Vec<Text>) {
        uids.into_iter().for_each(|uid| _ = self.tend_link(uid));
    }

    fn tend_link(&mut self, uid: Text) -> Option<()> {
        while let Some(expired) = self.process.links.as_mut()?.expired(self.now) {
            self.claim(&expired, None);
        }
        let links = self.process.links.as_ref()?;
        let (claim, node) = (links.claim_of(&uid)?.clone(), links.node_of(&uid).cloned());
        self.tell_machine(&uid, Input::Node(node.as_deref().map(Node::linked)));
        let node = node.filter(|node| node.meta.deleted.is_none())?;
        let patch = NodeChange::needed(&node, &claim).map(|change| node_patch(&node, &change));
        let is_needed =
            patch.is_some() || matches!(claim.wish, NodeIntent::Remove | NodeIntent::RemoveLate(_));
        if is_needed && self.process.writing_nodes.insert(uid.clone()) {
            self.stirred = self.now;
            let write = move |store: &mut Store, now| match patch {
                Some(patch) => store.patch(NODE, &node.meta.key, &patch),
                None => store.delete(NODE, &node.meta.key, &node.meta.uid, now),
            };
            self.request(write, |run, _| {
                run.in_process(seconds(10), |run| {
                    run.process.writing_nodes.remove(&uid);
                    run.tend_link(uid);
                });
            });
        }
        Some(())
    }

    pub fn suspect(&mut self, machine: &Address, suspicion: Suspicion, terms: Terms) {
        let consents = &mut self.process.consents;
        if consents.suspect((&machine.uid, F::CAUSE), suspicion, terms, self.now) {
            self.tell(
                machine.clone(),
                Duration::ZERO,
                Input::Brake(F::CAUSE, None),
            );
        }
    }

    fn judge_suspects(&mut self) {
        let mut policy = Policy::clone(&self.policy);
        if self.is_sabotaged(Sabotage::NoBrake) {
            policy.brake.max_percent = 100;
        }
        let Process {
            consents, ledgers, ..
        } = &mut self.process;
        let namespaces = consents.namespaces();
        for namespace in &namespaces {
            let stored = ledgers.get(namespace).map_or("{}", String::as_str);
            let _ = consents.restore(namespace, stored);
        }
        consents.judge(self.now, &policy.for_brake(), false);
        for namespace in namespaces {
            ledgers.insert(namespace.clone(), consents.ledger(&namespace));
        }
        for (uid, cause, answer) in consents.news(|_| true) {
            self.tell_machine(&uid, Input::Brake(cause, answer));
        }
        self.in_process(self.policy.timeouts.poll * 3, Self::judge_suspects);
    }
}
