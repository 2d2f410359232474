//! Reads credentials from a Secret or the environment. Makes no call, and quotes no value.

use serde_json::{Value, json};

use crate::cloud::DriverContext;
use crate::cloud::errors::refused;
use crate::cloud::fields::{Fields, Key, default_profile};
use crate::cloud::form::Parameters;
use crate::cloud::metadata::is_role_name;
use crate::model::{CloudResult, Secret};

const TOKEN_FILE_VARIABLE: &str = "ALIBABA_CLOUD_OIDC_TOKEN_FILE";
/// Where ACK and OpenShift mount a pod's token. A Secret may name no other file but the variable's.
const TOKEN_FILES: [&str; 2] = [
    "/var/run/secrets/ack.alibabacloud.com/rrsa-tokens/token",
    "/var/run/secrets/openshift/serviceaccount/token",
];

pub enum Source {
    Fixed(Key),
    AssumedRole(Key, Role),
    /// RRSA: the pod's service account token, in this file, is traded for a role.
    Oidc(String, Role),
    /// The RAM role of the instance that drover runs on. With no name, whichever it has.
    InstanceRole(Option<String>),
}

pub struct Role {
    arn: String,
    /// Of the call that assumes it.
    pub parameters: Parameters,
}

impl Source {
    pub fn read(secret: Option<&Secret>, context: &DriverContext) -> CloudResult<Self> {
        let variables = Fields::of_environment(context);
        let token_file = variables.get(TOKEN_FILE_VARIABLE);
        let Some(secret) = secret else {
            let whose = "no credentials Secret is named, and drover's environment";
            return from_environment(&variables, token_file).map_err(|it| it.prefixed(whose));
        };
        let source = from_secret(&Fields::of_secret(secret), token_file);
        source.map_err(|error| error.prefixed(&format!("secret {}", secret.key)))
    }

    /// Stands in for the account's ID where the cloud will not tell it.
    pub fn principal(&self) -> &str {
        match self {
            Self::Fixed(key) => &key.id,
            Self::AssumedRole(_, role) | Self::Oidc(_, role) => &role.arn,
            Self::InstanceRole(name) => name.as_deref().unwrap_or("instance-role"),
        }
    }
}

/// What one kind of store calls each setting.
struct Names {
    key_id: &'static str,
    key_secret: &'static str,
    token: &'static str,
    role_arn: &'static str,
    session_name: &'static str,
    seconds: Option<&'static str>,
    role_name: &'static str,
}

const IN_FILE: Names = Names {
    key_id: "access_key_id",
    key_secret: "access_key_secret",
    token: "security_token or sts_token",
    role_arn: "role_arn",
    session_name: "role_session_name",
    seconds: Some("role_session_expiration"),
    role_name: "role_name",
};

const IN_SECRET: Names = Names {
    key_id: "alicloudAccessKeyID or accessKeyID or alicloud_access_key_id",
    key_secret: "alicloudAccessKeySecret or accessKeySecret or alicloud_access_key_secret",
    token: "accessKeyStsToken or alicloud_access_key_sts_token",
    role_arn: "roleArn",
    session_name: "roleSessionName",
    seconds: Some("roleSessionExpiration"),
    role_name: "roleName",
};

const IN_ENVIRONMENT: Names = Names {
    key_id: "ALIBABA_CLOUD_ACCESS_KEY_ID or ALICLOUD_ACCESS_KEY_ID",
    key_secret: "ALIBABA_CLOUD_ACCESS_KEY_SECRET or ALICLOUD_ACCESS_KEY_SECRET",
    token: "ALIBABA_CLOUD_SECURITY_TOKEN or ALICLOUD_ACCESS_KEY_STS_TOKEN",
    role_arn: "ALIBABA_CLOUD_ROLE_ARN",
    session_name: "ALIBABA_CLOUD_ROLE_SESSION_NAME",
    seconds: None,
    role_name: "ALIBABA_CLOUD_ECS_METADATA",
};

