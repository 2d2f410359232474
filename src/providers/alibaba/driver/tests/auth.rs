use std::time::Duration;

use futures::future::join_all;
use jiff::SignedDuration;

use super::{Client, KEY, Pairs, Signature, launch, simulator, spec};
use crate::model::{Call, ErrorClass, Reply};
use crate::sim::clouds::alibaba::{self, AccessKey, Ecs, KEY_ID, KEY_SECRET, ROLE_ARN};
use crate::sim::simulator::Fault;

const ASSUMED: Pairs = &[
    ("accessKeyID", KEY_ID),
    ("accessKeySecret", KEY_SECRET),
    ("roleArn", ROLE_ARN),
];

async fn account(client: &Client) -> Result<String, ErrorClass> {
    match client
        .call(Call::Identify)
        .await
        .map_err(|error| error.class)?
    {
        Reply::Account(account) => Ok(account.id.into()),
        other => panic!("{other:?}"),
    }
}

fn rrsa(token_file: &str) -> [(&str, &str); 3] {
    [
        ("ALIBABA_CLOUD_ROLE_ARN", ROLE_ARN),
        (
            "ALIBABA_CLOUD_OIDC_PROVIDER_ARN",
            alibaba::OIDC_PROVIDER_ARN,
        ),
        ("ALIBABA_CLOUD_OIDC_TOKEN_FILE", token_file),
    ]
}

fn token_file() -> (tempfile::TempPath, String) {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&file, format!("{}\n", alibaba::OIDC_TOKEN)).unwrap();
    let path = file.to_str().unwrap().to_owned();
    (file, path)
}

/// New keys are then due at once by our clock, and stay good for minutes by the cloud's.
fn shorten_sessions(sim: &Ecs) {
    sim.options(|options| {
        options.clock_skew = SignedDuration::from_mins(-10);
        options.session_lifetime = Some(Duration::from_mins(10));
    });
}

#[tokio::test]
async fn every_kind_of_credentials_signs_both_ways() {
    let sim = simulator();
    let temporary = AccessKey::new("STS.1", "s", alibaba::ACCOUNT);
    sim.add_key(AccessKey {
        security_token: Some("t+/=".into()),
        ..temporary
    });
    let (_file, path) = token_file();
    let key = format!("access_key_id = {KEY_ID}\naccess_key_secret = {KEY_SECRET}");
    let files = [
        sim.credentials(),
        format!(
            "\u{feff}[other]\r\ntype=x\r\n[Default]  # ours\r\nType = Access_Key # kind\r\nACCESS_KEY_ID=\"{KEY_ID}\"\r\naccess_key_secret={KEY_SECRET}\r\n"
        ),
        "[default]\ntype=sts\naccess_key_id=STS.1\naccess_key_secret=s\nsecurity_token=t+/=".into(),
        format!("[default]\ntype=ram_role_arn\n{key}\nrole_arn={ROLE_ARN}\nrole_session_name=s1"),
        "[default]\ntype=ecs_ram_role\nrole_name=sim".into(),
        "[default]\ntype=ecs_ram_role".into(),
        format!(
            "[default]\ntype=oidc_role_arn\nrole_arn={ROLE_ARN}\noidc_provider_arn=p\noidc_token_file_path={path}"
        ),
    ];
    let files = files
        .each_ref()
        .map(|file| [("credentials", file.as_str())]);
    let secrets: [Pairs; 6] = [
        KEY,
        ASSUMED,
        &[("roleName", "sim\n")],
        &[
            ("accessKeyID", "STS.1"),
            ("accessKeySecret", "s"),
            ("accessKeyStsToken", "t+/="),
        ],
        &[
            ("alicloud_access_key_id", KEY_ID),
            ("alicloud_access_key_secret", KEY_SECRET),
        ],
        &[
            ("alicloudAccessKeyID", KEY_ID),
            ("alicloudAccessKeySecret", KEY_SECRET),
        ],
    ];
    let rrsa = rrsa(&path);
    let environments: [Pairs; 4] = [
        &rrsa,
        &[
            ("ALIBABA_CLOUD_ACCESS_KEY_ID", KEY_ID),
            ("ALIBABA_CLOUD_ACCESS_KEY_SECRET", KEY_SECRET),
        ],
        &[
            ("ALICLOUD_ACCESS_KEY_ID", KEY_ID),
            ("ALICLOUD_ACCESS_KEY_SECRET", KEY_SECRET),
        ],
        &[("ALIBABA_CLOUD_ECS_METADATA", "sim")],
    ];
    let named = files
        .iter()
        .map(|file| &file[..])
        .chain(secrets)
        .map(|secret| (secret, &rrsa[2..]));
    for (secret, environment) in named.chain(environments.map(|environment| (&[][..], environment)))
    {
        for signature in [Signature::V3, Signature::HmacSha1] {
            let client = Client::connect(&sim.endpoint(), signature, secret, environment).unwrap();
            assert_eq!(
                account(&client).await.as_deref(),
                Ok(alibaba::ACCOUNT),
                "{secret:?} {environment:?}"
            );
        }
    }
    assert_eq!(
        (sim.count("AssumeRole"), sim.count("AssumeRoleWithOIDC")),
        (4, 4)
    );
}

