//! Which VMs the Machines claim, and who made the others.

use std::iter::zip;

use itertools::{Itertools, chain};
use serde_json::Value;

use super::site::{Collect, Listed};
use crate::api::inspect::text;
use crate::model::{HashSet, INSTALLATION_TAG, InstanceId, Object, ObjectKey, Place, Shared, Text};
use crate::node::instance_in;

/// Every way in which one Machine, whichever controller's, points at a VM.
#[derive(Clone, Debug, Default)]
pub struct Claim {
    pub key: ObjectKey,
    pub uid: Text,
    /// Empty if it has recorded none.
    pub id: InstanceId,
    /// Where that VM is, if that can be read.
    pub place: Option<Shared<Place>>,
    /// It is neither deleted nor paused, so it will not turn to another VM.
    pub is_steady: bool,
    pub node: Option<Text>,
}

impl Claim {
    pub fn of<F: Collect>(machine: &F::Machine) -> Self {
        let (meta, record) = (machine.meta(), F::record(machine));
        let (place, id) = F::stored_id(machine).unzip();
        Self {
            key: meta.key.clone(),
            uid: meta.uid.clone(),
            id: id.unwrap_or_else(|| instance_in(record.provider_id.trim())),
            place: place.map(Shared::new),
            is_steady: meta.deleted.is_none() && !F::is_paused(machine),
            node: record.node,
        }
    }

    /// A Machine that cannot be read claims all that it might.
    pub fn parse<F: Collect>(json: &str) -> serde_json::Result<Self> {
        if let Ok(machine) = F::Machine::parse(json) {
            return Ok(Self::of::<F>(&machine));
        }
        let object: Value = serde_json::from_str(json)?;
        let field = |pointer| text(&object, pointer);
        Ok(Self {
            key: ObjectKey::new(field("/metadata/namespace"), field("/metadata/name")),
            uid: field("/metadata/uid").into(),
            id: instance_in(field("/spec/providerID").trim()),
            ..Self::default()
        })
    }

    fn records(&self, vm: &Listed) -> bool {
        match &self.place {
            Some(place) => vm.instance.is_at(place, &self.id),
            None => vm.instance.id == self.id,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ClaimStatus {
    Recorded,
    /// A Machine may yet record it, or delete it.
    Reserved,
    /// It answers to this Machine, which runs on another VM.
    Second(ObjectKey),
    Orphan,
}

impl ClaimStatus {
    pub fn is_claimed(&self) -> bool {
        matches!(self, Self::Recorded | Self::Reserved)
    }
}

/// What a VM may be known by.
const WORDS: [fn(&Claim) -> &Text; 3] = [|it| &it.key.name, |it| &it.uid, |it| &it.id];

/// They are made for each search, beside the whole fleet, and so are kept small.
#[derive(Default)]
pub struct Claims {
    all: Vec<Claim>,
    /// Positions in `all`, sorted by each of [`WORDS`].
    sorted: [Vec<u32>; 3],
}

impl FromIterator<Claim> for Claims {
    fn from_iter<I: IntoIterator<Item = Claim>>(claims: I) -> Self {
        let all = Vec::from_iter(claims);
        let sorted = WORDS.map(|word| {
            let mut positions = Vec::from_iter((0..).take(all.len()));
            positions.sort_unstable_by_key(|at| (all.get(*at as usize).map(word), *at));
            positions
        });
        Self { all, sorted }
    }
}

impl Claims {
    /// A VM is a second one only if the first is among those `listed`.
    pub fn status(&self, vm: &Listed, listed: &[Listed]) -> ClaimStatus {
        let instance = &vm.instance;
        if self.under(&instance.id).any(|claim| claim.records(vm)) {
            return ClaimStatus::Recorded;
        }
        let tags = chain(&instance.name_tag, &instance.uid_tag);
        let words = chain([&instance.id, &instance.name], tags);
        let mut status = ClaimStatus::Orphan;
        for claim in words.flat_map(|word| self.under(word)) {
            // A Machine removes its own leftovers when it goes.
            if instance.is_leftover()
                || !claim.is_steady
                || !listed.iter().any(|first| claim.records(first))
            {
                return ClaimStatus::Reserved;
            }
            status = ClaimStatus::Second(claim.key.clone());
        }
        status
    }

    pub fn has_node(&self, name: &Text) -> bool {
        self.all.iter().any(|it| it.node.as_ref() == Some(name))
    }

    /// Whether it was made for a Machine that still exists, and so by this installation.
    fn vouch_for(&self, vm: &Listed) -> bool {
        let uid = vm.instance.uid_tag.clone().unwrap_or_default();
        (self.under(&uid)).any(|it| it.uid == uid && it.key.namespace == vm.site.namespace)
    }

    fn under<'a>(&'a self, word: &'a Text) -> impl Iterator<Item = &'a Claim> {
        let claim = |at: &u32| self.all.get(*at as usize);
        let indexes = zip(WORDS, &self.sorted).filter(|_| !word.is_empty());
        indexes.flat_map(move |(word_of, sorted)| {
            let first = sorted.partition_point(|at| claim(at).map(word_of) < Some(word));
            let from_first = sorted.get(first..).unwrap_or_default().iter();
            from_first.map_while(move |at| claim(at).filter(|it| word_of(it) == word))
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Creator {
    ThisInstallation,
    /// A Go controller, a person, or a drover from before VMs named their installation.
    Unknown,
    AnotherInstallation,
}

/// A VM with a cluster's tags that no Machine claims.
#[derive(Clone, Debug)]
pub struct Suspect {
    pub vm: Listed,
    pub second_of: Option<ObjectKey>,
    pub maker: Creator,
}

/// Each once, though several sites may list it, and under the site that made it if there is one.
pub fn suspects(listed: &[Listed], claims: &Claims) -> Vec<Suspect> {
    let tag = |vm: &Listed| vm.instance.tags.get(INSTALLATION_TAG).cloned();
    let named = |vm: &Listed, name| (vm.site.namespace.clone(), vm.site.marks.clone(), name);
    // The VMs of living Machines tell the names that it had before a Secret was made afresh.
    let mut own = HashSet::default();
    for vm in listed {
        let earlier = tag(vm).filter(|_| claims.vouch_for(vm));
        own.extend(chain(vm.site.installation.clone(), earlier).map(|name| named(vm, name)));
    }
    let found = listed.iter().filter_map(|vm| {
        let second_of = match claims.status(vm, listed) {
            ClaimStatus::Recorded | ClaimStatus::Reserved => return None,
            ClaimStatus::Second(machine) => Some(machine),
            ClaimStatus::Orphan => None,
        };
        let maker = match tag(vm).map(|name| own.contains(&named(vm, name))) {
            _ if claims.vouch_for(vm) => Creator::ThisInstallation,
            Some(true) => Creator::ThisInstallation,
            Some(false) => Creator::AnotherInstallation,
            None => Creator::Unknown,
        };
        Some(Suspect {
            vm: vm.clone(),
            second_of,
            maker,
        })
    });
    let found = found.sorted_by_cached_key(|it| (it.vm.key(), it.maker));
    found.unique_by(|it| it.vm.key()).collect()
}
