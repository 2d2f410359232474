//! Where Cluster API's VMs are looked for: in each zone of each Cluster that is not paused.

use super::cluster::{Cluster, GcpCluster, Machine};
use super::launch::Role;
use super::{GcpMachine, GcpMachineFlow};
use crate::api::core::SecretObject;
use crate::api::orphans::{Collect, Lack, NodeSource, Site, found, installation};
use crate::api::{Flow, Related, World, gce};
use crate::model::{Naming, ObjectKey, Place, Policy, Scope, Shared, Text};

impl<const BETA: u8> Collect for GcpMachineFlow<BETA> {
    fn place(machine: &GcpMachine) -> Option<Place> {
        let stored = Self::stored_id(machine).map(|(place, _)| place);
        stored.or_else(|| machine.intent.as_ref()?.place.clone())
    }

    fn site<W: World>(own: &GcpMachine, place: Place, world: &W, _: &Policy) -> Result<Site, Lack> {
        let key = |name: &Text| ObjectKey::new(own.meta.key.namespace.clone(), name.clone());
        let owner = own.owner.as_ref();
        let name = match owner.map(|name| world.get::<Machine<BETA>>(&key(name))) {
            Some(Related::Found(owner)) => owner.cluster.clone(),
            _ => own.cluster.clone(),
        };
        let cluster = found(world.get::<Cluster<BETA>>(&key(&name)))?;
        let infrastructure = found(world.get(&key(&cluster.infrastructure)))?;
        cluster.site(&infrastructure, place, world)
    }

    fn is_paused(machine: &GcpMachine) -> bool {
        machine.paused
    }
}

impl<const BETA: u8> Cluster<BETA> {
    pub fn sites<W: World>(&self, world: &W) -> Vec<Result<Site, Lack>> {
        let key = ObjectKey::new(self.meta.key.namespace.clone(), self.infrastructure.clone());
        let infrastructure = match world.get::<GcpCluster>(&key) {
            Related::Found(found) => found,
            Related::Missing => return Vec::new(),
            Related::Loading => return vec![Err(Lack::Loading)],
            Related::Unreadable(_) => return vec![Err(Lack::Unusable)],
        };
        let project = infrastructure.spec.project.trim();
        let zones = infrastructure.zones.iter().filter(|_| !project.is_empty());
        let places = zones.filter_map(|zone| gce::place(project, zone));
        let sites = places.map(|place| self.site(&infrastructure, place, world));
        sites.collect()
    }

    /// Whether the site's VMs are still this installation's. `clusterctl move` pauses a Cluster,
    /// makes it again elsewhere, and then deletes its objects here.
    pub fn is_home_of(&self, site: &Site) -> bool {
        !self.paused && site.installation == Some(self.installation())
    }

    fn installation(&self) -> Text {
        installation(&self.meta.key.namespace, &self.meta)
    }

    fn site<W: World>(
        &self,
        infrastructure: &GcpCluster,
        place: Place,
        world: &W,
    ) -> Result<Site, Lack> {
        if self.paused {
            return Err(Lack::Paused);
        }
        let ObjectKey { namespace, name } = &self.meta.key;
        let secret = infrastructure.spec.credentials_ref.as_ref().map(|named| {
            let within = Some(&named.namespace).filter(|it| !it.is_empty());
            let key = ObjectKey::new(within.unwrap_or(namespace).clone(), named.name.clone());
            found(world.get::<SecretObject>(&key))
        });
        let role = Role {
            cluster: name,
            infrastructure,
            control_plane: false,
            version: "",
        };
        Ok(Site {
            scope: Scope {
                place,
                credentials: secret.transpose()?.map(|it| it.secret.clone()),
            },
            marks: Shared::new(role.marks()),
            naming: Naming::InstanceName,
            namespace: namespace.clone(),
            installation: Some(self.installation()),
            nodes: NodeSource::Workload(name.clone()),
            target_pools: Vec::new(),
        })
    }
}
