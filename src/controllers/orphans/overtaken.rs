//! Deletes at once the VM of a Machine that the API server dropped in spite of its finalizer.
//!
//! A delete that has read an object without finalizers removes it even if one is stored meanwhile,
//! and both requests succeed (kubernetes/kubernetes#77988). drover may by then have sent the create.
//! Whatever this leaves, or a restart cuts short, the search finds.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::sleep;
use tracing::{Instrument, info, warn};

use super::{Collector, MachineOf, Sites};
use crate::api::Reconciler;
use crate::api::orphans::{Collect, Kept, Lack, Listed, Site, Standing};
use crate::model::{Lookup, Object, Place, Request, Text, Time, Way};
use crate::telemetry::logs;

const LEFT_TO_SEARCH: &str = "its VM is left to the search for orphans";

struct Pursuit {
    place: Place,
    /// As last known. It outlasts the objects that it was read from.
    site: Option<Arc<Site>>,
    /// Whether each VM was still booting when drover could first have deleted it.
    was_new: HashMap<Text, bool>,
    /// When reads show the VM, if it was made.
    shown_by: Time,
    /// A deleted VM may be listed for a while yet.
    deleted: Vec<Text>,
}

impl<S: Sites> Collector<S> {
    pub(super) async fn reclaim(self: Rc<Self>, machine: Arc<MachineOf<S>>, site: Option<Site>) {
        let reclaiming = async {
            match S::Reconciler::place(&machine) {
                // It may be at work, and the Machine may have been lost by surgery on etcd.
                _ if S::Reconciler::stored_id(&machine).is_some() => {
                    warn!("removed in spite of its finalizer; {LEFT_TO_SEARCH}")
                }
                Some(place) => {
                    warn!(
                        "removed in spite of its finalizer, so the VM that was asked for is deleted"
                    );
                    info!("{}", self.pursue(&machine, place, site).await);
                }
                None => {}
            }
        };
        reclaiming
            .instrument(logs::about(&machine.meta().key))
            .await;
    }

    /// Says how the matter ended.
    async fn pursue(
        &self,
        machine: &MachineOf<S>,
        place: Place,
        site: Option<Site>,
    ) -> &'static str {
        let (context, mut told) = (self.context(), None);
        let (timeouts, orphans) = (&context.policy.timeouts, &context.policy.orphans);
        let shown_by = context.now() + timeouts.lag_window;
        let give_up = shown_by + orphans.min_age.max(orphans.period);
        let mut pursuit = Pursuit {
            place,
            site: site.map(Arc::new),
            was_new: HashMap::new(),
            shown_by,
            deleted: Vec::new(),
        };
        for attempts in (1..=u32::MAX).take_while(|_| context.now() < give_up) {
            match self.attempt(machine, &mut pursuit).await {
                Ok(Some(end)) => return end,
                Ok(None) => {}
                Err(kept) if told.as_ref() == Some(&kept) => {}
                Err(kept) => {
                    warn!("of its VM: {kept}");
                    match kept {
                        Kept::Held(_) | Kept::Unselected | Kept::Claimed | Kept::Unsure(_) => {}
                        _ => break,
                    }
                    told = Some(kept);
                }
            }
            sleep(timeouts.retry.after(attempts)).await;
        }
        LEFT_TO_SEARCH
    }

    async fn attempt(
        &self,
        machine: &MachineOf<S>,
        pursuit: &mut Pursuit,
    ) -> Result<Option<&'static str>, Kept> {
        let (context, meta) = (self.context(), machine.meta());
        match self.site_of(machine, pursuit.place.clone()) {
            Ok(site) => pursuit.site = Some(Arc::new(site)),
            // A move deletes the paused Cluster next, which must not lift the pause.
            Err(Lack::Paused) => pursuit.site = None,
            Err(Lack::Loading | Lack::Unusable | Lack::Foreign) => {}
        }
        if !context
            .active()
            .act_on
            .matches(S::Reconciler::labels(machine))
        {
            return Err(Kept::Unselected);
        }
        let unusable = || Kept::Unsure("what the Machine referred to is missing or paused".into());
        let site = pursuit.site.clone().ok_or_else(unusable)?;
        let (owner, asked) = (
            site.owner(meta.key.name.clone(), meta.uid.clone()),
            context.now(),
        );
        let lookup = Lookup {
            owner: owner.clone(),
            ids: Vec::new(),
            way: Way::ByName,
        };
        let listed = self.list(&site, Request::Exists(lookup), &meta.key).await?;
        // Whoever deleted the Machine saw no finalizer, and may count on an older VM staying.
        let mut own = Vec::from_iter(listed.iter().filter(|vm| vm.instance.was_made_for(&owner)));
        if own.is_empty() {
            let is_over = asked >= pursuit.shown_by || !pursuit.deleted.is_empty();
            return Ok(is_over.then_some("no VM of it is left"));
        }
        own.retain(|vm| !pursuit.deleted.contains(&vm.key()));
        self.check_config()?;
        // A Machine of the same name may take the VM, as one restored from a backup would.
        let claims = self.watched_claims();
        for vm in &own {
            match claims.standing(vm, &listed) {
                Standing::Recorded => return Ok(Some("its VM is left to the new Machine")),
                Standing::Reserved => return Err(Kept::Claimed),
                Standing::Second(_) | Standing::Orphan => {}
            }
        }
        for vm in &own {
            let is_new = context.now() - vm.instance.created < context.policy.timeouts.boot;
            pursuit.was_new.entry(vm.key()).or_insert(is_new);
        }
        let is_new = |vm: &Listed| pursuit.was_new.get(&vm.key()) == Some(&true);
        for (vm, removed) in own.iter().zip(self.remove(&own, &listed, is_new).await) {
            removed?;
            pursuit.deleted.push(vm.key());
        }
        Ok(None)
    }
}
