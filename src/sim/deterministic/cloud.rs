//! A cloud as its driver presents it, with every liberty that its documentation takes: late and
//! unsteady reads, creates that fail after they were accepted, and partial batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use uuid::Uuid;

use super::plan::{Dice, Plan, seconds};
use crate::model::{
    Account, Address, AddressKind, Call, Change, CloudError, Cost, ErrorClass, Instance,
    InstanceId, Launch, LaunchSpec, Naming, OperationId, Origin, Owner, Power, Reply, Scope, Tags,
    Text, Time, Verb,
};
use crate::sim::simulator::descriptor::{Behaviour, PROJECT};

/// The account, or project, of the manifests, and another that has the same networks.
pub const HOME: &str = PROJECT;
pub const ELSEWHERE: &str = "other-project";
/// An instance type that the cloud does not have.
pub const RETIRED: &str = "retired";
/// Of pages and batches. So small that a few Machines fill several.
const BATCH: usize = 3;
const BOOT: Duration = seconds(15);
const TOKEN_LIFE: Duration = seconds(90);

pub type Replied = Result<Reply, CloudError>;

/// An account and a location.
pub type Site = (Text, Text);

#[derive(Clone)]
pub struct Vm {
    pub instance: Instance,
    pub site: Site,
    /// The name of the Machine that it truly belongs to.
    pub machine: Option<Text>,
    /// The surplus of a create that was carried out twice. It never joins.
    pub twin: bool,
    /// Until then a read may leave it out, unless one has shown it running.
    pub steady: Time,
    pub runs: Time,
    pub stops: Option<Time>,
    pub ends: Option<Time>,
    /// How long it is still listed after its end.
    pub lingers: Duration,
    /// Its Node's UID, and since when that has been Ready.
    pub node: Option<(Text, Option<Time>)>,
}

impl Vm {
    pub fn exists(&self, now: Time) -> bool {
        self.ends.is_none_or(|end| now < end)
    }

    pub fn is_running(&self, now: Time) -> bool {
        self.exists(now) && self.power(now) == Power::Running
    }

    fn power(&self, now: Time) -> Power {
        match self.stops {
            _ if now < self.runs => Power::Starting,
            None => Power::Running,
            Some(stopped) if now < stopped => Power::Stopping,
            Some(_) => Power::Stopped,
        }
    }
}

/// The circumstances of one call.
pub struct Moment<'a> {
    pub now: Time,
    pub dice: &'a mut Dice,
    /// The chance that what was accepted fails later.
    pub mishaps: f64,
}

pub struct CloudModel {
    cloud: &'static Behaviour,
    read_lag: Duration,
    token_life: Duration,
    pub vms: Vec<Vm>,
    /// Every call that it concerns is refused like this until then.
    pub outage: Option<(ErrorClass, Time)>,
    /// The latest owner that a VM was asked for, as a pattern for planted ones.
    pub pattern: Option<Owner>,
    tokens: BTreeMap<(Site, Uuid), (Time, Arc<Launch>, Reply)>,
    operations: BTreeMap<OperationId, (Time, Result<InstanceId, CloudError>)>,
}

pub fn error(class: ErrorClass) -> CloudError {
    CloudError::new(class, class.name(), "simulated")
}

pub fn cost(cloud: &Behaviour, verb: Verb) -> Cost {
    let (action, batch) = match (cloud.has_batches, verb) {
        (_, Verb::Resolve) | (false, Verb::Find | Verb::Follow) => (None, BATCH),
        (_, Verb::List | Verb::Find | Verb::Search | Verb::Identify) => (Some("read"), BATCH),
        (true, _) => (Some("write"), BATCH),
        (false, _) => (Some("write"), 1),
    };
    Cost { action, batch }
}

impl CloudModel {
    pub fn new(plan: &Plan) -> Self {
        Self {
            cloud: plan.behaviour(),
            read_lag: plan.read_lag,
            token_life: if plan.tokens_expire {
                TOKEN_LIFE
            } else {
                Duration::MAX
            },
            vms: Vec::new(),
            outage: None,
            pattern: None,
            tokens: BTreeMap::new(),
            operations: BTreeMap::new(),
        }
    }

    /// Where this scope's calls arrive. A key reads `<account>/<serial>`.
    pub fn site(scope: &Scope) -> Result<Site, CloudError> {
        let key = scope
            .credentials
            .iter()
            .flat_map(|secret| secret.data.values())
            .next();
        let key = String::from_utf8_lossy(key.map(|key| key.expose()).unwrap_or_default());
        let (account, _) = key.split_once('/').unwrap_or_default();
        if !scope.place.project.is_empty() && scope.place.project != account {
            return Err(error(ErrorClass::Auth));
        }
        Ok((account.into(), scope.place.location.clone()))
    }

