//! Where a VM lives and whose it is. None of this depends on a valid launch spec.

use serde::{Deserialize, Serialize};

use super::{Cloud, Naming, Secret, Shared, Tags, Text};

/// The part of a cloud that one listing covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("{}", if location.is_empty() { project } else { location })]
pub struct Place {
    pub cloud: Cloud,
    /// A region, or a zone where the cloud lists by zone. Empty if the credentials name it.
    pub location: Text,
    /// Empty where the cloud has no projects, or to take the credentials' own.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub project: Text,
}

impl Place {
    /// With what a providerID leaves out taken from `other`.
    pub fn completed_by(mut self, other: Option<&Self>) -> Self {
        if let Some(other) = other.filter(|it| it.cloud == self.cloud) {
            for (own, others) in [
                (&mut self.location, &other.location),
                (&mut self.project, &other.project),
            ] {
                if own.is_empty() {
                    own.clone_from(others);
                }
            }
        }
        self
    }

    pub fn region(&self) -> &str {
        (self.cloud.0.region_of)(&self.location)
    }
}

/// A place as one credential sees it. Batches and inventories never span two scopes, and a
/// changed Secret makes a new one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub place: Place,
    /// `None` takes credentials from the environment of the process.
    pub credentials: Option<Shared<Secret>>,
    pub route: Option<Shared<Route>>,
}

impl Scope {
    pub fn new(place: Place, credentials: Option<Shared<Secret>>) -> Self {
        let route = None;
        Self {
            place,
            credentials,
            route,
        }
    }
}

/// How a cluster says that its cloud is reached, where that is not the usual way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Route {
    /// URLs, by the cloud's name for each service.
    pub endpoints: Tags,
    /// More CAs to trust, in PEM.
    pub ca_bundle: Text,
}

/// Whose quota a call spends. Scopes of one account and region share a rate limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Account {
    pub id: Text,
    pub region: Text,
}

/// How a VM is known as a Machine's before its ID is.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owner {
    pub name: Text,
    pub uid: Text,
    pub naming: Naming,
    /// The tags that every VM of the cluster carries. If empty, only the UID tag can match.
    pub marks: Shared<Tags>,
}
