//! Credentials, tokens, endpoints and CAs.

use super::*;
use crate::model::{Account, ErrorClass, Route};
use crate::providers::openstack::driver::connect;

const PEM: &str = "-----BEGIN CERTIFICATE-----";

/// A file whose cloud `main` has these lines under `auth`, and these beside it.
fn file(auth: &str, beside: &str) -> String {
    let indent =
        |lines: &str, by: &str| String::from_iter(lines.split("; ").flat_map(|it| [by, it, "\n"]));
    let (auth, beside) = (indent(auth, "      "), indent(beside, "    "));
    format!(
        "clouds:\n  other: {{profile: x, auth: {{auth_methods: [a]}}}}\n  main:\n    \
         identity_api_version: 3\n{beside}    auth:\n      auth_url: {KEYSTONE}\n{auth}"
    )
}

async fn login(secret: Pairs<'_>, environment: Pairs<'_>) -> Value {
    let cloud = Script::new();
    let driver = connect(&scope(secret, "main", "one"), cloud.context(environment)).unwrap();
    let (id, region) = ("p1".into(), "one".into());
    assert_eq!(
        call(&driver, Call::Identify).await,
        Ok(Reply::Account(Account { id, region }))
    );
    cloud.sent.lock().remove(0).1["auth"].take()
}

fn by_password(user: Value, project: Value) -> Value {
    json!({"identity": {"methods": ["password"], "password": {"user": user}}, "scope": {"project": project}})
}

fn by_application(credential: Value) -> Value {
    json!({"identity": {"methods": ["application_credential"], "application_credential": credential}})
}

#[tokio::test]
async fn every_kind_of_login_in_a_clouds_yaml_is_sent_as_keystone_wants_it() {
    let named = |name, domain: Value| json!({"name": name, "domain": domain});
    let user =
        |password, domain: Value| json!({"name": "u", "password": password, "domain": domain});
    let (d, default) = (json!({"name": "d"}), json!({"id": "default"}));
    for (auth, beside, wanted) in [
        (
            "username: u; password: 007; project_id: 1e3; project_name: t; user_domain_name: d",
            "",
            by_password(user("007", d.clone()), json!({"id": "1e3"})),
        ),
        (
            "username: u; password: 'a: #b'; tenant_name: t; user_domain_id: x; project_domain_name: d",
            "auth_type: v3password",
            by_password(user("a: #b", json!({"id": "x"})), named("t", d.clone())),
        ),
        (
            "username: u; password: no; project_name: t; project_id: ''; domain_id: null",
            "",
            by_password(user("no", default.clone()), named("t", default)),
        ),
        (
            "user_id: i; password: p; project_name: t; domain_name: d; application_credential_secret: s",
            "auth_type: password",
            by_password(json!({"id": "i", "password": "p"}), named("t", d.clone())),
        ),
        (
            "application_credential_id: i; application_credential_secret: s; project_id: p1",
            "auth_type: v3applicationcredential",
            by_application(json!({"id": "i", "secret": "s"})),
        ),
        (
            "application_credential_name: n; application_credential_secret: s; username: u; user_domain_name: d",
            "",
            by_application(json!({"name": "n", "secret": "s", "user": named("u", d)})),
        ),
    ] {
        let text = file(auth, beside);
        let from_windows = format!("\u{feff}---\n{text}").replace('\n', "\r\n");
        for text in [text, from_windows] {
            assert_eq!(
                login(&[("clouds.yaml", &text)], &[]).await,
                wanted,
                "{auth}"
            );
        }
    }
}

