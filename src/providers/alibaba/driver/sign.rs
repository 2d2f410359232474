//! Turns an action and its parameters into a signed HTTP request.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use itertools::Itertools;
use reqwest::{Client, RequestBuilder};
use serde_json::json;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use url::{Position, Url};

use super::product::Product;
use crate::cloud::fields::Key;
use crate::cloud::form::{Parameters, encode};
use crate::cloud::{CloudOption, Settings};
use crate::model::Action;
use crate::system;

pub const SIGNATURE: CloudOption = CloudOption {
    key: "signature",
    values: &["v3", "hmac-sha1"],
    help: "How calls are signed. Private clouds may know only `hmac-sha1`",
};

const V3: &str = "ACS3-HMAC-SHA256";
/// Parameters go in the URL, as the vendor's SDK sends them, unless no URL could hold them.
const MAX_QUERY_BYTES: usize = 60_000;

type Headers<'a> = BTreeMap<&'a str, &'a str>;

/// Each request has a new nonce and the present time. With no key it goes unsigned.
pub fn request(
    client: &Client,
    mut url: Url,
    action: Action,
    parameters: &Parameters,
    key: Option<&Key>,
    settings: &Settings,
) -> RequestBuilder {
    let is_v3 = settings.options.get(SIGNATURE.key) != Some(&"hmac-sha1");
    let version = Product::of(action).version();
    let time = system::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    let nonce = system::random_id().simple().to_string();
    let common = json!({"Action": action, "Version": version, "Format": "JSON", "Timestamp": time});
    let encoded = match key {
        None => parameters.clone().with(common).canonical(),
        Some(_) if is_v3 => parameters.canonical(),
        Some(key) => {
            let signed = parameters.clone().with(common).with(json!({
                "AccessKeyId": key.id,
                "SignatureMethod": "HMAC-SHA1",
                "SignatureVersion": "1.0",
                "SignatureNonce": nonce,
                "SecurityToken": key.token,
            }));
            let signed = signed.canonical();
            let signature = hmac_sha1_signature("POST", &signed, &key.secret);
            format!("{signed}&Signature={}", encode(&signature))
        }
    };

    let mut headers = Headers::new();
    let (query, body) = if encoded.len() > MAX_QUERY_BYTES {
        headers.insert("content-type", "application/x-www-form-urlencoded");
        (String::new(), encoded)
    } else {
        (encoded, String::new())
    };
    url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
    let (mut request, body_hash) = (client.post(url.clone()), sha256(&body));
    if let Some(key) = key.filter(|_| is_v3) {
        headers.extend([
            ("host", &url[Position::BeforeHost..Position::AfterPort]),
            ("x-acs-action", action),
            ("x-acs-version", version),
            ("x-acs-date", &time),
            ("x-acs-signature-nonce", &nonce),
            ("x-acs-content-sha256", &body_hash),
        ]);
        if let Some(token) = &key.token {
            headers.insert("x-acs-accesskey-id", &key.id);
            headers.insert("x-acs-security-token", token);
        }
        let authorization = v3("POST", &query, &headers, &body_hash, key);
        request = request.header("authorization", authorization);
    }
    headers.insert("accept", "application/json");
    for (name, value) in headers {
        request = request.header(name, value);
    }
    // An empty POST would go without a length, which gateways refuse.
    request.header("content-length", body.len()).body(body)
}

/// The `authorization` header.
fn v3(method: &str, query: &str, headers: &Headers, body_hash: &str, key: &Key) -> String {
    let line = |(name, value): (&&str, &&str)| format!("{name}:{}\n", value.trim());
    let (block, names) = (headers.iter().map(line).join(""), headers.keys().join(";"));
    let canonical = [method, "/", query, &block, &names, body_hash].join("\n");
    let text = format!("{V3}\n{}", sha256(&canonical));
    let Key { id, secret, .. } = key;
    let signature = hex::encode(mac::<Hmac<Sha256>>(secret, &text));
    format!("{V3} Credential={id},SignedHeaders={names},Signature={signature}")
}

