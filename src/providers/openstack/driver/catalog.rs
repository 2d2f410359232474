//! Where each service is, as a token's catalog says.

use itertools::Itertools;
use serde::Deserialize;
use url::Url;

use crate::cloud::errors::refused;
use crate::model::{CloudResult, Text};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Compute,
    Network,
    Image,
    Volume,
}

impl Service {
    /// Its types in a catalog, and the version that an address without one gets.
    fn names(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Compute => (&["compute"], "v2.1"),
            Self::Network => (&["network"], "v2.0"),
            Self::Image => (&["image"], "v2"),
            Self::Volume => (&["volumev3", "block-storage"], "v3"),
        }
    }
}

#[derive(Deserialize)]
pub struct Entry {
    r#type: Text,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: Text,
    region_id: Option<Text>,
    region: Option<Text>,
    url: Text,
}

impl Endpoint {
    fn region(&self) -> Text {
        let region = self.region_id.as_ref().or(self.region.as_ref());
        region.cloned().unwrap_or_default()
    }
}

/// The services of one region, on one interface.
pub struct Catalog {
    entries: Vec<Entry>,
    interface: Text,
    pub region: Text,
}

impl Catalog {
    /// With no region named, there must be one with a compute service.
    pub fn new(entries: Vec<Entry>, interface: Text, region: Text) -> CloudResult<Self> {
        let mut catalog = Self {
            entries,
            interface,
            region,
        };
        if catalog.region.is_empty() {
            let only = catalog.regions().into_iter().at_most_one();
            let problem = "the cloud has several regions; set region_name to one of";
            let only = only.map_err(|mut all| refused(format!("{problem} {}", all.join(", "))))?;
            catalog.region = only.unwrap_or_default();
        }
        Ok(catalog)
    }

    fn regions(&self) -> Vec<Text> {
        let all = self.endpoints(Service::Compute).map(Endpoint::region);
        all.unique().take(20).collect()
    }

    fn endpoints(&self, service: Service) -> impl Iterator<Item = &Endpoint> {
        let of_type = |kind| self.entries.iter().filter(move |it| it.r#type == kind);
        let entries = service.names().0.iter().copied().flat_map(of_type);
        let all = entries.flat_map(|it| &it.endpoints);
        all.filter(|it| it.interface == self.interface)
    }

    pub fn has(&self, service: Service) -> bool {
        self.url(service, None).is_ok()
    }

    /// With its version. `replaced` stands in for the catalog's address, unless that only adds a path.
    pub fn url(&self, service: Service, replaced: Option<&Url>) -> CloudResult<Url> {
        let (types, version) = service.names();
        let own = (self.endpoints(service)).find(|it| it.region() == self.region);
        let own = own.and_then(|it| it.url.trim().parse::<Url>().ok());
        let is_own_host = |url: &&Url| own.iter().any(|it| it.join("/").as_ref() == Ok(url));
        let url = replaced.filter(|it| !is_own_host(it)).cloned().or(own);
        let mut url = url.ok_or_else(|| {
            refused(format!(
                "the catalog has no {} {} service in region {:?}; its regions are [{}]",
                self.interface,
                types.join(" or "),
                self.region,
                self.regions().iter().join(", ")
            ))
        })?;
        if !url.path().split('/').any(is_version) {
            url.set_path(&format!("{}/{version}", url.path().trim_end_matches('/')));
        }
        Ok(url)
    }
}

/// Such as `v3` and `v2.1`.
pub fn is_version(step: &str) -> bool {
    let number = step.strip_prefix('v').unwrap_or_default();
    !number.is_empty() && number.bytes().all(|it| it.is_ascii_digit() || it == b'.')
}