    /// `omitted` says which VMs a listing leaves out.
    pub fn serve(
        &mut self,
        scope: &Scope,
        call: &Call,
        omitted: &[InstanceId],
        at: &mut Moment<'_>,
    ) -> Replied {
        let site = Self::site(scope)?;
        match self.outage.filter(|(_, until)| at.now < *until) {
            Some((ErrorClass::Capacity, _)) if !matches!(call, Call::Create(..)) => {}
            Some((class, _)) => return Err(error(class)),
            None => {}
        }
        let whole = |found| Reply::Instances {
            found,
            next_page: None,
        };
        match call {
            Call::Identify => Ok(Reply::Account(Account {
                id: site.0,
                region: scope.place.region().into(),
            })),
            Call::List(after) => {
                let after = after.as_deref().unwrap_or_default();
                let mut found =
                    self.read(&site, at, |vm| *vm.id > *after && !omitted.contains(&vm.id));
                found.sort_by(|one, other| one.id.cmp(&other.id));
                let has_more = found.len() > BATCH;
                found.truncate(BATCH);
                let next_page = found
                    .last()
                    .filter(|_| has_more)
                    .map(|vm| vm.id.to_string());
                Ok(Reply::Instances { found, next_page })
            }
            Call::Find(ids) => Ok(whole(self.read(&site, at, |vm| ids.contains(&vm.id)))),
            Call::Search(owner) => Ok(whole(self.read(&site, at, |vm| vm.answers_to(owner)))),
            Call::Resolve(spec) => offered(spec).map(|()| Reply::Resolved(spec.clone())),
            Call::Create(launch, _) => self.create(site, launch, at),
            Call::Change(change, ids) => self.change(&site, change, ids, at),
            Call::Follow(ids) => {
                let ended = ids.iter().filter_map(|id| {
                    let (_, result) = self.operations.get(id).filter(|(end, _)| *end <= at.now)?;
                    let vanished = at.dice.chance(at.mishaps / 2.0);
                    let lost = vanished.then(|| Err(error(ErrorClass::OutcomeUnknown)));
                    Some((id.clone(), lost.unwrap_or_else(|| result.clone())))
                });
                Ok(Reply::Finished(ended.collect()))
            }
            Call::Measure(_) => Err(error(ErrorClass::Unrecognised)),
        }
    }

    fn read(
        &mut self,
        site: &Site,
        at: &mut Moment<'_>,
        wanted: impl Fn(&Instance) -> bool,
    ) -> Vec<Instance> {
        let mut found = Vec::new();
        for vm in self
            .vms
            .iter_mut()
            .filter(|vm| vm.site == *site && wanted(&vm.instance))
        {
            let is_listed = vm.ends.is_none_or(|end| at.now < end + vm.lingers);
            if !is_listed || (at.now < vm.steady && at.dice.chance(0.8)) {
                continue;
            }
            let power = vm.power(at.now);
            if power != Power::Starting {
                vm.steady = Time::EPOCH;
            }
            found.push(Instance {
                power,
                state: format!("{power:?}").into(),
                ..vm.instance.clone()
            });
        }
        found
    }

    fn create(&mut self, site: Site, launch: &Arc<Launch>, at: &mut Moment<'_>) -> Replied {
        self.pattern = Some(launch.owner.clone());
        let token = (site.clone(), launch.token);
        let first = self.tokens.get(&token);
        match first.filter(|(since, ..)| at.now < *since + self.token_life) {
            Some((_, first, _)) if self.cloud.compares_resent_creates && first != launch => {
                return Err(error(ErrorClass::TokenMismatch));
            }
            Some((.., reply)) => return Ok(reply.clone()),
            None => offered(&launch.spec)?,
        }
        if self.cloud.name_is_id && self.position(&site, &launch.owner.name, at.now).is_some() {
            return Err(error(ErrorClass::AlreadyUsed));
        }
        if at.dice.chance(at.mishaps / 2.0) {
            return Err(error(ErrorClass::Quota));
        }
        let mut vm = self.draw_up(site, &launch.owner, at);
        vm.instance.uid_tag = Some(launch.owner.uid.clone());
        let (ready, mut result) = (vm.runs, Ok(vm.instance.id.clone()));
        let id = vm.instance.id.clone();
        if at.dice.chance(at.mishaps) {
            (vm.ends, vm.runs) = (Some(ready), ready + Duration::MAX);
            result = Err(error(ErrorClass::Capacity));
        }
        self.vms.push(vm);
        let reply = match self.cloud.has_operations {
            false => Reply::Created(id),
            true => self.accept(ready, result),
        };
        self.tokens
            .insert(token, (at.now, launch.clone(), reply.clone()));
        Ok(reply)
    }

