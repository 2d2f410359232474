//! The gates that a GCPMachine must pass, and then it and its cluster in the lifecycle's terms.

use std::sync::Arc;

use url::Url;

use super::At;
use crate::api::cluster_api::cluster::{Cluster, GcpCluster, Machine};
use crate::api::cluster_api::launch::Role;
use crate::api::cluster_api::template::or;
use crate::api::cluster_api::{CLUSTER_LABEL, GcpMachine};
use crate::api::core::SecretObject;
use crate::api::{Object, Related, World, gce};
use crate::lifecycle::{History, Intent, Recipe, Subject};
use crate::model::{
    Blocked, Cloud, Group, InstanceId, LaunchSpec, Naming, ObjectKey, Owner, Place, Scope, Shared,
    Text, Time,
};

const BOOTSTRAP_KEY: &str = "value";
const GOOGLE_HOSTS: [&str; 2] = ["compute.googleapis.com", "www.googleapis.com"];

pub enum Wait {
    Loading,
    /// For something that comes in the ordinary course of things.
    Ordinary(String),
    Blocked(Blocked),
}

pub struct Reading<const BETA: u8> {
    machine: Arc<Machine<BETA>>,
    cluster: Arc<Cluster<BETA>>,
    infrastructure: Arc<GcpCluster>,
    owner: Owner,
    stored_id: Option<InstanceId>,
    group: Option<Group>,
    pub scope: Result<Scope, Blocked>,
}

impl<const BETA: u8> Reading<BETA> {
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
        let infrastructure = get::<GcpCluster, W>(&key(&cluster.infrastructure), at)?;

        // What is stored outranks what the cluster says now, as its zones may change.
        let (stored_place, stored_id) = gce::parse_provider_id(&own.provider_id).unzip();
        let intent = own.intent.as_deref().filter(|intent| intent.attempt > 0);
        let pinned = stored_place.or_else(|| intent?.place.clone());
        let place = pinned.map_or_else(|| place(&machine, &infrastructure), Ok);
        let role = role(&machine, &infrastructure);
        let group = place.as_ref().ok().and_then(|place| role.group(place));
        let scope = match place.and_then(|place| scope(place, &infrastructure, at)) {
            Ok(scope) => Ok(scope),
            Err(Wait::Blocked(blocked)) => Err(blocked),
            Err(wait) => return Err(wait),
        };
        let owner = Owner {
            name: own.meta.key.name.clone(),
            uid: own.meta.uid.clone(),
            naming: Naming::InstanceName,
            marks: Shared::new(role.marks()),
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

    pub fn launch(&self, own: &GcpMachine) -> Result<Shared<LaunchSpec>, Blocked> {
        let spec = role(&self.machine, &self.infrastructure).launch(own)?;
        Ok(Shared::new(LaunchSpec::Gcp(spec)))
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
    infrastructure: &'a GcpCluster,
) -> Role<'a> {
    Role {
        cluster: &machine.cluster,
        infrastructure,
        control_plane: machine.control_plane,
        version: &machine.spec.version,
    }
}

fn place<const BETA: u8>(machine: &Machine<BETA>, cluster: &GcpCluster) -> Result<Place, Wait> {
    let zone = or(
        &machine.spec.failure_domain,
        cluster.first_zone.as_deref().unwrap_or_default(),
    );
    let (name, project) = (&cluster.meta.key.name, cluster.spec.project.trim());
    if zone.is_empty() {
        return Err(missing(format!(
            "GCPCluster {name} has no status.failureDomains; set the Machine's spec.failureDomain to a zone"
        )));
    }
    let place = gce::place(project, &zone).filter(|_| !project.is_empty());
    place.ok_or_else(|| {
        Wait::Blocked(Blocked::Invalid(format!(
            "there can be no zone {zone:?} in a project {project:?}; check the Machine's spec.failureDomain and GCPCluster {name}'s spec.project"
        )))
    })
}

fn scope<W: World>(place: Place, cluster: &GcpCluster, at: &At<'_, W>) -> Result<Scope, Wait> {
    let endpoint = cluster.spec.service_endpoints.compute.trim();
    if !endpoint.is_empty() && !is_trusted(endpoint, at.world.endpoint(Cloud::Gcp)) {
        return Err(missing(format!(
            "GCPCluster {}: spec.serviceEndpoints.compute is neither Google's address nor the one in drover's config; remove it, or set clouds.gcp.endpoint to it",
            cluster.meta.key.name
        )));
    }
    let secret = cluster.spec.credentials_ref.as_ref().map(|named| {
        let namespace = or(&named.namespace, &cluster.meta.key.namespace);
        get::<SecretObject, W>(&ObjectKey::new(namespace, named.name.clone()), at)
    });
    let credentials = secret.transpose()?.map(|found| found.secret.clone());
    Ok(Scope { place, credentials })
}

/// Whoever can edit a GCPCluster must not be able to have access tokens sent to them.
fn is_trusted(endpoint: &str, configured: Option<Url>) -> bool {
    Url::parse(endpoint).is_ok_and(|url| {
        let origin = url.origin().ascii_serialization();
        let host = origin.strip_prefix("https://").unwrap_or_default();
        GOOGLE_HOSTS.contains(&host)
            || configured.is_some_and(|known| known.origin() == url.origin())
    })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_googles_endpoint_and_the_configured_one_are_trusted() {
        let trusted = |endpoint| is_trusted(endpoint, Url::parse("https://gce.example:8443").ok());
        assert!(trusted("https://compute.googleapis.com/compute/v1/"));
        assert!(trusted("https://GCE.example:8443/compute/v1/"));
        for other in [
            "http://compute.googleapis.com",
            "https://compute.googleapis.com.example",
            "https://compute.googleapis.com@gce.example",
            "compute.googleapis.com",
        ] {
            assert!(!trusted(other), "{other}");
        }
    }
}
