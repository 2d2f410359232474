//! Says in an Event what is wrong with a class's fallback types, as a class has no status.

use std::rc::Rc;

use tokio::time::timeout;
use tracing::warn;

use super::classes::Classes;
use crate::api::gardener::class::Class;
use crate::api::gardener::orphans::site_of;
use crate::api::orphans::SiteError;
use crate::controllers::instance_types::measure;
use crate::engine::View;
use crate::model::{Event, Fault, HashMap, Text};

pub async fn run(classes: Rc<Classes>) {
    let context = &classes.engine.context;
    context.in_charge().await;
    // By UID, what was last said of each class.
    let (mut said, mut failures) = (HashMap::<Text, String>::default(), 0);
    loop {
        let (known, mut is_whole) = (classes.known().0, true);
        said.retain(|uid, _| known.iter().any(|it| it.meta.uid == *uid));
        for class in &known {
            let Some(faults) = review(&classes, class).await else {
                is_whole = false;
                continue;
            };
            let message = Fault::list(&faults);
            let before = said.insert(class.meta.uid.clone(), message.clone());
            if !message.is_empty() && before.as_ref() != Some(&message) {
                warn!("{} {}: {message}", class.kind.name(), class.meta.key);
                let event = Event::warning("machine-controller", "FallbackTypes", message);
                context.emit(class.kind.resource(), &class.meta, event);
            }
        }
        failures = if is_whole { 0 } else { failures + 1 };
        let (changed, retry) = (classes.edited.notified(), context.policy.timeouts.retry);
        match is_whole {
            true => changed.await,
            false => _ = timeout(retry.after(failures), changed).await,
        }
    }
}

/// `None` if it cannot be told yet.
async fn review(classes: &Classes, class: &Class) -> Option<Vec<Fault>> {
    let list = match class.fallbacks() {
        None => return Some(Vec::new()),
        Some(Err(fault)) => return Some(vec![fault]),
        Some(Ok(list)) => list,
    };
    let (engine, meta) = (&classes.engine, &class.meta);
    let sizes = match site_of(class, None, &View::new(engine, meta)) {
        Ok(site) => (measure(&engine.clouds, &site.scope, &list, &meta.key).await).ok()?,
        Err(SiteError::Loading) => return None,
        Err(_) => Default::default(),
    };
    Some(list.warnings(class.promised, &sizes))
}