fn from_environment(fields: &Fields, token_file: Option<&str>) -> CloudResult<Source> {
    let names = IN_ENVIRONMENT;
    match (fields.get(names.key_id), token_file) {
        (None, Some(file)) => names.oidc(fields, file, "ALIBABA_CLOUD_OIDC_PROVIDER_ARN"),
        (None, None) if fields.get(names.role_name).is_some() => names.instance_role(fields),
        _ => names.key(fields).map(Source::Fixed),
    }
}

fn from_secret(fields: &Fields, token_file: Option<&str>) -> CloudResult<Source> {
    let (names, has) = (IN_SECRET, |name| fields.get(name).is_some());
    let absent = format!("has no key \"credentials\", nor {}", names.key_id);
    match fields.get("credentials") {
        Some(file) => from_file(file, token_file)
            .map_err(|error| error.prefixed("has a \"credentials\" file that")),
        None if has(names.key_id) && has(names.role_arn) => names.assumed_role(fields),
        None if has(names.key_id) || has(names.key_secret) => names.key(fields).map(Source::Fixed),
        None if has(names.role_name) => names.instance_role(fields),
        None => Err(refused(absent)),
    }
}

fn from_file(text: &str, own_token_file: Option<&str>) -> CloudResult<Source> {
    let profile = default_profile(text)?;
    let fields = &Fields::new(profile.iter());
    let problem = match fields.require("type")?.to_ascii_lowercase().as_str() {
        "access_key" | "sts" => return IN_FILE.key(fields).map(Source::Fixed),
        "ram_role_arn" => return IN_FILE.assumed_role(fields),
        "ecs_ram_role" => return IN_FILE.instance_role(fields),
        "oidc_role_arn" => {
            let named = fields.get("oidc_token_file_path").or(own_token_file);
            let allowed = |file: &&str| TOKEN_FILES.contains(file) || Some(*file) == own_token_file;
            if let Some(file) = named.filter(allowed) {
                return IN_FILE.oidc(fields, file, "oidc_provider_arn");
            }
            let usual = TOKEN_FILES.join(", ");
            &format!("must set oidc_token_file_path to {usual} or drover's {TOKEN_FILE_VARIABLE}")
        }
        "rsa_key_pair" => {
            "has type rsa_key_pair, which drover does not support; use an access key or a role"
        }
        _ => "must have type access_key, sts, ram_role_arn, ecs_ram_role or oidc_role_arn",
    };
    Err(refused(problem))
}

impl Names {
    fn key(&self, fields: &Fields) -> CloudResult<Key> {
        fields.key([self.key_id, self.key_secret, self.token])
    }

    fn assumed_role(&self, fields: &Fields) -> CloudResult<Source> {
        let key = self.key(fields)?;
        let more = json!({"ExternalId": fields.word("external_id or externalId")?});
        Ok(Source::AssumedRole(key, self.role(fields, more)?))
    }

    fn oidc(&self, fields: &Fields, token_file: &str, provider: &str) -> CloudResult<Source> {
        let more = json!({"OIDCProviderArn": fields.require(provider)?});
        Ok(Source::Oidc(token_file.into(), self.role(fields, more)?))
    }

    fn role(&self, fields: &Fields, more: Value) -> CloudResult<Role> {
        let given = self
            .seconds
            .and_then(|name| Some((name, fields.get(name)?)));
        let seconds = match given.map(|(name, text)| (name, text.parse::<u32>())) {
            None | Some((_, Ok(0))) => 3600,
            Some((_, Ok(seconds @ 900..))) => seconds,
            Some((name, _)) => Err(refused(format!("must give {name} in seconds, 900 or more")))?,
        };
        let arn = fields.require(self.role_arn)?;
        let parameters = Parameters::from(more).with(json!({
            "RoleArn": arn,
            "RoleSessionName": fields.word(self.session_name)?.unwrap_or("drover".into()),
            "DurationSeconds": seconds,
            "Policy": fields.get("policy"),
        }));
        Ok(Role { arn, parameters })
    }

    fn instance_role(&self, fields: &Fields) -> CloudResult<Source> {
        let (name, rule) = (self.role_name, "must have only letters, digits and \"._-\"");
        match fields.get(name) {
            Some(role) if !is_role_name(role) => Err(refused(format!("{rule} in {name}"))),
            role => Ok(Source::InstanceRole(role.map(Into::into))),
        }
    }
}
