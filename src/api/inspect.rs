//! What an API gives shadow mode and the commands that only look: a Machine in terms common to all
//! three, as its reconciler reads it.

use serde::Serialize;
use serde_json::Value;

use super::{Lister, Observed, Reconciler, Unready};
use crate::lifecycle::{Intent, LaunchArgs, Neighbours, Subject};
use crate::model::{
    Difference, InstanceId, LaunchSpec, Owner, Resource, Scope, Shared, Text, Time, Timeouts, Wait,
};

/// The name of a Machine that is made up to try a template with.
pub const SAMPLE_NAME: &str = "drover-preflight";

pub trait Inspect: Reconciler {
    /// The kinds that say where Machines may be made, and of what.
    fn templates() -> Vec<Resource>;

    fn samples(templates: &[Value]) -> Vec<Sample>;

    fn record(machine: &Self::Machine) -> Record;

    fn subject<'a, W: Lister>(at: &Observed<'a, Self::Machine, W>) -> Result<Subject<'a>, Unready>;

    fn identity<W: Lister>(at: &Observed<'_, Self::Machine, W>) -> Result<Identity, Unread> {
        let unread = |unready: Unready| unready.wait().map_or(Unread::Foreign, Unread::Waits);
        let subject = Self::subject(at).map_err(unread)?;
        Ok(Identity {
            owner: subject.owner,
            scope: subject.scope.map_err(|blocked| unread(blocked.into()))?,
            stored_id: subject.stored_id,
            provisioned: subject.provisioned,
            intent: subject.intent.cloned(),
            spec: subject.spec,
        })
    }

    /// What a create would ask for today, also if the Machine has its VM.
    fn launch<W: Lister>(at: &Observed<'_, Self::Machine, W>) -> Option<Shared<LaunchSpec>>;

    /// Where its VM differs from its set's template, if drover keeps such sets and it does.
    fn drift<W: Lister>(_: &Observed<'_, Self::Machine, W>) -> Option<Drifted> {
        None
    }

    /// What a create would be sent with.
    fn launch_args<W: Lister>(
        at: &Observed<'_, Self::Machine, W>,
    ) -> Option<Result<LaunchArgs, Wait>>;
}

#[derive(Clone, Debug, Serialize)]
pub struct Drifted {
    /// The name of its MachineSet.
    pub set: Text,
    /// Whether that will replace it.
    pub rolls: bool,
    pub differences: Vec<Difference>,
}

/// What the Machine object says by itself.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub phase: Text,
    pub provider_id: Text,
    pub provisioned: bool,
    pub node: Option<Text>,
    /// Whether its deletion is not, or no longer, to wait for pods.
    pub drained: bool,
    pub foreign_finalizers: Vec<Text>,
    /// What its status says that it waits for.
    pub stated: Option<Wait>,
}

/// How a Machine's VM is found.
#[derive(Clone)]
pub struct Identity {
    pub owner: Owner,
    pub scope: Scope,
    pub stored_id: Option<InstanceId>,
    pub provisioned: bool,
    pub intent: Option<Intent>,
    pub spec: Option<Shared<LaunchSpec>>,
}

impl Identity {
    /// For one who only looks.
    pub fn subject<'a>(
        &'a self,
        neighbours: &'a dyn Neighbours,
        timeouts: &'a Timeouts,
        now: Time,
    ) -> Subject<'a> {
        let (owner, scope) = (self.owner.clone(), Ok(self.scope.clone()));
        Subject {
            stored_id: self.stored_id.clone(),
            provisioned: self.provisioned,
            intent: self.intent.as_ref(),
            spec: self.spec.clone(),
            ..Subject::new(owner, scope, neighbours, timeouts, now)
        }
    }
}

/// Why a Machine's VM cannot be looked for.
#[derive(Clone, Debug)]
pub enum Unread {
    /// It is for another controller.
    Foreign,
    Waits(Wait),
}

/// A Machine as a template would make it.
pub struct Sample {
    /// The template's kind and name.
    pub origin: String,
    pub machine: Value,
    /// What other controllers would make along with it.
    pub companions: Vec<(Resource, Value)>,
    /// It stands for a place alone, and describes no VM.
    pub is_bare: bool,
    /// Why the template would make no Machine.
    pub faults: Vec<String>,
}

impl Sample {
    pub fn new(template: &Value, machine: Value) -> Self {
        let [kind, namespace, name] =
            ["/kind", "/metadata/namespace", "/metadata/name"].map(|at| text(template, at));
        Self {
            origin: format!("{kind} {namespace}/{name}"),
            machine,
            companions: Vec::new(),
            is_bare: false,
            faults: Vec::new(),
        }
    }
}

/// Empty if there is no text at `pointer`.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object
        .pointer(pointer)
        .and_then(Value::as_str)
        .unwrap_or_default()
}
