//! Asks a MachineSet's cloud about the set's template, and writes what follows into the set.

use std::rc::Rc;

use super::reconcile_loop::{Action, Controller, Failure, Target};
use super::snapshot::Snapshot;
use crate::api::Related;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
use crate::api::openshift::provider::ProviderSpec;
use crate::api::openshift::route::route;
use crate::model::{Controllers, ObjectKey, Outcome, Request, Scope, SecretObject, Text};

pub enum TemplateLookup {
    /// The size of the instance type, for an autoscaler.
    Capacity,
    /// Whether the boot image can be shielded, if the template leaves that unset.
    BootImage,
}

impl Controller for TemplateLookup {
    type Object = MachineSet;
    /// The last question that was answered, and its answer.
    type State = Option<(Request, Outcome)>;
    const FAILURE: (&'static str, &'static str) = (SOURCE, "FailedUpdate");
    const IS_ON: fn(Controllers) -> bool = |jobs| jobs.machine;

    fn reconcile(&mut self, target: Rc<Target<Self>>, at: &Snapshot, may_work: bool) -> Action {
        let set = &target.object;
        let Some(provider) = driven(set, at) else {
            return Action::default();
        };
        let instance_type = Some(&provider.instance_type).filter(|it| !it.is_empty());
        let request = match self {
            Self::Capacity => instance_type.cloned().map(Request::Measure),
            Self::BootImage => provider.shielding_question().map(Request::Check),
        };
        let request = match (&*target.state.borrow(), request) {
            (Some((asked, answer)), Some(request)) if *asked == request => {
                return Action::write(set.template_write(answer));
            }
            (_, Some(request)) if may_work && provider.place.is_some() => request,
            _ => return Action::default(),
        };
        let Some(scope) = scope_of(set, at) else {
            return Action::requeue(at.now + at.engine.context.policy.timeouts.poll);
        };
        let answer = (at.engine.clouds).request(scope, request.clone(), &set.meta.key);
        let state = target.state.clone();
        Action::work(async move {
            let answer = match answer.await {
                Ok(answer @ (Outcome::Measured(_) | Outcome::Resolved(_))) => answer,
                Ok(_) => return Err(failure(&request, "the request was withdrawn")),
                Err(error) => return Err(failure(&request, &error.to_string())),
            };
            state.replace(Some((request, answer)));
            Ok(())
        })
    }
}

/// The set's template, if this process may ask its cloud.
pub fn driven<'s>(set: &'s MachineSet, at: &Snapshot) -> Option<&'s ProviderSpec> {
    let is_ours = !set.is_paused() && at.active.covers(set.template_labels());
    let provider = set.provider.as_ref().filter(|_| is_ours);
    provider.filter(|it| at.active.drives(it.cloud.info().cloud))
}

/// `None` while something that it takes is missing, or is being read.
pub fn scope_of(set: &MachineSet, at: &Snapshot) -> Option<Scope> {
    let (provider, related) = (set.provider.as_ref()?, &at.engine.related);
    let secret = |name: &Text| {
        let key = ObjectKey::referred(&set.meta.key.namespace, name);
        related.get::<SecretObject>(&key).1
    };
    let name = provider.credentials(|name| matches!(secret(name), Related::Missing));
    let route = route(
        provider.cloud,
        |it| related.get(it).1,
        |it| related.get(it).1,
    );
    let credentials = match name.map(secret) {
        None => None,
        Some(Related::Found(found)) => Some(found.secret.clone()),
        Some(_) => return None,
    };
    Some(Scope {
        place: provider.place.clone()?,
        credentials,
        route: route.ok()?,
    })
}

fn failure(request: &Request, cause: &str) -> Failure {
    match request {
        Request::Measure(instance_type) => Failure::new(
            format!("cannot learn the size of {instance_type}"),
            format!("{cause}; to scale from zero, write the capacity annotations by hand"),
        ),
        _ => Failure::new("cannot check the boot image", cause),
    }
}
