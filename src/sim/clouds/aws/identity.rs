//! Keys, and STS.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp, civil, tz};

use super::defaults::IDENTITY_TOKEN;
use super::options::Options;
use super::request::{Answer, Form, refuse};
use super::signature::{Claim, header};
use super::xml::{node, text};
use crate::sim::simulator::{Refusal, Request};
use crate::system;

const TOLERATED_SKEW: SignedDuration = SignedDuration::from_mins(15);

#[derive(Clone)]
pub struct AccessKey {
    pub id: String,
    pub secret: String,
    pub account: String,
    /// The token and the expiry of a temporary key.
    pub session: Option<(String, Timestamp)>,
}

impl AccessKey {
    pub fn new(id: &str, secret: &str, account: &str) -> Self {
        Self {
            id: id.into(),
            secret: secret.into(),
            account: account.into(),
            session: None,
        }
    }

    /// As a `credentials` file.
    pub fn credentials(&self) -> String {
        format!(
            "[default]\naws_access_key_id = {}\naws_secret_access_key = {}\n",
            self.id, self.secret
        )
    }

    /// Its parts by their names in a reply, but for the token's.
    pub fn fields(&self, token_name: &'static str) -> [(&'static str, String); 4] {
        let (token, expiry) = self.session.clone().unwrap_or_default();
        [
            ("AccessKeyId", self.id.clone()),
            ("SecretAccessKey", self.secret.clone()),
            (token_name, token),
            ("Expiration", format!("{expiry:.0}")),
        ]
    }
}

#[derive(Default)]
pub struct Keys {
    all: BTreeMap<String, AccessKey>,
    issued: usize,
}

impl Keys {
    pub fn add(&mut self, key: AccessKey) {
        self.all.insert(key.id.clone(), key);
    }

    pub fn revoke(&mut self, id: &str) {
        self.all.remove(id);
    }

    pub fn issue(&mut self, account: &str, options: &Options) -> AccessKey {
        self.issued += 1;
        let (number, life) = (
            self.issued,
            options.session_lifetime.unwrap_or(Duration::from_hours(1)),
        );
        let expiry = system::now().checked_add(life).unwrap_or(Timestamp::MAX);
        let key = AccessKey {
            session: Some((format!("simulated/session+token={number}"), expiry)),
            ..AccessKey::new(
                &format!("ASIASIMULATED{number}"),
                &format!("temporary-secret-{number}"),
                account,
            )
        };
        self.add(key.clone());
        key
    }

    /// EC2 has one code for most of what the other services tell apart.
    pub fn authenticate(
        &self,
        request: &Request,
        claim: Option<&Claim>,
        service: &str,
    ) -> Result<AccessKey, Refusal> {
        let refusal = |code, of_ec2| {
            let (status, code) = if service == "ec2" {
                (401, of_ec2)
            } else {
                (403, code)
            };
            Refusal::new(
                status,
                code,
                "AWS was not able to validate the provided access credentials",
            )
        };
        let unknown = || refusal("InvalidClientTokenId", "AuthFailure");
        let claim = claim.ok_or_else(unknown)?;
        let key = self.all.get(claim.key_id).ok_or_else(unknown)?;
        let signed = civil::DateTime::strptime("%Y%m%dT%H%M%SZ", claim.time)
            .and_then(|it| tz::Offset::UTC.to_timestamp(it));
        let is_fresh =
            signed.is_ok_and(|it| it.duration_until(system::now()).abs() <= TOLERATED_SKEW);
        let (token, expiry) = key.session.clone().unzip();
        if header(request, "x-amz-security-token") != token.as_deref() {
            Err(unknown())
        } else if claim.service != service || !claim.is_signed_with(&key.secret) {
            Err(refusal("SignatureDoesNotMatch", "AuthFailure"))
        } else if !is_fresh || expiry.is_some_and(|it| it <= system::now()) {
            Err(refusal("ExpiredToken", "RequestExpired"))
        } else {
            Ok(key.clone())
        }
    }

    pub fn assume_role(&mut self, form: &Form, options: &Options) -> Answer {
        form.require("RoleSessionName")?;
        if form.require("WebIdentityToken")? != IDENTITY_TOKEN {
            return refuse(
                "InvalidIdentityToken",
                "The web identity token that was passed could not be validated.",
            );
        }
        let Some(account) = form.require("RoleArn")?.split(':').nth(4) else {
            return refuse("ValidationError", "Request ARN is invalid");
        };
        let fields = self.issue(account, options).fields("SessionToken");
        Ok(node(
            "Credentials",
            fields.map(|(name, value)| text(name, value)).concat(),
        ))
    }
}
