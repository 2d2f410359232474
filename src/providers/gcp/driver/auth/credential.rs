//! Reads a Google credential file. Such a file can name any URL, file or program, and whoever
//! writes a Secret must not get to use drover's access to them. Problems never quote the file.

use std::path::{Path, PathBuf};

use ring::signature::RsaKeyPair;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use url::Url;

use crate::cloud::DriverContext;
use crate::model::Text;
use crate::providers::gcp::driver::client::address;

pub const OAUTH_URL: &str = "https://oauth2.googleapis.com/token";
const STS_URL: &str = "https://sts.googleapis.com/v1/token";
const MAX_FILE: usize = 64 * 1024;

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
    pub proof: Proof,
    /// The accounts to act as, one after the other.
    pub impersonate: Vec<Impersonation>,
}

pub enum Proof {
    Key {
        url: Url,
        email: String,
        key_id: String,
        key: Box<RsaKeyPair>,
    },
    Federation {
        url: Url,
        audience: String,
        token_type: String,
        file: PathBuf,
        /// The field that holds the token, if the file is JSON.
        field: Option<String>,
    },
    User {
        url: Url,
        client_id: String,
        client_secret: String,
        refresh_token: String,
    },
}

pub struct Impersonation {
    pub url: Url,
    pub delegates: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    r#type: Option<String>,
    project_id: Option<Text>,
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
#[serde(default)]
struct SubjectSource {
    file: Option<PathBuf>,
    format: Option<SubjectFormat>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SubjectFormat {
    subject_token_field_name: Option<String>,
}

impl Credential {
    pub fn parse(bytes: &[u8], origin: Origin, context: &DriverContext) -> Result<Self, String> {
        if bytes.len() > MAX_FILE {
            return Err(format!("a credential file has at most {MAX_FILE} bytes"));
        }
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let file = serde_json::from_slice(bytes).map_err(|error| {
            let (line, column) = (error.line(), error.column());
            format!("not a Google credential file in UTF-8 JSON (line {line}, column {column})")
        })?;
        Self::read(file, origin, context)
    }

    fn read(file: File, origin: Origin, context: &DriverContext) -> Result<Self, String> {
        let oauth = || service_url("token_uri", &file.token_uri, OAUTH_URL, is_oauth, context);
        let of = |proof| Self {
            project: Text::default(),
            proof,
            impersonate: Vec::new(),
        };
        let mut credential = match file.r#type.as_deref().unwrap_or_default() {
            "service_account" => of(Proof::Key {
                url: oauth()?,
                email: required("client_email", file.client_email)?,
                key_id: file.private_key_id.unwrap_or_default(),
                key: rsa_key(&required("private_key", file.private_key)?)?.into(),
            }),
            "authorized_user" => of(Proof::User {
                url: oauth()?,
                client_id: required("client_id", file.client_id)?,
                client_secret: required("client_secret", file.client_secret)?,
                refresh_token: required("refresh_token", file.refresh_token)?,
            }),
            "external_account" => {
                let source = file.credential_source.unwrap_or_default();
                of(Proof::Federation {
                    url: service_url("token_url", &file.token_url, STS_URL, is_sts, context)?,
                    audience: required("audience", file.audience)?,
                    token_type: required("subject_token_type", file.subject_token_type)?,
                    file: token_file(source.file, origin, context)?,
                    field: source.format.and_then(|f| f.subject_token_field_name),
                })
            }
            "impersonated_service_account" => {
                let url = file.service_account_impersonation_url.clone();
                required("service_account_impersonation_url", url)?;
                let source = file.source_credentials;
                Self::read(
                    *source.ok_or("source_credentials is missing")?,
                    origin,
                    context,
                )?
            }
            _ => {
                return Err("type must be service_account, external_account, \
                    impersonated_service_account or authorized_user"
                    .into());
            }
        };
        let target = file.service_account_impersonation_url;
        if target.as_ref().is_some_and(|url| !url.is_empty()) {
            let field = "service_account_impersonation_url";
            let url = service_url(field, &target, "", is_iam, context)?;
            let delegates = file.delegates.unwrap_or_default();
            credential
                .impersonate
                .push(Impersonation { url, delegates });
        }
        // A service account often lives in another project than the VMs, so its address is no guide.
        credential.project = file.project_id.unwrap_or_default();
        Ok(credential)
    }
}

fn required(field: &str, value: Option<String>) -> Result<String, String> {
    let value = value.filter(|value| !value.trim().is_empty());
    value.ok_or_else(|| format!("{field} is missing"))
}

fn rsa_key(pem: &str) -> Result<RsaKeyPair, String> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()) {
        Ok(PrivateKeyDer::Pkcs8(der)) => RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok(),
        Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
        _ => None,
    };
    key.ok_or_else(|| "private_key is not an RSA key of 2048 to 4096 bits in PEM form".into())
}

