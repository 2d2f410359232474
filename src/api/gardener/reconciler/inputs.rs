//! A Machine, its class and their Secrets, in the terms of the shared lifecycle.

use std::sync::Arc;

use super::At;
use crate::api::gardener::class::{Class, ClassProvider};
use crate::api::gardener::machine::{Machine, Phase};
use crate::api::gardener::node::TargetNode;
use crate::api::gardener::provider::{Driver, parse_provider_id};
use crate::api::{Related, Target, World};
use crate::lifecycle::{History, Intent, Subject};
use crate::model::{
    Blocked, Fault, Instance, InstanceId, LaunchSpec, Naming, ObjectKey, Owner, Place, Scope,
    Secret, SecretObject, Sensitive, Shared, Text,
};

/// The `errorCode` of whatever a person has to correct.
pub const INVALID: &str = "InvalidArgument";

pub struct Inputs<'a> {
    machine: &'a Machine,
    pub class: Arc<Class>,
    pub driver: &'static dyn Driver,
    pub stored_id: Option<InstanceId>,
    pub spec: Option<Shared<LaunchSpec>>,
    /// The user data, or every fault that stands in the way of a create.
    pub user_data: Result<Sensitive, String>,
    /// The class has moved elsewhere since a create was sent.
    pub stranded: bool,
    owner: Owner,
    place: Option<Place>,
    scope: Result<Scope, Blocked>,
}

/// Why there is no inputs.
pub enum Absence {
    Loading,
    Foreign,
    Unusable(Blocked),
}

impl<'a> Inputs<'a> {
    pub fn of<W: World>(at: &At<'a, W>) -> Result<Self, Absence> {
        let machine = at.machine;
        let kind = machine
            .class_kind
            .filter(|_| at.policy.controllers.machine)
            .ok_or(Absence::Foreign)?;
        let about = |problem: &str| format!("{} {} {problem}", kind.name(), machine.class);
        let missing = |problem: &str| Absence::Unusable(Blocked::Missing(about(problem)));
        let class = match at.world.get_as::<Class>(kind.resource(), &machine.class) {
            Related::Found(class) => class,
            Related::Loading => return Err(Absence::Loading),
            Related::Missing => {
                return Err(missing("does not exist; create it, or correct spec.class"));
            }
            Related::Unreadable(reason) => {
                return Err(missing(&format!("cannot be read: {reason}")));
            }
        };
        let unusable =
            |faults: &[Fault]| about(&format!("cannot be used: {}", Fault::list(faults)));
        let driven = match &class.provider {
            ClassProvider::Driven(driven) => driven,
            ClassProvider::Foreign => return Err(Absence::Foreign),
            ClassProvider::NoDriver { message, faults } => {
                let problem = match faults.as_slice() {
                    [] => about(&format!("cannot be used: {message}")),
                    faults => format!("{}; also, {message}", unusable(faults)),
                };
                return Err(Absence::Unusable(Blocked::Invalid(problem)));
            }
        };

        let mut unreadable = Vec::new();
        let first = secret(class.secret_ref.as_ref(), at, &mut unreadable)?;
        let second = secret(class.credentials_ref.as_ref(), at, &mut unreadable)?;
        let merged = class.merge_secrets(first.as_deref(), second.as_deref());
        let credentials = if unreadable.is_empty() {
            merged.credentials
        } else {
            Err(unreadable)
        };

        let (stored_place, stored_id) = parse_provider_id(&machine.provider_id).unzip();
        let asked = machine
            .intent
            .as_ref()
            .and_then(|intent| intent.place.clone());
        let place = stored_place.or(asked).or_else(|| driven.place.clone());
        let stranded = !machine.is_provisioned() && driven.launch.is_ok() && place != driven.place;

        let mut faults = driven.launch.clone().err().unwrap_or_default();
        faults.extend(credentials.clone().err().into_iter().flatten());
        let scope = match (place.clone(), credentials) {
            (Some(place), _) if place.cloud != driven.driver.cloud() => Err(about(&format!(
                "is not for {}, where the Machine's VM is",
                place.cloud
            ))),
            (Some(place), Ok(credentials)) => Ok(Scope {
                place,
                credentials: Some(credentials),
            }),
            _ => Err(unusable(&faults)),
        };
        faults.extend(merged.user_data.clone().err());
        let user_data = match merged.user_data {
            _ if stranded => Err(about(
                "names another location than the first create was sent to; replace the Machine",
            )),
            Ok(user_data) if faults.is_empty() => Ok(user_data),
            _ => Err(unusable(&faults)),
        };
        Ok(Self {
            machine,
            driver: driven.driver,
            stored_id,
            spec: driven.launch.clone().ok(),
            user_data,
            stranded,
            owner: Owner {
                name: machine.meta.key.name.clone(),
                uid: machine.meta.uid.clone(),
                naming: Naming::InstanceName,
                marks: driven.marks.clone(),
            },
            place,
            // Never `Invalid`, which the lifecycle takes as final. A class can be corrected.
            scope: scope.map_err(Blocked::Missing),
            class,
        })
    }

