//! Ways to break each safety rule from outside the logic, by lying to it or mishandling its orders.
//! A simulation that does not notice them proves nothing.

use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::cloud::{HOME, Replied};
use super::plan::Sabotage;
use super::run::Run;
use super::samples::key;
use super::state::Address;
use super::store::{self, Stored};
use crate::api::Reconciler;
use crate::model::{Answer, ErrorClass, Launch, LookupKind, Outcome, Request, Scope};

impl<F: Reconciler> Run<F> {
    pub fn is_sabotaged(&self, sabotage: Sabotage) -> bool {
        self.plan.sabotage == Some(sabotage)
    }

    /// The reply to a write that adds the finalizer, if that is not to be stored.
    pub fn pretend_to_store(&self, copy: &Stored, patch: &Value) -> Option<store::Replied> {
        let adds = copy.meta.deleted.is_none() && patch.pointer("/metadata/finalizers").is_some();
        (adds && self.is_sabotaged(Sabotage::UnstoredIntent)).then(|| {
            let mut json = copy.json.clone();
            json_patch::merge(&mut json, patch);
            Ok(Stored::new(copy.kind, copy.meta.clone(), json))
        })
    }

    pub fn tamper_with_order(
        &mut self,
        mut scope: Scope,
        mut request: Request,
        asker: &Address,
    ) -> (Scope, Request) {
        match (self.plan.sabotage, &mut request) {
            (Some(Sabotage::FreshTokens), Request::Create(launch)) => {
                let token = Uuid::from_u128(self.serial().into());
                *launch = Arc::new(Launch {
                    token,
                    ..Launch::clone(launch)
                });
            }
            (Some(Sabotage::SweepProvesAbsence), Request::Exists(lookup))
                if lookup.way == LookupKind::ById =>
            {
                lookup.way = LookupKind::Sweep(self.now);
            }
            (Some(Sabotage::SpecOutranks), _) => {
                let [_, there] = self.samples.locations();
                let (kind, name, _) = self.samples.relocate(&asker.name);
                let holder = self.store.get(kind, &key(name)).ok();
                let spec = holder.and_then(|it| {
                    Some(
                        it.json
                            .get("spec")
                            .or(it.json.get("providerSpec"))?
                            .to_string(),
                    )
                });
                if spec.is_some_and(|spec| spec.contains(there)) {
                    scope.place.location = there.into();
                }
            }
            _ => {}
        }
        (scope, request)
    }

    pub fn tamper_with_reply(&self, reply: Replied) -> Replied {
        reply.map_err(|mut error| {
            error.class = match (self.plan.sabotage, error.class) {
                (Some(Sabotage::SilenceIsRefusal), ErrorClass::OutcomeUnknown) => ErrorClass::Busy,
                (Some(Sabotage::ErrorsByStatus), ErrorClass::Throttled(_)) => {
                    ErrorClass::InvalidConfig
                }
                (_, class) => class,
            };
            error
        })
    }

    pub fn tamper_with_answer(&self, mut answer: Answer, asker: &Address) -> Answer {
        let Ok(Outcome::Seen(sighting)) = &mut answer else {
            return answer;
        };
        match self.plan.sabotage {
            Some(Sabotage::NoLook) => sighting.instances.retain(|vm| vm.uid_tag.is_some()),
            Some(Sabotage::AnyAccount) => sighting.account = HOME.into(),
            Some(Sabotage::IgnoreTags) => {
                for instance in &mut sighting.instances {
                    Arc::make_mut(instance).uid_tag = Some(asker.uid.clone());
                }
            }
            _ => {}
        }
        answer
    }
}
