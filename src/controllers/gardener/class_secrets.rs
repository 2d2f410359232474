//! The Secrets whose finalizer may need a change: those that a class names, and those that have one.
//! A seed's namespace has many others, which are not watched.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::time::sleep;
use tracing::warn;

use super::classes::Classes;
use crate::api::gardener::class::Class;
use crate::api::gardener::class_finalizers::is_kept;
use crate::k8s::{Informer, Lane};
use crate::model::{HashSet, Object, ObjectKey, Parts, Related, SecretObject};

/// The first search finds what lost its class while no drover ran. Later ones seldom find anything.
const SEARCH_PERIOD: Duration = Duration::from_hours(1);

pub struct ClassSecrets {
    classes: Rc<Classes>,
    watched: RefCell<BTreeMap<ObjectKey, Rc<Informer<SecretObject>>>>,
}

impl ClassSecrets {
    pub fn new(classes: Rc<Classes>) -> Self {
        let watched = RefCell::default();
        Self { classes, watched }
    }

    /// Those that exist, given the classes as they are now.
    pub fn current(&self, classes: &[Arc<Class>]) -> Vec<Arc<SecretObject>> {
        let named = classes.iter().flat_map(|class| class.secrets());
        let named = HashSet::from_iter(named.filter(|it| it.namespace == self.classes.namespace));
        named.iter().for_each(|key| self.watch(key));
        let mut found = Vec::new();
        self.watched.borrow_mut().retain(|key, informer| {
            let may_be_kept = match informer.get(key) {
                Related::Found(secret) => is_kept(&found.push_mut(secret).finalizers),
                Related::Missing => false,
                Related::Loading | Related::Unreadable(_) => true,
            };
            may_be_kept || named.contains(key)
        });
        found
    }

    pub async fn search_each_period(self: Rc<Self>) {
        let (context, mut failures) = (&self.classes.engine.context, 0_u32);
        let all = (context.cluster).api(
            Lane::Intake,
            SecretObject::RESOURCE,
            &self.classes.namespace,
        );
        let if_kept = |json: &str| {
            let (metadata, ..) = Parts::<IgnoredAny, IgnoredAny>::read(json)?;
            Ok(is_kept(&metadata.finalizers).then(|| metadata.meta().key))
        };
        loop {
            match all.list_metadata(if_kept).await {
                Ok(kept) => {
                    kept.iter().flatten().for_each(|key| self.watch(key));
                    failures = 0;
                    sleep(SEARCH_PERIOD).await;
                }
                Err(error) => {
                    failures = failures.saturating_add(1);
                    if failures == 1 {
                        warn!("cannot list Secrets, and will keep trying: {error}");
                    }
                    sleep(context.policy.timeouts.retry.after(failures)).await;
                }
            }
        }
    }

    fn watch(&self, key: &ObjectKey) {
        let related = &self.classes.engine.related;
        if let Entry::Vacant(slot) = self.watched.borrow_mut().entry(key.clone())
            && let Some(informer) = related.informer_of(SecretObject::RESOURCE, key)
        {
            let changed = self.classes.changed.clone();
            slot.insert(informer).listen(move |_| changed.notify_one());
        }
    }
}
