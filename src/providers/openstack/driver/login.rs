//! What to ask of Keystone, from settings by any of their names. No error quotes a value.

use serde_json::{Value, json};
use url::Url;

use crate::cloud::errors::refused;
use crate::cloud::fields::{Fields, NOT_TEXT};
use crate::model::{CloudResult, Text};

/// A setting's names in `clouds.yaml`, and in the Secret of a Gardener class.
pub type Key = (&'static str, &'static str);

const URL: Key = ("auth_url", "authURL");
const USER: [Key; 2] = [("user_id", ""), ("username", "username")];
const PASSWORD: Key = ("password", "password");
const APPLICATION: [Key; 2] = [
    ("application_credential_id", "applicationCredentialID"),
    ("application_credential_name", "applicationCredentialName"),
];
const SECRET: Key = (
    "application_credential_secret",
    "applicationCredentialSecret",
);
const PROJECT: [Key; 2] = [
    ("project_id or tenant_id", "tenantID"),
    ("project_name or tenant_name", "tenantName"),
];
const USER_DOMAIN: [Key; 2] = [
    ("user_domain_id", "userDomainID"),
    ("user_domain_name", "userDomainName"),
];
const PROJECT_DOMAIN: [Key; 2] = [("project_domain_id", ""), ("project_domain_name", "")];
const DOMAIN: [Key; 2] = [("domain_id", "domainID"), ("domain_name", "domainName")];
const DEFAULT_DOMAIN: [Key; 2] = [("default_domain", ""), ("", "")];

/// Not `Debug`.
pub struct Login {
    pub url: Url,
    pub body: Value,
    /// The password, or the application credential's secret.
    pub secret: String,
    /// Empty if none is named.
    pub region: Text,
    pub interface: Text,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    CloudsYaml,
    ClassSecret,
    /// It has the names of `clouds.yaml`, once their `OS_` is taken off.
    Environment,
}

pub struct Settings<'a>(pub Fields<'a>, pub Source);

impl<'a> Settings<'a> {
    pub fn get(&self, (usual, of_class): Key) -> Option<&'a str> {
        let is_class = self.1 == Source::ClassSecret;
        self.0.get(if is_class { of_class } else { usual })
    }

    /// As its user writes it.
    pub fn name(&self, (usual, of_class): Key) -> String {
        let usual = usual.split(' ').next().unwrap_or_default();
        match self.1 {
            Source::CloudsYaml => usual.into(),
            Source::ClassSecret => of_class.into(),
            Source::Environment => format!("OS_{}", usual.to_uppercase()),
        }
    }

    pub fn flag(&self, key: Key) -> CloudResult<Option<bool>> {
        let read = |word: &str| match &*word.to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(refused(format!(
                "must have true or false in {}",
                self.name(key)
            ))),
        };
        self.get(key).map(read).transpose()
    }

    fn require(&self, key: Key) -> CloudResult<&'a str> {
        match self.get(key) {
            None => Err(refused(format!("has no {}", self.name(key)))),
            Some(NOT_TEXT) => Err(refused(format!("must have UTF-8 in {}", self.name(key)))),
            Some(value) => Ok(value),
        }
    }

    pub fn login(&self) -> CloudResult<Login> {
        let url = self.require(URL)?.parse::<Url>().ok();
        let url = url.filter(|it| matches!(it.scheme(), "https" | "http"));
        let problem = format!(
            "must have a URL that begins with https:// in {}",
            self.name(URL)
        );
        let url = url.ok_or_else(|| refused(problem))?;
        let (auth, secret) = match self.is_application()? {
            true => self.application()?,
            false => self.password()?,
        };
        let interface = self.get(("interface or endpoint_type", ""));
        let interface = interface.unwrap_or("public").trim_end_matches("URL");
        Ok(Login {
            url,
            body: json!({ "auth": auth }),
            secret: secret.into(),
            region: self.get(("region_name", "")).unwrap_or_default().into(),
            interface: interface.into(),
        })
    }

    fn is_application(&self) -> CloudResult<bool> {
        let key = ("auth_type", "");
        match self.get(key).map(|it| it.trim_start_matches("v3")) {
            Some("applicationcredential") => Ok(true),
            Some("password") if self.get(PASSWORD).is_some() => Ok(false),
            None | Some("password") => Ok(self.get(SECRET).is_some()),
            Some(_) => Err(refused(format!(
                "has a kind of login that drover does not take; set {} to password or \
                 v3applicationcredential",
                self.name(key)
            ))),
        }
    }

    fn password(&self) -> CloudResult<(Value, &'a str)> {
        let (password, user) = (self.require(PASSWORD)?, self.user()?);
        let domains = [PROJECT_DOMAIN, DOMAIN, DEFAULT_DOMAIN, USER_DOMAIN];
        let project = self.in_domain(PROJECT, &domains)?;
        let user = with(user, "password", password.into());
        let identity = json!({"methods": ["password"], "password": {"user": user}});
        let auth = json!({"identity": identity, "scope": {"project": project}});
        Ok((auth, password))
    }

    /// It is for one project already, and Keystone refuses a scope.
    fn application(&self) -> CloudResult<(Value, &'a str)> {
        let (secret, [id, name]) = (self.require(SECRET)?, APPLICATION);
        let credential = match self.get(name).filter(|_| self.get(id).is_none()) {
            Some(name) => json!({"name": name, "user": self.user()?, "secret": secret}),
            None => json!({"id": self.require(id)?, "secret": secret}),
        };
        let method = "application_credential";
        let auth = json!({"identity": {"methods": [method], method: credential}});
        Ok((auth, secret))
    }

    fn user(&self) -> CloudResult<Value> {
        self.in_domain(USER, &[USER_DOMAIN, DOMAIN, DEFAULT_DOMAIN, PROJECT_DOMAIN])
    }

    /// An ID, or a name in the first of these domains that is set.
    fn in_domain(&self, [id, name]: [Key; 2], domains: &[[Key; 2]]) -> CloudResult<Value> {
        if let Some(id) = self.get(id) {
            return Ok(json!({ "id": id }));
        }
        let domain = domains.iter().find_map(|&[id, name]| {
            let by_id = self.get(id).map(|id| json!({ "id": id }));
            by_id.or(self.get(name).map(|name| json!({ "name": name })))
        });
        let domain = domain.unwrap_or(json!({"id": "default"}));
        Ok(json!({"name": self.require(name)?, "domain": domain}))
    }
}

fn with(mut object: Value, key: &str, value: Value) -> Value {
    object
        .as_object_mut()
        .map(|it| it.insert(key.into(), value));
    object
}
