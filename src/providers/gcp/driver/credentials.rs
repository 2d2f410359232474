//! Reads a Google credential file. Such a file can name any URL, file or program, and whoever
//! writes a Secret must not get to use drover's access to them. Errors never quote the file.

use std::path::{Path, PathBuf};

use ring::signature::RsaKeyPair;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use url::Url;

use super::errors::unusable;
use super::exchange::address;
use super::universe::{self, Universe};
use crate::cloud::DriverContext;
use crate::cloud::fields::{Fields, MAX_FILE_BYTES};
use crate::model::{CloudResult, Secret, Text};

pub const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const JWT_BEARER: &str = "urn:ietf:params:oauth:grant-type:jwt-bearer";
const TOKEN_EXCHANGE: &str = "urn:ietf:params:oauth:grant-type:token-exchange";
const ACCESS_TOKEN: &str = "urn:ietf:params:oauth:token-type:access_token";

/// Where OpenShift, Cluster API and Gardener keep the credential file in a Secret.
const SECRET_KEYS: &str = "service_account.json or credentials or serviceAccountJSON or \
    serviceaccount.json or credentialsConfig";
/// The token files that a Secret may name. The operator adds more with the variable.
const TOKEN_FILES: [&str; 2] = [
    "/var/run/secrets/openshift/serviceaccount/token",
    "/var/run/secrets/gardener.cloud/workload-identity/token",
];
const TOKEN_FILES_VARIABLE: &str = "DROVER_GCP_TOKEN_FILES";

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Secret,
    /// A file that the environment of the process names.
    Operator,
}

pub struct Credential {
    pub project: Text,
    pub universe: Universe,
    pub sign_in: SignIn,
    /// The accounts to act as, one after the other, each with its delegates.
    pub impersonate: Vec<(Url, Vec<String>)>,
}

