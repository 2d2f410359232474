//! Where Cluster API's VMs are looked for: in each zone of each Cluster that is not paused.

use super::cluster::{Cluster, InfraCluster, Machine};
use super::{ClusterApiReconciler, Infra, InfraMachine, Provider};
use crate::api::orphans::{Collect, Site, SiteError, found, installation};
use crate::api::{Lister, Related};
use crate::model::{ObjectKey, Place, Scope, SecretObject, Shared, Text};

impl<const BETA: u8> Collect for ClusterApiReconciler<BETA> {
    fn site(own: &InfraMachine, at: Place, lister: &impl Lister) -> Result<Site, SiteError> {
        let key = |name: &Text| ObjectKey::new(own.meta.key.namespace.clone(), name.clone());
        let owner = own.owner.as_ref();
        let name = match owner.map(|name| lister.get::<Machine<BETA>>(&key(name))) {
            Some(Related::Found(owner)) => owner.cluster.clone(),
            _ => own.cluster.clone(),
        };
        let cluster = found(lister.get::<Cluster<BETA>>(&key(&name)))?;
        let infrastructure = found(lister.get(&key(&cluster.infrastructure)))?;
        cluster.site(&infrastructure, at, lister)
    }

    fn is_paused(machine: &InfraMachine) -> bool {
        machine.paused
    }
}

impl<const BETA: u8> Cluster<BETA> {
    pub fn sites(&self, lister: &impl Lister) -> Vec<Result<Site, SiteError>> {
        let key = ObjectKey::new(self.meta.key.namespace.clone(), self.infrastructure.clone());
        let infrastructure = match lister.get::<InfraCluster>(&key) {
            Related::Found(found) => found,
            Related::Missing => return Vec::new(),
            Related::Loading => return vec![Err(SiteError::Loading)],
            Related::Unreadable(_) => return vec![Err(SiteError::Unusable)],
        };
        let (name, spec) = (&infrastructure.meta.key.name, &infrastructure.spec);
        let zones = infrastructure.zones.iter();
        let places = zones.filter_map(|zone| Infra::place(name, spec, zone).ok());
        let sites = places.map(|place| self.site(&infrastructure, place, lister));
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

    fn site(
        &self,
        infra: &InfraCluster,
        place: Place,
        lister: &impl Lister,
    ) -> Result<Site, SiteError> {
        if self.paused {
            return Err(SiteError::Paused);
        }
        let ObjectKey { namespace, name } = &self.meta.key;
        let secret = infra.credentials();
        let secret = secret.map(|key| found(lister.get::<SecretObject>(&key)));
        Ok(Site {
            scope: Scope::new(place, secret.transpose()?.map(|it| it.secret.clone())),
            marks: Shared::new(Infra::marks(name)),
            naming: Infra::CLOUD.semantics().naming,
            namespace: namespace.clone(),
            installation: Some(self.installation()),
            workload: name.clone(),
            target_pools: Vec::new(),
        })
    }
}
