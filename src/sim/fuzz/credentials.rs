//! Credential Secrets: as people save them, and damaged.

use serde_json::Value;

use super::replies::Bench;
use super::{damage, damage_text, for_each_seed};
use crate::model::{Call, CloudError, ErrorClass};
use crate::sim::clouds::alibaba;
use crate::sim::fleet::Cloud;

fn assert_names_the_secret(error: &CloudError) {
    assert_eq!(error.class, ErrorClass::Auth, "{error}");
    assert!(error.message.starts_with("secret ns/keys"), "{error}");
    // The start of a PEM key's body.
    assert!(
        !error.message.contains(alibaba::KEY_SECRET) && !error.message.contains("MII"),
        "{error}"
    );
}

#[tokio::test]
async fn a_secret_as_people_save_it_signs_in_like_a_clean_one() {
    for cloud in Cloud::ALL {
        let bench = Bench::new(cloud);
        let (key, file) = bench.credentials();
        let mut files = vec![format!("\u{feff}{file}"), format!("\n  {file}\n\n")];
        match serde_json::from_str::<Value>(&file) {
            Ok(mut json) => {
                (json["client_id"], json["private_key_id"]) = (Value::Null, Value::Null);
                files.push(format!("{json:#}").replace('\n', "\r\n"));
                files.push(file.replace("\\n", "\\r\\n"));
            }
            Err(_) => files.extend([
                file.replace('\n', "\r\n"),
                file.replace('\n', "\r"),
                file.replace('\n', "  # note\n"),
                file.replace("access_key", "Access_Key")
                    .replace("default", "DEFAULT"),
                file.replace(alibaba::KEY_SECRET, &format!("\"{}\"", alibaba::KEY_SECRET)),
            ]),
        }
        let secrets = files.into_iter().map(|file| (key.clone(), file));
        for (key, file) in secrets.chain([(key.to_uppercase(), file)]) {
            let driver = bench.connect(&key, file.as_bytes());
            let driver = driver.unwrap_or_else(|error| panic!("{error}: {file:?}"));
            let listed = bench.call(&*driver, &Call::List(None)).await;
            assert!(listed.is_ok(), "{listed:?}: {file:?}");
        }
    }
}

#[tokio::test]
async fn a_secret_that_cannot_be_read_is_refused_with_the_cause() {
    // Azure's has no file.
    for cloud in Cloud::ALL.into_iter().filter(|it| *it != Cloud::Azure) {
        let bench = Bench::new(cloud);
        let (key, file) = bench.credentials();
        let wide = format!("\u{feff}{file}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let long = format!("{file}{}#", "\n".repeat(64 << 10)).into_bytes();
        for (bytes, cause) in [
            (wide, "UTF-8"),
            (long, "65536 bytes"),
            (b"\n".to_vec(), &*key),
        ] {
            let error = bench.connect(&key, &bytes).err().unwrap();
            assert_names_the_secret(&error);
            assert!(error.message.contains(cause), "{error}");
        }
    }
}

/// Only reads them: nothing is called.
#[tokio::test]
async fn any_secret_is_taken_or_refused_without_being_quoted() {
    let benches = Cloud::ALL.map(Bench::new);
    let keys = "type external_account authorized_user impersonated_service_account audience \
        source_credentials credential_source file token_url service_account_impersonation_url";
    let keys: Vec<_> = keys.split_whitespace().map(String::from).collect();
    for_each_seed(|rng| {
        let bench = rng.choice(&benches).unwrap();
        let (key, file) = bench.credentials();
        let file = match serde_json::from_str::<Value>(&file) {
            Ok(mut json) if rng.bool() => {
                (0..rng.u8(1..6)).for_each(|_| damage(&mut json, &keys, rng));
                json.to_string()
            }
            _ => damage_text(&file, rng),
        };
        bench
            .connect(&key, file.as_bytes())
            .err()
            .inspect(assert_names_the_secret);
    });
}