fn token_file(
    file: Option<PathBuf>,
    origin: Origin,
    context: &DriverContext,
) -> Result<PathBuf, String> {
    let file = file.ok_or(
        "credential_source must name a file; drover runs no program and calls no URL for a token",
    )?;
    let added = context.environment.get(TOKEN_FILES_VARIABLE);
    let added = added.into_iter().flat_map(|list| list.split(':'));
    let mut allowed = added.filter(|path| !path.is_empty()).chain(TOKEN_FILES);
    if origin == Origin::Operator || allowed.any(|path| Path::new(path) == file) {
        return Ok(file);
    }
    Err(format!(
        "credential_source.file must be {}, or be listed in drover's {TOKEN_FILES_VARIABLE}",
        TOKEN_FILES.join(" or ")
    ))
}

/// Where to send what the file wants sent to `named`: Google's own service or its configured
/// replacement, and nowhere else.
fn service_url(
    field: &str,
    named: &Option<String>,
    usual: &str,
    is_google: fn(&str, &str) -> bool,
    context: &DriverContext,
) -> Result<Url, String> {
    let settings = &context.settings;
    let endpoint = settings.token_endpoint.as_ref();
    let endpoint = endpoint.or(settings.endpoint.as_ref());
    let named = named.as_deref().filter(|url| !url.is_empty());
    let refused = || format!("{field} must be Google's own URL for it, or the token_endpoint");
    let url = Url::parse(named.unwrap_or(usual)).map_err(|_| refused())?;
    if let Some(endpoint) = endpoint.filter(|endpoint| endpoint.origin() == url.origin()) {
        // The endpoint may serve Compute Engine too, so only this service's own paths will do.
        let path = url
            .path()
            .strip_prefix(endpoint.path().trim_end_matches('/'));
        let is_service = |path| TOKEN_HOSTS.iter().any(|host| is_google(host, path));
        let allowed = url.query().is_none() && path.is_some_and(is_service);
        return if allowed { Ok(url) } else { Err(refused()) };
    }
    let (host, path) = (url.host_str().unwrap_or_default(), url.path());
    if url.as_str() != format!("https://{host}{path}") || !is_google(host, path) {
        return Err(refused());
    }
    address(url.as_str(), endpoint).map_err(|_| refused())
}

const TOKEN_HOSTS: [&str; 3] = [
    "oauth2.googleapis.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
];

fn is_oauth(host: &str, path: &str) -> bool {
    matches!(
        (host, path),
        ("oauth2.googleapis.com", "/token")
            | ("accounts.google.com", "/o/oauth2/token")
            | ("www.googleapis.com", "/oauth2/v4/token")
    )
}

fn is_sts(host: &str, path: &str) -> bool {
    // Not any host under googleapis.com: a storage bucket has one too.
    let regional = host.strip_prefix("sts.");
    let regional = regional.and_then(|rest| rest.strip_suffix(".rep.googleapis.com"));
    path == "/v1/token"
        && (host == "sts.googleapis.com" || regional.is_some_and(|region| !region.contains('.')))
}

fn is_iam(host: &str, path: &str) -> bool {
    host == "iamcredentials.googleapis.com"
        && path.starts_with("/v1/projects/-/serviceAccounts/")
        && path.ends_with(":generateAccessToken")
}
