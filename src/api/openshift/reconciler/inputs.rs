//! A Machine and its Secrets, in the provisioner's terms.

use std::sync::Arc;

use serde_json::Value;

use crate::api::fallback::Fallbacks;
use crate::api::openshift::infrastructure::Infrastructure;
use crate::api::openshift::machine::Machine;
use crate::api::openshift::provider::ProviderSpec;
use crate::api::openshift::route::route;
use crate::api::openshift::set_options::SetOptions;
use crate::api::{Lister, Managed, Observed, Related, Unready};
use crate::lifecycle::{History, Intent, LaunchArgs, Subject};
use crate::model::{
    Blocked, Fault, Instance, LaunchSpec, Object, ObjectKey, Sabotage, Scope, Secret, SecretObject,
    Shared, Text, Time,
};
use crate::node::internal_ips;

pub type At<'a, W> = Observed<'a, Machine, W>;

pub struct Inputs<'a> {
    machine: &'a Machine,
    pub provider: &'a ProviderSpec,
    pub subject: Subject<'a>,
    /// The name of the credentials Secret.
    pub credentials: Option<&'a Text>,
    /// That Secret is still being read.
    pub loading: bool,
    /// Of its set, while it is still to get a VM or is being deleted.
    set: Result<Option<Arc<SetOptions>>, Unready>,
}

impl<'a> Inputs<'a> {
    /// `None` if the Machine is not for a cloud of ours.
    pub fn of<W: Lister>(at: &At<'a, W>) -> Option<Self> {
        let machine = at.machine;
        let provider: &ProviderSpec = machine.provider.as_ref()?;
        let (mut place, stored_id) = machine.whereabouts();
        if Sabotage::SpecOutranks.is_on() {
            place = provider.place.clone().or(place);
        }
        let faults = provider.launch.as_ref().err();
        let pinned = faults.and_then(|_| machine.intent()?.credentials.as_ref());
        let is_missing = |name: &Text| {
            !at.policy.controllers.machine
                || matches!(
                    at.lister.get::<SecretObject>(&at.beside(name)),
                    Related::Missing
                )
        };
        let credentials = provider.credentials(is_missing).or(pinned);
        let needed = credentials.filter(|_| at.policy.controllers.machine);
        let secret = Unready::defer(secret(needed, "credentialsSecret", at));
        let route = match at.policy.controllers.machine {
            true => Unready::defer(route(
                provider.cloud,
                |it| at.lister.get(it),
                |it| at.lister.get(it),
            )),
            false => Ok(Ok(None)),
        };
        let access = secret.and_then(|secret| Ok((secret, route?)));
        let loading = access.is_err();
        let scope = match (place.clone(), access) {
            (None, _) => Err(invalid(faults.map_or(&[], Vec::as_slice))),
            (Some(place), Ok((secret, route))) => secret.and_then(|credentials| {
                Ok(Scope {
                    place,
                    credentials,
                    route: route?,
                })
            }),
            (_, Err(_)) => Err(Blocked::Missing("Secrets are being read".to_owned())),
        };
        let cluster = machine.cluster_id();
        let groups = |place| provider.groups(cluster, place, &machine.labels);
        let groups = place.as_ref().map(groups).unwrap_or_default();
        let marks = Shared::new(provider.marks(&machine.meta.key.namespace, cluster));
        let host = machine.status.provider_status.dedicated_host.as_ref();
        let (set, spec) = (set_of(at), provider.launch.as_ref().ok().cloned());
        let listed = set.iter().flatten().find_map(|it| it.fallbacks.as_ref());
        let subject = Subject {
            place,
            stored_id,
            provisioned: machine.is_provisioned(),
            history: history(at),
            fallbacks: Fallbacks::usable(listed, provider.cloud.info().cloud, spec.as_deref()),
            spec,
            groups,
            host: host.map(|it| it.id.clone()).filter(|id| !id.is_empty()),
            may_batch: true,
            is_urgent: set.iter().flatten().any(|it| it.is_rolling_out),
            ..at.subject(provider.naming(), marks, scope)
        };
        let mut inputs = Self {
            machine,
            provider,
            subject,
            credentials,
            loading,
            set,
        };
        if machine.meta.deleted.is_some() || machine.is_failed() {
            inputs.subject.addresses = internal_ips(&machine.status.addresses).into_vec();
        }
        Some(inputs)
    }

