//! Deletes at once the VM of a Machine that the API server dropped in spite of its finalizer.
//!
//! A delete that has read an object without finalizers removes it even if one is stored meanwhile,
//! and both requests succeed (kubernetes/kubernetes#77988). drover may by then have sent the create.
//! Whatever this leaves, or a restart cuts short, the search finds.

use std::iter::zip;
use std::rc::Rc;
use std::sync::Arc;

use tokio::time::sleep;
use tracing::{Instrument, info, warn};

use super::{Collector, Sites, look_up};
use crate::api::orphans::{ClaimStatus, Collect, Kept, Listed, Site, SiteError};
use crate::model::{HashMap, Object, Place, Text, Time};
use crate::telemetry::logs;

const LEFT_TO_SEARCH: &str = "its VM is left to the search for orphans";

struct Cleanup<F: Collect> {
    machine: Arc<F::Machine>,
    place: Place,
    /// As last known. It outlasts the objects that it was read from.
    site: Option<Arc<Site>>,
    /// Whether each VM was still booting when drover could first have deleted it.
    was_new: HashMap<Text, bool>,
    /// When reads show the VM, if it was made.
    shown_by: Time,
    /// A deleted VM may be listed for a while yet.
    deleted: Vec<Text>,
    /// One of those was a VM, and not only a part of one.
    has_found_vm: bool,
}

impl<F: Collect, S: Sites<Reconciler = F>> Collector<S> {
    pub(super) fn clean_up_after(self: Rc<Self>, machine: Arc<F::Machine>) {
        let _span = logs::about(&machine.meta().key).entered();
        let is_ours = |place: &Place| self.context.active().drives(place.cloud);
        if F::stored_id(&machine).is_some() {
            // It may be at work, and the Machine may have been lost by surgery on etcd.
            warn!("removed in spite of its finalizer; {LEFT_TO_SEARCH}");
        } else if let Some(place) = F::place(&machine).filter(is_ours) {
            warn!("removed in spite of its finalizer, so the VM that was asked for is deleted");
            let cleanup = Cleanup {
                // Read now, as what the Machine refers to may be about to follow it.
                site: self.site_of(&machine, place.clone()).ok().map(Arc::new),
                shown_by: self.context.now() + self.context.policy.timeouts.lag_window,
                machine,
                place,
                was_new: HashMap::default(),
                deleted: Vec::new(),
                has_found_vm: false,
            };
            tokio::task::spawn_local(self.clean_up(cleanup).in_current_span());
        }
    }

    async fn clean_up(self: Rc<Self>, mut job: Cleanup<F>) {
        let (context, mut told) = (&self.context, None);
        let orphans = &context.policy.orphans;
        let give_up = job.shown_by + orphans.min_age.max(orphans.period);
        for attempts in (1..=u32::MAX).take_while(|_| context.now() < give_up) {
            match self.attempt(&mut job).await {
                Ok(Some(end)) => return info!("{end}"),
                Err(kept) if told.as_ref() != Some(&kept) => {
                    warn!("of its VM: {kept}");
                    match told.insert(kept) {
                        Kept::Held(_) | Kept::Unselected | Kept::Claimed | Kept::Unsure(_) => {}
                        // The cluster may yet answer, or go. The search cannot follow it then.
                        Kept::NodesUnseen(_) => {}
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
    async fn attempt(&self, job: &mut Cleanup<F>) -> Result<Option<&'static str>, Kept> {
        let (context, meta) = (&self.context, job.machine.meta());
        match self.site_of(&job.machine, job.place.clone()) {
            Ok(site) => job.site = Some(Arc::new(site)),
            // A move deletes the paused Cluster next, which must not lift the pause.
            Err(SiteError::Paused) => job.site = None,
            Err(SiteError::Loading | SiteError::Unusable | SiteError::Foreign) => {}
        }
        if !context.active().act_on.matches(F::labels(&job.machine)) {
            return Err(Kept::Unselected);
        }
        let unusable = || Kept::Unsure("what the Machine referred to is missing or paused".into());
        let (site, asked) = (job.site.as_ref().ok_or_else(unusable)?, context.now());
        let owner = site.owner(meta.key.name.clone(), meta.uid.clone());
        let request = look_up(owner.clone(), None);
        let listed = self.list(site, request, &meta.key.name).await?;
        // Whoever deleted the Machine saw no finalizer, and may count on an older VM staying.
        let mut own = Vec::from_iter(listed.iter().filter(|vm| vm.instance.was_made_for(&owner)));
        // A Machine of the same name may take the VM, as one restored from a backup would. The
        // leftovers go with that one.
        let claims = self.watched_claims();
        own.retain(|it| !it.instance.is_leftover() || !claims.status(it, &listed).is_claimed());
        let is_certain = asked >= job.shown_by || job.has_found_vm;
        // Until then a part may be that of a VM which reads do not show yet.
        own.retain(|it| is_certain || !it.instance.is_leftover());
        if own.is_empty() {
            return Ok(is_certain.then_some("no VM of it is left"));
        }
        own.retain(|vm| !job.deleted.contains(&vm.key()));
        self.check_config(site)?;
        for vm in &own {
            match claims.status(vm, &listed) {
                ClaimStatus::Recorded => return Ok(Some("its VM is left to the new Machine")),
                ClaimStatus::Reserved => return Err(Kept::Claimed),
                ClaimStatus::Second(_) | ClaimStatus::Orphan => {}
            }
        }
        for vm in &own {
            let is_new = context.now() - vm.instance.created < context.policy.timeouts.boot;
            job.was_new.entry(vm.key()).or_insert(is_new);
        }
        let is_new = |vm: &Listed| job.was_new.get(&vm.key()) == Some(&true);
        for (removed, vm) in zip(self.remove(&own, &listed, is_new).await, own) {
            removed?;
            job.deleted.push(vm.key());
            job.has_found_vm |= !vm.instance.is_leftover();
        }
        Ok(None)
    }
}
