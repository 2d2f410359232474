//! Which of the unclaimed VMs may go.

use std::time::Duration;

use itertools::Itertools;

use super::claims::{ClaimStatus, Claims, Creator, Suspect};
use super::site::{DeleteScope, Listed};
use crate::api::Policy;
use crate::fleet::brake::Brake;
use crate::model::{Blocked, HashMap, HashSet, Sabotage, Text, Time};

impl DeleteScope {
    fn covers(self, suspect: &Suspect) -> Verdict {
        match (self, suspect.maker, &suspect.second_of) {
            (_, Creator::AnotherInstallation, _) => Err(Kept::Anothers),
            (Self::Nothing, ..) => Err(Kept::ReportOnly),
            _ if Sabotage::NoCollection.is_on() => Err(Kept::ReportOnly),
            (Self::Own, Creator::Unknown, _)
            | (Self::UnknownOrphans, Creator::Unknown, Some(_)) => Err(Kept::Unproven),
            _ => Ok(()),
        }
    }
}

/// `Ok` while a VM is free to go, and in the end if it has gone.
pub type Verdict = Result<(), Kept>;

/// Why a VM is not deleted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Kept {
    #[error("it is kept, as another installation made it")]
    Anothers,
    #[error("it is kept, as nothing shows that this installation made it; delete it by hand")]
    Unproven,
    #[error("it is kept, as the config says delete = false; delete it by hand")]
    ReportOnly,
    #[error("it is kept for its deletion protection")]
    Protected,
    #[error("it is kept until it is older than orphans.min_age and has been found twice")]
    Young,
    #[error("it is kept while Node {0} runs a workload; drain the Node to let it go")]
    Workload(Text),
    #[error("it is kept, as Node {0} is a Machine's")]
    NodeClaimed(Text),
    #[error("it is kept, as drover cannot see its cluster's Nodes: {0}")]
    NodesUnseen(String),
    /// The same, where that is because no cluster is up.
    #[error("it is kept, as drover cannot see its cluster's Nodes: {0}")]
    NoCluster(String),
    #[error(
        "the fleet brake keeps it, as too many VMs look orphaned at once; after brake.window they go one at a time"
    )]
    Braked,
    #[error("it waits its turn, as orphans go one at a time for brake.window after a start")]
    Paced,
    #[error(
        "the fleet brake keeps it, as too many VMs look orphaned and no Machine is left; restore the Machines, or delete its Node to let it go"
    )]
    NoMachineLeft,
    #[error("it is kept, as {0}")]
    Held(Blocked),
    #[error("it is kept while act_on is set")]
    Unselected,
    #[error("it is kept, as a Machine claims it after all")]
    Claimed,
    #[error("it is kept for now, as {0}")]
    Unsure(String),
}

impl Kept {
    /// Whether the VM is still on its way out, so that its Node may stay cordoned.
    pub fn is_delay(&self) -> bool {
        matches!(
            self,
            Self::Young | Self::Braked | Self::Paced | Self::Held(_) | Self::Unsure(_)
        )
    }
}

/// What is remembered from one search to the next. VMs are known by their keys.
#[derive(Default)]
pub struct OrphanTracker {
    delete_scope: DeleteScope,
    brake: Brake,
    registered: HashSet<Text>,
    /// The fleets in which some Machine has its VM.
    inhabited: HashSet<Text>,
    found: HashSet<Text>,
    found_before: HashSet<Text>,
    /// When each leftover was first found whose age the cloud does not tell.
    first_found: HashMap<Text, Time>,
    /// Since when the brake has held each VM, or when it was last let through.
    held: HashMap<Text, Time>,
    /// When this process first asked the brake.
    began: Option<Time>,
}

