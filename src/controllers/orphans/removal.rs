//! The one way in which an unclaimed VM is deleted. Nothing here rests on a watch or a sweep.
//!
//! ```text
//! look again ─▶ list Nodes ─▶ cordon ─▶ list pods ─▶ list Machines
//!            ─▶ leave target pools ─▶ delete VM ─▶ delete Node
//! ```

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use tracing::{info, warn};

use super::nodes::Host;
use super::{Collector, Sites};
use crate::api::orphans::{Claim, Claims, Collect, Kept, Listed, Site, Verdict};
use crate::engine::CONFIRMATION;
use crate::k8s::GateClosed;
use crate::model::{Change, Group, Holds, Outcome, Request, Time};

/// No VM boots, joins and takes a pod as soon as this.
const NO_POD_YET: Duration = Duration::from_mins(1);

impl<F: Collect, S: Sites<Reconciler = F>> Collector<S> {
    /// Fails while drover may delete nothing there. A shadow goes on, to say what it would do.
    pub(super) fn check_config(&self, site: &Site) -> Verdict {
        let (context, unsure) = (&self.context, |cause: String| Err(Kept::Unsure(cause)));
        let active = context.active();
        match context.gate.check() {
            _ if active.policy.hold.deletes => Err(Kept::Held(Holds::DELETES)),
            Err(shut) if shut != GateClosed::Shadow => unsure(shut.to_string()),
            _ if !active.drives(site.scope.place.cloud) => unsure(GateClosed::NoLease.to_string()),
            _ if context.is_blind() || context.contact.get().is_none() => {
                unsure("drover is out of touch with an API server".to_owned())
            }
            _ => Ok(()),
        }
    }

    /// As `check_config`, for a search. A VM with no Machine has no labels that `act_on` could select.
    pub(super) fn check_scope(&self, site: &Site) -> Verdict {
        match self.context.active().act_on.is_empty() {
            true => self.check_config(site),
            false => Err(Kept::Unselected),
        }
    }

    /// Says of each VM whether it has gone. `listed` are the cluster's other VMs, and `is_new` tells
    /// one that was asked for only just now.
    pub(super) async fn remove(
        &self,
        vms: &[&Listed],
        listed: &[Listed],
        is_new: impl Fn(&Listed) -> bool,
    ) -> Vec<Verdict> {
        if vms.is_empty() {
            return Vec::new();
        }
        let _alone = self.cordoning.lock().await;
        let fresh = join_all(vms.iter().map(|vm| self.look_again(vm))).await;
        let asked = self.context.now();
        let hosts = self.hosts(vms).await;
        let changed = || Kept::Unsure("its tags have just changed".to_owned());
        let each = vms.iter().zip(fresh).zip(hosts);
        let cleared = each.map(async |((vm, fresh), host)| {
            let host = match host {
                Err(Kept::NoCluster(_)) if is_new(vm) => None,
                Err(Kept::NodesUnseen(_))
                    if is_new(vm) && asked - vm.instance.created < NO_POD_YET =>
                {
                    None
                }
                host => host?,
            };
            match fresh? {
                None => Ok(None),
                Some(now) if now.instance.deletion_protected => Err(Kept::Protected),
                // Someone has taken it out of the cluster, or out of this installation.
                Some(now) if now.instance.tags != vm.instance.tags => Err(changed()),
                Some(_) => self.clear(vm, host).await.map(Some),
            }
        });
        let cleared = join_all(cleared).await;
        let claims = match cleared.iter().any(|it| matches!(it, Ok(Some(_)))) {
            true => self.live_claims().await,
            false => Ok(Claims::default()),
        };
        let good_until = self.context.now() + CONFIRMATION;
        let each = vms.iter().zip(cleared).map(async |(vm, cleared)| {
            let Some(host) = cleared? else { return Ok(()) };
            let claims = claims.as_ref().map_err(Clone::clone)?;
            let node = host.as_ref().map(|host| &host.node.meta.key.name);
            let kept = match node.filter(|name| claims.has_node(name)) {
                _ if claims.status(vm, listed).is_claimed() => Kept::Claimed,
                Some(name) => Kept::NodeClaimed(name.clone()),
                None => match self.sites.confirm(&vm.site, is_new(vm)).await {
                    Ok(()) => return self.delete(vm, host.as_ref(), listed, good_until).await,
                    Err(kept) => kept,
                },
            };
            Err(self.give_back(vm, host.as_ref(), kept).await)
        });
        join_all(each).await
    }

    /// Cordons its Node, so that no pod lands between the last look and the delete.
    async fn clear(&self, vm: &Listed, mut host: Option<Host>) -> Result<Option<Host>, Kept> {
        self.check_config(&vm.site)?;
        if let Some(host) = &mut host {
            host.check_idle(vm, true).await?;
            self.cordon(&vm.site, host).await?;
            if let Err(kept) = host.check_idle(vm, false).await {
                return Err(self.give_back(vm, Some(host), kept).await);
            }
        }
        Ok(host)
    }

    async fn give_back(&self, vm: &Listed, host: Option<&Host>, kept: Kept) -> Kept {
        if let Some(host) = host
            && let Err(error) = self.uncordon(&vm.site, host).await
        {
            warn!("cannot uncordon Node {}: {error}", host.node.meta.key);
        }
        kept
    }

    async fn delete(
        &self,
        vm: &Listed,
        host: Option<&Host>,
        listed: &[Listed],
        good_until: Time,
    ) -> Verdict {
        let (context, engine, about) = (&self.context, &self.engine, vm.machine());
        let claim = |machine: &Arc<_>| Claim::of::<F>(machine);
        let is_wanted = || {
            let claims = Claims::from_iter(engine.machines.named(&about.name).iter().map(claim));
            context.now() < good_until
                && self.check_config(&vm.site).is_ok()
                && !claims.status(vm, listed).is_claimed()
        };
        let carry_out = async |request, failure: &str| {
            let withdrawn = || Kept::Unsure("its delete was withdrawn".to_owned());
            if !is_wanted() {
                return Err(withdrawn());
            }
            let scope = vm.site.scope.clone();
            let (receipt, mut heard) = engine.clouds.request_revocably(scope, request, &about);
            loop {
                match timeout(context.policy.timeouts.poll, &mut heard).await {
                    Ok(Ok(Outcome::Revoked)) => return Err(withdrawn()),
                    Ok(Ok(_)) => return Ok(()),
                    Ok(Err(error)) => return Err(Kept::Unsure(format!("{failure}: {error}"))),
                    Err(_) if is_wanted() => {}
                    Err(_) => receipt.revoke(),
                }
            }
        };
        let id = || vm.instance.id.clone();
        let pools = vm.target_pools(listed).into_iter();
        for pool in pools.filter(|_| !vm.instance.is_leftover()) {
            let leave = Request::Update(id(), Change::Leave(Group::TargetPool(pool.clone())));
            carry_out(leave, &format!("it cannot leave target pool {pool}")).await?;
        }
        carry_out(Request::Delete(id()), "it cannot be deleted").await?;
        info!("deleted {vm}, which no Machine used");
        if let Some(host) = host
            && let Err(error) = self.delete_node(host).await
        {
            warn!("cannot delete Node {}: {error}", host.node.meta.key);
        }
        Ok(())
    }
}
