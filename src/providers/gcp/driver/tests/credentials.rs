use super::*;

const IAM_URL: &str = "https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/\
    drover@sim-project.iam.gserviceaccount.com:generateAccessToken";

fn key(bench: &Bench) -> Value {
    serde_json::from_str(&bench.cloud.credentials()).unwrap()
}

fn federated(source: Value) -> Value {
    json!({
        "type": "external_account",
        "project_id": gcp::PROJECT,
        "audience": "//iam.googleapis.com/pool",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "service_account_impersonation_url": IAM_URL,
        "credential_source": source,
    })
}

async fn actions_of_two_lists(bench: &Bench) -> Vec<Action> {
    for _ in 0..2 {
        bench.see(Call::List(None)).await.unwrap();
    }
    let mut actions = bench.permits.0.lock().clone();
    actions.retain(|action| *action != "instances.list");
    actions
}

#[tokio::test]
async fn every_kind_of_credential_yields_one_token_and_its_project() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let file = write("token", format!("{}\n", gcp::SUBJECT_TOKEN));
    let source = json!({"type": "authorized_user", "client_id": "a", "client_secret": "b", "refresh_token": gcp::SUBJECT_TOKEN});
    let impersonated = json!({"type": "impersonated_service_account", "project_id": gcp::PROJECT, "service_account_impersonation_url": IAM_URL, "source_credentials": source});
    for credential in [federated(json!({"file": file})), impersonated] {
        let environment = [("DROVER_GCP_TOKEN_FILES".into(), file.clone())].into();
        let bench = Bench {
            secret: Some(format!("\u{feff}{credential}\r\n")),
            environment,
            ..Bench::new()
        };
        assert_eq!(
            actions_of_two_lists(&bench).await,
            ["token", "generateAccessToken"]
        );
    }

    let wrapped = write("wrapped", json!({"id": gcp::SUBJECT_TOKEN}).to_string());
    let source =
        json!({"file": wrapped, "format": {"type": "json", "subject_token_field_name": "id"}});
    let default = write("default.json", federated(source).to_string());
    let environment = [("GOOGLE_APPLICATION_CREDENTIALS".into(), default)].into();
    let bench = Bench {
        secret: None,
        environment,
        ..Bench::new()
    };
    assert_eq!(
        actions_of_two_lists(&bench).await,
        ["token", "generateAccessToken"]
    );

    let bench = Bench {
        secret: None,
        ..Bench::new()
    };
    assert_eq!(actions_of_two_lists(&bench).await, ["metadata", "metadata"]);
    assert_eq!(actions_of_two_lists(&Bench::new()).await, ["token"]);
}

#[tokio::test]
async fn the_project_is_the_files_else_the_secrets_and_never_the_accounts() {
    let token = json!({"file": "/var/run/secrets/gardener.cloud/workload-identity/token"});
    for (in_file, in_secret, project) in [
        ("of-file", "of-secret", Some("of-file")),
        ("", "of-secret\n", Some("of-secret")),
        ("", "", None),
    ] {
        let mut file = federated(token.clone());
        file["project_id"] = in_file.into();
        let bench = Bench {
            secret: Some(file.to_string()),
            project_key: in_secret,
            ..Bench::new()
        };
        let found = match bench.call(Call::Identify).await {
            Ok(Reply::Account(account)) => Some(account.id),
            _ => None,
        };
        assert_eq!(found.as_deref(), project);
    }
}

#[tokio::test]
async fn a_projected_token_is_read_afresh_for_each_exchange() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().display().to_string();
    let bench = Bench {
        secret: Some(federated(json!({"file": path})).to_string()),
        environment: [("DROVER_GCP_TOKEN_FILES".into(), path)].into(),
        ..Bench::new()
    };
    for (token, works) in [
        (gcp::SUBJECT_TOKEN, true),
        ("one that the cloud refuses", false),
        (gcp::SUBJECT_TOKEN, true),
    ] {
        std::fs::write(&file, token).unwrap();
        bench.cloud.revoke_tokens();
        // The first call may only learn that its access token is no longer good.
        let _ = bench.see(Call::List(None)).await;
        assert_eq!(bench.see(Call::List(None)).await.is_ok(), works, "{token}");
    }
}

