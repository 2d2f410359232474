//! Asks a MachineSet's cloud about the set's template, and writes what follows into the set.

use std::rc::Rc;

use super::reconcile_loop::{Action, Controller, Failure, Target};
use super::snapshot::Snapshot;
use crate::api::Related;
use crate::api::openshift::machine_set::{MachineSet, SOURCE};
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
        let (engine, set, mut action) = (&at.engine, &target.object, Action::default());
        let is_ours = !set.is_paused() && at.active.covers(set.template_labels());
        let provider = set.provider.as_ref().filter(|_| is_ours);
        let Some(provider) = provider.filter(|it| at.active.drives(it.cloud.info().cloud)) else {
            return action;
        };
        let instance_type = Some(&provider.instance_type).filter(|it| !it.is_empty());
        let request = match self {
            Self::Capacity => instance_type.cloned().map(Request::Measure),
            Self::BootImage => provider.shielding_question().map(Request::Check),
        };
        let (request, place) = match (&*target.state.borrow(), request, provider.place.clone()) {
            (Some((asked, answer)), Some(request), _) if *asked == request => {
                return Action::write(set.template_write(answer));
            }
            (_, Some(request), Some(place)) if may_work => (request, place),
            _ => return action,
        };
        let secret = |name: &Text| {
            let key = ObjectKey::new(set.meta.key.namespace.clone(), name.clone());
            engine.related.get::<SecretObject>(&key).1
        };
        let name = provider.credentials(|name| matches!(secret(name), Related::Missing));
        let related = &engine.related;
        let route = route(
            provider.cloud,
            |it| related.get(it).1,
            |it| related.get(it).1,
        );
        let (credentials, route) = match (name.map(secret), route) {
            (None, Ok(route)) => (None, route),
            (Some(Related::Found(found)), Ok(route)) => (Some(found.secret.clone()), route),
            _ => {
                action.requeue_at = Some(at.now + engine.context.policy.timeouts.poll);
                return action;
            }
        };
        let (scope, state) = (
            Scope {
                place,
                credentials,
                route,
            },
            target.state.clone(),
        );
        let answer = engine.clouds.request(scope, request.clone(), &set.meta.key);
        action.work = Some(Box::pin(async move {
            let answer = match answer.await {
                Ok(answer @ (Outcome::Measured(_) | Outcome::Resolved(_))) => answer,
                Ok(_) => return Err(failure(&request, "the request was withdrawn")),
                Err(error) => return Err(failure(&request, &error.to_string())),
            };
            state.replace(Some((request, answer)));
            Ok(())
        }));
        action
    }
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
