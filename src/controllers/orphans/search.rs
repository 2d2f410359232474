//! The search, once a period: it reports each unclaimed VM, and removes those that may go.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::sleep;
use tracing::warn;

use super::removal::title;
use super::{Collector, Sites};
use crate::api::orphans::{Collect, Judge, Kept, Lack, Listed, Site, Suspect, suspects};
use crate::model::{ObjectKey, Request, Text, Time};

/// How many polls a search waits for watches that it has only just started.
const LOADING_POLLS: usize = 10;

#[derive(Default)]
struct Memory {
    judge: Judge,
    /// What was last said of each VM, by its key.
    reported: HashMap<Text, (Arc<Site>, Kept)>,
    swept: Time,
}

/// What one search could see.
#[derive(Default)]
pub struct Survey {
    pub listed: Vec<Listed>,
    pub seen: Vec<Arc<Site>>,
    failed: Vec<Arc<Site>>,
    /// Some site is not even known.
    has_gaps: bool,
}

impl Survey {
    /// Whether every VM of this namespace's clusters would have been found.
    pub fn is_whole(&self, namespace: &Text) -> bool {
        !self.has_gaps && self.failed.iter().all(|site| site.namespace != *namespace)
    }

    /// Whether a VM of this site would have been found. A changed Secret makes another site.
    fn covers(&self, site: &Site) -> bool {
        let is_same = |other: &Arc<Site>| {
            (&other.scope.place, &other.marks) == (&site.scope.place, &site.marks)
        };
        self.seen.iter().any(is_same) || !(self.has_gaps || self.failed.iter().any(is_same))
    }
}

impl<S: Sites> Collector<S> {
    pub(super) async fn patrol(&self) {
        let (context, mut memory) = (self.context(), Memory::default());
        let period = context.policy.orphans.period;
        context.in_charge().await;
        sleep(period.min(S::FIRST_WAIT)).await;
        loop {
            let may_look = context.active().policy.controllers.machine
                && self.engine.machines.is_synced()
                && context.contact.get().is_some();
            if !may_look {
                sleep(context.policy.timeouts.poll).await;
                continue;
            }
            if let Err(cause) = self.search(&mut memory).await {
                warn!("cannot look for orphan VMs, as {cause}");
            }
            let count = memory.reported.len().try_into();
            context.metrics.orphans.set(count.unwrap_or(i64::MAX));
            sleep(period).await;
        }
    }

    async fn search(&self, memory: &mut Memory) -> Result<(), String> {
        let survey = self.survey(memory.swept).await;
        memory.swept = self.context().now();
        let (listed, mut claims) = (&survey.listed, self.watched_claims());
        let mut found = suspects(listed, &claims);
        if !found.is_empty() {
            claims = self.live_claims().await?;
            found = self.still_there(suspects(listed, &claims), memory).await;
        }
        let reach = S::Reconciler::reach(&self.context().policy);
        memory.judge.count(listed, &claims, &found, reach);
        let verdicts = self.judge(&found, listed, &mut memory.judge).await;
        if self.check_scope().is_ok() {
            let each = found.iter().zip(&verdicts);
            let spared = each.filter(|(_, it)| it.as_ref().is_err_and(|kept| !kept.is_delay()));
            let spared = spared.map(|(suspect, _)| suspect.vm.key()).collect();
            self.tidy_up(&survey, &claims, &spared).await;
        }

        let mut earlier = std::mem::take(&mut memory.reported);
        for (suspect, verdict) in found.iter().zip(verdicts) {
            let (vm, before) = (&suspect.vm, earlier.remove(&suspect.vm.key()));
            let Err(kept) = verdict else { continue };
            match &suspect.second_of {
                _ if before.is_some_and(|(_, said)| said == kept) => {}
                Some(machine) => warn!("{} is a second VM of Machine {machine}; {kept}", title(vm)),
                None => warn!(
                    "orphan {} has a cluster's tags and no Machine; {kept}",
                    title(vm)
                ),
            }
            memory.reported.insert(vm.key(), (vm.site.clone(), kept));
        }
        // What could not be listed has not gone.
        earlier.retain(|_, (site, _)| !survey.covers(site));
        memory.reported.extend(earlier);
        Ok(())
    }

