//! Reads credentials from a Secret or the environment. Makes no call, and quotes no value.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ini::Ini;

use super::errors::refused;
use crate::model::{CloudError, Secret, Text};

const MAX_FILE: usize = 64 * 1024;
const TOKEN_FILE_VARIABLE: &str = "ALIBABA_CLOUD_OIDC_TOKEN_FILE";
/// Where ACK and OpenShift mount a pod's token. A Secret may name no other file but the variable's.
const TOKEN_FILES: [&str; 2] = [
    "/var/run/secrets/ack.alibabacloud.com/rrsa-tokens/token",
    "/var/run/secrets/openshift/serviceaccount/token",
];

/// What signs a request. Not `Debug`.
#[derive(Clone, PartialEq)]
pub struct Key {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Key {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.token.iter().chain([&self.secret]).map(String::as_str)
    }
}

#[derive(PartialEq)]
pub enum Source {
    Fixed(Key),
    AssumedRole(Key, Role),
    /// RRSA: the pod's service account token is traded for a role.
    Oidc {
        role: Role,
        provider_arn: String,
        token_file: PathBuf,
    },
    /// The RAM role of the instance that drover runs on. With no name, whichever it has.
    InstanceRole(Option<String>),
}

#[derive(PartialEq)]
pub struct Role {
    pub arn: String,
    pub session_name: String,
    pub seconds: u32,
    pub external_id: Option<String>,
    pub policy: Option<String>,
}

/// What one kind of store calls each setting. The first name present wins.
struct Names {
    key_id: &'static [&'static str],
    key_secret: &'static [&'static str],
    token: &'static [&'static str],
    role_arn: &'static [&'static str],
    session_name: &'static [&'static str],
    seconds: &'static [&'static str],
    role_name: &'static [&'static str],
}

const IN_FILE: Names = Names {
    key_id: &["access_key_id"],
    key_secret: &["access_key_secret"],
    token: &["security_token", "sts_token"],
    role_arn: &["role_arn"],
    session_name: &["role_session_name"],
    seconds: &["role_session_expiration"],
    role_name: &["role_name"],
};

const IN_SECRET: Names = Names {
    key_id: &[
        "alicloudAccessKeyID",
        "accessKeyID",
        "alicloud_access_key_id",
    ],
    key_secret: &[
        "alicloudAccessKeySecret",
        "accessKeySecret",
        "alicloud_access_key_secret",
    ],
    token: &["accessKeyStsToken", "alicloud_access_key_sts_token"],
    role_arn: &["roleArn"],
    session_name: &["roleSessionName"],
    seconds: &["roleSessionExpiration"],
    role_name: &["roleName"],
};

const IN_ENVIRONMENT: Names = Names {
    key_id: &["ALIBABA_CLOUD_ACCESS_KEY_ID", "ALICLOUD_ACCESS_KEY_ID"],
    key_secret: &[
        "ALIBABA_CLOUD_ACCESS_KEY_SECRET",
        "ALICLOUD_ACCESS_KEY_SECRET",
    ],
    token: &[
        "ALIBABA_CLOUD_SECURITY_TOKEN",
        "ALICLOUD_ACCESS_KEY_STS_TOKEN",
    ],
    role_arn: &["ALIBABA_CLOUD_ROLE_ARN"],
    session_name: &["ALIBABA_CLOUD_ROLE_SESSION_NAME"],
    seconds: &[],
    role_name: &["ALIBABA_CLOUD_ECS_METADATA"],
};

pub fn read(
    secret: Option<&Secret>,
    environment: &BTreeMap<Text, String>,
) -> Result<Source, CloudError> {
    let variables = environment
        .iter()
        .map(|(name, value)| (name.as_str(), value.as_str()));
    let variables = Fields::new(&IN_ENVIRONMENT, variables);
    match secret {
        Some(secret) => from_secret(secret, variables.get(&[TOKEN_FILE_VARIABLE]))
            .map_err(|problem| refused(format!("secret {} {problem}", secret.key))),
        None => from_environment(&variables).map_err(|problem| {
            refused(format!(
                "no credentials Secret is named, and drover's environment {problem}"
            ))
        }),
    }
}

fn from_environment(variables: &Fields) -> Result<Source, String> {
    let token_file = variables.get(&[TOKEN_FILE_VARIABLE]);
    match (variables.get(IN_ENVIRONMENT.key_id), token_file) {
        (None, Some(token_file)) => Ok(Source::Oidc {
            role: variables.role()?,
            provider_arn: variables.require(&["ALIBABA_CLOUD_OIDC_PROVIDER_ARN"])?,
            token_file: token_file.into(),
        }),
        (None, None) if variables.get(IN_ENVIRONMENT.role_name).is_some() => {
            variables.instance_role()
        }
        _ => variables.key().map(Source::Fixed),
    }
}

fn from_secret(secret: &Secret, own_token_file: Option<&str>) -> Result<Source, String> {
    let texts = secret.data.iter().map(|(name, bytes)| {
        let text = str::from_utf8(bytes.expose())
            .ok()
            .filter(|text| !text.contains('\0'));
        (name.as_str(), text.unwrap_or(NOT_TEXT))
    });
    let fields = Fields::new(&IN_SECRET, texts);
    let has = |names| fields.get(names).is_some();
    match fields.get(&["credentials"]) {
        Some(NOT_TEXT) => {
            Err("has a \"credentials\" file that is not UTF-8; save it as UTF-8".into())
        }
        Some(file) => from_file(file, own_token_file)
            .map_err(|problem| format!("has a \"credentials\" file that {problem}")),
        None if has(IN_SECRET.key_id) && has(IN_SECRET.role_arn) => {
            Ok(Source::AssumedRole(fields.key()?, fields.role()?))
        }
        None if has(IN_SECRET.key_id) || has(IN_SECRET.key_secret) => {
            fields.key().map(Source::Fixed)
        }
        None if has(IN_SECRET.role_name) => fields.instance_role(),
        None => Err(format!(
            "has no key \"credentials\", nor {}",
            IN_SECRET.key_id.join(" or ")
        )),
    }
}