fn hmac_sha1_signature(method: &str, query: &str, secret: &str) -> String {
    let text = format!("{method}&%2F&{}", encode(query));
    BASE64_STANDARD.encode(mac::<Hmac<Sha1>>(&format!("{secret}&"), &text))
}

fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn mac<M: Mac + KeyInit>(key: &str, text: &str) -> Vec<u8> {
    let sum = |mac: M| mac.chain_update(text).finalize().into_bytes().to_vec();
    // HMAC takes a key of any length, so this is never empty.
    M::new_from_slice(key.as_bytes()).map_or(Vec::new(), sum)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn text(value: &Value) -> &str {
        value.as_str().unwrap()
    }

    fn canonical(object: &Value) -> String {
        Parameters::from(object.clone()).canonical()
    }

    /// Computed by the vendor's SDKs.
    fn upstream_vectors(file: &str) -> Vec<Value> {
        let upstream = std::env::var("DROVER_UPSTREAM").unwrap();
        let json = std::fs::read(format!("{upstream}/../vectors/{file}")).unwrap();
        let vectors = serde_json::from_slice::<Value>(&json).unwrap()["vectors"].take();
        assert!(vectors[0].is_object());
        serde_json::from_value(vectors).unwrap()
    }

    #[test]
    fn v3_matches_the_vendors_signatures() {
        let documented = serde_json::json!({
            "method": "POST", "body": "",
            "access_key_id": "YourAccessKeyId", "secret": "YourAccessKeySecret",
            "query": {"ImageId": "win2019_1809_x64_dtc_zh-cn_40G_alibase_20230811.vhd", "RegionId": "cn-shanghai"},
            "headers": {
                "host": "ecs.cn-shanghai.aliyuncs.com",
                "x-acs-action": "RunInstances", "x-acs-version": "2014-05-26",
                "x-acs-date": "2023-10-26T10:22:32Z",
                "x-acs-signature-nonce": "3156853299f313e23d1673dc12e1703d",
                "x-acs-content-sha256": sha256(""),
            },
            "authorization": "Signature=06563a9e1b43f5dfe96b81484da74bceab24a1d853912eee15083a6f0f3283c0",
        });
        check_v3(&documented);
    }

    #[test]
    fn hmac_sha1_matches_the_vendors_signatures() {
        let documented = serde_json::json!({
            "method": "GET", "secret": "testsecret", "signature": "OLeaidS1JvxuMvnyHOwuJ+uX5qY=",
            "params": {
                "Action": "DescribeRegions", "Version": "2014-05-26", "Format": "XML",
                "AccessKeyId": "testid", "Timestamp": "2016-02-23T12:46:24Z",
                "SignatureMethod": "HMAC-SHA1", "SignatureVersion": "1.0",
                "SignatureNonce": "3ee8c1b8-83d3-44af-a94f-4e0ad82fd6cf",
            },
        });
        check_hmac_sha1(&documented);
    }

    #[test]
    #[ignore = "needs DROVER_UPSTREAM"]
    fn both_match_the_signatures_of_the_vendors_sdks() {
        upstream_vectors("alibaba-signatures-v3.json")
            .iter()
            .for_each(check_v3);
        upstream_vectors("alibaba-signatures.json")
            .iter()
            .for_each(check_hmac_sha1);
    }

    fn check_v3(vector: &Value) {
        let headers = vector["headers"].as_object().unwrap().iter();
        let headers = headers
            .map(|(name, value)| (name.as_str(), text(value)))
            .collect();
        let key = Key {
            id: text(&vector["access_key_id"]).into(),
            secret: text(&vector["secret"]).into(),
            token: None,
        };
        let (query, body_hash) = (canonical(&vector["query"]), sha256(text(&vector["body"])));
        let ours = v3(text(&vector["method"]), &query, &headers, &body_hash, &key);
        assert!(
            ours.ends_with(text(&vector["authorization"])),
            "{ours} for {vector}"
        );
    }

    fn check_hmac_sha1(vector: &Value) {
        let query = canonical(&vector["params"]);
        let ours = hmac_sha1_signature(text(&vector["method"]), &query, text(&vector["secret"]));
        assert_eq!(ours, text(&vector["signature"]), "{vector}");
    }
}
