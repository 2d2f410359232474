//! Live reads of related objects, for decisions that must not rest on a watch, which may lag.
//!
//! One read serves every Machine that asks for one begun by then, so a thousand deletions do not
//! cost a thousand reads. Each object has at most one read in flight.

use std::any::{Any, TypeId};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::context::{Context, Vital};
use super::machine::CONFIRMATION;
use super::related::Topic;
use crate::api::Related;
use crate::k8s::KubeError;
use crate::model::{Object, ObjectKey, Time};

type Reply<T> = Result<Arc<T>, KubeError>;

struct Read {
    begun: Time,
    /// A [`Reply`], once there is one.
    reply: Option<Box<dyn Any>>,
}

pub struct LiveReads {
    context: Rc<Context>,
    reads: RefCell<HashMap<Topic, Read>>,
    /// Called when a topic's read returns, and when it expires.
    wake: Box<dyn Fn(&Topic)>,
}

impl LiveReads {
    pub fn new(context: Rc<Context>, wake: impl Fn(&Topic) + 'static) -> Rc<Self> {
        Rc::new(Self {
            context,
            reads: RefCell::default(),
            wake: Box::new(wake),
        })
    }

    pub fn get<T: Object>(self: &Rc<Self>, key: &ObjectKey, since: Time) -> (Topic, Related<T>) {
        let topic = Topic::new(((TypeId::of::<Reply<T>>(), T::RESOURCE.kind), key.clone()));
        let mut reads = self.reads.borrow_mut();
        let found = match reads.get(&topic) {
            Some(Read { reply: None, .. }) => Related::Loading,
            Some(Read {
                begun,
                reply: Some(reply),
            }) if *begun >= since => match reply.downcast_ref::<Reply<T>>() {
                Some(Ok(object)) => Related::Found(object.clone()),
                Some(Err(KubeError::NotFound(_))) => Related::Missing,
                Some(Err(error)) => Related::Unreadable(error.to_string()),
                None => Related::Loading,
            },
            _ => {
                let begun = self.context.now();
                reads.insert(topic.clone(), Read { begun, reply: None });
                actix::spawn(self.clone().read::<T>(topic.clone(), begun));
                Related::Loading
            }
        };
        (topic, found)
    }

    async fn read<T: Object>(self: Rc<Self>, topic: Topic, begun: Time) {
        let _vital = Vital;
        let reply: Reply<T> = self.context.read_live(&topic.1).await.map(Arc::new);
        let good_for = if reply.is_ok() {
            CONFIRMATION
        } else {
            self.context.policy.timeouts.retry.after(3)
        };
        let reply = Some(Box::new(reply) as Box<dyn Any>);
        self.reads
            .borrow_mut()
            .insert(topic.clone(), Read { begun, reply });
        (self.wake)(&topic);

        tokio::time::sleep(good_for).await;
        let mut reads = self.reads.borrow_mut();
        if reads.get(&topic).is_some_and(|read| read.begun == begun) {
            reads.remove(&topic);
            (self.wake)(&topic);
        }
    }
}
