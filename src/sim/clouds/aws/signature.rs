//! Checks Signature Version 4, of a request with no query.

use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};

use crate::sim::simulator::Request;

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

/// What a request's `Authorization` says.
pub struct Claim<'a> {
    request: &'a Request,
    pub key_id: &'a str,
    pub region: &'a str,
    pub service: &'a str,
    pub time: &'a str,
    scope: &'a str,
    signed_headers: &'a str,
    signature: &'a str,
}

impl<'a> Claim<'a> {
    pub fn read(request: &'a Request) -> Option<Self> {
        let parts = header(request, "authorization")?.strip_prefix("AWS4-HMAC-SHA256 ")?;
        let part = |name: &str| parts.split(',').find_map(|it| it.trim().strip_prefix(name));
        let (key_id, scope) = part("Credential=")?.split_once('/')?;
        let [_, region, service, "aws4_request"] = *Vec::from_iter(scope.split('/')) else {
            return None;
        };
        Some(Self {
            request,
            key_id,
            region,
            service,
            time: header(request, "x-amz-date")?,
            scope,
            signed_headers: part("SignedHeaders=")?,
            signature: part("Signature=")?,
        })
    }

    pub fn is_signed_with(&self, secret: &str) -> bool {
        let (request, names) = (self.request, self.signed_headers);
        let line = |name| {
            format!(
                "{name}:{}\n",
                header(request, name).unwrap_or_default().trim()
            )
        };
        let headers = String::from_iter(names.split(';').map(line));
        let body = hex::encode(Sha256::digest(request.body()));
        let canonical = format!(
            "{}\n{}\n\n{headers}\n{names}\n{body}",
            request.method(),
            request.uri().path()
        );
        let text = format!(
            "AWS4-HMAC-SHA256\n{}\n{}\n{}",
            self.time,
            self.scope,
            hex::encode(Sha256::digest(canonical))
        );
        let key = format!("AWS4{secret}").into_bytes();
        let signature = self
            .scope
            .split('/')
            .chain([&*text])
            .try_fold(key, |key, part| {
                let mac = Hmac::<Sha256>::new_from_slice(&key).ok()?;
                Some(mac.chain_update(part).finalize().into_bytes().to_vec())
            });
        names.split(';').any(|it| it == "host")
            && signature.map(hex::encode).as_deref() == Some(self.signature)
    }
}
