//! What has no Gardener Machine: where such VMs are looked for, and which Nodes are such.

use std::sync::Arc;

use super::GardenerReconciler;
use super::class::{Class, ClassProvider};
use super::machine::Machine;
use super::node::TargetNode;
use crate::api::orphans::{Collect, DeleteScope, Site, SiteError, found, installation};
use crate::api::{Lister, Policy, Related};
use crate::model::{HashSet, Naming, Object, ObjectKey, Place, Scope, SecretObject, Text, Time};

impl Collect for GardenerReconciler {
    fn site(of: &Machine, at: Place, lister: &impl Lister) -> Result<Site, SiteError> {
        let kind = of.class_kind.ok_or(SiteError::Foreign)?;
        let class = found(lister.get_as::<Class>(kind.resource(), &of.class))?;
        site_of(&class, Some(at), lister)
    }

    fn delete_scope(policy: &Policy) -> DeleteScope {
        match (policy.orphans.delete, policy.gardener_orphans) {
            (false, _) | (_, Some(false)) => DeleteScope::Nothing,
            (_, None) => DeleteScope::Own,
            (_, Some(true)) if policy.gardener.sidecar => DeleteScope::Unknown,
            (_, Some(true)) => DeleteScope::UnknownOrphans,
        }
    }
}

/// In the class's own place unless another is given. The installation is named after the Secret
/// with the credentials, which outlasts the classes, and which a migration makes afresh.
pub fn site_of(
    class: &Class,
    place: Option<Place>,
    lister: &impl Lister,
) -> Result<Site, SiteError> {
    let ClassProvider::Driven(driven) = &class.provider else {
        return Err(SiteError::Foreign);
    };
    let place = place.map(|it| it.completed_by(driven.place.as_ref()));
    let place = place.or_else(|| driven.place.clone());
    let place = place.filter(|place| place.cloud == driven.driver.cloud);
    let secret = |key: &Option<ObjectKey>| match key.as_ref().map(|key| lister.get(key)) {
        None | Some(Related::Missing) => Ok(None),
        Some(related) => found::<SecretObject>(related).map(Some),
    };
    let (first, second) = (secret(&class.secret_ref)?, secret(&class.credentials_ref)?);
    let [one, other] = [&first, &second].map(|each| each.as_ref().map(|it| &*it.secret));
    let credentials = class.merge_secrets(one, other).credentials;
    let (namespace, named_after) = (class.meta.key.namespace.clone(), second.or(first));
    Ok(Site {
        scope: Scope {
            place: place.ok_or(SiteError::Unusable)?,
            credentials: Some(credentials.or(Err(SiteError::Unusable))?),
            route: driven.route.clone(),
        },
        marks: driven.marks.clone(),
        naming: Naming::InstanceName,
        installation: named_after.map(|it| installation(&namespace, &it.meta)),
        namespace,
        workload: Text::default(),
        target_pools: Vec::new(),
    })
}

/// The test for a Node that no Machine names or is named by, and that is too old to be waiting for one.
pub fn is_stray<'a>(
    machines: impl Iterator<Item = &'a Arc<Machine>> + Clone,
    policy: &Policy,
    now: Time,
) -> impl Fn(&TargetNode) -> bool {
    let names: HashSet<_> = machines.clone().map(|it| &it.meta.key.name).collect();
    let owned: HashSet<_> = machines.filter_map(|it| it.node_name()).collect();
    move |node| {
        let is_named = node.machine.iter().any(|name| names.contains(name));
        let is_old = now - node.meta().created > policy.gardener.creation_timeout;
        is_old && !is_named && !owned.contains(&node.meta().key.name)
    }
}
