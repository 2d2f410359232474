//! Checks both of Alibaba's request signatures: ACS3-HMAC-SHA256 ("V3") and HMAC-SHA1.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ring::{digest, hmac};

use super::parameters::{Parameters, header};
use crate::sim::simulator::{Refusal, Request};

const V3: &str = "ACS3-HMAC-SHA256";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Who a request says that it is from, and its proof.
pub struct Claim<'a> {
    pub key_id: &'a str,
    pub security_token: Option<&'a str>,
    pub nonce: &'a str,
    pub time: &'a str,
    v3: bool,
    signature: &'a str,
    string_to_sign: String,
}

impl<'a> Claim<'a> {
    /// `all` holds the parameters of both the query and the form.
    pub fn read(request: &'a Request, all: &'a Parameters) -> Result<Self, Refusal> {
        match header(request, "authorization") {
            Some(authorization) => Self::read_v3(request, authorization),
            None => Self::read_hmac_sha1(request, all),
        }
    }

    pub fn made_with(&self, secret: &str) -> bool {
        let sign = |algorithm, key: &str| {
            hmac::sign(
                &hmac::Key::new(algorithm, key.as_bytes()),
                self.string_to_sign.as_bytes(),
            )
        };
        let expected = if self.v3 {
            hex::encode(sign(hmac::HMAC_SHA256, secret))
        } else {
            STANDARD.encode(sign(
                hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                &format!("{secret}&"),
            ))
        };
        expected == self.signature
    }

    /// As the real gateway does, it quotes what it signed, and so any secret in the parameters.
    pub fn mismatch(&self) -> Refusal {
        let message = format!(
            "The signature is wrong. server string to sign is:{}",
            self.string_to_sign
        );
        Refusal::new(400, "SignatureDoesNotMatch", message)
    }

    fn read_v3(request: &'a Request, authorization: &'a str) -> Result<Self, Refusal> {
        let fields = authorization
            .strip_prefix(V3)
            .ok_or_else(|| incomplete(V3))?;
        let field = |name: &str| {
            let mut fields = fields
                .split(',')
                .filter_map(|field| field.trim().split_once('='));
            let value = fields.find_map(|(key, value)| (key == name).then_some(value));
            value.ok_or_else(|| incomplete(name))
        };
        // With no connection under it, a request has its host in the URI alone.
        let host = request.uri().authority().map(|it| it.as_str());
        let need = |name: &str| {
            let value = header(request, name).or(host.filter(|_| name == "host"));
            value.ok_or_else(|| incomplete(name))
        };

        let signed = field("SignedHeaders")?;
        let mut names: Vec<_> = signed.split(';').collect();
        names.sort_unstable();
        let must_be_signed =
            |name: &&str| name.starts_with("x-acs-") || ["host", "content-type"].contains(name);
        let sent = request.headers().keys().map(http::HeaderName::as_str);
        if let Some(name) = sent
            .filter(must_be_signed)
            .find(|name| !names.contains(name))
        {
            return Err(incomplete(name));
        }
        let body_hash = sha256(request.body());
        if need("x-acs-content-sha256")? != body_hash {
            return Err(incomplete("the hash of the body"));
        }

        let query = Parameters::parse(request.uri().query().unwrap_or_default().as_bytes());
        let mut canonical = format!(
            "{}\n/\n{}\n",
            request.method(),
            canonical_query(&query, None)
        );
        for name in names {
            canonical.extend([name, ":", need(name)?.trim(), "\n"]);
        }
        canonical.extend(["\n", signed, "\n", &body_hash]);
        Ok(Self {
            key_id: field("Credential")?,
            security_token: header(request, "x-acs-security-token"),
            nonce: need("x-acs-signature-nonce")?,
            time: need("x-acs-date")?,
            v3: true,
            signature: field("Signature")?,
            string_to_sign: format!("{V3}\n{}", sha256(canonical.as_bytes())),
        })
    }

    fn read_hmac_sha1(request: &Request, all: &'a Parameters) -> Result<Self, Refusal> {
        let key_id = all.require("AccessKeyId")?;
        if all.require("SignatureMethod")? != "HMAC-SHA1"
            || all.require("SignatureVersion")? != "1.0"
        {
            return Err(incomplete("HMAC-SHA1 at version 1.0"));
        }
        let canonical = canonical_query(all, Some("Signature"));
        Ok(Self {
            key_id,
            security_token: all.get("SecurityToken"),
            nonce: all.require("SignatureNonce")?,
            time: all.require("Timestamp")?,
            v3: false,
            signature: all.require("Signature")?,
            string_to_sign: format!(
                "{}&%2F&{}",
                request.method(),
                utf8_percent_encode(&canonical, ESCAPED)
            ),
        })
    }
}

fn canonical_query(parameters: &Parameters, without: Option<&str>) -> String {
    let mut query = String::new();
    for (name, value) in parameters
        .0
        .iter()
        .filter(|(name, _)| Some(name.as_str()) != without)
    {
        if !query.is_empty() {
            query.push('&');
        }
        query.extend(utf8_percent_encode(name, ESCAPED));
        query.push('=');
        query.extend(utf8_percent_encode(value, ESCAPED));
    }
    query
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn incomplete(lacking: &str) -> Refusal {
    Refusal::new(
        400,
        "IncompleteSignature",
        format!("The signature lacks {lacking}."),
    )
}
