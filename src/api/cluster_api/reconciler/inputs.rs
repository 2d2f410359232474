//! The gates that a GCPMachine must pass, and then it and its cluster in the lifecycle's terms.

use std::sync::Arc;

use super::At;
use crate::api::cluster_api::InfraMachine;
use crate::api::cluster_api::cluster::CLUSTER_LABEL;
use crate::api::cluster_api::cluster::{Cluster, InfraCluster, Machine};
use crate::api::cluster_api::{Infra, Provider, Role};
use crate::api::{Related, World};
use crate::lifecycle::{History, Intent, Recipe, Subject};
use crate::model::{
    Blocked, Group, InstanceId, LaunchSpec, Object, ObjectKey, Owner, Place, Scope, SecretObject,
    Shared, Text, Time,
};

const BOOTSTRAP_KEY: &str = "value";

pub enum Wait {
    Loading,
    /// For something that comes in the ordinary course of things.
    Ordinary(String),
    Blocked(Blocked),
}

pub struct Inputs<const BETA: u8> {
    machine: Arc<Machine<BETA>>,
    cluster: Arc<Cluster<BETA>>,
    infrastructure: Arc<InfraCluster>,
    owner: Owner,
    stored_id: Option<InstanceId>,
    group: Option<Group>,
    pub scope: Result<Scope, Blocked>,
}

impl<const BETA: u8> Inputs<BETA> {
    /// Fails if a gate is shut. Then nothing may be written, made or deleted.
    pub fn of<W: World>(at: &At<'_, W>) -> Result<Self, Wait> {
        let own = at.machine;
        let key = |name: &Text| ObjectKey::new(own.meta.key.namespace.clone(), name.clone());
        let unowned = || Wait::Ordinary("no Machine owns it".to_owned());
        let owner = own.owner.as_ref().ok_or_else(unowned)?;
        let machine = get::<Machine<BETA>, W>(&key(owner), at)?;
        if machine.cluster.is_empty() {
            return Err(missing(format!(
                "Machine {owner} lacks the label {CLUSTER_LABEL}; set it"
            )));
        }
        let cluster = get::<Cluster<BETA>, W>(&key(&machine.cluster), at)?;
        if own.paused || cluster.paused {
            return Err(paused());
        }
        let infrastructure = get::<InfraCluster, W>(&key(&cluster.infrastructure), at)?;

        // What is stored outranks what the cluster says now, as its zones may change.
        let (stored_place, stored_id) = Infra::parse_provider_id(&own.provider_id).unzip();
        let intent = own.intent.as_deref().filter(|intent| intent.attempt > 0);
        let pinned = stored_place.or_else(|| intent?.place.clone());
        let place = pinned.map_or_else(|| place(&machine, &infrastructure), Ok);
        let role = role(&machine, &infrastructure);
        let group = place.as_ref().ok().filter(|_| role.control_plane);
        let group = group.map(|place| Infra::control_plane_group(&role, place));
        let scope = match place.and_then(|place| scope(place, &infrastructure, at)) {
            Ok(scope) => Ok(scope),
            Err(Wait::Blocked(blocked)) => Err(blocked),
            Err(wait) => return Err(wait),
        };
        let owner = Owner {
            name: own.meta.key.name.clone(),
            uid: own.meta.uid.clone(),
            naming: Infra::CLOUD.semantics().naming,
            marks: Shared::new(Infra::marks(role.cluster)),
        };
        Ok(Self {
            machine,
            cluster,
            infrastructure,
            owner,
            stored_id,
            group,
            scope,
        })
    }

    /// `clusterctl move` pauses a Cluster and then deletes its objects, and two watches may bring
    /// that news in either order. So only a read begun after the deletion was `seen` will do.
    pub fn confirm_unpaused<W: World>(&self, seen: Time, at: &At<'_, W>) -> Result<(), Wait> {
        let key = &self.cluster.meta.key;
        let live = found(key, at.world.confirm::<Cluster<BETA>>(key, seen))?;
        if live.paused { Err(paused()) } else { Ok(()) }
    }