    /// What a create needs.
    pub fn launch_args<W: Lister>(&self, at: &At<'_, W>) -> Result<LaunchArgs, Unready> {
        let provider = self.provider;
        if self.machine.is_provisioned() {
            return Err(Blocked::Invalid("the Machine has had its instance".to_owned()).into());
        }
        let mut faults = provider.name_faults(&self.subject.owner.name);
        faults.extend(provider.launch.clone().err().into_iter().flatten());
        if faults.is_empty() && self.subject.place != provider.place {
            let problem = "the location changed after a create was sent; replace the Machine";
            faults.push(Fault::new("spec.providerSpec.value", problem));
        }
        if !faults.is_empty() {
            return Err(invalid(&faults).into());
        }
        self.set.as_ref().or(Err(Unready::Loading))?;
        let spec = self.launch(at)?;
        let secret = secret(provider.user_data_secret.as_ref(), "userDataSecret", at)?;
        let user_data = secret.map_or(Ok(None), |secret| {
            provider.user_data(&secret, &self.machine.identity())
        });
        let user_data = user_data.map_err(Blocked::Missing)?;
        Ok(LaunchArgs { spec, user_data })
    }

    /// The spec with what the cluster adds to it.
    pub fn launch<W: Lister>(&self, at: &At<'_, W>) -> Result<Shared<LaunchSpec>, Unready> {
        let (machine, provider) = (self.machine, self.provider);
        let mut found = None;
        if provider.cloud.info().needs_platform {
            // It is waited for, as a VM made without the cluster's labels and tags would never get them.
            let key = ObjectKey::new("", Infrastructure::NAME);
            let related = at.lister.get::<Infrastructure>(&key);
            found = related.if_any(format_args!("Infrastructure {key}"))?;
        }
        let platform = found.as_ref().map_or(&Value::Null, |it| &it.platform);
        let spec = provider.launch_in(machine.cluster_id(), platform, &machine.labels);
        spec.map_err(|faults| invalid(&faults).into())
    }

    /// Whether an autoscaler would take a Failed Machine away.
    pub fn is_autoscaled(&self) -> bool {
        self.set.iter().flatten().any(|set| set.is_autoscaled)
    }

    /// Adds what a broken spec or a lost label would no longer say.
    pub fn pin(&self, intent: Intent) -> Intent {
        Intent {
            cluster: self.machine.cluster().cloned(),
            credentials: self.credentials.cloned(),
            ..intent
        }
    }

    /// A stored providerID is kept as it is spelled, for as long as it names this VM.
    pub fn provider_id(&self, instance: &Instance) -> Text {
        let is_another = self.subject.stored_id.iter().any(|id| *id != instance.id);
        match &self.subject.place {
            Some(place) if is_another || self.machine.provider_id.is_empty() => {
                self.provider.cloud.provider_id(place, instance)
            }
            _ => self.machine.provider_id.clone(),
        }
    }
}

/// Fails only while it is being read. One that cannot be read keeps no VM from being made.
fn set_of<W: Lister>(at: &At<'_, W>) -> Result<Option<Arc<SetOptions>>, Unready> {
    let machine = at.machine;
    let is_new = !machine.is_provisioned() && !machine.is_failed();
    let is_wanted = is_new || machine.meta.deleted.is_some();
    let owner = machine
        .controller()
        .filter(|it| it.kind == SetOptions::RESOURCE.kind);
    let Some(owner) = owner.filter(|_| is_wanted && at.policy.controllers.machine) else {
        return Ok(None);
    };
    match at.lister.get(&at.beside(&owner.name)) {
        Related::Loading => Err(Unready::Loading),
        Related::Found(set) => Ok(Some(set)),
        Related::Missing | Related::Unreadable(_) => Ok(None),
    }
}

fn invalid(faults: &[Fault]) -> Blocked {
    Blocked::Invalid(Fault::list(faults))
}

fn secret<W: Lister>(
    name: Option<&Text>,
    field: &str,
    at: &At<'_, W>,
) -> Result<Option<Shared<Secret>>, Unready> {
    let Some(name) = name else { return Ok(None) };
    let key = at.beside(name);
    let name = format_args!("spec.providerSpec.value.{field}: secret {key}");
    let found = (at.lister.get::<SecretObject>(&key)).required(name, "create it")?;
    Ok(Some(found.secret.clone()))
}

fn history<W>(at: &At<'_, W>) -> History {
    let (machine, status) = (at.machine, &at.machine.status);
    let last_active = status.last_updated.max(machine.meta.deleted);
    match (machine.intent().map(|it| it.attempt), status.phase.as_str()) {
        (_, "" | "Provisioning" | "Provisioned") if machine.is_provisioned() => {
            at.inherited(machine.meta.created)
        }
        _ if machine.is_provisioned() => History::Settled,
        (Some(0), "") | (Some(_), "Failed") => History::Settled,
        (_, "") if !machine.has_finalizer() => History::Fresh,
        // Every controller stores the phase Provisioning before it creates.
        (_, "") => History::Inherited(Time::EPOCH),
        (_, "Provisioning") => at.inherited(at.now),
        _ => at.inherited(last_active.unwrap_or(machine.meta.created)),
    }
}
