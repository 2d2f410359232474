//! Every Gardener class of the namespace, from the watches that the Machines use too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use http::Method;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::engine::Engine;
use crate::api::gardener::GardenerFlow;
use crate::api::gardener::class::{Class, ClassKind, KindVisitor, Stored};
use crate::cluster::Lane;
use crate::model::Text;

/// `None` until the kind has been listed.
type Listing = Box<dyn Fn() -> Option<Vec<Arc<Class>>>>;

pub struct Classes {
    pub engine: Rc<Engine<GardenerFlow>>,
    pub namespace: Text,
    /// Rung when a class changes.
    pub bell: Rc<Notify>,
    kinds: RefCell<BTreeMap<ClassKind, Listing>>,
}

impl Classes {
    pub fn new(engine: Rc<Engine<GardenerFlow>>, namespace: Text) -> Self {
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
            sleep(self.engine.hub.policy.timeouts.retry.after(failures)).await;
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
        let (hub, resource) = (&self.engine.hub, ClassKind::MachineClass.resource());
        let (cluster, url) = (
            hub.cluster.clone(),
            format!("/apis/{}", resource.api_version),
        );
        let asking = async move { cluster.send(Lane::Intake, Method::GET, url, None).await };
        let served: Served = serde_json::from_str(&hub.io.spawn(asking).await.ok()?.ok()?).ok()?;
        let kinds = served.resources.iter();
        let kinds = kinds.filter_map(|served| ClassKind::named(&served.kind));
        kinds.for_each(|kind| self.watch(kind));
        Some(())
    }

    pub fn watch(&self, kind: ClassKind) {
        let mut kinds = self.kinds.borrow_mut();
        kinds.entry(kind).or_insert_with(|| kind.visit(self));
    }

    /// The classes that are known, and whether they are all that there are.
    pub fn known(&self) -> (Vec<Arc<Class>>, bool) {
        let listings: Vec<_> = self.kinds.borrow().values().map(|list| list()).collect();
        let complete = !listings.is_empty() && listings.iter().all(Option::is_some);
        (listings.into_iter().flatten().flatten().collect(), complete)
    }
}

impl KindVisitor for &Classes {
    type Output = Listing;

    fn visit<T: Stored>(self) -> Listing {
        let (mirror, bell) = (
            self.engine.related.mirror::<T>(&self.namespace),
            self.bell.clone(),
        );
        if let Some(mirror) = &mirror {
            mirror.listen(move |_| bell.notify_one());
        }
        Box::new(move || {
            let objects = mirror
                .as_ref()
                .filter(|mirror| mirror.is_synced())?
                .objects();
            Some(objects.values().map(|each| each.class().clone()).collect())
        })
    }
}
