//! Keeps the finalizers of Gardener's classes and Secrets in step with what needs them.

use std::rc::Rc;

use futures::future::join_all;
use tokio::time::sleep;
use tracing::warn;

use super::class_secrets::ClassSecrets;
use super::classes::Classes;
use crate::api::gardener::class_finalizers::{Update, for_class, for_secret};
use crate::engine::Context;
use crate::k8s::{Change, KubeError, Lane, spawn_critical};
use crate::model::{HashSet, Meta};
use crate::telemetry::incumbents::Queue;

pub async fn run(classes: Rc<Classes>) {
    let (engine, changed) = (&classes.engine, &classes.changed);
    classes.discover().await;
    engine.context.in_charge().await;
    let secrets = Rc::new(ClassSecrets::new(classes.clone()));
    spawn_critical(secrets.clone().search_each_period());
    let for_machines = changed.clone();
    engine.machines.listen(move |change| {
        let is_same = matches!(change, Change::Put { old: Some(old), new } if old.class_kind == new.class_kind && old.class == new.class);
        if !is_same {
            for_machines.notify_one();
        }
    });
    let (context, mut failures, mut sent) = (&engine.context, 0, Vec::new());
    loop {
        changed.notified().await;
        let work = context.metrics.incumbents.begin(Queue::Class);
        let wanted = updates(&classes, &secrets);
        // The watch may not yet show what the last pass wrote.
        let new = wanted.iter().filter(|each| !sent.contains(*each));
        let stored = join_all(new.map(|each| store(context, each))).await;
        drop(work);
        if stored.contains(&false) {
            (failures, sent) = (failures + 1, Vec::new());
            changed.notify_one();
            sleep(context.policy.timeouts.retry.after(failures)).await;
        } else {
            (failures, sent) = (0, wanted);
            sleep(context.policy.timeouts.batch_window).await;
        }
    }
}

fn updates(classes: &Classes, secrets: &ClassSecrets) -> Vec<Update> {
    if !classes.engine.machines.is_synced() {
        return Vec::new();
    }
    let machines = classes.engine.machines.objects();
    let used = machines
        .values()
        .filter_map(|it| Some((it.class_kind?, &it.class)));
    let used = HashSet::from_iter(used);
    // A kind may have been installed since the start.
    used.iter().for_each(|(kind, _)| classes.watch(*kind));
    let (known, complete) = classes.known();
    let secrets = secrets.current(&known);
    let of_classes = known.iter().map(|class| for_class(class, &used));
    let of_secrets = secrets.iter().map(|it| for_secret(it, &known, complete));
    of_classes.chain(of_secrets).flatten().collect()
}

/// False if it must be tried again. After a conflict, the watch brings the next try.
async fn store(context: &Context, change: &Update) -> bool {
    let Update(resource, Meta { key, .. }, _) = change;
    let api = context.cluster.api(Lane::State, *resource, &key.namespace);
    match api.patch(&key.name, false, &change.patch()).await {
        Ok(_) | Err(KubeError::Conflict(_) | KubeError::NotFound(_)) => return true,
        Err(error) if context.gate.is_open() => warn!(
            "cannot change the finalizers of {} {key}, and will try again: {error}",
            resource.kind
        ),
        Err(_) => {}
    }
    false
}
