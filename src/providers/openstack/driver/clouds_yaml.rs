//! One cloud's settings in a `clouds.yaml`. No error quotes the file.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::cloud::errors::refused;
use crate::cloud::fields::{MAX_FILE_BYTES, NOT_TEXT};
use crate::model::CloudResult;

/// Read as it is written, so that a password such as `007` or `1e3` stays what it is.
type Word = Option<String>;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    clouds: BTreeMap<String, Option<Cloud>>,
}

#[derive(Deserialize, Serialize)]
struct Cloud {
    auth: Option<Auth>,
    auth_type: Word,
    region_name: Word,
    interface: Word,
    endpoint_type: Word,
    cacert: Word,
    cert: Word,
    key: Word,
    verify: Word,
    insecure: Word,
}

#[derive(Deserialize, Serialize)]
struct Auth {
    auth_url: Word,
    username: Word,
    user_id: Word,
    password: Word,
    application_credential_id: Word,
    application_credential_name: Word,
    application_credential_secret: Word,
    project_id: Word,
    project_name: Word,
    tenant_id: Word,
    tenant_name: Word,
    user_domain_id: Word,
    user_domain_name: Word,
    project_domain_id: Word,
    project_domain_name: Word,
    domain_id: Word,
    domain_name: Word,
    default_domain: Word,
}

/// With those under `auth` beside the others. With no name, the file must have one cloud.
pub fn settings(text: &str, name: &str) -> CloudResult<Vec<(String, String)>> {
    if text == NOT_TEXT {
        return Err(refused("is not UTF-8; save it as UTF-8"));
    } else if text.len() > MAX_FILE_BYTES {
        let problem = format!("has more than {MAX_FILE_BYTES} bytes; is it the right file?");
        return Err(refused(problem));
    }
    let File { clouds } = serde_saphyr::from_str(text).map_err(|error| {
        let line = error.location().map_or(1, |it| it.line());
        refused(format!("is not a valid clouds.yaml at line {line}"))
    })?;
    let cloud = match name {
        "" => clouds.values().exactly_one().ok(),
        name => clouds.get(name),
    };
    let cloud = json!(cloud.and_then(Option::as_ref).ok_or_else(|| {
        let names = clouds
            .keys()
            .map(|it| format!("{it:.40}"))
            .take(10)
            .join(", ");
        refused(format!(
            "has no cloud {name:?} under clouds; set cloudName to one of [{names}]"
        ))
    })?);
    let tables = [Some(&cloud), cloud.get("auth")].into_iter().flatten();
    let all = tables.filter_map(Value::as_object).flatten();
    let word = |(key, value): (&String, &Value)| Some((key.clone(), value.as_str()?.to_owned()));
    Ok(all.filter_map(word).collect())
}
