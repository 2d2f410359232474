//! Keeps the finalizers of Gardener's classes and Secrets in step with what needs them.

use std::collections::HashSet;
use std::rc::Rc;

use futures::future::join_all;
use http::Method;
use tokio::time::sleep;
use tracing::warn;

use super::classes::Classes;
use crate::api::gardener::GardenerReconciler;
use crate::api::gardener::class_finalizers::{self, Amendment};
use crate::controllers::orphans;
use crate::engine::context::{Context, Vital};
use crate::engine::informer::{Change, Informer};
use crate::engine::shared::Engine;
use crate::k8s::{KubeError, Lane, path};
use crate::model::SecretObject;

/// Also starts the search for orphan VMs, which reads the same classes.
pub fn start(engine: &Rc<Engine<GardenerReconciler>>) {
    let (context, engine) = (&engine.context, engine.clone());
    let Some(namespace) = context
        .namespace
        .clone()
        .filter(|_| context.policy.controllers.machine)
    else {
        return;
    };
    let classes = Rc::new(Classes::new(engine.clone(), namespace));
    orphans::start(&engine, classes.clone());
    actix::spawn(async move {
        let _vital = Vital;
        classes.discover().await;
        classes.engine.context.in_charge().await;
        keep_finalizers(&classes).await;
    });
}

async fn keep_finalizers(classes: &Classes) {
    let Classes { engine, bell, .. } = classes;
    let Some(secrets) = engine.related.informer::<SecretObject>(&classes.namespace) else {
        return;
    };
    let (for_secrets, for_machines) = (bell.clone(), bell.clone());
    secrets.listen(move |_| for_secrets.notify_one());
    engine.machines.listen(move |change| match change {
        Change::Put {
            old: Some(old),
            new,
        } if (old.class_kind, &old.class) == (new.class_kind, &new.class) => {}
        _ => for_machines.notify_one(),
    });
    let (context, mut failures, mut sent) = (&engine.context, 0, Vec::new());
    loop {
        bell.notified().await;
        let wanted = amendments(classes, &secrets);
        // The watch may not yet show what the last round wrote.
        let new = wanted.iter().filter(|each| !sent.contains(*each));
        let stored = join_all(new.map(|each| store(context, each))).await;
        if stored.contains(&false) {
            (failures, sent) = (failures + 1, Vec::new());
            bell.notify_one();
            sleep(context.policy.timeouts.retry.after(failures)).await;
        } else {
            (failures, sent) = (0, wanted);
            sleep(context.policy.timeouts.batch_window).await;
        }
    }
}

fn amendments(classes: &Classes, secrets: &Informer<SecretObject>) -> Vec<Amendment> {
    if !classes.engine.machines.is_synced() {
        return Vec::new();
    }
    let machines = classes.engine.machines.objects();
    let used = machines
        .values()
        .filter_map(|machine| Some((machine.class_kind?, &machine.class)));
    let used = HashSet::from_iter(used);
    // A kind may have been installed since the start.
    used.iter().for_each(|(kind, _)| classes.watch(*kind));
    let ((known, complete), secrets) = (classes.known(), secrets.objects());
    let of_classes = known
        .iter()
        .filter_map(|class| class_finalizers::for_class(class, &used));
    let of_secrets = secrets
        .values()
        .filter_map(|secret| class_finalizers::for_secret(secret, &known, complete));
    of_classes.chain(of_secrets).collect()
}

/// False if it must be tried again. After a conflict, the watch brings the next try.
async fn store(context: &Context, amendment: &Amendment) -> bool {
    let Amendment { resource, meta, .. } = amendment;
    let (cluster, url, patch) = (
        context.cluster.clone(),
        path(*resource, &meta.key, None),
        amendment.patch(),
    );
    let writing = async move {
        cluster
            .send(Lane::State, Method::PATCH, url, Some(&patch))
            .await
    };
    match context.io.spawn(writing).await {
        Ok(Ok(_) | Err(KubeError::Conflict(_) | KubeError::NotFound(_))) => true,
        Ok(Err(error)) if context.gate.is_open() => {
            warn!(
                "cannot change the finalizers of {} {}, and will try again: {error}",
                resource.kind, meta.key
            );
            false
        }
        _ => false,
    }
}
