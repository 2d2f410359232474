//! VMs that carry a class's cluster and role tags, and that no Machine claims.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::class::parse_provider_id;
use super::machine::Machine;
use crate::fleet::brake::{Brake, Cause};
use crate::model::{Instance, Policy, Scope, Shared, Tags, Text, Time};

/// A VM, with the scope and the marks under which it was listed.
#[derive(Clone, Debug)]
pub struct Listed {
    pub scope: Scope,
    pub marks: Shared<Tags>,
    pub instance: Arc<Instance>,
}

impl Listed {
    /// Tells it from a later VM of its name too.
    pub fn key(&self) -> Text {
        let Instance {
            id,
            project,
            created,
            ..
        } = &*self.instance;
        format!("{project}/{}/{id}/{created}", self.scope.place.location).into()
    }

    /// The brake counts a VM among those that share its place and marks.
    fn fleet(&self) -> Text {
        format!("{}/{:?}", self.scope.place.location, self.marks).into()
    }
}

/// Every way in which the namespace's Machines, whichever controller's, point at VMs.
#[derive(Default)]
pub struct Claims {
    names: HashSet<Text>,
    uids: HashSet<Text>,
    ids: HashSet<Text>,
    /// The names of the Machines that have recorded their VM, and are not being deleted.
    settled: HashSet<Text>,
}

impl Claims {
    pub fn of<'a>(machines: impl Iterator<Item = &'a Machine>) -> Self {
        let mut claims = Self::default();
        for machine in machines {
            claims.names.insert(machine.meta.key.name.clone());
            claims.uids.insert(machine.meta.uid.clone());
            if let Some((_, id)) = parse_provider_id(&machine.provider_id) {
                claims.ids.insert(id);
                if machine.meta.deleted.is_none() {
                    claims.settled.insert(machine.meta.key.name.clone());
                }
            }
        }
        claims
    }

    /// A second VM of a Machine's name is that Machine's business.
    pub fn cover(&self, instance: &Instance) -> bool {
        self.names.contains(&instance.name)
            || self.ids.contains(&instance.id)
            || instance
                .uid_tag
                .as_ref()
                .is_some_and(|uid| self.uids.contains(uid))
    }

    /// Whether it has the name of a Machine that runs on another VM. Such a Machine asks the cloud
    /// nothing, so nothing else would notice.
    pub fn is_second(&self, instance: &Instance) -> bool {
        self.settled.contains(&instance.name) && !self.ids.contains(&instance.id)
    }
}

/// Why an orphan is not deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Kept {
    #[error("delete it by hand, or set gardener.orphans.delete")]
    ReportOnly,
    #[error("it is kept for its deletion protection")]
    Protected,
    #[error("it is kept while its Node may exist; delete the Node to let it go")]
    HasNode,
    #[error("it is kept until it is older than gardener.orphans.min_age and has been seen twice")]
    Young,
    #[error(
        "the fleet brake keeps it, as too many VMs look orphaned at once; delete it by hand, or raise brake.max_percent"
    )]
    Braked,
}

/// What is remembered from one round to the next.
#[derive(Default)]
pub struct Orphans {
    brake: Brake,
    enrolled: HashSet<Text>,
    verdicts: HashMap<Text, Result<(), Kept>>,
}

pub struct Finding<'a> {
    pub orphan: &'a Listed,
    /// `Ok` allows the delete.
    pub verdict: Result<(), Kept>,
    pub is_news: bool,
}

