//! Has drover stand by while Gardener has stopped its own machine controller.

use std::cell::RefCell;
use std::rc::Rc;

use k8s_openapi::api::apps::v1 as apps;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::api::gardener::deployment::{Deployment, Switch};
use crate::engine::Context;
use crate::k8s::lease::Leadership;
use crate::k8s::{ListParams, spawn_critical};
use crate::model::{Controllers, Object, ObjectKey};

/// `elected`, but with no jobs while the Deployment is stopped, or is not yet known not to be.
pub fn follow(
    context: &Rc<Context>,
    client: kube::Client,
    mut elected: watch::Receiver<Leadership>,
) -> watch::Receiver<Leadership> {
    let (news, leadership) = watch::channel(Leadership::of(Controllers::NONE));
    let (switch, mut is_on) = watch::channel(false);
    context.gate.scale_down(true);
    spawn_critical(observe(context.clone(), client, switch, elected.clone()));
    spawn_critical(async move {
        loop {
            let mut current = elected.borrow_and_update().clone();
            if !*is_on.borrow_and_update() {
                current.jobs = Controllers::NONE;
            }
            news.send_replace(current);
            tokio::select! {
                Ok(()) = is_on.changed() => {}
                changed = elected.changed() => if changed.is_err() { return },
            }
        }
    });
    leadership
}

async fn observe(
    context: Rc<Context>,
    client: kube::Client,
    news: watch::Sender<bool>,
    mut elected: watch::Receiver<Leadership>,
) {
    if context.policy.gardener.sidecar {
        // A sidecar that is held sends nothing but reads.
        let _ = elected.wait_for(|it| it.jobs != Controllers::NONE).await;
    }
    let (namespace, gate) = (context.namespace.clone(), context.gate.clone());
    let key = ObjectKey::new(namespace.clone().unwrap_or_default(), Deployment::NAME);
    let set = move |is_on: bool| {
        gate.scale_down(!is_on);
        news.send_if_modified(|was_on| std::mem::replace(was_on, is_on) != is_on);
    };
    let (switch, mut has_warned) = (Switch::new(&context.policy.gardener), false);
    for failures in 1..=u32::MAX {
        match may_list(&context, client.clone(), &key.namespace).await {
            Some(true) => break,
            // The sidecar's account may not, and the sidecar stops with its Deployment.
            Some(false) if context.policy.gardener.sidecar => return set(true),
            Some(false) if !std::mem::replace(&mut has_warned, true) => {
                set(switch.may_act_unseen());
                let outcome = match switch.may_act_unseen() {
                    true => "it cannot stop when Gardener stops",
                    false => "it stands by, in case Gardener has stopped",
                };
                warn!(
                    "drover may not list Deployments, so {outcome} {key}; grant that, as config/rbac/gardener does"
                );
            }
            Some(false) | None => {}
        }
        sleep(context.policy.timeouts.retry.after(failures)).await;
    }

    let deployments = context.watch_closely::<Deployment>(namespace);
    // The listeners hold the informer, which is to watch for as long as drover runs.
    let (held, state) = (deployments.clone(), RefCell::new((switch, None)));
    let update = Rc::new(move || {
        if !held.is_synced() {
            return;
        }
        let (switch, said) = &mut *state.borrow_mut();
        let cause = match switch.is_on(held.objects().get(&key).map(AsRef::as_ref)) {
            false => Some("has no replicas"),
            true if held.is_stale() && !switch.may_act_unseen() => Some("cannot be watched"),
            true => None,
        };
        set(cause.is_none());
        match cause {
            _ if std::mem::replace(said, cause) == cause => {}
            Some(cause) => warn!("standing by, as Deployment {key} {cause}"),
            None => info!("going on, as Deployment {key} has replicas"),
        }
    });
    let again = update.clone();
    deployments.on_staleness(move || again());
    deployments.listen(move |_| update());
}

/// `None` if there was no answer. It skips the usual client, which would report a refusal as a fault.
async fn may_list(context: &Context, client: kube::Client, namespace: &str) -> Option<bool> {
    let every = ObjectKey::new(namespace, "");
    if context.policy.gardener.sidecar
        && !(context
            .cluster
            .may("list", Deployment::RESOURCE, &every)
            .await)
            .ok()?
    {
        return Some(false);
    }
    let all = kube::Api::<apps::Deployment>::namespaced(client, namespace);
    let one = ListParams::default().limit(1);
    let patience = context.policy.timeouts.kubernetes_call;
    let asking = async move { timeout(patience, all.list_metadata(&one)).await };
    match context.io.spawn(asking).await.ok()?.ok()? {
        Ok(_) => Some(true),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Some(false),
        Err(_) => None,
    }
}