#[tokio::test]
async fn a_class_secret_the_environment_and_a_file_that_it_names_sign_in_alike() {
    let user = json!({"name": "u", "password": "p", "domain": {"name": "people"}});
    let wanted = by_password(user, json!({"name": "t", "domain": {"id": "d"}}));
    let class = [
        ("authURL", KEYSTONE),
        ("username", "u"),
        ("password", "p\n"),
        ("userDomainName", "people"),
        ("domainID", "d"),
        ("tenantName", "t"),
    ];
    assert_eq!(login(&class, &[]).await, wanted);
    let variables = [
        ("OS_AUTH_URL", KEYSTONE),
        ("OS_USERNAME", "u"),
        ("OS_PASSWORD", "p"),
        ("USERNAME", "root"),
        ("OS_USER_DOMAIN_NAME", "people"),
        ("OS_PROJECT_DOMAIN_ID", "d"),
        ("OS_PROJECT_NAME", "t"),
    ];
    assert_eq!(login(&[], &variables).await, wanted);
    let saved = tempfile::NamedTempFile::new().unwrap();
    let auth =
        "username: u; password: p; user_domain_name: people; project_domain_id: d; project_name: t";
    std::fs::write(&saved, file(auth, "")).unwrap();
    let path = saved.path().to_str().unwrap();
    assert_eq!(login(&[], &[("OS_CLIENT_CONFIG_FILE", path)]).await, wanted);
}

#[test]
fn credentials_that_cannot_be_used_say_why_and_quote_no_value() {
    let sound = "username: u; password: hunter2; project_id: p1";
    for (text, words) in [
        (
            file("username: u; password: [hunter2", ""),
            "is not a valid clouds.yaml at line",
        ),
        (
            file(sound, "").replace("main:", "mine:"),
            "set cloudName to one of [mine, other]",
        ),
        (
            file("username: u; project_id: hunter2", ""),
            "has no password",
        ),
        (
            file("username: u; password: hunter2", ""),
            "has no project_name",
        ),
        (
            file(sound, "auth_type: v3oidchunter2"),
            "set auth_type to password or",
        ),
        (
            file(sound, "cert: /hunter2; key: /hunter2"),
            "must have the PEM itself in cert",
        ),
        (
            file(sound, "").replace("https://", "hunter2."),
            "begins with https:// in auth_url",
        ),
        ("hunter2".repeat(10_000), "is it the right file?"),
    ] {
        let scope = scope(&[("clouds.yaml", &text)], "main", "");
        let error = connect(&scope, Script::new().context(&[])).err().unwrap();
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(
            error.message.starts_with("secret ns/keys key clouds.yaml "),
            "{error}"
        );
        assert!(
            error.message.contains(words) && !error.message.contains("hunter2"),
            "{error}"
        );
    }
    let error = connect(&scope(&[], "", ""), Script::new().context(&[])).err();
    assert!(
        error
            .unwrap()
            .message
            .ends_with("environment has no OS_AUTH_URL")
    );
}

#[test]
fn a_secrets_ca_outranks_the_clusters_and_only_the_environment_names_files() {
    let saved = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&saved, "file").unwrap();
    let path = saved.path().to_str().unwrap();
    let tls = |secret: Pairs, environment: Pairs| {
        let (cloud, mut scope) = (Script::new(), scope(secret, "main", ""));
        let ca_bundle = "cluster".into();
        scope.route = Some(Shared::new(Route {
            ca_bundle,
            ..Route::default()
        }));
        connect(&scope, cloud.context(environment)).unwrap();
        let Tls {
            ca_bundle,
            identity,
            insecure,
        } = cloud.tls.lock().clone();
        let [ca, identity] =
            [ca_bundle, identity].map(|it| String::from_utf8(it.unwrap_or_default()).unwrap());
        format!("{ca}|{identity}|{insecure}")
    };
    let auth = "application_credential_id: i; application_credential_secret: s";
    let text = file(auth, &format!("cacert: {path}; verify: False"));
    assert_eq!(tls(&[("clouds.yaml", &text)], &[]), "cluster||true");
    assert_eq!(
        tls(&[("clouds.yaml", &text), ("cacert", "own")], &[]),
        "own||true"
    );
    let class = [
        CLASS_SECRET,
        &[("caCert", PEM), ("clientCert", PEM), ("clientKey", PEM)],
    ]
    .concat();
    assert_eq!(tls(&class, &[]), format!("{PEM}|{PEM}\n{PEM}|false"));
    let variables = [
        ("OS_AUTH_URL", KEYSTONE),
        ("OS_APPLICATION_CREDENTIAL_ID", "i"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "s"),
        ("OS_CACERT", path),
        ("OS_CERT", path),
        ("OS_KEY", path),
    ];
    assert_eq!(tls(&[], &variables), "file|file\nfile|false");
}