    pub fn subject<'s, W: World>(&'s self, at: &'s At<'_, W>) -> Subject<'s> {
        Subject {
            owner: &self.owner,
            stored_id: self.stored_id.as_ref(),
            provisioned: at.machine.is_provisioned(),
            intent: at.machine.intent.as_deref(),
            scope: self.scope.as_ref(),
            // Only an account in doubt is checked against the spec, and a project never is.
            spec: None,
            groups: self.group.as_slice(),
            confirmed: false,
            hold: at.policy.hold,
            neighbours: at.world,
            timeouts: &at.policy.timeouts,
            now: at.now,
        }
    }

    pub fn launch(&self, own: &InfraMachine) -> Result<Shared<LaunchSpec>, Blocked> {
        let role = role(&self.machine, &self.infrastructure);
        Infra::launch(&role, &own.meta.key.name, &own.template).map(Shared::new)
    }

    /// What a create needs.
    pub fn recipe<W: World>(&self, at: &At<'_, W>) -> Result<Recipe, Wait> {
        let ordinary = |reason: &str| Err(Wait::Ordinary(reason.to_owned()));
        if at.machine.is_provisioned() {
            return ordinary("it has had its instance");
        }
        if !self.cluster.infrastructure_ready {
            return ordinary("its Cluster's infrastructure is not ready");
        }
        let spec = self.launch(at.machine).map_err(Wait::Blocked)?;
        self.scope.clone().map_err(Wait::Blocked)?;
        let name = &self.machine.spec.bootstrap.data_secret_name;
        if name.is_empty() {
            return ordinary("its Machine has no bootstrap data yet");
        }
        let key = ObjectKey::new(self.machine.meta.key.namespace.clone(), name.clone());
        let bootstrap = get::<SecretObject, W>(&key, at)?;
        let user_data = bootstrap
            .secret
            .data
            .get(BOOTSTRAP_KEY)
            .cloned()
            .ok_or_else(|| {
                missing(format!(
                    "Secret {key} has no key \"{BOOTSTRAP_KEY}\"; put the bootstrap data there"
                ))
            })?;
        Ok(Recipe {
            spec,
            user_data: Some(user_data),
        })
    }

    pub fn intent(&self, attempt: u32, account: Option<&Text>) -> Intent {
        Intent {
            uid: self.owner.uid.clone(),
            attempt,
            place: self.scope.as_ref().ok().map(|scope| scope.place.clone()),
            account: account.cloned(),
            cluster: None,
            credentials: None,
        }
    }
}

/// What the object shows of creates that may be under way.
pub fn history<W: World>(at: &At<'_, W>) -> History {
    let (machine, lag) = (at.machine, at.policy.timeouts.lag_window);
    match machine.intent.as_ref().map(|intent| intent.attempt) {
        _ if machine.status.ready => History::Settled,
        // Seen once, but perhaps so young that a stale read could still leave it out.
        _ if machine.is_provisioned() => History::Inherited(machine.meta.created + lag),
        Some(1..) => History::Attempted,
        _ if machine.has_finalizer() => History::Inherited(at.now + lag),
        _ => History::Fresh,
    }
}

fn role<'a, const BETA: u8>(
    machine: &'a Machine<BETA>,
    infrastructure: &'a InfraCluster,
) -> Role<'a, Infra> {
    Role {
        cluster: &machine.cluster,
        infrastructure: (&infrastructure.meta.key.name, &infrastructure.spec),
        control_plane: machine.control_plane,
        version: &machine.spec.version,
    }
}

fn place<const BETA: u8>(machine: &Machine<BETA>, cluster: &InfraCluster) -> Result<Place, Wait> {
    let first = cluster.zones.first().map_or("", Text::as_str);
    let zone = Some(machine.spec.failure_domain.trim()).filter(|it| !it.is_empty());
    let (name, zone) = (&cluster.meta.key.name, zone.unwrap_or(first));
    if zone.is_empty() {
        let kind = Infra::CLUSTER.kind;
        return Err(missing(format!(
            "{kind} {name} has no status.failureDomains; set the Machine's spec.failureDomain to a zone"
        )));
    }
    Infra::place(name, &cluster.spec, zone).map_err(Wait::Blocked)
}

fn scope<W: World>(place: Place, cluster: &InfraCluster, at: &At<'_, W>) -> Result<Scope, Wait> {
    let configured = at.world.endpoint(Infra::CLOUD);
    Infra::check_endpoint(&cluster.meta.key.name, &cluster.spec, configured)
        .map_err(Wait::Blocked)?;
    let secret = cluster
        .credentials()
        .map(|key| get::<SecretObject, W>(&key, at));
    let credentials = secret.transpose()?.map(|found| found.secret.clone());
    Ok(Scope { place, credentials })
}

fn get<T: Object, W: World>(key: &ObjectKey, at: &At<'_, W>) -> Result<Arc<T>, Wait> {
    found(key, at.world.get(key))
}

fn found<T: Object>(key: &ObjectKey, related: Related<T>) -> Result<Arc<T>, Wait> {
    let kind = T::RESOURCE.kind;
    match related {
        Related::Found(found) => Ok(found),
        Related::Loading => Err(Wait::Loading),
        Related::Missing => Err(missing(format!("{kind} {key} does not exist; create it"))),
        Related::Unreadable(reason) => {
            Err(missing(format!("{kind} {key} cannot be read: {reason}")))
        }
    }
}

fn missing(problem: String) -> Wait {
    Wait::Blocked(Blocked::Missing(problem))
}

fn paused() -> Wait {
    Wait::Ordinary("it or its Cluster is paused".to_owned())
}