pub enum SignIn {
    /// The form, completed by the proof, is traded for a token at the URL.
    Trade(Url, Vec<(&'static str, String)>, Proof),
    /// Only the public universe has an OAuth service. Elsewhere a key signs its own token.
    SelfSigned(Key),
}

pub struct Key {
    pub email: String,
    pub id: String,
    pub pair: Box<RsaKeyPair>,
}

pub enum Proof {
    Key(Key),
    /// A file, and the field that holds the token if the file is JSON.
    TokenFile(PathBuf, Option<String>),
    RefreshToken(String),
}

#[derive(Deserialize)]
struct File {
    r#type: Option<String>,
    project_id: Option<Text>,
    universe_domain: Option<String>,
    client_email: Option<String>,
    private_key: Option<String>,
    private_key_id: Option<String>,
    token_uri: Option<String>,
    client_id: Option<String>,
    client_secret: Option<String>,
    refresh_token: Option<String>,
    audience: Option<String>,
    subject_token_type: Option<String>,
    token_url: Option<String>,
    credential_source: Option<SubjectSource>,
    service_account_impersonation_url: Option<String>,
    delegates: Option<Vec<String>>,
    source_credentials: Option<Box<File>>,
}

#[derive(Default, Deserialize)]
struct SubjectSource {
    file: Option<PathBuf>,
    format: Option<SubjectFormat>,
}

#[derive(Deserialize)]
struct SubjectFormat {
    subject_token_field_name: Option<String>,
}

impl Credential {
    pub fn of_secret(secret: &Secret, context: &DriverContext) -> CloudResult<Self> {
        let (fields, keys) = (Fields::of_secret(secret), SECRET_KEYS.replace(" or", ","));
        let file = fields.get(SECRET_KEYS);
        let file = file.ok_or_else(|| unusable(format!("none of the keys {keys} has a value")))?;
        let mut credential = Self::parse(file.as_bytes(), Origin::Secret, context)?;
        if credential.project.is_empty() {
            credential.project = fields.get("projectID").unwrap_or_default().into();
        }
        Ok(credential)
    }

    pub fn parse(bytes: &[u8], origin: Origin, context: &DriverContext) -> CloudResult<Self> {
        if bytes.len() > MAX_FILE_BYTES {
            let problem = format!("a credential file has at most {MAX_FILE_BYTES} bytes");
            return Err(unusable(problem));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file = serde_json::from_slice(bytes).map_err(|error| {
            let at = format!("line {}, column {}", error.line(), error.column());
            unusable(format!("not a Google credential file in UTF-8 JSON ({at})"))
        })?;
        let universe = universe(&file, origin, context)?;
        Self::read(file, origin, &universe, context)
    }

    fn read(
        file: File,
        origin: Origin,
        universe: &Universe,
        context: &DriverContext,
    ) -> CloudResult<Self> {
        let of = |sign_in| Self {
            project: Text::default(),
            universe: universe.clone(),
            sign_in,
            impersonate: Vec::new(),
        };
        let field = |name, value| required(name, value).map(|value| (name, value));
        let target = file.service_account_impersonation_url;
        let mut credential = match file.r#type.as_deref().unwrap_or_default() {
            "service_account" => {
                let key = Key {
                    email: required("client_email", file.client_email)?,
                    id: file.private_key_id.unwrap_or_default(),
                    pair: rsa_key(&required("private_key", file.private_key)?)?.into(),
                };
                of(if universe.is_public() {
                    let url = OAUTH.url(file.token_uri, universe, context)?;
                    SignIn::Trade(
                        url,
                        vec![("grant_type", JWT_BEARER.into())],
                        Proof::Key(key),
                    )
                } else {
                    SignIn::SelfSigned(key)
                })
            }
            "authorized_user" if !universe.is_public() => Err(unusable(
                "type authorized_user works only with the universe_domain googleapis.com",
            ))?,
            "authorized_user" => {
                let url = OAUTH.url(file.token_uri, universe, context)?;
                let form = vec![
                    ("grant_type", "refresh_token".into()),
                    field("client_id", file.client_id)?,
                    field("client_secret", file.client_secret)?,
                ];
                let token = required("refresh_token", file.refresh_token)?;
                of(SignIn::Trade(url, form, Proof::RefreshToken(token)))
            }
            "external_account" => {
                let url = STS.url(file.token_url, universe, context)?;
                let form = vec![
                    ("grant_type", TOKEN_EXCHANGE.into()),
                    ("requested_token_type", ACCESS_TOKEN.into()),
                    field("audience", file.audience)?,
                    ("scope", SCOPE.into()),
                    field("subject_token_type", file.subject_token_type)?,
                ];
                let source = file.credential_source.unwrap_or_default();
                of(SignIn::Trade(
                    url,
                    form,
                    token_file(source, origin, context)?,
                ))
            }
            "impersonated_service_account" => {
                required(IAM.field, target.clone())?;
                let missing = || unusable("source_credentials is missing");
                let source = file.source_credentials.ok_or_else(missing)?;
                Self::read(*source, origin, universe, context)?
            }
            _ => Err(unusable(
                "type must be service_account, external_account, impersonated_service_account \
                 or authorized_user",
            ))?,
        };
        if target.as_ref().is_some_and(|url| !url.is_empty()) {
            let (url, delegates) = (IAM.url(target, universe, context)?, file.delegates);
            let account = (url, delegates.unwrap_or_default());
            credential.impersonate.push(account);
        }
        // A service account often lives in another project than the VMs, so its address is no guide.
        credential.project = file.project_id.unwrap_or_default();
        Ok(credential)
    }
}

/// The file's universe, if drover may call it. As in Google's libraries, it must be the one that
/// the environment names: were a Secret to choose, it would choose who gets drover's own token.
fn universe(file: &File, origin: Origin, context: &DriverContext) -> CloudResult<Universe> {
    let mut named = None;
    for each in std::iter::successors(Some(file), |it| it.source_credentials.as_deref()) {
        let own = Universe::parse("universe_domain", each.universe_domain.as_ref())?;
        if own.is_some() && named.is_some() && own != named {
            return Err(unusable("source_credentials has another universe_domain"));
        }
        named = named.or(own);
    }
    let named = named.unwrap_or_default();
    let is_allowed = match Universe::configured(context)? {
        Some(configured) => configured == named,
        // An endpoint replaces every address that the domain would give.
        None => {
            named.is_public() || origin == Origin::Operator || context.settings.endpoint.is_some()
        }
    };
    is_allowed.then_some(named).ok_or_else(|| {
        unusable(format!(
            "universe_domain is not the universe that drover calls; give drover's {} the same \
             value (both default to googleapis.com)",
            universe::VARIABLE
        ))
    })
}

fn required(field: &str, value: Option<String>) -> CloudResult<String> {
    let value = value.filter(|value| !value.trim().is_empty());
    value.ok_or_else(|| unusable(format!("{field} is missing")))
}

fn rsa_key(pem: &str) -> CloudResult<RsaKeyPair> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| unusable("private_key is not an RSA key of 2048 to 4096 bits in PEM form"))
}

