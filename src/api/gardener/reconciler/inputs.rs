//! A Machine, its class and their Secrets, in the provisioner's terms.

use std::sync::Arc;
use std::time::Duration;

use crate::api::fallback::Fallbacks;
use crate::api::gardener::class::{Class, ClassProvider};
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::provider::{Driver, NodeName, parse_provider_id};
use crate::api::gardener::token::{fill_in, wants_token};
use crate::api::{Lister, Managed, Observed, Related, Target, Unready};
use crate::lifecycle::{Goal, History, LaunchArgs, Subject};
use crate::model::{
    Blocked, Fault, Instance, Naming, ObjectKey, Place, Sabotage, Scope, SecretObject, Sensitive,
    Text,
};

pub type At<'a, W> = Observed<'a, Machine, W>;

pub struct Inputs<'a> {
    machine: &'a Machine,
    pub class: Arc<Class>,
    driver: &'static Driver,
    pub subject: Subject<'a>,
    /// The user data, or every fault that stands in the way of a create.
    pub user_data: Result<Sensitive, Blocked>,
    /// The class has moved elsewhere since a create was sent.
    pub stranded: bool,
    /// Only its Node says where its VM is, so that is to be stored before the Node goes.
    pub is_placed_by_node: bool,
    /// There is a cluster for its Node to join.
    pub has_target: bool,
    // The Machine's own, or else the config's.
    pub creation_timeout: Duration,
    pub health_timeout: Duration,
    pub drain_timeout: Duration,
    pub preserve_timeout: Duration,
    pub update_timeout: Duration,
}

impl<'a> Inputs<'a> {
    pub fn of<W: Lister>(at: &At<'a, W>) -> Result<Self, Unready> {
        let (machine, config) = (at.machine, &at.policy.gardener);
        let kind = machine.class_kind.filter(|_| at.policy.controllers.machine);
        let kind = kind.ok_or(Unready::Foreign)?;
        let (kind_name, key) = (kind.name(), &machine.class);
        let name = format_args!("{kind_name} {key}");
        let class = at.lister.get_as::<Class>(kind.resource(), key);
        let class = class.required(name, "create it, or correct spec.class")?;
        let unusable = |faults: &[Fault]| format!("{name} cannot be used: {}", Fault::list(faults));
        let driven = match &class.provider {
            ClassProvider::Driven(driven) => driven,
            ClassProvider::Foreign => return Err(Unready::Foreign),
            ClassProvider::NoDriver { message, faults } => {
                let also = if faults.is_empty() { "" } else { "; also, " };
                let problem = format!("{}{also}{message}", unusable(faults));
                return Err(Blocked::Invalid(problem).into());
            }
        };

        let mut unreadable = Vec::new();
        let mut secret = |key: Option<&ObjectKey>| {
            match key.map(|key| (key, at.lister.get::<SecretObject>(key))) {
                Some((_, Related::Found(found))) => return Ok(Some(found.secret.clone())),
                Some((_, Related::Loading)) => return Err(Unready::Loading),
                Some((key, Related::Unreadable(reason))) => {
                    let problem = format!("cannot be read: {reason}");
                    unreadable.push(Fault::new(format!("secret {key}"), problem));
                }
                None | Some((_, Related::Missing)) => {}
            }
            Ok(None)
        };
        let first = secret(class.secret_ref.as_ref())?;
        let second = secret(class.credentials_ref.as_ref())?;
        let merged = class.merge_secrets(first.as_deref(), second.as_deref());
        let credentials = match unreadable.is_empty() {
            true => merged.credentials.map(Some),
            false => Err(unreadable),
        };

        let (stored_place, stored_id) = parse_provider_id(&machine.provider_id).unzip();
        let intended = machine.intent().and_then(|it| it.place.as_ref());
        let is_open = |it: &Place| it.project.is_empty() && it.cloud.semantics().pins_at_takeover;
        let asks_node = intended.is_none()
            && config.target != Target::None
            && stored_place.as_ref().is_some_and(is_open);
        let of_node = asks_node
            .then(|| place_of_node(stored_id.as_ref(), at))
            .flatten();
        let rest = intended.or(of_node.as_ref()).or(driven.place.as_ref());
        let stored_place = stored_place.map(|it| it.completed_by(rest));
        let pinned = stored_place.or_else(|| intended.cloned());
        let pinned = pinned.filter(|_| !Sabotage::SpecOutranks.is_on());
        let place = pinned.or_else(|| driven.place.clone());
        let stranded = !machine.is_provisioned() && driven.launch.is_ok() && place != driven.place;

        let launch = match (&driven.launch, driven.driver.launch_with) {
            (Ok(spec), Some(complete)) => complete(spec, &machine.template.metadata.annotations),
            (launch, _) => launch.clone(),
        };
        let mut faults = launch.clone().err().unwrap_or_default();
        faults.extend(credentials.clone().err().into_iter().flatten());
        // Never `Invalid`, which the provisioner takes as final. A class can be corrected.
        let scope = match (place.clone(), credentials) {
            (Some(place), _) if place.cloud != driven.driver.cloud => {
                let problem = format!("is not for {}, where the Machine's VM is", place.cloud);
                Err(Blocked::Missing(format!("{name} {problem}")))
            }
            (Some(place), Ok(credentials)) => Ok(Scope {
                place,
                credentials,
                route: driven.route.clone(),
            }),
            _ => Err(Blocked::Missing(unusable(&faults))),
        };
        faults.extend(merged.user_data.clone().err());
        let user_data = match merged.user_data {
            _ if stranded => Err(Blocked::Invalid(format!(
                "{name} names another location than the first create was sent to; replace the Machine"
            ))),
            Ok(user_data) if faults.is_empty() => Ok(user_data),
            _ => Err(Blocked::Invalid(unusable(&faults))),
        };
        let (provisioned, history) = history(at);
        let (own, spec) = (&machine.overrides, launch.ok());
        let listed = class.fallback_types.as_ref().filter(|_| !provisioned);
        Ok(Self {
            machine,
            driver: driven.driver,
            subject: Subject {
                place,
                stored_id,
                provisioned,
                history,
                fallbacks: Fallbacks::usable(listed, driven.driver.cloud, spec.as_deref()),
                spec,
                is_initializing: matches!(machine.phase(), Phase::New | Phase::CrashLoopBackOff),
                ..at.subject(Naming::InstanceName, driven.marks.clone(), scope)
            },
            user_data,
            stranded,
            is_placed_by_node: of_node.is_some(),
            has_target: config.target != Target::None,
            creation_timeout: own.creation.unwrap_or(config.creation_timeout),
            health_timeout: own.health.unwrap_or(config.health_timeout),
            drain_timeout: own.drain.unwrap_or(config.drain_timeout),
            preserve_timeout: own.preserve.unwrap_or(config.preserve_timeout),
            update_timeout: own.update.unwrap_or(config.in_place_update_timeout),
            class,
        })
    }

