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
use crate::model::{HashSet, Object, ObjectKey, Parts, SecretObject};

/// The first search finds what lost its class while no drover ran. Later ones end the watches
/// that are no longer needed.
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
        let named = named.filter(|it| it.namespace == self.classes.namespace);
        named.for_each(|key| self.watch(key));
        let watched = self.watched.borrow();
        let found = |(key, it): (_, &Rc<Informer<_>>)| it.objects().get(key).cloned();
        watched
            .iter()
            .filter(|it| it.1.is_synced())
            .filter_map(found)
            .collect()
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
                    // Only now, as a watch may be yet to show a finalizer that drover has stored.
                    let mut needed = HashSet::from_iter(kept.into_iter().flatten());
                    needed.iter().for_each(|key| self.watch(key));
                    let (classes, _) = self.classes.known();
                    needed.extend(classes.iter().flat_map(|it| it.secrets()).cloned());
                    self.watched
                        .borrow_mut()
                        .retain(|key, _| needed.contains(key));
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