impl Orphans {
    /// `orphans` are those of `all` that nothing claims.
    pub fn judge<'a>(
        &mut self,
        all: &[Listed],
        orphans: &'a [Listed],
        may_have_node: impl Fn(&Listed) -> bool,
        policy: &Policy,
        now: Time,
    ) -> Vec<Finding<'a>> {
        self.count(all, orphans);
        self.brake.tick(now, &policy.brake);
        let (earlier, rules) = (std::mem::take(&mut self.verdicts), &policy.orphans);
        let judge = |orphan: &'a Listed| {
            let (key, instance) = (orphan.key(), &orphan.instance);
            let verdict = if !rules.delete {
                Err(Kept::ReportOnly)
            } else if instance.deletion_protected {
                Err(Kept::Protected)
            } else if may_have_node(orphan) {
                Err(Kept::HasNode)
            } else if now - instance.created < rules.min_age || !earlier.contains_key(&key) {
                Err(Kept::Young)
            } else {
                let consent = self.brake.ask(&key, Duration::ZERO, now, &policy.brake);
                consent.or(Err(Kept::Braked))
            };
            let is_news = earlier.get(&key) != Some(&verdict);
            self.verdicts.insert(key, verdict);
            Finding {
                orphan,
                verdict,
                is_news,
            }
        };
        orphans.iter().map(judge).collect()
    }

    /// Every orphan counts against the allowance before any is let go.
    fn count(&mut self, all: &[Listed], orphans: &[Listed]) {
        let present: HashSet<Text> = all.iter().map(Listed::key).collect();
        for gone in self.enrolled.difference(&present) {
            self.brake.forget(gone);
        }
        self.enrolled = present;
        for vm in all {
            let key = vm.key();
            self.brake.enrol(&vm.fleet(), &key);
            self.brake.clear(&key, Cause::MissingInstance);
        }
        for orphan in orphans {
            self.brake.suspect(&orphan.key(), Cause::MissingInstance);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Object;

    fn vm(number: usize) -> Listed {
        let (place, id) = parse_provider_id(&format!("cn-hangzhou.i-{number}")).unwrap();
        let instance = Instance {
            id,
            name: format!("m{number}").into(),
            ..Instance::default()
        };
        let scope = Scope {
            place,
            credentials: None,
        };
        Listed {
            scope,
            marks: Shared::default(),
            instance: instance.into(),
        }
    }

    /// The verdict on the first of `orphans`, in a fleet of 20, after `rounds` at this many minutes.
    fn verdict(orphans: &[Listed], delete: bool, node: bool, rounds: &[u64]) -> Result<(), Kept> {
        let (mut memory, mut policy) = (Orphans::default(), Policy::default());
        policy.orphans.delete = delete;
        let all: Vec<_> = (0..20).map(vm).collect();
        let each = rounds.iter().map(|minutes| {
            let now = Time::EPOCH + Duration::from_mins(*minutes);
            memory.judge(&all, orphans, |_| node, &policy, now)[0].verdict
        });
        Vec::from_iter(each).pop().unwrap()
    }

    #[test]
    fn an_orphan_goes_only_when_nothing_speaks_for_it() {
        let (one, mut protected) = ([vm(0)], [vm(0)]);
        Arc::make_mut(&mut protected[0].instance).deletion_protected = true;
        assert_eq!(verdict(&one, true, false, &[60, 75]), Ok(()));
        assert_eq!(
            verdict(&one, false, false, &[60, 75]),
            Err(Kept::ReportOnly)
        );
        assert_eq!(verdict(&one, true, true, &[60, 75]), Err(Kept::HasNode));
        assert_eq!(verdict(&one, true, false, &[60]), Err(Kept::Young));
        assert_eq!(verdict(&one, true, false, &[1, 16]), Err(Kept::Young));
        assert_eq!(
            verdict(&protected, true, false, &[60, 75]),
            Err(Kept::Protected)
        );
    }

    #[test]
    fn too_many_orphans_are_all_kept_for_good() {
        let orphans: Vec<_> = (0..5).map(vm).collect();
        assert_eq!(verdict(&orphans[..4], true, false, &[60, 75]), Ok(()));
        assert_eq!(
            verdict(&orphans, true, false, &[60, 75, 999]),
            Err(Kept::Braked)
        );
    }

    #[test]
    fn a_name_a_provider_id_or_a_uid_tag_is_a_claim() {
        let machine = json!({"metadata": {"name": "m0", "uid": "u"}, "spec": {"providerID": "cn-hangzhou.i-1"}});
        let claims = Claims::of([&Machine::parse(&machine.to_string()).unwrap()].into_iter());
        let tagged = Instance {
            uid_tag: Some("u".into()),
            ..Instance::default()
        };
        assert!(claims.cover(&tagged));
        assert_eq!(
            [0, 1, 2].map(|n| claims.cover(&vm(n).instance)),
            [true, true, false]
        );
        assert_eq!(
            [0, 1, 2].map(|n| claims.is_second(&vm(n).instance)),
            [true, false, false]
        );
    }
}