    /// From routine sweeps begun `after`, which a fleet that is refreshed anyway has paid for.
    async fn survey(&self, after: Time) -> Survey {
        let mut sites = self.all_sites().await;
        for _ in 0..LOADING_POLLS {
            if sites.contains(&Err(Lack::Loading)) {
                sleep(self.context().policy.timeouts.poll).await;
                sites = self.all_sites().await;
            }
        }
        let mut survey = Survey {
            has_gaps: sites
                .iter()
                .any(|it| matches!(it, Err(lack) if *lack != Lack::Foreign)),
            ..Survey::default()
        };
        let sites = sites.into_iter().flatten();
        let each = sites
            .filter(|site| !site.marks.is_empty())
            .map(async |site| {
                let about = ObjectKey::new(site.namespace.clone(), "(orphans)");
                let (request, site) = (Request::Census(site.marks.clone(), after), Arc::new(site));
                (self.list(&site, request, &about).await, site)
            });
        for (listed, site) in join_all(each).await {
            match listed {
                Ok(listed) => {
                    survey.listed.extend(listed);
                    survey.seen.push(site);
                }
                Err(cause) => {
                    warn!("cannot look for orphan VMs, as {cause}");
                    survey.failed.push(site);
                }
            }
        }
        survey
    }

    async fn all_sites(&self) -> HashSet<Result<Site, Lack>> {
        let mut sites = HashSet::from_iter(self.sites.list().await);
        for machine in self.engine.machines.objects().values() {
            sites.extend(S::Reconciler::place(machine).map(|place| self.site_of(machine, place)));
        }
        sites
    }

    /// A sweep may show a VM that has since gone with its Machine, so each new one is looked up.
    async fn still_there(&self, found: Vec<Suspect>, memory: &Memory) -> Vec<Suspect> {
        let each = found.into_iter().map(async |suspect| {
            let is_known = memory.reported.contains_key(&suspect.vm.key());
            let is_gone = !is_known && matches!(self.look_again(&suspect.vm).await, Ok(None));
            (!is_gone).then_some(suspect)
        });
        join_all(each).await.into_iter().flatten().collect()
    }

    /// A VM with no Machine has no labels that `act_on` could select.
    fn check_scope(&self) -> Result<(), Kept> {
        match self.context().active().act_on.is_empty() {
            true => self.check_config(),
            false => Err(Kept::Unselected),
        }
    }

    /// Each step asks about those that are still free to go. `Ok` means that the VM has gone.
    async fn judge(
        &self,
        found: &[Suspect],
        listed: &[Listed],
        judge: &mut Judge,
    ) -> Vec<Result<(), Kept>> {
        let (context, policy) = (self.context(), &self.context().policy);
        let screen = |suspect| {
            judge.screen(suspect, S::Reconciler::reach(policy), policy, context.now())?;
            self.check_scope()
        };
        let mut verdicts = Vec::from_iter(found.iter().map(screen));
        let free = |verdicts: &[Result<(), Kept>]| {
            let each = found.iter().zip(verdicts);
            Vec::from_iter(each.filter(|(_, it)| it.is_ok()).map(|(it, _)| &it.vm))
        };

        let vms = free(&verdicts);
        let hosts = vms.iter().zip(self.hosts(&vms).await);
        let idle = join_all(hosts.map(async |(vm, host)| {
            match host? {
                Some(host) => self
                    .check_idle(vm, &host, false)
                    .await
                    .map(|()| (*vm, true)),
                None => Ok((*vm, false)),
            }
        }));
        let idle = idle.await;
        narrow(&mut verdicts, idle.iter().map(|it| it.clone().map(drop)));

        let idle = Vec::from_iter(idle.into_iter().flatten());
        narrow(&mut verdicts, judge.consent(&idle, policy, context.now()));

        let removed = self.remove(&free(&verdicts), listed, |_| false).await;
        narrow(&mut verdicts, removed);
        verdicts
    }
}

/// Gives each verdict that is still `Ok` the next of `later`.
fn narrow(verdicts: &mut [Result<(), Kept>], later: impl IntoIterator<Item = Result<(), Kept>>) {
    for (verdict, later) in verdicts.iter_mut().filter(|it| it.is_ok()).zip(later) {
        *verdict = later;
    }
}
