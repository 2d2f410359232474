//! The driver's ways in: credentials, endpoints and CAs. `tests/it/aws` has what it does there.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::errors::classify;
use super::service::Service;
use crate::cloud::{self, Driver, DriverContext, RatePermit, Settings};
use crate::model::{
    Action, Call, CloudError, CloudResult, ErrorClass, ObjectKey, Reply, Route, Scope, Secret,
    Sensitive, Shared,
};
use crate::providers::aws::spec::place;
use crate::sim::clouds::aws::{self as sim, Ec2};
use crate::sim::port::Port;
use crate::sim::simulator::{Fault, Simulator};

type Pairs<'a> = &'a [(&'a str, &'a str)];

const KEY: Pairs = &[
    ("aws_access_key_id", sim::KEY_ID),
    ("aws_secret_access_key", sim::KEY_SECRET),
];

struct Free;

#[async_trait]
impl RatePermit for Free {
    async fn wait(&self, action: Action) -> CloudResult<()> {
        assert!(super::ACTIONS.contains(&action), "{action}");
        Ok(())
    }

    fn report(&self, _: Action, _: Option<&str>, _: Option<&CloudError>) {}
}

fn context(endpoint: Option<&str>, environment: Pairs) -> DriverContext {
    DriverContext {
        http: cloud::Http::over_sockets().unwrap(),
        timeout: Duration::from_secs(60),
        settings: Settings {
            endpoint: endpoint.map(|it| it.parse().unwrap()),
            ..Settings::default()
        },
        environment: Arc::new(
            environment
                .iter()
                .map(|&(name, value)| (name.into(), value.into()))
                .collect(),
        ),
    }
}

/// With no keys, no Secret is named.
fn scope(secret: Pairs) -> Scope {
    let data = secret
        .iter()
        .map(|&(key, value)| (key.into(), Sensitive::new(value)));
    let credentials = Secret {
        key: ObjectKey::new("ns", "keys"),
        data: data.collect(),
    };
    Scope::new(
        place(sim::REGION).unwrap(),
        (!secret.is_empty()).then(|| Shared::new(credentials)),
    )
}

fn connect(cloud: &Ec2, secret: Pairs, environment: Pairs) -> CloudResult<Arc<dyn Driver>> {
    crate::providers::connect(
        &scope(secret),
        context(Some(&cloud.endpoint()), environment),
    )
}

async fn account(driver: &dyn Driver) -> CloudResult<String> {
    match driver.call(&Call::Identify, &Free).await? {
        Reply::Account(account) => Ok(account.id.into()),
        other => panic!("{other:?}"),
    }
}

fn token_file() -> tempfile::NamedTempFile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{}\n", sim::IDENTITY_TOKEN)).unwrap();
    file
}

#[tokio::test]
async fn every_kind_of_credential_signs_in() {
    let (cloud, file) = (Ec2::start(Default::default()).unwrap(), token_file());
    let (path, agent) = (
        file.path().to_str().unwrap(),
        cloud.endpoint() + sim::AGENT_PATH,
    );
    let mounted = ("AWS_WEB_IDENTITY_TOKEN_FILE", path);
    let role = format!(
        "[default]\nsts_regional_endpoints = regional\nrole_arn = {}\nweb_identity_token_file = {path}",
        sim::ROLE_ARN
    );
    let (sts, metadata) = ("AssumeRoleWithWebIdentity", "MetadataCredentials");
    let stale = [("accessKeyID", "AKIASTALE"), ("secretAccessKey", "stale")];
    let cases: [(Pairs, Pairs, &str); 8] = [
        (KEY, &[], "GetCallerIdentity"),
        (
            &[
                ("providerAccessKeyId", sim::KEY_ID),
                ("providerSecretAccessKey", sim::KEY_SECRET),
            ],
            &[],
            "GetCallerIdentity",
        ),
        (
            &[("credentials", &role), ("aws_access_key_id", "AKIASTALE")],
            &[mounted],
            sts,
        ),
        (
            &[
                ("workloadIdentityTokenFile", path),
                ("roleARN", sim::ROLE_ARN),
                stale[0],
                stale[1],
            ],
            &[mounted],
            sts,
        ),
        (
            &[],
            &[
                ("AWS_ACCESS_KEY_ID", sim::KEY_ID),
                ("AWS_SECRET_ACCESS_KEY", sim::KEY_SECRET),
            ],
            "GetCallerIdentity",
        ),
        (&[], &[mounted, ("AWS_ROLE_ARN", sim::ROLE_ARN)], sts),
        (
            &[],
            &[
                ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent),
                ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", path),
            ],
            metadata,
        ),
        (&[], &[], "MetadataToken"),
    ];
    for (secret, environment, first) in cases {
        let (before, driver) = (
            cloud.calls().len(),
            connect(&cloud, secret, environment).unwrap(),
        );
        assert_eq!(
            account(&*driver).await.unwrap(),
            sim::ACCOUNT,
            "{secret:?} {environment:?}"
        );
        assert_eq!(
            driver.call(&Call::List(None), &Free).await,
            Ok(Reply::complete(Vec::new()))
        );
        assert_eq!(cloud.calls()[before].action, first);
    }
}

