//! Where OpenShift's VMs are looked for: wherever a Machine or a set says, or a Machine once said.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::OpenshiftReconciler;
use super::machine::{CLUSTER_LABEL, Machine};
use super::machine_set::MachineSet;
use super::provider::{ProviderSpec, provider_of};
use super::route::route;
use crate::api::orphans::{Collect, Site, SiteError, found, installation};
use crate::api::reconciler::Unready;
use crate::api::{Lister, Related};
use crate::model::{
    Meta, Metadata, Object, ObjectKey, Place, Resource, Scope, SecretObject, Shared, Tags, Text,
};

impl Collect for OpenshiftReconciler {
    fn place(machine: &Machine) -> Option<Place> {
        let place = machine.whereabouts().0;
        place.filter(|_| machine.is_provisioned() || may_have_created(machine))
    }

    fn site(of: &Machine, at: Place, lister: &impl Lister) -> Result<Site, SiteError> {
        let entry = Entry::of_machine(of, at).ok_or(SiteError::Foreign)?;
        entry.site(&of.meta.key.namespace, lister)
    }

    fn is_paused(machine: &Machine) -> bool {
        machine.is_paused()
    }
}

fn may_have_created(machine: &Machine) -> bool {
    machine.intent.as_ref().is_some_and(|it| it.attempt > 0)
}

/// A site in terms that can be stored.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub place: Place,
    tags: Tags,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    credentials_secret: Option<Text>,
    /// What the installation is named after, where credentials come from the environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    user_data_secret: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    target_pools: Vec<Text>,
}

impl Entry {
    fn new(
        provider: &ProviderSpec,
        credentials: Option<&Text>,
        (namespace, cluster): (&Text, Option<&Text>),
        place: Place,
    ) -> Self {
        let credentials_secret = credentials.cloned();
        let user_data_secret = provider.user_data_secret.clone();
        Self {
            place,
            tags: provider.marks(namespace, cluster.map_or("", Text::as_str)),
            user_data_secret: user_data_secret.filter(|_| credentials_secret.is_none()),
            credentials_secret,
            target_pools: provider.target_pools.to_vec(),
        }
    }

    /// `None` for a spec that is broken, as the Secret that it names may be the broken part.
    fn of_machine(machine: &Machine, place: Place) -> Option<Self> {
        let provider = machine.provider.as_ref()?;
        let credentials = provider.credentials_secret.as_ref();
        let is_sound = provider.launch.is_ok() || credentials.is_some();
        (is_sound && provider.cloud.info().cloud == place.cloud).then(|| {
            Self::new(
                provider,
                credentials,
                (&machine.meta.key.namespace, machine.cluster()),
                place,
            )
        })
    }

    /// Where drover has sent a create for this Machine, if it has.
    pub fn of_create(machine: &Machine) -> Option<Self> {
        let place = OpenshiftReconciler::place(machine).filter(|_| may_have_created(machine))?;
        Self::of_machine(machine, place)
    }

    /// With the credentials that its new Machines would get.
    pub fn of_set(set: &MachineSet, lister: &impl Lister) -> Option<Self> {
        let provider = set.provider.as_ref().filter(|it| it.launch.is_ok())?;
        let cluster = set.template_labels().get(CLUSTER_LABEL);
        let credentials = provider.credentials(|name| {
            let key = ObjectKey::referred(&set.meta.key.namespace, name);
            matches!(lister.get::<SecretObject>(&key), Related::Missing)
        });
        Some(Self::new(
            provider,
            credentials,
            (&set.meta.key.namespace, cluster),
            provider.place.clone()?,
        ))
    }

    /// The Secret that names the installation. Without that name, drover's VMs pass for another's,
    /// so it is waited for: the watch on user data ends with the last create.
    fn named_after<T: Clone>(
        &self,
        credentials: Option<&T>,
        secret: impl FnOnce(&Text) -> Result<T, SiteError>,
    ) -> Result<Option<T>, SiteError> {
        let name = self
            .user_data_secret
            .as_ref()
            .filter(|_| credentials.is_none());
        match name.map(secret) {
            Some(Err(SiteError::Loading)) => Err(SiteError::Loading),
            user_data => Ok(credentials.cloned().or(user_data.and_then(Result::ok))),
        }
    }