fn token_file(from: SubjectSource, origin: Origin, context: &DriverContext) -> CloudResult<Proof> {
    let rule =
        "credential_source must name a file; drover runs no program and calls no URL for a token";
    let file = from.file.ok_or_else(|| unusable(rule))?;
    let added = context.environment.get(TOKEN_FILES_VARIABLE);
    let added = added.into_iter().flat_map(|list| list.split(':'));
    let mut allowed = added.filter(|path| !path.is_empty()).chain(TOKEN_FILES);
    if origin == Origin::Operator || allowed.any(|path| Path::new(path) == file) {
        let field = from.format.and_then(|it| it.subject_token_field_name);
        return Ok(Proof::TokenFile(file, field));
    }
    Err(unusable(format!(
        "credential_source.file must be {}, or be listed in drover's {TOKEN_FILES_VARIABLE}",
        TOKEN_FILES.join(" or ")
    )))
}

/// One of Google's token services.
struct Service {
    /// What names it in a file.
    field: &'static str,
    /// Its host less the universe's domain, and its path where the file names no URL.
    name: &'static str,
    path: &'static str,
    serves: fn(name: &str, path: &str) -> bool,
}

const OAUTH: Service = Service {
    field: "token_uri",
    name: "oauth2",
    path: "/token",
    serves: |name, path| {
        matches!(
            (name, path),
            ("oauth2", "/token") | ("www", "/oauth2/v4/token")
        )
    },
};
/// In old key files.
const OLD_OAUTH_URL: &str = "https://accounts.google.com/o/oauth2/token";

const STS: Service = Service {
    field: "token_url",
    name: "sts",
    path: "/v1/token",
    // Not any host under the domain: a storage bucket has one too.
    serves: |name, path| {
        let labels = Vec::from_iter(name.split('.'));
        path == "/v1/token" && matches!(*labels, ["sts"] | ["sts", _, "rep"])
    },
};

const IAM: Service = Service {
    field: "service_account_impersonation_url",
    name: "iamcredentials",
    path: "",
    serves: |name, path| {
        name == "iamcredentials"
            && path.starts_with("/v1/projects/-/serviceAccounts/")
            && path.ends_with(":generateAccessToken")
    },
};

impl Service {
    /// Where to send what the file wants sent to `named`: Google's own service or its configured
    /// replacement, and nowhere else.
    fn url(
        &self,
        named: Option<String>,
        universe: &Universe,
        context: &DriverContext,
    ) -> CloudResult<Url> {
        let rule = "must be Google's own URL for it in the file's universe, or the token_endpoint";
        let refused = || unusable(format!("{} {rule}", self.field));
        let usual = universe.url(self.name, self.path);
        let named = named.filter(|url| !url.is_empty());
        let url = Url::parse(&named.unwrap_or(usual)).map_err(|_| refused())?;
        let (host, path) = (url.host_str().unwrap_or_default(), url.path());
        let endpoint = context.settings.token_service();
        if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.origin() == url.origin()) {
            // The endpoint may serve Compute Engine too, so only this service's own paths will do.
            let path = path.strip_prefix(endpoint.path().trim_end_matches('/'));
            let is_own = path.is_some_and(|path| (self.serves)(self.name, path));
            let allowed = is_own && url.query().is_none();
            return if allowed { Ok(url) } else { Err(refused()) };
        }
        let is_own = (universe.service_of(host)).is_some_and(|name| (self.serves)(name, path))
            || (self.name == OAUTH.name && url.as_str() == OLD_OAUTH_URL);
        if url.as_str() != format!("https://{host}{path}") || !is_own {
            return Err(refused());
        }
        address(url.as_str(), endpoint)
    }
}
