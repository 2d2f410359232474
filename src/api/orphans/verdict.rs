//! Which of the unclaimed VMs may go.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::{Claims, Listed, Maker, Standing, Suspect};
use crate::api::Policy;
use crate::fleet::brake::{Brake, Cause};
use crate::model::{Blocked, Text, Time};

/// Which VMs with a cluster's tags are drover's to delete. Never another installation's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Nothing,
    Own,
    /// Also those that name no installation, unless they have a Machine's name.
    UnknownOrphans,
    Unknown,
}

impl Reach {
    fn covers(self, suspect: &Suspect) -> Result<(), Kept> {
        match (self, suspect.maker, &suspect.second_of) {
            (_, Maker::AnotherInstallation, _) => Err(Kept::Anothers),
            (Self::Nothing, ..) => Err(Kept::ReportOnly),
            (Self::Own, Maker::Unknown, _) | (Self::UnknownOrphans, Maker::Unknown, Some(_)) => {
                Err(Kept::Unproven)
            }
            _ => Ok(()),
        }
    }
}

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

impl From<String> for Kept {
    fn from(cause: String) -> Self {
        Self::Unsure(cause)
    }
}

/// What is remembered from one search to the next.
#[derive(Default)]
pub struct Judge {
    brake: Brake,
    enrolled: HashSet<Text>,
    /// The fleets in which some Machine has its VM.
    inhabited: HashSet<Text>,
    /// What the search before this one found, and what this one did.
    found: [HashSet<Text>; 2],
    /// Since when the brake has held each VM, or when it was last let through.
    held: HashMap<Text, Time>,
    /// When this process first asked the brake.
    began: Option<Time>,
}

impl Judge {
    /// Begins a search. Every suspect counts against the allowance before any is let go.
    pub fn count(
        &mut self,
        listed: &[Listed],
        claims: &Claims,
        suspects: &[Suspect],
        reach: Reach,
    ) {
        let keys = suspects.iter().map(|suspect| suspect.vm.key()).collect();
        let [before, now] = &mut self.found;
        *before = std::mem::replace(now, keys);
        self.held.retain(|key, _| now.contains(key));

        let earlier = std::mem::take(&mut self.enrolled);
        // Most searches find nothing, and then the brake holds no memory of the fleet.
        let standing = |vm| (vm, claims.standing(vm, listed));
        let members = listed.iter().filter(|_| !suspects.is_empty()).map(standing);
        self.inhabited.clear();
        for (vm, standing) in members.filter(|(_, standing)| standing.is_claimed()) {
            let key = self.enrol(vm);
            self.brake.clear(&key, Cause::MissingInstance);
            if standing == Standing::Recorded {
                self.inhabited.insert(vm.site.fleet());
            }
        }
        for suspect in suspects.iter().filter(|it| reach.covers(it).is_ok()) {
            let key = self.enrol(&suspect.vm);
            self.brake.suspect(&key, Cause::MissingInstance);
        }
        for gone in earlier.difference(&self.enrolled) {
            self.brake.forget(gone);
        }
    }

    fn enrol(&mut self, vm: &Listed) -> Text {
        let key = vm.key();
        self.brake.enrol(&vm.site.fleet(), &key);
        self.enrolled.insert(key.clone());
        key
    }

    /// All that can be told without asking after its Node.
    pub fn screen(
        &self,
        suspect: &Suspect,
        reach: Reach,
        policy: &Policy,
        now: Time,
    ) -> Result<(), Kept> {
        reach.covers(suspect)?;
        let (instance, [before, _]) = (&suspect.vm.instance, &self.found);
        let is_young = now - instance.created < policy.orphans.min_age;
        if instance.deletion_protected {
            Err(Kept::Protected)
        } else if is_young || !before.contains(&suspect.vm.key()) {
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
    ) -> Vec<Result<(), Kept>> {
        self.brake.tick(now, &policy.brake);
        let (window, began) = (policy.brake.window, *self.began.get_or_insert(now));
        let is_early = now - began < window && policy.brake.max_percent < 100;
        let mut next = HashMap::<Text, (Time, usize)>::new();
        let mut verdicts = Vec::new();
        for (position, (vm, has_node)) in free.iter().enumerate() {
            let (key, fleet) = (vm.key(), vm.site.fleet());
            let asked = self.brake.ask(&key, Duration::ZERO, now, &policy.brake);
            let verdict = match asked {
                Ok(()) if is_early => Err(Kept::Paced),
                Ok(()) => Ok(()),
                Err(_) if *has_node && !self.inhabited.contains(&fleet) => {
                    self.held.remove(&key);
                    Err(Kept::NoMachineLeft)
                }
                Err(_) => Err(Kept::Braked),
            };
            if let Err(kept @ (Kept::Paced | Kept::Braked)) = &verdict {
                let since = *self.held.entry(key).or_insert(now);
                if *kept == Kept::Paced || now - since >= window {
                    let first = next.entry(fleet).or_insert((since, position));
                    *first = (since, position).min(*first);
                }
            }
            verdicts.push(verdict);
        }
        for (_, position) in next.into_values() {
            if let Some((verdict, (vm, _))) = verdicts.get_mut(position).zip(free.get(position)) {
                // To the back of the line, in case it cannot be deleted.
                self.held.insert(vm.key(), now);
                *verdict = Ok(());
            }
        }
        verdicts
    }
}