    /// What a create needs. With no fault there is always a spec.
    pub fn launch_args(&self, token: Option<&Sensitive>) -> Result<LaunchArgs, Blocked> {
        let data = self.user_data.as_ref().map_err(Blocked::clone)?;
        let user_data = Some(fill_in(data, &self.subject.owner.name, token));
        let spec = self.subject.spec.clone().ok_or(Goal::NO_LAUNCH_ARGS)?;
        Ok(LaunchArgs { spec, user_data })
    }

    pub fn needs_token(&self) -> bool {
        self.has_target && self.user_data.as_ref().is_ok_and(wants_token)
    }

    /// A stored providerID is kept as it is spelled, for as long as it names this VM.
    pub fn provider_id(&self, vm: &Instance) -> Text {
        match &self.subject.place {
            Some(place) if !self.subject.is_stored(&vm.id) => (self.driver.provider_id)(place, vm),
            _ => self.machine.provider_id.clone(),
        }
    }

    /// The name of the Node on this VM, or else on the stored one.
    pub fn node_name(&self, vm: Option<&Instance>) -> Option<Text> {
        // A copied manifest keeps its label, so a VM that is not yet recorded gives the name.
        let is_recorded = vm.is_none_or(|vm| self.subject.is_stored(&vm.id));
        let recorded = self.machine.node_name().filter(|_| is_recorded).cloned();
        let id = vm.map(|it| &it.id).or(self.subject.stored_id.as_ref());
        recorded.or_else(|| self.driver.node_name.of(&self.subject.owner.name, id?, vm))
    }

    /// Its Node as the watch shows it. `Missing` also if it can have none.
    pub fn node<W: Lister>(&self, vm: Option<&Instance>, at: &At<'_, W>) -> Related<TargetNode> {
        match self.node_name(vm).filter(|_| self.has_target) {
            Some(name) => at.lister.get(&ObjectKey::new("", name)),
            None => Related::Missing,
        }
    }

    /// A copied manifest keeps its `node` label, and must leave the original's Node alone.
    pub fn is_anothers(&self, node: &TargetNode) -> bool {
        let (own, host) = (&self.subject.owner.name, &node.core.meta.key.name);
        // Where Nodes have their Machines' names, that outranks a label which a copy may have written.
        let mut names = [Some(host), node.machine.as_ref()].into_iter().flatten();
        let is_machine =
            |name: &&Text| *name == own || self.subject.neighbours.has_machine_named(name);
        names.find(is_machine).is_some_and(|name| name != own) || self.is_on_another_vm(node)
    }

    /// Where a Node's name follows from its address, it passes to the next VM that gets that.
    fn is_on_another_vm(&self, node: &TargetNode) -> bool {
        let on = || parse_provider_id(&node.core.provider_id);
        matches!(self.driver.node_name, NodeName::InternalDns)
            && self.subject.stored_id.is_some()
            && self.machine.node_name() == Some(&node.core.meta.key.name)
            && on().is_some_and(|(_, id)| !self.subject.is_stored(&id))
    }
}

/// Whether the Machine has had a VM, and what it shows of creates that may be under way.
fn history<W>(at: &At<'_, W>) -> (bool, History) {
    use Phase::*;
    let (machine, phase) = (at.machine, at.machine.phase());
    // A `kubectl replace` strips the providerID, and leaves the status.
    let had_vm =
        machine.is_provisioned() || !matches!(phase, New | CrashLoopBackOff | Failed | Terminating);
    let history = match phase {
        New | CrashLoopBackOff | Pending if had_vm => at.inherited(machine.meta.created),
        _ if had_vm => History::Settled,
        _ if !machine.has_finalizer() => History::Fresh,
        // Gardener's controller stores only the finalizer before it creates.
        _ => at.inherited(machine.meta.deleted.unwrap_or(at.now)),
    };
    (had_vm, history)
}

/// A Node's providerID may say more of where the VM is than its Machine's does. The class says it
/// too, but may have been edited.
fn place_of_node<W: Lister>(id: Option<&Text>, at: &At<'_, W>) -> Option<Place> {
    let key = ObjectKey::new("", at.machine.node_name()?.clone());
    let Related::Found(node) = at.lister.get::<TargetNode>(&key) else {
        return None;
    };
    let (place, on) = parse_provider_id(&node.core.provider_id)?;
    (Some(&on) == id && !place.project.is_empty()).then_some(place)
}
