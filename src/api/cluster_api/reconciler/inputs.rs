//! The gates that an infrastructure machine must pass, and then it and its cluster in the
//! provisioner's terms.

use std::sync::Arc;

use crate::api::cluster_api::cluster::{CLUSTER_LABEL, Cluster, InfraCluster, Machine};
use crate::api::cluster_api::{Infra, InfraMachine, Provider, Role};
use crate::api::{Lister, Managed, Observed, Related, Unready};
use crate::lifecycle::{History, LaunchArgs, Subject};
use crate::model::{
    Blocked, LaunchSpec, Object, ObjectKey, Place, Sabotage, Scope, SecretObject, Shared, Text,
    Time,
};

const BOOTSTRAP_KEY: &str = "value";
const PAUSED: Unready = awaited("it or its Cluster is paused");

pub type At<'a, W> = Observed<'a, InfraMachine, W>;

pub struct Inputs<'a, const BETA: u8> {
    machine: Arc<Machine<BETA>>,
    cluster: Arc<Cluster<BETA>>,
    infrastructure: Arc<InfraCluster>,
    pub subject: Subject<'a>,
}

impl<'a, const BETA: u8> Inputs<'a, BETA> {
    /// Fails if a gate is shut. Then nothing may be written, made or deleted.
    pub fn of<W: Lister>(at: &At<'a, W>) -> Result<Self, Unready> {
        let own = at.machine;
        let owner = own.owner.as_ref().ok_or(awaited("no Machine owns it"))?;
        let machine: Arc<Machine<BETA>> = get(&at.beside(owner), at)?;
        if machine.cluster.is_empty() {
            let problem = format!("Machine {owner} lacks the label {CLUSTER_LABEL}; set it");
            return Err(Blocked::Missing(problem).into());
        }
        let cluster: Arc<Cluster<BETA>> = get(&at.beside(&machine.cluster), at)?;
        if own.paused || cluster.paused {
            return Err(PAUSED);
        }
        let infrastructure: Arc<InfraCluster> = get(&at.beside(&cluster.infrastructure), at)?;

        // What is stored outranks what the cluster says now, as its zones may change.
        let (stored_place, stored_id) = Infra::parse_provider_id(&own.provider_id).unzip();
        let intent = own.intent().filter(|intent| intent.attempt > 0);
        let pinned = stored_place.or_else(|| intent?.place.clone());
        let pinned = pinned.filter(|_| !Sabotage::SpecOutranks.is_on());
        let place = pinned.map_or_else(|| place(&machine, &infrastructure), Ok);
        let role = role(&machine, &infrastructure);
        let group = place.as_ref().ok().filter(|_| role.control_plane);
        let group = group.map(|place| Infra::control_plane_group(&role, place));
        let scope = match place {
            Ok(place) => Unready::defer(scope(place, &infrastructure, at))?,
            Err(blocked) => Err(blocked),
        };
        let marks = Shared::new(Infra::marks(role.cluster));
        let history = match () {
            _ if own.status.ready => History::Settled,
            _ if own.is_provisioned() => at.inherited(own.meta.created),
            _ if own.has_finalizer() => at.inherited(at.now),
            _ => History::Fresh,
        };
        // It has no spec: only an account in doubt is checked against one, and a project never is.
        let subject = Subject {
            stored_id,
            provisioned: own.is_provisioned(),
            history,
            groups: Vec::from_iter(group),
            ..at.subject(Infra::CLOUD.semantics().naming, marks, scope)
        };
        Ok(Self {
            machine,
            cluster,
            infrastructure,
            subject,
        })
    }

    /// `clusterctl move` pauses a Cluster and then deletes its objects, and two watches may bring
    /// that news in either order. So only a read begun after the deletion was `seen` will do.
    pub fn confirm_unpaused<W: Lister>(&self, seen: Time, at: &At<'_, W>) -> Result<(), Unready> {
        let key = &self.cluster.meta.key;
        let live = required(key, at.lister.confirm::<Cluster<BETA>>(key, seen))?;
        if live.paused { Err(PAUSED) } else { Ok(()) }
    }

    pub fn launch(&self, own: &InfraMachine) -> Result<Shared<LaunchSpec>, Blocked> {
        let role = role(&self.machine, &self.infrastructure);
        Infra::launch(&role, &own.meta.key.name, &own.template).map(Shared::new)
    }

    /// What a create needs.
    pub fn launch_args<W: Lister>(&self, at: &At<'_, W>) -> Result<LaunchArgs, Unready> {
        if at.machine.is_provisioned() {
            return Err(awaited("it has had its instance"));
        }
        if !self.cluster.infrastructure_ready {
            return Err(awaited("its Cluster's infrastructure is not ready"));
        }
        let spec = self.launch(at.machine)?;
        self.subject.scope.clone()?;
        let key = at.beside(&self.machine.spec.bootstrap.data_secret_name);
        if key.name.is_empty() {
            return Err(awaited("its Machine has no bootstrap data yet"));
        }
        let bootstrap: Arc<SecretObject> = get(&key, at)?;
        let user_data = bootstrap.secret.data.get(BOOTSTRAP_KEY).cloned();
        if user_data.is_none() {
            let problem = format!("has no key \"{BOOTSTRAP_KEY}\"; put the bootstrap data there");
            return Err(Blocked::Missing(format!("Secret {key} {problem}")).into());
        }
        Ok(LaunchArgs { spec, user_data })
    }
}

pub const fn awaited(what: &'static str) -> Unready {
    Unready::Awaited("ClusterApi", what)
}

fn role<'a, const BETA: u8>(machine: &'a Machine<BETA>, on: &'a InfraCluster) -> Role<'a, Infra> {
    Role {
        cluster: &machine.cluster,
        infrastructure: (&on.meta.key.name, &on.spec),
        control_plane: machine.control_plane,
        version: &machine.spec.version,
    }
}

fn place<const BETA: u8>(machine: &Machine<BETA>, on: &InfraCluster) -> Result<Place, Blocked> {
    let first = on.zones.first().map_or("", Text::as_str);
    let zone = Some(machine.spec.failure_domain.trim()).filter(|it| !it.is_empty());
    let (name, zone) = (&on.meta.key.name, zone.unwrap_or(first));
    if zone.is_empty() {
        let kind = Infra::CLUSTER.kind;
        return Err(Blocked::Missing(format!(
            "{kind} {name} has no status.failureDomains; set the Machine's spec.failureDomain to a zone"
        )));
    }
    Infra::place(name, &on.spec, zone)
}

fn scope<W: Lister>(
    place: Place,
    cluster: &InfraCluster,
    at: &At<'_, W>,
) -> Result<Scope, Unready> {
    let configured = at.lister.endpoint(Infra::CLOUD);
    Infra::check_endpoint(&cluster.meta.key.name, &cluster.spec, configured)?;
    let key = cluster.credentials();
    let secret = key.map(|key| get::<SecretObject, W>(&key, at));
    let credentials = secret.transpose()?.map(|found| found.secret.clone());
    Ok(Scope::new(place, credentials))
}

fn get<T: Object, W: Lister>(key: &ObjectKey, at: &At<'_, W>) -> Result<Arc<T>, Unready> {
    required(key, at.lister.get(key))
}

fn required<T: Object>(key: &ObjectKey, related: Related<T>) -> Result<Arc<T>, Unready> {
    related.required(format_args!("{} {key}", T::RESOURCE.kind), "create it")
}
