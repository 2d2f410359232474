//! The search, once a period: it reports each unclaimed VM, and removes those that may go.

use std::sync::Arc;

use futures::future::join_all;
use indexmap::IndexSet;
use tokio::time::sleep;
use tracing::warn;

use super::{Collector, ListError, Sites};
use crate::api::orphans::{
    Claims, Collect, Kept, Listed, OrphanTracker, Site, SiteError, Survey, Suspect, Verdict,
    suspects,
};
use crate::engine::View;
use crate::model::{HashMap, Meta, Request, Text, Time};

/// How many polls a search waits for watches that it has only just started.
const LOADING_POLLS: usize = 10;

#[derive(Default)]
struct State {
    tracker: OrphanTracker,
    /// What was last said of each VM, by its key.
    reported: HashMap<Text, (Arc<Site>, Kept)>,
    swept: Time,
}

impl<F: Collect, S: Sites<Reconciler = F>> Collector<S> {
    pub(super) async fn search_each_period(&self) {
        let (context, mut state) = (&self.context, State::default());
        context.in_charge().await;
        sleep(context.policy.orphans.period.min(S::FIRST_WAIT)).await;
        loop {
            while !context.active().policy.controllers.machine
                || !self.engine.machines.is_synced()
                || context.contact.get().is_none()
            {
                sleep(context.policy.timeouts.poll).await;
            }
            if let Err(cause) = self.search(&mut state).await {
                warn!("cannot look for orphan VMs, as {cause}");
            }
            context.metrics.orphans.set(state.reported.len() as i64);
            sleep(context.policy.orphans.period).await;
        }
    }

    async fn search(&self, state: &mut State) -> Result<(), ListError> {
        let survey = self.survey(state.swept).await;
        state.swept = self.context.now();
        let mut claims = self.watched_claims();
        let (listed, mut found) = (&survey.listed, suspects(&survey.listed, &claims));
        if !found.is_empty() {
            claims = self.live_claims().await?;
            // A sweep may show a VM that has since gone with its Machine, so each new one is looked up.
            let each = suspects(listed, &claims).into_iter().map(async |it| {
                let is_new = !state.reported.contains_key(&it.vm.key());
                let is_gone = is_new && matches!(self.look_again(&it.vm).await, Ok(None));
                (!is_gone).then_some(it)
            });
            found = join_all(each).await.into_iter().flatten().collect();
        }
        let delete_scope = F::delete_scope(&self.context.policy);
        state.tracker.count(listed, &claims, &found, delete_scope);
        let verdicts = self.collect(&found, listed, &claims, state).await;
        let kept = found.iter().zip(verdicts);
        let kept = Vec::from_iter(kept.filter_map(|(it, verdict)| Some((it, verdict.err()?))));
        let spared = kept.iter().filter(|(_, why)| !why.is_delay());
        let spared = spared.map(|(it, _)| it.vm.key()).collect();
        self.finish_cordoned(&survey, &claims, &spared).await;

        let mut earlier = std::mem::take(&mut state.reported);
        for (Suspect { vm, second_of, .. }, why) in kept {
            match second_of {
                _ if earlier.get(&vm.key()).is_some_and(|(_, said)| *said == why) => {}
                Some(machine) => warn!("{vm} is a second VM of Machine {machine}; {why}"),
                None => warn!("orphan {vm} has a cluster's tags and no Machine; {why}"),
            }
            state.reported.insert(vm.key(), (vm.site.clone(), why));
        }
        // What could not be listed has not gone.
        found.iter().for_each(|it| _ = earlier.remove(&it.vm.key()));
        earlier.retain(|_, (site, _)| !survey.covers(site));
        state.reported.extend(earlier);
        Ok(())
    }

    /// From routine sweeps begun `after`, which a fleet that is refreshed anyway has paid for.
    async fn survey(&self, after: Time) -> Survey {
        let (mut survey, mut sites) = (Survey::default(), self.all_sites().await);
        for _ in 0..LOADING_POLLS {
            if sites.contains(&Err(SiteError::Loading)) {
                sleep(self.context.policy.timeouts.poll).await;
                sites = self.all_sites().await;
            }
        }
        sites.swap_remove(&Err(SiteError::Foreign));
        // Another process may hold a cloud's Lease.
        let is_ours = |site: &Site| self.context.active().drives(site.scope.place.cloud);
        survey.has_gaps = !sites.iter().all(|it| it.as_ref().is_ok_and(is_ours));
        let sites = sites.into_iter().flatten().filter(is_ours).map(Arc::new);
        let each = sites.filter(|it| !it.marks.is_empty()).map(async |site| {
            let request = Request::Census(site.marks.clone(), after);
            (self.list(&site, request, "(orphans)").await, site)
        });
        for (listed, site) in join_all(each).await {
            match &listed {
                Ok(_) => survey.seen.push(site),
                Err(cause) => {
                    warn!("cannot look for orphan VMs, as {cause}");
                    survey.failed.push(site);
                }
            }
            survey.listed.extend(listed.unwrap_or_default());
        }
        survey
    }

    async fn all_sites(&self) -> IndexSet<Result<Site, SiteError>> {
        let nobody = Meta::default();
        let lister = View::new(&self.engine, &nobody);
        let mut sites = IndexSet::from_iter(self.sites.list(&lister).await);
        for machine in self.engine.machines.objects().values() {
            sites.extend(F::place(machine).map(|place| self.site_of(machine, place)));
        }
        sites
    }

    /// Each step asks about those that are still free to go.
    async fn collect(
        &self,
        found: &[Suspect],
        all: &[Listed],
        claims: &Claims,
        state: &mut State,
    ) -> Vec<Verdict> {
        let (context, policy, tracker) = (&self.context, &self.context.policy, &mut state.tracker);
        let mut verdicts = Vec::from_iter(found.iter().map(|suspect| {
            tracker.screen(suspect, policy, context.now())?;
            self.check_scope(&suspect.vm.site)
        }));
        let free = |verdicts: &[Verdict]| {
            let each = found.iter().zip(verdicts);
            Vec::from_iter(each.filter(|(_, it)| it.is_ok()).map(|(it, _)| &it.vm))
        };

        let vms = free(&verdicts);
        let hosts = vms.iter().zip(self.hosts(&vms).await);
        let idle = hosts.map(async |(vm, host)| match host? {
            Some(host) if claims.has_node(&host.node.meta.key.name) => {
                Err(Kept::NodeClaimed(host.node.meta.key.name))
            }
            Some(host) => host.check_idle(vm, true).await.map(|()| (*vm, true)),
            None => Ok((*vm, false)),
        });
        let idle = join_all(idle).await;
        narrow(&mut verdicts, idle.iter().map(|it| it.clone().map(drop)));

        let idle = Vec::from_iter(idle.into_iter().flatten());
        narrow(&mut verdicts, tracker.consent(&idle, policy, context.now()));

        let removed = self.remove(&free(&verdicts), all, |_| false).await;
        narrow(&mut verdicts, removed);
        verdicts
    }
}

/// Gives each verdict that is still `Ok` the next of `later`.
fn narrow(verdicts: &mut [Verdict], later: impl IntoIterator<Item = Verdict>) {
    for (verdict, later) in verdicts.iter_mut().filter(|it| it.is_ok()).zip(later) {
        *verdict = later;
    }
}
