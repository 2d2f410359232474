//! The services that grant access tokens: OAuth, token exchange, impersonation and metadata.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use ring::signature::{KeyPair, RSA_PKCS1_2048_8192_SHA256, RsaKeyPair, UnparsedPublicKey};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::defaults::{PRIVATE_KEY, PROJECT, SERVICE_ACCOUNT, SUBJECT_TOKEN};
use super::request::{Answer, ApiCall, items, last, text};
use super::state::State;
use crate::sim::simulator::{Refusal, Store};
use crate::system;

/// How far a caller's clock may be ahead, in seconds. Google names no figure.
const ALLOWED_SKEW: i64 = 300;

static KEY: LazyLock<Option<RsaKeyPair>> = LazyLock::new(|| {
    let der = PrivatePkcs8KeyDer::from_pem_slice(PRIVATE_KEY.as_bytes()).ok()?;
    RsaKeyPair::from_pkcs8(der.secret_pkcs8_der()).ok()
});

/// Whether this is a live access token, or a JWT that the service account signed for itself.
pub fn accepts(state: &State, bearer: &str) -> bool {
    let is_own = |claims: Value| are_sound(&claims, "") && text(&claims, "/sub") == SERVICE_ACCOUNT;
    match state.tokens.get(bearer) {
        Some(expiry) => Instant::now() < *expiry,
        None => verified_claims(bearer).is_some_and(is_own),
    }
}

pub fn grant(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    if state.options.universe.is_some() {
        return Err(Refusal::new(404, "not_found", "There is no OAuth service."));
    }
    let proven = match call.parameter("grant_type") {
        "urn:ietf:params:oauth:grant-type:jwt-bearer" => {
            let claims = verified_claims(call.parameter("assertion"));
            claims.is_some_and(|it| are_sound(&it, "https://oauth2.googleapis.com/token"))
        }
        "refresh_token" => call.parameter("refresh_token") == SUBJECT_TOKEN,
        _ => false,
    };
    oauth_reply(state, proven)
}

pub fn exchange(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let wanted = [
        (
            "grant_type",
            "urn:ietf:params:oauth:grant-type:token-exchange",
        ),
        (
            "requested_token_type",
            "urn:ietf:params:oauth:token-type:access_token",
        ),
        ("subject_token", SUBJECT_TOKEN),
    ];
    let needed = ["audience", "scope", "subject_token_type"];
    let proven = wanted
        .iter()
        .all(|(name, value)| call.parameter(name) == *value)
        && needed.iter().all(|name| !call.parameter(name).is_empty());
    oauth_reply(state, proven)
}

pub fn impersonate(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let account = last(call.parameter("path")).strip_suffix(":generateAccessToken");
    if account != Some(SERVICE_ACCOUNT) || items(call.body(), "/scope").is_empty() {
        let message = "Permission 'iam.serviceAccounts.getAccessToken' denied.";
        return Err(Refusal::new(403, "PERMISSION_DENIED", message));
    }
    let expiry = system::now().checked_add(state.options.token_lifetime);
    let expiry = format!("{:.0}", expiry.unwrap_or(Timestamp::MAX));
    Ok(json!({"accessToken": issue(state), "expireTime": expiry}))
}

pub fn metadata_token(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_flavor(call)?;
    oauth_reply(state, true)
}

pub fn metadata_project(_: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    check_flavor(call).map(|()| PROJECT.into())
}

fn check_flavor(call: &ApiCall) -> Result<(), Refusal> {
    let missing = || Refusal::new(403, "forbidden", "Missing Metadata-Flavor:Google header.");
    call.metadata_flavor.then_some(()).ok_or_else(missing)
}

fn oauth_reply(state: &mut State, proven: bool) -> Answer {
    if !proven {
        return Err(Refusal::new(
            400,
            "invalid_grant",
            "The grant is not valid.",
        ));
    }
    let lifetime = state.options.token_lifetime.as_secs();
    Ok(json!({"access_token": issue(state), "expires_in": lifetime, "token_type": "Bearer"}))
}

fn issue(state: &mut State) -> String {
    let token = format!("simulated.{}", system::random_id().simple());
    let expiry = Instant::now() + state.options.token_lifetime;
    state.tokens.insert(token.clone(), expiry);
    token
}

fn verified_claims(jwt: &str) -> Option<Value> {
    let decode = |part: &str| URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).ok();
    let json = |part| serde_json::from_slice::<Value>(&decode(part)?).ok();
    let (signed, signature) = jwt.rsplit_once('.')?;
    let (header, claims) = signed.split_once('.')?;
    let key = KEY.as_ref()?;
    let public = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, key.public_key());
    public.verify(signed.as_bytes(), &decode(signature)?).ok()?;
    json(claims).filter(|_| json(header).is_some_and(|header| text(&header, "/alg") == "RS256"))
}

fn are_sound(claims: &Value, audience: &str) -> bool {
    let time = |name| claims.get(name).and_then(Value::as_i64).unwrap_or(0);
    let now = system::now().as_second();
    let mut scopes = text(claims, "/scope").split(' ');
    text(claims, "/iss") == SERVICE_ACCOUNT
        && text(claims, "/aud") == audience
        && scopes.any(|scope| matches!(last(scope), "compute" | "cloud-platform"))
        && (time("iat").saturating_sub(ALLOWED_SKEW)..time("exp")).contains(&now)
        && time("exp").saturating_sub(time("iat")) <= 3600
}
