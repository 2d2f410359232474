//! Access keys, who a request is from, and the token service (STS).

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::parameters::{Parameters, invalid};
use super::signature::Claim;
use super::{OIDC_TOKEN, Options};
use crate::sim::simulator::Refusal;
use crate::system;

const ALLOWED_SKEW: SignedDuration = SignedDuration::from_mins(15);
/// At least this many recent nonces are remembered.
const NONCES: usize = 100_000;
pub const TIME_FORMAT: &str = "%Y-%m-%dT%H:%M:%SZ";

#[derive(Clone, Debug)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub account: String,
    /// Without permission, `DescribeInstances` gives an empty list and other actions are refused.
    /// The token service answers either way.
    pub permitted: bool,
    /// Set for a temporary key.
    pub security_token: Option<String>,
    pub expires: Option<Timestamp>,
}

impl AccessKey {
    pub fn new(id: &str, secret: &str, account: &str) -> Self {
        Self {
            id: id.into(),
            secret: secret.into(),
            account: account.into(),
            permitted: true,
            security_token: None,
            expires: None,
        }
    }

    /// As an INI `credentials` file.
    pub fn credentials(&self) -> String {
        let Self { id, secret, .. } = self;
        format!(
            "[default]\ntype = access_key\naccess_key_id = {id}\naccess_key_secret = {secret}\n"
        )
    }
}

#[derive(Default)]
pub struct Keys {
    by_id: BTreeMap<String, AccessKey>,
    nonces: BTreeSet<String>,
    older_nonces: BTreeSet<String>,
}

impl Keys {
    pub fn add(&mut self, key: AccessKey) {
        self.by_id.insert(key.id.clone(), key);
    }

    pub fn revoke(&mut self, id: &str) {
        self.by_id.remove(id);
    }

    pub fn authenticate(&mut self, claim: &Claim, options: &Options) -> Result<AccessKey, Refusal> {
        let now = now(options);
        let refuse = |code, message| Err(Refusal::new(400, code, message));
        let time = claim.time.parse::<Timestamp>().ok();
        let Some(time) = time.filter(|time| time.strftime(TIME_FORMAT).to_string() == claim.time)
        else {
            return refuse(
                "InvalidTimeStamp.Format",
                "The time must look like 2026-01-02T03:04:05Z.",
            );
        };
        if time.duration_since(now).abs() > ALLOWED_SKEW {
            return refuse(
                "InvalidTimeStamp.Expired",
                "The time is over 15 minutes out.",
            );
        }
        let Some(key) = self.by_id.get(claim.key_id) else {
            return Err(Refusal::new(
                404,
                "InvalidAccessKeyId.NotFound",
                "No such access key.",
            ));
        };
        if !claim.made_with(&key.secret) {
            return Err(claim.mismatch());
        }
        if claim.security_token != key.security_token.as_deref() {
            return refuse(
                "InvalidSecurityToken.MismatchWithAccessKey",
                "The token is not this key's.",
            );
        }
        if key.expires.is_some_and(|expires| expires <= now) {
            return refuse("InvalidSecurityToken.Expired", "The token has expired.");
        }
        if self.older_nonces.contains(claim.nonce) || !self.nonces.insert(claim.nonce.into()) {
            return refuse("SignatureNonceUsed", "The nonce has been used before.");
        }
        if self.nonces.len() >= NONCES {
            self.older_nonces = std::mem::take(&mut self.nonces);
        }
        Ok(key.clone())
    }

    pub fn assume_role(
        &mut self,
        parameters: &Parameters,
        options: &Options,
    ) -> Result<Value, Refusal> {
        if options
            .external_id
            .as_deref()
            .is_some_and(|id| parameters.get("ExternalId") != Some(id))
        {
            return Err(Refusal::new(
                403,
                "NoPermission",
                "The role needs its ExternalId.",
            ));
        }
        self.open_session(parameters, options)
    }

    pub fn assume_role_with_oidc(
        &mut self,
        parameters: &Parameters,
        options: &Options,
    ) -> Result<Value, Refusal> {
        parameters.require("OIDCProviderArn")?;
        if parameters.require("OIDCToken")? != options.oidc_token.as_deref().unwrap_or(OIDC_TOKEN) {
            let code = "AuthenticationFail.OIDCToken.Invalid";
            return Err(Refusal::new(400, code, "The OIDC token is not valid."));
        }
        self.open_session(parameters, options)
    }

    /// Makes a temporary key, and gives its fields as STS and the metadata service both write them.
    pub fn issue(&mut self, account: &str, asked: Duration, options: &Options) -> Value {
        let random = || system::random_id().simple().to_string();
        let lifetime = options.session_lifetime.unwrap_or(asked);
        let expires = now(options).checked_add(lifetime).unwrap_or(Timestamp::MAX);
        let key = AccessKey {
            security_token: Some(format!("CAIS+{}/==", random())),
            expires: Some(expires),
            ..AccessKey::new(&format!("STS.{}", random()), &random(), account)
        };
        let fields = json!({
            "AccessKeyId": key.id,
            "AccessKeySecret": key.secret,
            "SecurityToken": key.security_token,
            "Expiration": expires.strftime(TIME_FORMAT).to_string(),
        });
        self.add(key);
        fields
    }

    /// Any role of an account that has a key can be assumed.
    fn open_session(
        &mut self,
        parameters: &Parameters,
        options: &Options,
    ) -> Result<Value, Refusal> {
        let arn = parameters.require("RoleArn")?;
        let session = parameters.require("RoleSessionName")?;
        let seconds = parameters
            .number("DurationSeconds", 900..=43_200)?
            .unwrap_or(3600);
        let parts = arn
            .strip_prefix("acs:ram::")
            .and_then(|rest| rest.split_once(":role/"));
        let (account, _) = parts.ok_or_else(|| invalid("RoleArn", "must be the ARN of a role"))?;
        if !self.by_id.values().any(|key| key.account == account) {
            return Err(Refusal::new(404, "EntityNotExist.Role", "No such role."));
        }
        Ok(json!({
            "Credentials": self.issue(account, Duration::from_secs(seconds as u64), options),
            "AssumedRoleUser": {"Arn": format!("{arn}/{session}"), "AssumedRoleId": format!("300:{session}")},
        }))
    }
}

pub fn caller_identity(key: &AccessKey) -> Value {
    let (kind, path) = match key.security_token {
        Some(_) => ("AssumedRoleUser", "assumed-role"),
        None => ("RAMUser", "user"),
    };
    json!({
        "AccountId": key.account,
        "IdentityType": kind,
        "PrincipalId": key.id,
        "Arn": format!("acs:ram::{}:{path}/{}", key.account, key.id),
    })
}

fn now(options: &Options) -> Timestamp {
    system::now()
        .checked_add(options.clock_skew)
        .unwrap_or(Timestamp::MAX)
}