/// Stands for a value that is not UTF-8, and passes no check.
const NOT_TEXT: &str = "\u{fffd}";

fn from_file(text: &str, own_token_file: Option<&str>) -> Result<Source, String> {
    if text.len() > MAX_FILE {
        return Err(format!(
            "has more than {MAX_FILE} bytes; is it the right file?"
        ));
    }
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let lines: Vec<&str> = lines.map(without_comment).collect();
    let ini = Ini::load_from_str_noescape(&lines.join("\n"))
        .map_err(|error| format!("is not valid INI at line {}", error.line))?;
    let is_default = |name: &str| name.trim().eq_ignore_ascii_case("default");
    let (_, section) = ini
        .iter()
        .find(|(name, _)| name.is_some_and(is_default))
        .ok_or("has no [default] section")?;
    let fields = Fields::new(&IN_FILE, section.iter());
    match fields.require(&["type"])?.to_ascii_lowercase().as_str() {
        "access_key" | "sts" => fields.key().map(Source::Fixed),
        "ram_role_arn" => Ok(Source::AssumedRole(fields.key()?, fields.role()?)),
        "ecs_ram_role" => fields.instance_role(),
        "oidc_role_arn" => {
            let named = fields.get(&["oidc_token_file_path"]).or(own_token_file);
            let allowed = |file: &&str| TOKEN_FILES.contains(file) || Some(*file) == own_token_file;
            let token_file = named.filter(allowed).ok_or_else(|| {
                let usual = TOKEN_FILES.join(", ");
                format!(
                    "must set oidc_token_file_path to {usual} or drover's {TOKEN_FILE_VARIABLE}"
                )
            })?;
            Ok(Source::Oidc {
                role: fields.role()?,
                provider_arn: fields.require(&["oidc_provider_arn"])?,
                token_file: token_file.into(),
            })
        }
        "rsa_key_pair" => Err(
            "has type rsa_key_pair, which drover does not support; use an access key or a role"
                .into(),
        ),
        _ => Err(
            "must have type access_key, sts, ram_role_arn, ecs_ram_role or oidc_role_arn".into(),
        ),
    }
}

/// Alibaba's sample files end their lines with comments.
fn without_comment(line: &str) -> &str {
    let end = [" #", " ;", "\t#", "\t;"]
        .into_iter()
        .filter_map(|mark| line.find(mark))
        .min();
    end.and_then(|end| line.get(..end)).unwrap_or(line).trim()
}

/// Settings by name in any letter case, trimmed, and without the empty ones.
struct Fields<'a> {
    names: &'static Names,
    values: Vec<(&'a str, &'a str)>,
}

impl<'a> Fields<'a> {
    fn new(names: &'static Names, values: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let values =
            values.map(|(name, value)| (name, value.trim_start_matches('\u{feff}').trim()));
        let values = values.filter(|(_, value)| !value.is_empty()).collect();
        Self { names, values }
    }

    fn get(&self, names: &[&str]) -> Option<&'a str> {
        let named = |name: &&str| {
            self.values
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
        };
        names.iter().find_map(named).map(|(_, value)| *value)
    }

    fn word(&self, names: &[&str]) -> Result<Option<String>, String> {
        match self.get(names) {
            Some(value) if !value.bytes().all(|byte| byte.is_ascii_graphic()) => Err(format!(
                "has a space or a character outside ASCII in {}",
                names.join(" or ")
            )),
            value => Ok(value.map(Into::into)),
        }
    }

    fn require(&self, names: &[&str]) -> Result<String, String> {
        self.word(names)?
            .ok_or_else(|| format!("has no {}", names.join(" or ")))
    }

    fn key(&self) -> Result<Key, String> {
        Ok(Key {
            id: self.require(self.names.key_id)?,
            secret: self.require(self.names.key_secret)?,
            token: self.word(self.names.token)?,
        })
    }

    fn role(&self) -> Result<Role, String> {
        let seconds = match self.get(self.names.seconds).map(str::parse) {
            None | Some(Ok(0)) => 3600,
            Some(Ok(seconds @ 900..)) => seconds,
            Some(_) => {
                return Err(format!(
                    "must give {} in seconds, 900 or more",
                    self.names.seconds.join(" or ")
                ));
            }
        };
        Ok(Role {
            arn: self.require(self.names.role_arn)?,
            session_name: self
                .word(self.names.session_name)?
                .unwrap_or("drover".into()),
            seconds,
            external_id: self.word(&["external_id", "externalId"])?,
            policy: self.get(&["policy"]).map(Into::into),
        })
    }

    fn instance_role(&self) -> Result<Source, String> {
        match self.get(self.names.role_name) {
            Some(name) if !is_role_name(name) => Err(format!(
                "must have only letters, digits and \"._-\" in {}",
                self.names.role_name.join(" or ")
            )),
            name => Ok(Source::InstanceRole(name.map(Into::into))),
        }
    }
}

/// Whether it is safe as the last step of a URL's path.
pub fn is_role_name(name: &str) -> bool {
    name.contains(|c: char| c.is_ascii_alphanumeric())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}