impl OrphanTracker {
    /// Begins a search. Every suspect counts against the allowance before any is let go.
    pub fn count(
        &mut self,
        listed: &[Listed],
        claims: &Claims,
        found: &[Suspect],
        delete_scope: DeleteScope,
    ) {
        self.delete_scope = delete_scope;
        let keys = found.iter().map(|suspect| suspect.vm.key()).collect();
        self.found_before = std::mem::replace(&mut self.found, keys);
        self.held.retain(|key, _| self.found.contains(key));
        self.first_found.retain(|key, _| self.found.contains(key));
        self.inhabited.clear();
        let earlier = std::mem::take(&mut self.registered);
        // Most searches find nothing, and then the brake holds no memory of the fleet.
        for vm in listed.iter().filter(|_| !found.is_empty()) {
            match claims.status(vm, listed) {
                ClaimStatus::Recorded => _ = self.inhabited.insert(vm.site.fleet()),
                ClaimStatus::Reserved => {}
                ClaimStatus::Second(_) | ClaimStatus::Orphan => continue,
            }
            self.register(vm, false);
        }
        for suspect in found.iter().filter(|it| delete_scope.covers(it).is_ok()) {
            self.register(&suspect.vm, true);
        }
        for gone in earlier.difference(&self.registered) {
            self.brake.forget(gone);
        }
    }

    /// A leftover runs nothing, so the brake neither counts nor holds it.
    fn register(&mut self, vm: &Listed, is_suspect: bool) {
        if vm.instance.is_leftover() {
            return;
        }
        let key = vm.key();
        self.brake.register(&vm.site.fleet(), &key);
        self.brake.set_suspect(&key, is_suspect);
        self.registered.insert(key);
    }

    /// All that can be told without asking after its Node.
    pub fn screen(&mut self, suspect: &Suspect, policy: &Policy, now: Time) -> Verdict {
        self.delete_scope.covers(suspect)?;
        let created = match suspect.vm.instance.created {
            Time::EPOCH if suspect.vm.instance.is_leftover() => {
                *self.first_found.entry(suspect.vm.key()).or_insert(now)
            }
            stated => stated,
        };
        let is_young = now - created < policy.orphans.min_age;
        if suspect.vm.instance.deletion_protected {
            Err(Kept::Protected)
        } else if is_young || !self.found_before.contains(&suspect.vm.key()) {
            Err(Kept::Young)
        } else {
            Ok(())
        }
    }

    /// The brake's word on each VM that is otherwise free to go, given whether it has a Node.
    ///
    /// A crowd is held for a whole window, in which a restore can bring its Machines back. Then one
    /// goes in each search, unless a cluster that has Nodes has no Machine at all.
    ///
    /// An earlier process may have spent the allowance, so for a first window it only lets one go
    /// in each search too.
    pub fn consent(
        &mut self,
        free: &[(&Listed, bool)],
        policy: &Policy,
        now: Time,
    ) -> Vec<Verdict> {
        self.brake.tick(now, &policy.brake);
        let (window, began) = (policy.brake.window, *self.began.get_or_insert(now));
        let is_early = now - began < window && policy.brake.max_percent < 100;
        let (mut verdicts, mut line) = (vec![Ok(()); free.len()], Vec::new());
        let each = free.iter().zip(&mut verdicts);
        for ((vm, has_node), verdict) in each.filter(|((vm, _), _)| !vm.instance.is_leftover()) {
            let (key, fleet) = (vm.key(), vm.site.fleet());
            let kept = match self.brake.ask(&key, Duration::ZERO, now, &policy.brake) {
                true if is_early => Kept::Paced,
                true => continue,
                false if *has_node && !self.inhabited.contains(&fleet) => Kept::NoMachineLeft,
                false => Kept::Braked,
            };
            let since = *self.held.entry(key.clone()).or_insert(now);
            *verdict = Err(kept.clone());
            if kept == Kept::NoMachineLeft {
                self.held.remove(&key);
            } else if kept == Kept::Paced || now - since >= window {
                line.push((since, fleet, key, verdict));
            }
        }
        line.sort_by_key(|(since, ..)| *since);
        for (_, _, key, verdict) in line.into_iter().unique_by(|it| it.1.clone()) {
            // To the back of the line, in case it cannot be deleted.
            self.held.insert(key, now);
            *verdict = Ok(());
        }
        verdicts
    }
}