#[tokio::test]
async fn a_key_is_kept_until_it_is_near_its_end_or_is_refused() {
    let (cloud, file) = (Ec2::start(Default::default()).unwrap(), token_file());
    let environment = [
        ("AWS_WEB_IDENTITY_TOKEN_FILE", file.path().to_str().unwrap()),
        ("AWS_ROLE_ARN", sim::ROLE_ARN),
    ];
    let driver = connect(&cloud, &[], &environment).unwrap();
    let list = async || {
        driver
            .call(&Call::List(None), &Free)
            .await
            .map(drop)
            .map_err(|it| it.class)
    };
    let sessions = || cloud.count("AssumeRoleWithWebIdentity");
    assert_eq!(
        (list().await, list().await, sessions()),
        (Ok(()), Ok(()), 1)
    );
    cloud.script("DescribeInstances", 1, Fault::code(400, "RequestExpired"));
    assert_eq!(
        (list().await, list().await, sessions()),
        (Err(ErrorClass::Busy), Ok(()), 2)
    );
    tokio::time::pause();
    tokio::time::advance(Duration::from_mins(46)).await;
    tokio::time::resume();
    assert_eq!((list().await, sessions()), (Ok(()), 3));
}

#[tokio::test]
async fn credentials_that_could_run_or_send_something_else_are_refused() {
    let cloud = Ec2::start(Default::default()).unwrap();
    let role = |file| {
        format!(
            "[default]\nrole_arn = {}\nweb_identity_token_file = {file}",
            sim::ROLE_ARN
        )
    };
    let (elsewhere, program) = (
        role("/etc/shadow"),
        format!(
            "{}{}",
            cloud.credentials(),
            "credential_process = /bin/true"
        ),
    );
    let agent = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
    let cases: [(Pairs, Pairs, &str); 7] = [
        (&[("credentials", &program)], &[], "credential_process"),
        (
            &[(
                "credentials",
                &format!("{}{}", cloud.credentials(), "hunter2 = x"),
            )],
            &[],
            "has a key that drover does not take",
        ),
        (
            &[("credentials", &elsewhere)],
            &[],
            "must set web_identity_token_file to /var/run/secrets",
        ),
        (
            &[
                ("workloadIdentityTokenFile", "/etc/shadow"),
                ("roleARN", "r"),
            ],
            &[],
            "must set workloadIdentityTokenFile",
        ),
        (
            &[("aws_access_key_id", "a")],
            &[],
            "has no aws_secret_access_key",
        ),
        (&[], &[(agent, "http://agent.invalid/")], agent),
        (
            &[],
            &[("AWS_EC2_METADATA_DISABLED", "true")],
            "no credentials Secret is named",
        ),
    ];
    for (secret, environment, words) in cases {
        let error = connect(&cloud, secret, environment).err().unwrap();
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(
            error.message.contains(words) && !error.message.contains("hunter2"),
            "{error}"
        );
    }
    assert_eq!(cloud.calls().len(), 0);
}

#[tokio::test]
async fn where_sts_is_out_of_reach_an_instance_names_the_account() {
    let (cloud, nobody) = (
        Ec2::start(Default::default()).unwrap(),
        Port::reserve().unwrap(),
    );
    let mut context = context(Some(&cloud.endpoint()), &[]);
    context.settings.token_endpoint = format!("http://{}", nobody.address()).parse().ok();
    let driver = crate::providers::connect(&scope(KEY), context).unwrap();
    assert_eq!(account(&*driver).await.unwrap_err().code, "Unreachable");
    cloud.plant(sim::instance("master"));
    assert_eq!(account(&*driver).await.unwrap(), sim::ACCOUNT);
}

/// Makes no call.
#[test]
fn an_endpoint_is_the_configs_or_the_clusters_or_a_variables_or_the_partitions() {
    let url = |region, endpoint, cluster: Option<&str>, environment| {
        let endpoints = cluster
            .map(|it| ("ec2".into(), it.into()))
            .into_iter()
            .collect();
        let route = Route {
            endpoints,
            ..Route::default()
        };
        let url = Service::Ec2.url(region, Some(&route), &context(endpoint, environment));
        url.map_or_else(|error| error.message, String::from)
    };
    let (own, variable) = (
        Some("https://cluster.invalid"),
        &[("AWS_ENDPOINT_URL", "https://variable.invalid")],
    );
    assert_eq!(
        url("us-east-1", Some("https://config.invalid"), own, variable),
        "https://config.invalid/"
    );
    assert_eq!(
        url("us-east-1", None, own, variable),
        "https://cluster.invalid/"
    );
    assert_eq!(
        url("us-east-1", None, None, variable),
        "https://variable.invalid/"
    );
    assert_eq!(
        url("us-gov-west-1", None, None, &[]),
        "https://ec2.us-gov-west-1.amazonaws.com/"
    );
    assert_eq!(
        url("cn-north-1", None, None, &[]),
        "https://ec2.cn-north-1.amazonaws.com.cn/"
    );
    assert!(
        url("us-east-1", None, Some("http://cluster.invalid"), &[])
            .contains("must be a URL that begins with https://")
    );
    assert!(url("us-east-1.other.invalid/", None, None, &[]).contains("is not a region"));
}

#[test]
fn a_code_outranks_its_status() {
    use ErrorClass::*;
    for (code, server_error, class) in [
        ("RequestLimitExceeded", true, Throttled(None)),
        ("InsufficientInstanceCapacity", true, Capacity),
        ("Unsupported", false, Capacity),
        ("VcpuLimitExceeded", false, Quota),
        ("MaxSpotInstanceCountExceeded", false, Quota),
        ("InvalidAMIID.Malformed", false, InvalidConfig),
        ("InvalidParameterValue", true, OutcomeUnknown),
        (
            "AuthFailure.ServiceLinkedRoleCreationNotPermitted",
            false,
            Auth,
        ),
        ("NobodyHasSeenThis", false, Unrecognised),
    ] {
        assert_eq!(classify(code, server_error), class, "{code}");
    }
}
