//! A Machine and its Secrets, in the terms of the shared lifecycle.

use serde_json::Value;

use super::At;
use crate::api::openshift::infrastructure::Infrastructure;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::provider::ProviderSpec;
use crate::api::{Related, World};
use crate::lifecycle::{History, Intent, Recipe, Subject};
use crate::model::{
    Blocked, Event, Fault, Group, Instance, InstanceId, LaunchSpec, ObjectKey, Owner, Place, Scope,
    Secret, SecretObject, Shared, Text, Time, Verb,
};

pub struct Inputs<'a> {
    machine: &'a Machine,
    pub provider: &'a ProviderSpec,
    pub owner: Owner,
    pub place: Option<Place>,
    pub stored_id: Option<InstanceId>,
    groups: Vec<Group>,
    credentials: Option<Text>,
    scope: Result<Scope, Blocked>,
    loading: bool,
}

/// Why a related object cannot be had.
enum Lack {
    Loading,
    Blocked(Blocked),
}

impl<'a> Inputs<'a> {
    /// `None` if the Machine is not for a cloud of ours.
    pub fn of<W: World>(at: &At<'a, W>) -> Option<Self> {
        let machine = at.machine;
        let provider: &ProviderSpec = machine.provider.as_ref()?;
        let (place, stored_id) = machine.whereabouts();
        let pinned = machine
            .intent
            .as_ref()
            .filter(|_| provider.launch.is_err())
            .and_then(|intent| intent.credentials.clone());
        let credentials = provider.credentials_secret.clone().or(pinned);
        let needed = credentials
            .as_ref()
            .filter(|_| at.policy.controllers.machine);
        let secret = needed
            .map(|name| secret(name, "credentialsSecret", at))
            .transpose();
        let loading = matches!(secret, Err(Lack::Loading));
        let scope = match (place.clone(), secret) {
            (None, _) => Err(Blocked::Invalid(
                provider
                    .launch
                    .as_ref()
                    .err()
                    .map(|faults| Fault::list(faults))
                    .unwrap_or_default(),
            )),
            (Some(place), Ok(credentials)) => Ok(Scope { place, credentials }),
            (_, Err(Lack::Blocked(blocked))) => Err(blocked),
            (_, Err(Lack::Loading)) => Err(Blocked::Missing("Secrets are being read".to_owned())),
        };
        let cluster = machine.cluster().map(Text::as_str).unwrap_or_default();
        let groups = place
            .as_ref()
            .map(|place| provider.groups(cluster, place, &machine.labels));
        let owner = Owner {
            name: machine.meta.key.name.clone(),
            uid: machine.meta.uid.clone(),
            naming: provider.naming(),
            marks: Shared::new(provider.marks(cluster)),
        };
        Some(Self {
            machine,
            provider,
            owner,
            place,
            stored_id,
            groups: groups.unwrap_or_default(),
            credentials,
            scope,
            loading,
        })
    }

    pub fn is_loading(&self) -> bool {
        self.loading
    }