/// Only reads the files: nothing is called.
#[tokio::test]
async fn a_secret_cannot_name_a_program_a_file_or_a_url() {
    let mut bench = Bench::new();
    let sound = federated(json!({"file": "/var/run/secrets/openshift/serviceaccount/token"}));
    let with = |base: &Value, field: &str, value: &str| {
        let mut changed = base.clone();
        changed[field] = value.into();
        changed
    };
    let nested = json!({"type": "impersonated_service_account", "service_account_impersonation_url": IAM_URL,
        "source_credentials": federated(json!({"file": "/hunter2"}))});
    for (credential, field) in [
        (
            federated(json!({"executable": {"command": "hunter2"}})),
            "credential_source",
        ),
        (
            federated(json!({"url": "https://hunter2.invalid"})),
            "credential_source",
        ),
        (
            federated(
                json!({"file": "/var/run/secrets/openshift/serviceaccount/token/../hunter2"}),
            ),
            "credential_source.file",
        ),
        (nested, "credential_source.file"),
        (
            with(
                &sound,
                "token_url",
                "https://sts.googleapis.com.hunter2.invalid/v1/token",
            ),
            "token_url",
        ),
        (
            with(
                &sound,
                "token_url",
                "https://sts.googleapis.com@hunter2.invalid/v1/token",
            ),
            "token_url",
        ),
        (
            with(
                &sound,
                "service_account_impersonation_url",
                "https://hunter2.invalid",
            ),
            "impersonation_url",
        ),
        (
            with(&key(&bench), "token_uri", "https://hunter2.invalid/token"),
            "token_uri",
        ),
        (with(&key(&bench), "private_key", "hunter2"), "private_key"),
        (json!({"delegates": "hunter2"}), "JSON"),
    ] {
        bench.secret = Some(credential.to_string());
        let error = bench.connect().err().unwrap();
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(
            error.message.starts_with("secret ns/creds: ") && error.message.contains(field),
            "{error}"
        );
        assert!(!error.message.contains("hunter2"), "{error}");
    }
    bench.secret = Some(sound.to_string());
    assert!(bench.connect().is_ok());
}

#[tokio::test]
async fn a_revoked_token_is_replaced_and_a_refused_key_is_reported() {
    let bench = Bench::new();
    bench.see(Call::List(None)).await.unwrap();
    bench.cloud.revoke_tokens();
    let class = async || bench.call(plain("a")).await.err().map(|error| error.class);
    assert_eq!(class().await, Some(ErrorClass::Busy));
    bench
        .cloud
        .script("token", 1, Fault::code(400, "invalid_grant"));
    assert_eq!(class().await, Some(ErrorClass::Auth));
    bench.cloud.script("token", 1, Fault::DropReply);
    assert_eq!(
        class().await,
        Some(ErrorClass::Busy),
        "the insert itself never left"
    );
    assert_eq!(class().await, None);
}

#[tokio::test]
async fn a_token_is_renewed_early_and_outlasts_a_failed_renewal() {
    let bench = Bench::new();
    let after = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        bench.see(Call::List(None)).await.unwrap();
        bench.cloud.count("token")
    };
    assert_eq!((after(0).await, after(3000).await), (1, 1));
    bench
        .cloud
        .script("token", 1, Fault::code(503, "backendError"));
    assert_eq!(
        (after(400).await, after(0).await, after(100).await),
        (2, 2, 3)
    );
}

#[tokio::test]
async fn only_a_blank_file_or_an_empty_mount_leaves_it_to_the_metadata_server() {
    for (entry, named, works) in [
        ("key.json", "key.json", true),
        ("..data", "key.json", true),
        ("key.json", "mistyped.json", false),
        ("..data", "mistyped/key.json", false),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(entry), "\n").unwrap();
        let path = folder.path().join(named).display().to_string();
        let bench = Bench {
            secret: None,
            environment: [("GOOGLE_APPLICATION_CREDENTIALS".into(), path)].into(),
            ..Bench::new()
        };
        let listed = bench.see(Call::List(None)).await;
        let asked = bench.cloud.count("metadata") > 0;
        assert_eq!((listed.is_ok(), asked), (works, works), "{entry} {named}");
    }
}
