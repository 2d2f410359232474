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

use super::{Collector, MachineOf, Sites, look_up};
use crate::api::Reconciler;
use crate::api::orphans::{Collect, Kept, Lack, Listed, Site, Standing};
use crate::model::{Object, Place, Text, Time};
use crate::telemetry::logs;

const LEFT_TO_SEARCH: &str = "its VM is left to the search for orphans";

struct Cleanup<S: Sites> {
    collector: Rc<Collector<S>>,
    machine: Arc<MachineOf<S>>,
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
    pub(super) fn clean_up_after(self: Rc<Self>, machine: Arc<MachineOf<S>>) {
        let _span = logs::about(&machine.meta().key).entered();
        if S::Reconciler::stored_id(&machine).is_some() {
            // It may be at work, and the Machine may have been lost by surgery on etcd.
            warn!("removed in spite of its finalizer; {LEFT_TO_SEARCH}");
        } else if let Some(place) = S::Reconciler::place(&machine) {
            warn!("removed in spite of its finalizer, so the VM that was asked for is deleted");
            let cleanup = Cleanup {
                // Read now, as what the Machine refers to may be about to follow it.
                site: self.site_of(&machine, place.clone()).ok().map(Arc::new),
                shown_by: self.context.now() + self.context.policy.timeouts.lag_window,
                collector: self,
                machine,
                place,
                was_new: HashMap::new(),
                deleted: Vec::new(),
            };
            tokio::task::spawn_local(cleanup.run().in_current_span());
        }
    }
}

impl<S: Sites> Cleanup<S> {
    async fn run(mut self) {
        let (context, mut told) = (self.collector.context.clone(), None);
        let orphans = &context.policy.orphans;
        let give_up = self.shown_by + orphans.min_age.max(orphans.period);
        for attempts in (1..=u32::MAX).take_while(|_| context.now() < give_up) {
            match self.attempt().await {
                Ok(Some(end)) => return info!("{end}"),
                Err(kept) if told.as_ref() != Some(&kept) => {
                    warn!("of its VM: {kept}");
                    match told.insert(kept) {
                        Kept::Held(_) | Kept::Unselected | Kept::Claimed | Kept::Unsure(_) => {}
                        _ => break,
                    }
                }
                Ok(None) | Err(_) => {}
            }
            sleep(context.policy.timeouts.retry.after(attempts)).await;
        }
        info!("{LEFT_TO_SEARCH}");
    }

    /// Says how the matter ended, if it has.
    async fn attempt(&mut self) -> Result<Option<&'static str>, Kept> {
        let (collector, context, meta) = (
            &self.collector,
            &self.collector.context,
            self.machine.meta(),
        );
        match collector.site_of(&self.machine, self.place.clone()) {
            Ok(site) => self.site = Some(Arc::new(site)),
            // A move deletes the paused Cluster next, which must not lift the pause.
            Err(Lack::Paused) => self.site = None,
            Err(Lack::Loading | Lack::Unusable | Lack::Foreign) => {}
        }
        let labels = S::Reconciler::labels(&self.machine);
        if !context.active().act_on.matches(labels) {
            return Err(Kept::Unselected);
        }
        let unusable = || Kept::Unsure("what the Machine referred to is missing or paused".into());
        let (site, asked) = (self.site.as_ref().ok_or_else(unusable)?, context.now());
        let owner = site.owner(meta.key.name.clone(), meta.uid.clone());
        let request = look_up(owner.clone(), None);
        let listed = collector.list(site, request, &meta.key.name).await?;
        // Whoever deleted the Machine saw no finalizer, and may count on an older VM staying.
        let mut own = Vec::from_iter(listed.iter().filter(|vm| vm.instance.was_made_for(&owner)));
        if own.is_empty() {
            let is_over = asked >= self.shown_by || !self.deleted.is_empty();
            return Ok(is_over.then_some("no VM of it is left"));
        }
        own.retain(|vm| !self.deleted.contains(&vm.key()));
        collector.check_config()?;
        // A Machine of the same name may take the VM, as one restored from a backup would.
        let claims = Collector::<S>::claims_of(collector.engine.machines.objects().values());
        for vm in &own {
            match claims.standing(vm, &listed) {
                Standing::Recorded => return Ok(Some("its VM is left to the new Machine")),
                Standing::Reserved => return Err(Kept::Claimed),
                Standing::Second(_) | Standing::Orphan => {}
            }
        }
        for vm in &own {
            let is_new = context.now() - vm.instance.created < context.policy.timeouts.boot;
            self.was_new.entry(vm.key()).or_insert(is_new);
        }
        let is_new = |vm: &Listed| self.was_new.get(&vm.key()) == Some(&true);
        for (vm, removed) in own
            .iter()
            .zip(collector.remove(&own, &listed, is_new).await)
        {
            removed?;
            self.deleted.push(vm.key());
        }
        Ok(None)
    }
}
