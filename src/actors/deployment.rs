//! Has drover stand by while Gardener has stopped its own machine controller.

use std::cell::RefCell;
use std::rc::Rc;

use http::Request;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use super::hub::{Hub, Vital};
use super::mirror::{Change, Mirror};
use crate::api::Object;
use crate::api::gardener::deployment::{Deployment, Switch};
use crate::cluster::lease::Leadership;
use crate::cluster::path;
use crate::model::{Controllers, ObjectKey};

/// `elected`, but with no jobs while the Deployment is stopped, or is not yet known not to be.
pub fn follow(
    hub: &Rc<Hub>,
    client: kube::Client,
    mut elected: watch::Receiver<Leadership>,
) -> watch::Receiver<Leadership> {
    let (news, leadership) = watch::channel(Leadership::of(Controllers::NONE));
    let (switch, mut is_on) = watch::channel(false);
    hub.gate.scale_down(true);
    actix::spawn(observe(hub.clone(), client, switch));
    actix::spawn(async move {
        let _vital = Vital;
        loop {
            let mut standing = elected.borrow_and_update().clone();
            if !*is_on.borrow_and_update() {
                standing.jobs = Controllers::NONE;
            }
            news.send_replace(standing);
            tokio::select! {
                Ok(()) = is_on.changed() => {}
                changed = elected.changed() => if changed.is_err() { return },
            }
        }
    });
    leadership
}

async fn observe(hub: Rc<Hub>, client: kube::Client, switch: watch::Sender<bool>) {
    let _vital = Vital;
    let key = ObjectKey::new(hub.namespace.clone().unwrap_or_default(), Deployment::NAME);
    let gate = hub.gate.clone();
    let set = move |is_on: bool| {
        gate.scale_down(!is_on);
        switch.send_if_modified(|was_on| std::mem::replace(was_on, is_on) != is_on)
    };
    let (timeouts, mut failures) = (&hub.policy.timeouts, 0_u32);
    loop {
        failures = failures.saturating_add(1);
        match may_list(&hub, &client, &key).await {
            Some(true) => break,
            // The sidecar's account may not, and the sidecar stops with its Deployment.
            Some(false) if hub.policy.gardener.sidecar => {
                set(true);
                return;
            }
            Some(false) if set(true) => warn!(
                "drover may not list Deployments, so it cannot stop when Gardener stops {key}; grant that, as config/rbac/gardener does"
            ),
            Some(false) | None => {}
        }
        sleep(timeouts.retry.after(failures)).await;
    }

    let deployments = Mirror::<Deployment>::watch_related(&hub, hub.namespace.clone());
    let state = RefCell::new((Switch::new(&hub.policy.gardener), true));
    // The listener holds the mirror, which is to watch for as long as drover runs.
    let held = deployments.clone();
    deployments.listen(move |change| {
        if matches!(change, Change::Failing) {
            return;
        }
        let (switch, was_on) = &mut *state.borrow_mut();
        let is_on = switch.is_on(held.objects().get(&key).map(AsRef::as_ref));
        set(is_on);
        match (std::mem::replace(was_on, is_on), is_on) {
            (true, false) => warn!("standing by, as Deployment {key} has no replicas"),
            (false, true) => info!("going on, as Deployment {key} has replicas"),
            _ => {}
        }
    });
}

/// `None` if there was no answer. It skips the usual client, which would report a refusal as a fault.
async fn may_list(hub: &Hub, client: &kube::Client, key: &ObjectKey) -> Option<bool> {
    let all = ObjectKey::new(key.namespace.clone(), "");
    let url = format!("{}?limit=1", path(Deployment::RESOURCE, &all, None));
    let request = Request::get(url).body(Vec::new()).ok()?;
    let (client, patience) = (client.clone(), hub.policy.timeouts.kubernetes_call);
    let asking = async move { timeout(patience, client.request_text(request)).await };
    match hub.io.spawn(asking).await.ok()?.ok()? {
        Ok(_) => Some(true),
        Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => Some(false),
        Err(_) => None,
    }
}
