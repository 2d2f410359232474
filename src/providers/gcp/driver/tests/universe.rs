//! Credentials of a sovereign cloud. Tests with no simulator only read files and build requests.

use super::*;
use crate::providers::gcp::driver::credentials::{Credential, Origin, SignIn};
use crate::providers::gcp::driver::universe::VARIABLE;

const DOMAIN: &str = "sovereign.invalid";
const ACCOUNT: &str =
    "/v1/projects/-/serviceAccounts/drover@sim-project.iam.gserviceaccount.com:generateAccessToken";

fn sovereign() -> Bench {
    let bench = Bench::new();
    bench.cloud.options(|it| it.universe = Some(DOMAIN.into()));
    let secret = Some(bench.cloud.credentials());
    Bench { secret, ..bench }
}

fn key() -> Value {
    sovereign().cloud.credentials().parse().unwrap()
}

fn federated(domain: &str) -> Value {
    json!({
        "type": "external_account", "universe_domain": domain, "project_id": gcp::PROJECT,
        "audience": "pool", "subject_token_type": "jwt",
        "service_account_impersonation_url": format!("https://iamcredentials.{domain}{ACCOUNT}"),
        "credential_source": {"file": "/var/run/secrets/openshift/serviceaccount/token"},
    })
}

fn impersonated(source: Value) -> Value {
    json!({
        "type": "impersonated_service_account", "project_id": gcp::PROJECT,
        "service_account_impersonation_url": format!("https://iamcredentials.{DOMAIN}{ACCOUNT}"),
        "source_credentials": source,
    })
}

fn with(mut file: Value, field: &str, value: &str) -> Value {
    file[field] = value.into();
    file
}

fn context(variable: &str) -> DriverContext {
    DriverContext {
        http: crate::cloud::Http::over_sockets().unwrap(),
        timeout: Duration::ZERO,
        settings: Settings::default(),
        environment: BTreeMap::from([(VARIABLE.into(), variable.into())]).into(),
    }
}

fn read(file: &Value, origin: Origin, variable: &str) -> CloudResult<Credential> {
    Credential::parse(file.to_string().as_bytes(), origin, &context(variable))
}

#[tokio::test]
async fn a_key_signs_its_own_token_and_other_kinds_use_the_universes_services() {
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, gcp::SUBJECT_TOKEN).unwrap();
    let mut external = federated(DOMAIN);
    external["credential_source"]["file"] = json!(token.path());
    for (file, actions) in [
        (key(), "instances.list"),
        (impersonated(key()), "generateAccessToken instances.list"),
        (external, "token generateAccessToken instances.list"),
    ] {
        let files = token.path().display().to_string();
        let environment = [
            (VARIABLE.into(), DOMAIN.into()),
            ("DROVER_GCP_TOKEN_FILES".into(), files),
        ];
        let bench = Bench {
            secret: Some(file.to_string()),
            environment: environment.into(),
            ..sovereign()
        };
        bench.see(Call::List(None)).await.unwrap();
        assert_eq!(bench.permits.0.lock().join(" "), actions);
    }
}

#[tokio::test]
async fn links_name_the_universe() {
    let bench = sovereign();
    bench.cloud.add_target_pool("pool");
    let join = Change::Join(Group::TargetPool("pool".into()));
    assert_eq!(bench.settle(join, &bench.plant(1)).await, Ok(1));
    let sent = bench.cloud.calls_of("targetPools.addInstance").remove(0);
    let link = format!(
        "https://www.{DOMAIN}/compute/v1/{}",
        gcp::id(gcp::ZONE, "vm-0")
    );
    assert_eq!(sent.parameters["body"]["instances"][0]["instance"], link);
}

#[tokio::test]
async fn every_address_is_in_the_universe() {
    let credential = read(&federated(DOMAIN), Origin::Secret, DOMAIN).unwrap();
    let SignIn::Trade(sts, ..) = &credential.sign_in else {
        panic!("no exchange");
    };
    let context = context(DOMAIN);
    let (auth, transport) = (
        Auth::new(None, &context).unwrap(),
        Transport::new(context.clone()),
    );
    let zone = Zone {
        sender: Sender {
            transport: &transport,
            permit: &Permits::default(),
        },
        auth: &auth,
        denials: &Denials::new(errors::is_denial),
        universe: auth.universe(&context).await.unwrap(),
        project: "p",
        name: "z-a",
    };
    let requests = [zone.request("instances.list", ""), zone.tag_value("1/k/v")];
    let [compute, tags] = requests.map(|it| it.unwrap().http.build().unwrap().url().clone());
    for (url, service) in [
        (sts, "sts"),
        (&credential.impersonate[0].0, "iamcredentials"),
        (&compute, "compute"),
        (&tags, "cloudresourcemanager"),
    ] {
        assert_eq!(
            url.origin().ascii_serialization(),
            format!("https://{service}.{DOMAIN}")
        );
    }
}

#[tokio::test]
async fn a_secret_cannot_choose_where_a_token_goes() {
    let (public, other) = ("googleapis.com", "hunter2.invalid");
    let sts = |domain| format!("https://sts.{domain}/v1/token");
    let user = json!({"type": "authorized_user", "universe_domain": DOMAIN});
    let mixed = with(impersonated(federated(public)), "universe_domain", DOMAIN);
    for (file, variable, problem) in [
        (federated(other), "", VARIABLE),
        (federated(other), DOMAIN, VARIABLE),
        (federated(public), DOMAIN, VARIABLE),
        (key(), "", VARIABLE),
        (impersonated(key()), "", VARIABLE),
        (mixed, DOMAIN, "source_credentials"),
        (
            with(federated(DOMAIN), "token_url", &sts(other)),
            DOMAIN,
            "token_url",
        ),
        (
            with(federated(DOMAIN), "token_url", &sts(public)),
            DOMAIN,
            "token_url",
        ),
        (
            with(federated(public), "token_url", &sts(DOMAIN)),
            "",
            "token_url",
        ),
        (
            with(
                impersonated(key()),
                "service_account_impersonation_url",
                &sts(other),
            ),
            DOMAIN,
            "impersonation_url",
        ),
        (
            federated("googleapis.com@hunter2.invalid"),
            "",
            "domain name",
        ),
        (federated(public), "https://hunter2.invalid", "domain name"),
        (user, DOMAIN, "authorized_user"),
    ] {
        let error = read(&file, Origin::Secret, variable).err().unwrap();
        assert!(error.message.contains(problem), "{file}: {error}");
        assert!(!error.message.contains("hunter2"), "{error}");
    }
    assert!(read(&federated(public), Origin::Secret, "").is_ok());
    assert!(read(&key(), Origin::Operator, "").is_ok());
    assert!(read(&key(), Origin::Operator, other).is_err());
}