#[tokio::test]
async fn addresses_are_the_catalogs_but_for_those_that_the_config_replaces() {
    let urls = async |auth_url: &str, beside: &str, settings: Settings| {
        let auth = "application_credential_id: i; application_credential_secret: s";
        let (cloud, text) = (
            Script::new(),
            file(auth, beside).replace(KEYSTONE, auth_url),
        );
        let context = DriverContext {
            settings,
            ..cloud.context(&[])
        };
        let driver = connect(&scope(&[("clouds.yaml", &text)], "main", ""), context).unwrap();
        for token in [None, Some("port:"), Some("volume:")] {
            call(&driver, Call::List(token.map(Into::into))).await?;
        }
        let urls = cloud.take_urls().into_iter();
        CloudResult::Ok(Vec::from_iter(
            urls.map(|it| it.split('?').next().unwrap().replace("https://", "")),
        ))
    };
    let usual = urls(
        "https://k.invalid/identity/v3/",
        "region_name: two",
        Settings::default(),
    );
    let wanted = [
        "k.invalid/identity/v3/auth/tokens",
        "compute.public.two.invalid/v2.1/p1/servers/detail",
        "network.public.two.invalid/v2.0/ports",
        "block-storage.public.two.invalid/volume/v3/volumes/detail",
    ];
    assert_eq!(usual.await.unwrap(), wanted);
    let settings = Settings {
        endpoint: "https://nova.invalid".parse().ok(),
        token_endpoint: "https://tokens.invalid".parse().ok(),
        ..Settings::default()
    };
    let replaced = urls(
        KEYSTONE,
        "region_name: one; interface: internalURL",
        settings,
    );
    let wanted = [
        "tokens.invalid/v3/auth/tokens",
        "nova.invalid/v2.1/servers/detail",
        "network.internal.one.invalid/v2.0/ports",
    ];
    assert_eq!(replaced.await.unwrap()[..3], wanted);
    for (beside, words) in [
        ("", "set region_name to one of one, two"),
        ("region_name: One", "its regions are [one, two]"),
    ] {
        let error = urls(KEYSTONE, beside, Settings::default())
            .await
            .unwrap_err();
        assert!(error.message.contains(words), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_token_is_shared_and_renewed_two_minutes_early_or_once_it_is_refused() {
    let cloud = Script::new();
    let driver = cloud.driver();
    let list = async || {
        call(&driver, Call::List(None))
            .await
            .map(drop)
            .map_err(|it| it.class)
    };
    let tokens = || {
        cloud
            .take_urls()
            .iter()
            .filter(|it| it.ends_with("/tokens"))
            .count()
    };
    assert_eq!(
        (tokio::join!(list(), list()), tokens()),
        ((Ok(()), Ok(())), 1)
    );
    tokio::time::advance(Duration::from_mins(57)).await;
    assert_eq!((list().await, tokens()), (Ok(()), 0));
    tokio::time::advance(Duration::from_secs(61)).await;
    assert_eq!((list().await, tokens()), (Ok(()), 1));

    let refusal = || {
        (
            401,
            json!({"error": {"title": "Unauthorized", "message": "Not hunter2."}}),
        )
    };
    cloud.answer(move |url| url.path().ends_with("/detail").then(refusal));
    assert_eq!((list().await, tokens()), (Err(ErrorClass::Busy), 0));
    assert_eq!((list().await, tokens()), (Err(ErrorClass::Auth), 1));
    cloud.answer(move |_| Some(refusal()));
    let error = call(&driver, Call::Identify).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "Unauthorized: Keystone granted no token: Not [hidden]."
    );
}
