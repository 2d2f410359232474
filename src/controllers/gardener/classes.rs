//! Every Gardener class of the namespace, from the watches that the Machines use too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::rc::Rc;
use std::sync::Arc;

use http::Method;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::class::{Class, ClassKind};
use crate::engine::informer::Informer;
use crate::engine::shared::Engine;
use crate::k8s::Lane;
use crate::model::Text;

pub struct Classes {
    pub engine: Rc<Engine<GardenerReconciler>>,
    pub namespace: Text,
    /// Rung when a class changes.
    pub bell: Rc<Notify>,
    kinds: RefCell<BTreeMap<ClassKind, Rc<Informer<Class>>>>,
}

impl Classes {
    pub fn new(engine: Rc<Engine<GardenerReconciler>>, namespace: Text) -> Self {
        Self {
            engine,
            namespace,
            bell: Rc::default(),
            kinds: RefCell::default(),
        }
    }

    /// Watches only the kinds that are served, as a role may well lack the right to the others.
    pub async fn discover(&self) {
        let mut failures = 0;
        while self.watch_served().await.is_none() {
            failures += 1;
            sleep(self.engine.context.policy.timeouts.retry.after(failures)).await;
        }
    }

    async fn watch_served(&self) -> Option<()> {
        #[derive(Deserialize)]
        struct Served {
            resources: Vec<Kind>,
        }
        #[derive(Deserialize)]
        struct Kind {
            kind: Text,
        }
        let (context, resource) = (&self.engine.context, ClassKind::MACHINE_CLASS.resource());
        let (cluster, url) = (
            context.cluster.clone(),
            format!("/apis/{}", resource.api_version),
        );
        let asking = async move { cluster.send(Lane::Intake, Method::GET, url, None).await };
        let served: Served =
            serde_json::from_str(&context.io.spawn(asking).await.ok()?.ok()?).ok()?;
        let kinds = served.resources.iter();
        let kinds = kinds.filter_map(|served| ClassKind::named(&served.kind));
        kinds.for_each(|kind| self.watch(kind));
        Some(())
    }

    pub fn watch(&self, kind: ClassKind) {
        if let Entry::Vacant(slot) = self.kinds.borrow_mut().entry(kind)
            && let Some(informer) =
                (self.engine.related).informer_as(kind.resource(), &self.namespace)
        {
            let bell = self.bell.clone();
            slot.insert(informer).listen(move |_| bell.notify_one());
        }
    }

    /// The classes that are known, and whether they are all that there are.
    pub fn known(&self) -> (Vec<Arc<Class>>, bool) {
        let kinds = self.kinds.borrow();
        let listed = kinds.values().filter(|it| it.is_synced());
        let complete = !kinds.is_empty() && listed.clone().count() == kinds.len();
        let classes = listed.flat_map(|it| Vec::from_iter(it.objects().values().cloned()));
        (classes.collect(), complete)
    }
}
