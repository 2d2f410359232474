//! Where Gardener's VMs are looked for: wherever a class or a Machine says.

use super::GardenerReconciler;
use super::class::{Class, ClassProvider};
use super::machine::Machine;
use crate::api::orphans::{Collect, Lack, NodeSource, Reach, Site, found, installation};
use crate::api::{Policy, Reconciler, Related, Target, World};
use crate::model::{Naming, ObjectKey, Place, Scope, SecretObject};

impl Collect for GardenerReconciler {
    fn place(machine: &Machine) -> Option<Place> {
        let stored = Self::stored_id(machine).map(|(place, _)| place);
        stored.or_else(|| machine.intent.as_ref()?.place.clone())
    }

    fn site<W: World>(
        machine: &Machine,
        place: Place,
        world: &W,
        policy: &Policy,
    ) -> Result<Site, Lack> {
        let kind = machine.class_kind.ok_or(Lack::Foreign)?;
        let class = match world.get_as::<Class>(kind.resource(), &machine.class) {
            Related::Found(class) => class,
            Related::Loading => return Err(Lack::Loading),
            Related::Missing | Related::Unreadable(_) => return Err(Lack::Unusable),
        };
        site_of(&class, Some(place), world, policy)
    }

    fn reach(policy: &Policy) -> Reach {
        match (policy.orphans.delete, policy.orphans.gardener_delete) {
            (false, _) | (_, Some(false)) => Reach::Nothing,
            (_, None) => Reach::Own,
            (_, Some(true)) if policy.gardener.sidecar => Reach::Unknown,
            (_, Some(true)) => Reach::UnknownOrphans,
        }
    }
}

/// In the class's own place unless another is given. The installation is named after the Secret
/// with the credentials, which outlasts the classes, and which a migration makes afresh.
pub fn site_of<W: World>(
    class: &Class,
    place: Option<Place>,
    world: &W,
    policy: &Policy,
) -> Result<Site, Lack> {
    let ClassProvider::Driven(driven) = &class.provider else {
        return Err(Lack::Foreign);
    };
    let place = place.or_else(|| driven.place.clone());
    let place = place.filter(|place| place.cloud == driven.driver.cloud());
    let secret = |key: &Option<ObjectKey>| match key.as_ref().map(|key| world.get(key)) {
        None | Some(Related::Missing) => Ok(None),
        Some(related) => found::<SecretObject>(related).map(Some),
    };
    let (first, second) = (secret(&class.secret_ref)?, secret(&class.credentials_ref)?);
    let [one, other] = [&first, &second].map(|each| each.as_ref().map(|it| &*it.secret));
    let credentials = class.merge_secrets(one, other).credentials;
    let namespace = class.meta.key.namespace.clone();
    Ok(Site {
        scope: Scope {
            place: place.ok_or(Lack::Unusable)?,
            credentials: Some(credentials.or(Err(Lack::Unusable))?),
        },
        marks: driven.marks.clone(),
        naming: Naming::InstanceName,
        installation: second
            .or(first)
            .map(|it| installation(&namespace, &it.meta)),
        namespace,
        nodes: match policy.gardener.target {
            Target::None => NodeSource::None,
            Target::Control | Target::Apart(_) => NodeSource::Target,
        },
        target_pools: Vec::new(),
    })
}
