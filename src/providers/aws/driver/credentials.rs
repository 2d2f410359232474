//! Reads credentials from a Secret or the environment. Makes no call, and quotes no value.

use url::Url;

use crate::cloud::DriverContext;
use crate::cloud::errors::refused;
use crate::cloud::fields::{Fields, Key, default_profile};
use crate::cloud::http::is_loopback;
use crate::model::{CloudResult, Secret};

const TOKEN_FILE_VARIABLE: &str = "AWS_WEB_IDENTITY_TOKEN_FILE";
/// Where OpenShift, Gardener and EKS mount a pod's token. A Secret may name no other file but the
/// variable's, as the file is sent to STS.
const TOKEN_FILES: [&str; 3] = [
    "/var/run/secrets/openshift/serviceaccount/token",
    "/var/run/secrets/gardener.cloud/workload-identity/token",
    "/var/run/secrets/eks.amazonaws.com/serviceaccount/token",
];
/// The agents of EKS Pod Identity and of container tasks, which speak plain HTTP.
const AGENTS: [&str; 3] = ["169.254.170.23", "[fd00:ec2::23]", "169.254.170.2"];

const IN_FILE: [&str; 3] = [
    "aws_access_key_id",
    "aws_secret_access_key",
    "aws_session_token",
];
const IN_SECRET: [&str; 3] = [
    "aws_access_key_id or providerAccessKeyId or accessKeyID",
    "aws_secret_access_key or providerSecretAccessKey or secretAccessKey",
    "aws_session_token",
];
const IN_ENVIRONMENT: [&str; 3] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
];
const ROLE_IN_FILE: [&str; 3] = ["role_arn", "web_identity_token_file", "role_session_name"];
/// Common in such files, and of no effect on whose credentials they are.
const IGNORED_IN_FILE: [&str; 3] = ["region", "output", "sts_regional_endpoints"];
/// Safe to name in an error, as another key could be a secret that has lost its own.
const UNSUPPORTED_IN_FILE: [&str; 4] = [
    "credential_process",
    "credential_source",
    "source_profile",
    "endpoint_url",
];

pub enum Source {
    Fixed(Key),
    /// The token in this file is traded for a role.
    WebIdentity {
        file: String,
        role: String,
        session: String,
    },
    /// An agent gives a key for the token in this file.
    Pod {
        agent: Url,
        file: Option<String>,
    },
    /// The role of the instance that drover runs on.
    Instance,
}

impl Source {
    pub fn read(secret: Option<&Secret>, context: &DriverContext) -> CloudResult<Self> {
        let variables = Fields::of_environment(context);
        let Some(secret) = secret else {
            let whose = "no credentials Secret is named, and drover's environment";
            return from_environment(&variables).map_err(|it| it.prefixed(whose));
        };
        let source = from_secret(
            &Fields::of_secret(secret),
            variables.get(TOKEN_FILE_VARIABLE),
        );
        source.map_err(|error| error.prefixed(&format!("secret {}", secret.key)))
    }
}

/// In the order of AWS's SDKs.
fn from_environment(fields: &Fields) -> CloudResult<Source> {
    let agent = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
    if fields
        .get("AWS_ACCESS_KEY_ID or AWS_SECRET_ACCESS_KEY")
        .is_some()
    {
        fields.key(IN_ENVIRONMENT).map(Source::Fixed)
    } else if let Some(file) = fields.get(TOKEN_FILE_VARIABLE) {
        web_identity(
            fields,
            ["AWS_ROLE_ARN", TOKEN_FILE_VARIABLE, "AWS_ROLE_SESSION_NAME"],
            Some(file),
        )
    } else if let Some(url) = fields.get(agent) {
        let is_agent = |url: &Url| url.host_str().is_some_and(|host| AGENTS.contains(&host));
        let is_safe = |url: &Url| url.scheme() == "https" || is_loopback(url) || is_agent(url);
        let problem = || {
            refused(format!(
                "must have in {agent} an https:// URL, or that of AWS's agent"
            ))
        };
        Ok(Source::Pod {
            agent: url.parse().ok().filter(is_safe).ok_or_else(problem)?,
            file: fields
                .get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")
                .map(Into::into),
        })
    } else if fields
        .get("AWS_EC2_METADATA_DISABLED")
        .is_some_and(|it| it.eq_ignore_ascii_case("true"))
    {
        Err(refused(
            "has no AWS_ACCESS_KEY_ID, and AWS_EC2_METADATA_DISABLED is set",
        ))
    } else {
        Ok(Source::Instance)
    }
}

fn from_secret(fields: &Fields, own_file: Option<&str>) -> CloudResult<Source> {
    let ([id, secret, _], token_file) = (IN_SECRET, "workloadIdentityTokenFile");
    match fields.get("credentials") {
        Some(file) => {
            from_file(file, own_file).map_err(|it| it.prefixed("has a \"credentials\" file that"))
        }
        None if fields.get(token_file).is_some() => {
            web_identity(fields, ["roleARN", token_file, "roleSessionName"], own_file)
        }
        None if fields.get(id).or(fields.get(secret)).is_some() => {
            fields.key(IN_SECRET).map(Source::Fixed)
        }
        None => Err(refused("has no key \"credentials\", nor aws_access_key_id")),
    }
}

/// Such a file can name a program to run, or another profile. So any key that is not known is refused.
fn from_file(text: &str, own_file: Option<&str>) -> CloudResult<Source> {
    let profile = default_profile(text)?;
    let known = [IN_FILE, ROLE_IN_FILE].concat();
    let among = |names: &[&'static str], key: &str| {
        names
            .iter()
            .copied()
            .find(|it| it.eq_ignore_ascii_case(key))
    };
    let is_unknown = |key: &&str| {
        among(&known, key)
            .or(among(&IGNORED_IN_FILE, key))
            .is_none()
    };
    if let Some(key) = profile.iter().map(|(key, _)| key).find(is_unknown) {
        let key = among(&UNSUPPORTED_IN_FILE, key).unwrap_or("a key");
        return Err(refused(format!(
            "has {key} that drover does not take; use only {}",
            known.join(", ")
        )));
    }
    let fields = &Fields::new(profile.iter());
    match fields.get("role_arn or web_identity_token_file") {
        Some(_) => web_identity(fields, ROLE_IN_FILE, own_file),
        None => fields.key(IN_FILE).map(Source::Fixed),
    }
}

fn web_identity(
    fields: &Fields,
    [role, file, session]: [&str; 3],
    own_file: Option<&str>,
) -> CloudResult<Source> {
    let is_allowed = |it: &&str| TOKEN_FILES.contains(it) || Some(*it) == own_file;
    let usual = TOKEN_FILES.join(", ");
    let problem = || {
        refused(format!(
            "must set {file} to {usual} or drover's {TOKEN_FILE_VARIABLE}"
        ))
    };
    Ok(Source::WebIdentity {
        file: fields
            .get(file)
            .filter(is_allowed)
            .ok_or_else(problem)?
            .into(),
        role: fields.require(role)?,
        session: fields.word(session)?.unwrap_or("drover".into()),
    })
}