    pub fn subject<'s, W: World>(&'s self, at: &'s At<'_, W>) -> Subject<'s> {
        Subject {
            owner: &self.owner,
            stored_id: self.stored_id.as_ref(),
            provisioned: self.machine.is_provisioned(),
            intent: self.machine.intent.as_deref(),
            scope: self.scope.as_ref(),
            spec: self.provider.launch.as_ref().ok(),
            groups: &self.groups,
            confirmed: at.confirmed,
            hold: at.policy.hold,
            neighbours: at.world,
            timeouts: &at.policy.timeouts,
            now: at.now,
        }
    }

    /// What a create needs. `None` while related objects are loading.
    pub fn recipe<W: World>(&self, at: &At<'_, W>) -> Option<Result<Recipe, Blocked>> {
        if self.machine.is_provisioned() {
            return Some(Err(Blocked::Invalid(
                "the Machine has had its instance".to_owned(),
            )));
        }
        let mut faults = self.provider.name_faults(&self.owner.name);
        faults.extend(self.provider.launch.clone().err().into_iter().flatten());
        if faults.is_empty() && self.place != self.provider.place {
            faults.push(Fault::new(
                "spec.providerSpec.value",
                "the location changed after a create was sent; replace the Machine",
            ));
        }
        if !faults.is_empty() {
            return Some(Err(Blocked::Invalid(Fault::list(&faults))));
        }
        let spec = match self.launch(at)? {
            Ok(spec) => spec,
            Err(blocked) => return Some(Err(blocked)),
        };
        let named = self.provider.user_data_secret.as_ref();
        Some(
            match named
                .map(|name| secret(name, "userDataSecret", at))
                .transpose()
            {
                Err(Lack::Loading) => return None,
                Err(Lack::Blocked(blocked)) => Err(blocked),
                Ok(secret) => secret
                    .map_or(Ok(None), |secret| self.provider.user_data(&secret))
                    .map(|user_data| Recipe { spec, user_data })
                    .map_err(|error| Blocked::Missing(error.to_string())),
            },
        )
    }

    /// The spec with what the cluster adds to it. `None` while that is loading.
    pub fn launch<W: World>(&self, at: &At<'_, W>) -> Option<Result<Shared<LaunchSpec>, Blocked>> {
        let platform = match self.platform(at) {
            Ok(platform) => platform,
            Err(Lack::Loading) => return None,
            Err(Lack::Blocked(blocked)) => return Some(Err(blocked)),
        };
        let cluster = self.machine.cluster().map(Text::as_str).unwrap_or_default();
        let spec = self
            .provider
            .launch_in(cluster, &platform, &self.machine.labels);
        Some(spec.map_err(|faults| Blocked::Invalid(Fault::list(&faults))))
    }

    fn platform<W: World>(&self, at: &At<'_, W>) -> Result<Value, Lack> {
        if !self.provider.cloud.needs_platform() {
            return Ok(Value::Null);
        }
        let key = ObjectKey::new("", Infrastructure::NAME);
        match at.world.get::<Infrastructure>(&key) {
            Related::Found(found) => Ok(found.platform.clone()),
            Related::Missing => Ok(Value::Null),
            Related::Loading => Err(Lack::Loading),
            // A VM made without the cluster's labels and tags would never get them.
            Related::Unreadable(reason) => Err(Lack::Blocked(Blocked::Missing(format!(
                "Infrastructure {key} cannot be read: {reason}"
            )))),
        }
    }

    pub fn intent(&self, attempt: u32, account: Option<&Text>) -> Intent {
        Intent {
            uid: self.owner.uid.clone(),
            attempt,
            place: self.place.clone(),
            account: account.cloned(),
            cluster: self.machine.cluster().cloned(),
            credentials: self.credentials.clone(),
        }
    }

    /// A stored providerID is kept as it is spelled, for as long as it names this VM.
    pub fn provider_id(&self, instance: &Instance) -> Text {
        match &self.place {
            Some(place)
                if self.machine.provider_id.is_empty()
                    || self.stored_id.as_ref().is_some_and(|id| *id != instance.id) =>
            {
                self.provider.cloud.provider_id(place, instance)
            }
            _ => self.machine.provider_id.clone(),
        }
    }

    pub fn event(&self, verb: Verb, message: impl Into<String>) -> Event {
        let dialect = self.provider.dialect;
        Event::normal(dialect.event_source, dialect.event_reason(verb), message)
    }
}

fn secret<W: World>(name: &Text, field: &str, at: &At<'_, W>) -> Result<Shared<Secret>, Lack> {
    let key = ObjectKey::new(at.machine.meta.key.namespace.clone(), name.clone());
    let problem = match at.world.get::<SecretObject>(&key) {
        Related::Found(found) => return Ok(found.secret.clone()),
        Related::Loading => return Err(Lack::Loading),
        Related::Missing => "does not exist; create it".to_owned(),
        Related::Unreadable(reason) => format!("cannot be read: {reason}"),
    };
    Err(Lack::Blocked(Blocked::Missing(format!(
        "spec.providerSpec.value.{field}: secret {key} {problem}"
    ))))
}

/// What the object shows of creates that may be under way.
pub fn history<W: World>(at: &At<'_, W>) -> History {
    let machine = at.machine;
    let lag = at.policy.timeouts.lag_window;
    let last_active = machine
        .status
        .last_updated
        .max(machine.meta.deleted)
        .unwrap_or(machine.meta.created);
    match (
        machine.intent.as_ref().map(|intent| intent.attempt),
        machine.status.phase.as_str(),
    ) {
        // Seen once, but so young that a stale read could still leave it out.
        (_, "" | "Provisioning" | "Provisioned") if machine.is_provisioned() => {
            History::Inherited(machine.meta.created + lag)
        }
        _ if machine.is_provisioned() => History::Settled,
        (Some(0), "") | (Some(_), "Failed") => History::Settled,
        (Some(1..), _) => History::Attempted,
        (None, "") if !machine.has_finalizer() => History::Fresh,
        // Every controller stores the phase Provisioning before it creates.
        (None, "") => History::Inherited(Time::EPOCH),
        (_, "Provisioning") => History::Inherited(at.now + lag),
        _ => History::Inherited(last_active + lag),
    }
}