    /// A new VM as any controller would make it, not yet in the cloud.
    pub fn draw_up(&self, site: Site, owner: &Owner, at: &mut Moment<'_>) -> Vm {
        let serial = self.vms.len();
        let id = match self.cloud.name_is_id {
            true => owner.name.clone(),
            false => format!("i-{serial:03}").into(),
        };
        let project = self.cloud.has_projects.then(|| site.0.clone());
        let lingers = self
            .cloud
            .lists_deleted
            .then(|| at.dice.up_to(self.read_lag));
        let address = Address {
            kind: AddressKind::InternalIp,
            address: format!("10.0.0.{serial}").into(),
        };
        Vm {
            instance: Instance {
                id,
                name: owner.name.clone(),
                name_tag: (owner.naming == Naming::NameTag).then(|| owner.name.clone()),
                tags: owner.marks.clone(),
                project: project.unwrap_or_default(),
                zone: (self.cloud.zone)(&site.1),
                addresses: [address].into(),
                created: at.now,
                started: at.now,
                shielded: true,
                ..Instance::default()
            },
            site,
            machine: Some(owner.name.clone()),
            twin: false,
            steady: at.now + at.dice.up_to(self.read_lag),
            runs: at.now + at.dice.up_to(BOOT),
            stops: None,
            ends: None,
            lingers: lingers.unwrap_or_default(),
            node: None,
        }
    }

    fn change(
        &mut self,
        site: &Site,
        change: &Change,
        ids: &[InstanceId],
        at: &mut Moment<'_>,
    ) -> Replied {
        let (mut refused, mut accepted) = (Vec::new(), None);
        for id in ids {
            let position = self.position(site, id, at.now);
            let Some(vm) = position.and_then(|position| self.vms.get_mut(position)) else {
                refused.push((id.clone(), error(ErrorClass::NotFound)));
                continue;
            };
            let done = at.now + at.dice.up_to(BOOT / 2);
            let fails = at.dice.chance(at.mishaps);
            match (change, vm.power(at.now), self.cloud.has_operations) {
                (Change::Delete, Power::Running | Power::Stopped, true) if fails => {
                    accepted = Some((done, Err(error(ErrorClass::Busy))));
                }
                (Change::Delete, Power::Running | Power::Stopped, true) => {
                    (vm.stops, vm.ends) = (Some(done), Some(done));
                    accepted = Some((done, Ok(id.clone())));
                }
                (Change::Delete, Power::Running | Power::Stopped, _) => vm.ends = Some(at.now),
                (Change::Stop, Power::Running, _) => vm.stops = Some(done),
                (Change::Tag(tags), ..) => {
                    let mut all = Tags::clone(&vm.instance.tags);
                    all.extend(tags.clone());
                    vm.instance.tags = all.into();
                }
                _ => refused.push((id.clone(), error(ErrorClass::Busy))),
            }
        }
        match (accepted, refused.first()) {
            (Some((done, result)), _) => Ok(self.accept(done, result)),
            // One bad member fails the call, though it took effect on the others.
            (_, Some((_, error))) if *change != Change::Stop => Err(error.clone()),
            _ => Ok(Reply::Changed { refused }),
        }
    }

    fn accept(&mut self, ends: Time, result: Result<InstanceId, CloudError>) -> Reply {
        let id = OperationId::from(format!("operation-{}", self.operations.len()));
        let result = result.map_err(|failure| CloudError {
            origin: Origin::Operation,
            // Some end with a code that nobody knows.
            ..match self.operations.len() % 3 {
                0 => error(ErrorClass::Unrecognised),
                _ => failure,
            }
        });
        self.operations.insert(id.clone(), (ends, result));
        Reply::Accepted(id)
    }

    pub fn position(&self, site: &Site, id: &InstanceId, now: Time) -> Option<usize> {
        let mut vms = self.vms.iter();
        vms.position(|vm| vm.instance.id == *id && vm.site == *site && vm.exists(now))
    }
}

fn offered(spec: &LaunchSpec) -> Result<(), CloudError> {
    if spec.settings().contains(&("instance type", RETIRED.into())) {
        return Err(error(ErrorClass::InvalidConfig));
    }
    Ok(())
}