    pub fn site(&self, namespace: &Text, lister: &impl Lister) -> Result<Site, SiteError> {
        let secret =
            |name: &Text| found(lister.get::<SecretObject>(&ObjectKey::referred(namespace, name)));
        let credentials = self.credentials_secret.as_ref().map(secret).transpose()?;
        let named_after = self.named_after(credentials.as_ref(), secret)?;
        let cloud = provider_of(self.place.cloud).ok_or(SiteError::Foreign)?;
        let route =
            route(cloud, |it| lister.get(it), |it| lister.get(it)).map_err(|it| match it {
                Unready::Loading => SiteError::Loading,
                _ => SiteError::Unusable,
            })?;
        Ok(Site {
            scope: Scope {
                place: self.place.clone(),
                credentials: credentials.map(|it| it.secret.clone()),
                route,
            },
            marks: Shared::new(self.tags.clone()),
            naming: self.place.cloud.semantics().naming,
            namespace: namespace.clone(),
            installation: named_after.map(|it| installation(namespace, &it.meta)),
            workload: Text::default(),
            target_pools: self.target_pools.clone(),
        })
    }

    /// A place becomes part of a URL, and anyone may have edited a ConfigMap.
    fn read(text: &str) -> Option<Self> {
        let entry: Self = serde_json::from_str(text).ok()?;
        let place = &entry.place;
        let checked = provider_of(place.cloud)?.place(&place.project, &place.location)?;
        (checked == *place).then_some(entry)
    }
}

/// The ConfigMap of the places in which a namespace has had VMs.
pub struct Places {
    meta: Meta,
    pub entries: Vec<Entry>,
}

impl Object for Places {
    const RESOURCE: Resource = Resource::new("v1", "ConfigMap", "configmaps");

    fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Wire {
            metadata: Metadata,
            #[serde(default)]
            data: Tags,
        }
        let Wire { metadata, data } = serde_json::from_str(json)?;
        Ok(Self {
            meta: metadata.meta(),
            entries: data.values().filter_map(|it| Entry::read(it)).collect(),
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

impl Places {
    pub const NAME: &str = "drover-places";

    /// Both the ConfigMap with this entry alone, and the merge patch that adds the entry.
    pub fn with(entry: &Entry) -> Value {
        let text = json!(entry).to_string();
        let key = Uuid::new_v5(&Uuid::NAMESPACE_URL, text.as_bytes()).to_string();
        json!({
            "apiVersion": Self::RESOURCE.api_version,
            "kind": Self::RESOURCE.kind,
            "metadata": {"name": Self::NAME},
            "data": {key: text},
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_place_reads_back_unless_it_is_no_place() {
        let stored = |location: &str| {
            let place = json!({"cloud": "alibaba", "location": location});
            let entry = json!({"place": place, "tags": {"a": "b"}, "credentialsSecret": "key"});
            let entry: Entry = serde_json::from_value(entry).unwrap();
            let read = Places::parse(&Places::with(&entry).to_string()).unwrap();
            read.entries == [entry]
        };
        assert!(stored("cn-hangzhou"));
        assert!(!stored("example.com/"));
    }

    #[test]
    fn with_credentials_from_the_environment_a_site_waits_for_the_secret_that_names_it() {
        let place = json!({"cloud": "alibaba", "location": "cn-hangzhou"});
        let entry = json!({"place": place, "tags": {}, "userDataSecret": "data"});
        let entry: Entry = serde_json::from_value(entry).unwrap();
        let named = |credentials, user_data| entry.named_after(credentials, |_| user_data).ok();
        assert_eq!(named(None, Err(SiteError::Loading)), None);
        assert_eq!(named(None, Ok("data")), Some(Some("data")));
        assert_eq!(named(None, Err(SiteError::Unusable)), Some(None));
        assert_eq!(
            named(Some(&"key"), Err(SiteError::Loading)),
            Some(Some("key"))
        );
    }
}