    pub fn subject<'s, W: World>(&'s self, at: &'s At<'_, W>) -> Subject<'s> {
        Subject {
            owner: &self.owner,
            stored_id: self.stored_id.as_ref(),
            provisioned: has_had_vm(self.machine),
            intent: self.machine.intent.as_deref(),
            scope: self.scope.as_ref(),
            spec: self.spec.as_ref(),
            groups: &[],
            confirmed: at.confirmed,
            hold: at.policy.hold,
            neighbours: at.world,
            timeouts: &at.policy.timeouts,
            now: at.now,
        }
    }

    pub fn intent(&self, attempt: u32, account: Option<&Text>) -> Intent {
        Intent {
            uid: self.owner.uid.clone(),
            attempt,
            place: self.place.clone(),
            account: account.cloned(),
            cluster: None,
            credentials: None,
        }
    }

    /// A stored providerID is kept as it is spelled, for as long as it names this VM.
    pub fn provider_id(&self, instance: &Instance) -> Text {
        match &self.place {
            Some(place) if self.stored_id.as_ref() != Some(&instance.id) => {
                self.driver.provider_id(place, instance)
            }
            _ => self.machine.provider_id.clone(),
        }
    }

    /// The name of the Node on the VM with this ID, or else on the stored one.
    pub fn node_name(&self, id: Option<&InstanceId>) -> Option<Text> {
        let id = id.or(self.stored_id.as_ref());
        // A copied manifest keeps its label, so a VM that is not yet recorded gives the name.
        let is_another = id.is_some() && id != self.stored_id.as_ref();
        let recorded = self.machine.node_name().filter(|_| !is_another).cloned();
        recorded.or_else(|| Some(self.driver.node_name(&self.owner.name, id?)))
    }

    /// Its Node as the watch shows it. `Missing` also if it can have none.
    pub fn node<W: World>(&self, id: Option<&InstanceId>, at: &At<'_, W>) -> Related<TargetNode> {
        match self.node_name(id).filter(|_| has_target(at)) {
            Some(name) => at.world.get(&ObjectKey::new("", name)),
            None => Related::Missing,
        }
    }
}

pub fn has_target<W: World>(at: &At<'_, W>) -> bool {
    at.policy.gardener.target != Target::None
}

/// A copied manifest keeps its `node` label, and must leave the original's Node alone.
pub fn is_anothers<W: World>(node: &TargetNode, at: &At<'_, W>) -> bool {
    let (own, host) = (&at.machine.meta.key.name, &node.core.meta.key.name);
    // Where Nodes have their Machines' names, that outranks a label which a copy may have written.
    let mut names = [Some(host), node.machine.as_ref()].into_iter().flatten();
    names
        .find(|name| *name == own || at.world.has_machine_named(name))
        .is_some_and(|name| name != own)
}

/// A `kubectl replace` strips the providerID, and leaves the status.
fn has_had_vm(machine: &Machine) -> bool {
    machine.is_provisioned()
        || !matches!(
            machine.phase(),
            Phase::New | Phase::CrashLoopBackOff | Phase::Failed | Phase::Terminating
        )
}

fn secret<W: World>(
    key: Option<&ObjectKey>,
    at: &At<'_, W>,
    unreadable: &mut Vec<Fault>,
) -> Result<Option<Shared<Secret>>, Absence> {
    let Some(key) = key else { return Ok(None) };
    match at.world.get::<SecretObject>(key) {
        Related::Found(found) => return Ok(Some(found.secret.clone())),
        Related::Loading => return Err(Absence::Loading),
        Related::Missing => {}
        Related::Unreadable(reason) => unreadable.push(Fault::new(
            format!("secret {key}"),
            format!("cannot be read: {reason}"),
        )),
    }
    Ok(None)
}

/// What the object shows of creates that may be under way.
pub fn history<W: World>(at: &At<'_, W>) -> History {
    let (machine, lag) = (at.machine, at.policy.timeouts.lag_window);
    match machine.intent.as_ref().map(|intent| intent.attempt) {
        // Seen once, but so young that a stale read could still leave it out.
        _ if has_had_vm(machine)
            && matches!(
                machine.phase(),
                Phase::New | Phase::CrashLoopBackOff | Phase::Pending
            ) =>
        {
            History::Inherited(machine.meta.created + lag)
        }
        _ if has_had_vm(machine) => History::Settled,
        Some(1..) => History::Attempted,
        _ if !machine.has_finalizer() => History::Fresh,
        // Gardener's controller stores only the finalizer before it creates.
        _ => History::Inherited(machine.meta.deleted.unwrap_or(at.now) + lag),
    }
}