#[tokio::test]
async fn unusable_credentials_name_the_secret_and_the_cause_but_no_value() {
    let sim = simulator();
    let refusal = |secret: Pairs| {
        Client::connect(&sim.endpoint(), Signature::V3, secret, &[])
            .err()
            .unwrap()
    };
    for (file, cause) in [
        ("type=access_key\naccess_key_id=hunter2", "no [default]"),
        ("[default]\nhunter2", "not valid INI"),
        ("[\0d\0", "not UTF-8"),
        (
            "[default]\ntype=access_key\naccess_key_id=hunter2",
            "no access_key_secret",
        ),
        (
            "[default]\ntype=access_key\naccess_key_id=a\naccess_key_secret=hunter2 x",
            "a space",
        ),
        (
            "[default]\ntype=rsa_key_pair",
            "rsa_key_pair, which drover does not support",
        ),
        ("[default]\ntype=credentials_uri", "must have type"),
        (
            "[default]\ntype=ecs_ram_role\nrole_name=../hunter2",
            "role_name",
        ),
        (
            "[default]\ntype=oidc_role_arn\noidc_token_file_path=hunter2",
            "oidc_token_file_path",
        ),
    ] {
        let error = refusal(&[("credentials", file)]);
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(
            error.message.starts_with("secret ns/keys") && error.message.contains(cause),
            "{error}"
        );
        assert!(!error.message.contains("hunter2"), "{error}");
    }
    assert!(
        refusal(&[("other", "x")])
            .message
            .contains("no key \"credentials\"")
    );
    assert!(refusal(&[]).message.contains("ALIBABA_CLOUD_ACCESS_KEY_ID"));
}

#[tokio::test]
async fn many_callers_share_one_renewal() {
    let sim = simulator();
    let client = Client::with(&sim, ASSUMED);
    let accounts = join_all((0..20).map(|_| account(&client))).await;
    assert!(accounts.iter().all(Result::is_ok));
    assert_eq!(sim.count("AssumeRole"), 1);
}

#[tokio::test]
async fn every_temporary_key_is_renewed_while_the_cloud_still_takes_it() {
    let sim = simulator();
    shorten_sessions(&sim);
    sim.plant(alibaba::instance("listed"));
    let (file, path) = token_file();
    let clients = [
        Client::with(&sim, ASSUMED),
        Client::with(&sim, &[("roleName", "sim")]),
        Client::connect(&sim.endpoint(), Signature::V3, &[], &rrsa(&path)).unwrap(),
    ];
    for round in ["first", "second"] {
        std::fs::write(&file, round).unwrap();
        sim.options(|options| options.oidc_token = Some(round.into()));
        for client in &clients {
            client.call(Call::List(None)).await.unwrap();
        }
    }
    let renewals =
        ["AssumeRole", "MetadataCredentials", "AssumeRoleWithOIDC"].map(|action| sim.count(action));
    assert_eq!(renewals, [2, 2, 2]);
}

#[tokio::test]
async fn a_key_that_the_cloud_calls_expired_is_replaced() {
    let sim = simulator();
    let client = Client::with(&sim, ASSUMED);
    sim.script(
        "GetCallerIdentity",
        1,
        Fault::code(400, "InvalidSecurityToken.Expired"),
    );
    assert_eq!(account(&client).await, Err(ErrorClass::Busy));
    assert!(account(&client).await.is_ok());
    assert_eq!(sim.count("AssumeRole"), 2);
}

#[tokio::test]
async fn a_failed_renewal_is_neither_a_lost_create_nor_a_bad_spec() {
    let sim = simulator();
    let client = Client::with(&sim, ASSUMED);
    let launch = launch(spec(serde_json::json!({})), b"");
    for (fault, class) in [
        (Fault::DropReply, ErrorClass::Busy),
        (Fault::code(500, "InternalError"), ErrorClass::Busy),
        (
            Fault::code(400, "InvalidParameter.RoleArn"),
            ErrorClass::Auth,
        ),
    ] {
        sim.script("AssumeRole", 1, fault);
        let error = client
            .call(Call::Create(launch.clone(), launch.spec.clone()))
            .await
            .unwrap_err();
        assert_eq!(error.class, class);
    }
    assert_eq!(sim.count("RunInstances"), 0);
}

#[tokio::test]
async fn the_key_stands_in_for_the_account_only_when_the_action_itself_is_refused() {
    let sim = simulator();
    let client = Client::with(&sim, KEY);
    for (fault, expected) in [
        (Fault::code(403, "NoPermission"), Ok(KEY_ID.into())),
        (
            Fault::code(404, "InvalidAction.NotFound"),
            Ok(KEY_ID.into()),
        ),
        (
            Fault::code(404, "InvalidAccessKeyId.NotFound"),
            Err(ErrorClass::Auth),
        ),
        (
            Fault::throttle(400, "Throttling"),
            Err(ErrorClass::Throttled(None)),
        ),
        (Fault::DropReply, Err(ErrorClass::OutcomeUnknown)),
        (Fault::code(400, "NeverSeen"), Err(ErrorClass::Unrecognised)),
    ] {
        sim.script("GetCallerIdentity", 1, fault);
        assert_eq!(account(&client).await, expected);
    }
    sim.script("AssumeRole", 1, Fault::code(403, "NoPermission"));
    assert_eq!(
        account(&Client::with(&sim, ASSUMED)).await,
        Err(ErrorClass::Auth)
    );
}
