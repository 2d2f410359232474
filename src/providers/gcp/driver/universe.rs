//! Which of Google's clouds is called. A sovereign one has all its services under its own domain.

use super::errors::unusable;
use crate::cloud::DriverContext;
use crate::model::{CloudResult, Text};

pub const VARIABLE: &str = "GOOGLE_CLOUD_UNIVERSE_DOMAIN";
const PUBLIC: &str = "googleapis.com";

#[derive(Clone, Debug, PartialEq)]
pub struct Universe(Text);

impl Default for Universe {
    fn default() -> Self {
        Self(PUBLIC.into())
    }
}

impl Universe {
    /// `None` if `domain` is blank. An error names `field`.
    pub fn parse(field: &str, domain: Option<&String>) -> CloudResult<Option<Self>> {
        let domain = domain.map_or("", |it| it.trim()).to_ascii_lowercase();
        let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let is_label = |label: &str| (1..=63).contains(&label.len()) && label.chars().all(allowed);
        if domain.is_empty() {
            return Ok(None);
        } else if domain.len() > 200 || !domain.contains('.') || !domain.split('.').all(is_label) {
            let problem = format!("{field} must be a domain name, such as {PUBLIC}");
            return Err(unusable(problem));
        }
        Ok(Some(Self(domain.into())))
    }

    /// The one that drover's environment names, if any.
    pub fn configured(context: &DriverContext) -> CloudResult<Option<Self>> {
        Self::parse(VARIABLE, context.environment.get(VARIABLE))
    }

    /// The same for those who have no driver. A bad value is left for the driver to report.
    pub fn of_process() -> Self {
        let named = Self::parse(VARIABLE, std::env::var(VARIABLE).ok().as_ref());
        named.ok().flatten().unwrap_or_default()
    }

    pub fn is_public(&self) -> bool {
        self.0 == PUBLIC
    }

    pub fn host(&self, service: &str) -> String {
        format!("{service}.{}", self.0)
    }

    /// What comes before the domain, if the host is in this universe.
    pub fn service_of<'a>(&self, host: &'a str) -> Option<&'a str> {
        host.strip_suffix(self.0.as_str())?.strip_suffix('.')
    }

    pub fn url(&self, service: &str, path: &str) -> String {
        format!("https://{}{path}", self.host(service))
    }

    /// The form in which Compute Engine writes links, and the only one that backend services take.
    pub fn link(&self, path: &str) -> String {
        self.url("www", &format!("/compute/v1/{path}"))
    }
}
