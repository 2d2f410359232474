//! Credentials, clouds, hosts, errors and headers.

use super::*;

fn hosts(bench: &Bench) -> Vec<String> {
    let sent = bench.wire.sent.lock();
    Vec::from_iter(itertools::Itertools::dedup(
        sent.iter().map(|(url, _)| url.host_str().unwrap().into()),
    ))
}

fn first_request(bench: &Bench) -> String {
    let (url, body) = &bench.wire.sent.lock()[0];
    format!("{url} {body}")
}

fn token_file() -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("token");
    std::fs::write(&file, format!("{}\n", sim::ASSERTION)).unwrap();
    (folder, file.display().to_string())
}

#[tokio::test(start_paused = true)]
async fn one_token_serves_until_five_minutes_before_its_end_or_until_it_is_revoked() {
    for api in [Api::Openshift, Api::Gardener] {
        let bench = Bench::new(api);
        for (wait, tokens) in [(0, 1), (54, 1), (2, 2)] {
            tokio::time::sleep(Duration::from_mins(wait)).await;
            assert_eq!(bench.find("a").await, Ok(None));
            assert_eq!(bench.cloud.count("token"), tokens);
        }
        bench.cloud.revoke_tokens();
        assert_eq!(bench.find("a").await.unwrap_err().class, ErrorClass::Busy);
        assert_eq!(bench.find("a").await, Ok(None));
    }
}

#[tokio::test]
async fn a_workload_identity_sends_its_token_file_whether_a_secret_or_a_variable_names_it() {
    let (_folder, file) = token_file();
    let cases = [
        (
            Api::Openshift,
            "azure_client_secret",
            "azure_federated_token_file",
        ),
        (Api::Gardener, "clientSecret", "workloadIdentityTokenFile"),
        (Api::Openshift, "azure_client_secret", "unrelated"),
    ];
    for (api, secret_key, file_key) in cases {
        let mut bench = Bench::new(api);
        bench.secret.as_object_mut().unwrap().remove(secret_key);
        bench.secret[file_key] = json!(file);
        bench.environment = vec![("AZURE_FEDERATED_TOKEN_FILE", file.clone())];
        assert_eq!(bench.find("a").await, Ok(None));
        assert!(first_request(&bench).contains(&format!("client_assertion={}", sim::ASSERTION)));
    }
}

#[tokio::test(start_paused = true)]
async fn variables_fill_in_a_secret_or_stand_for_one_and_without_a_proof_the_identity_is_the_vms() {
    let application = [
        ("AZURE_TENANT_ID", sim::TENANT),
        ("AZURE_CLIENT_SECRET", sim::CLIENT_SECRET),
    ];
    let ids = [
        ("AZURE_SUBSCRIPTION_ID", sim::SUBSCRIPTION),
        ("AZURE_CLIENT_ID", sim::CLIENT),
    ];
    let bare = json!({"azure_subscription_id": sim::SUBSCRIPTION});
    let cases = [
        (bare, [&ids[1..], &application].concat(), "client_secret="),
        (Value::Null, [ids, application].concat(), "client_secret="),
        (
            Value::Null,
            ids.to_vec(),
            "/metadata/identity/oauth2/token?",
        ),
    ];
    for (secret, variables, sign) in cases {
        let mut bench = Bench::new(Api::Openshift);
        bench.settings.metadata_endpoint = "http://metadata.invalid".parse().ok();
        bench.secret = secret;
        bench.environment = variables
            .into_iter()
            .map(|(name, it)| (name, it.into()))
            .collect();
        assert_eq!(bench.find("a").await, Ok(None));
        let request = first_request(&bench);
        assert!(
            request.contains(sign) && request.contains(sim::CLIENT),
            "{request}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn bad_credentials_name_the_key_and_never_the_value() {
    let cases = [
        (
            json!({"azure_subscription_id": ""}),
            "secret ns/creds has no azure_subscription_id",
        ),
        (
            json!({"azure_tenant_id": "../hush"}),
            "has no ID in azure_tenant_id",
        ),
        (
            json!({"azure_client_secret": "", "azure_federated_token_file": "/hush"}),
            "must set azure_federated_token_file",
        ),
        (
            json!({"azure_client_secret": "hush"}),
            "no access token was granted: AADSTS7000215",
        ),
    ];
    for (keys, words) in cases {
        let mut bench = Bench::new(Api::Openshift);
        bench.secret = with(bench.secret.clone(), keys);
        let error = match bench.connect() {
            Ok(_) => bench.find("a").await.unwrap_err(),
            Err(error) => error,
        };
        assert_eq!(error.class, ErrorClass::Auth);
        assert!(
            error.message.contains(words) && !error.message.contains("hush"),
            "{error}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn each_cloud_has_its_own_hosts_and_an_endpoint_replaces_them_all() {
    let government = ["login.microsoftonline.us", "management.usgovcloudapi.net"];
    let china = ["login.chinacloudapi.cn", "management.chinacloudapi.cn"];
    let clouds = [
        (
            "AzurePublicCloud",
            ["login.microsoftonline.com", "management.azure.com"],
        ),
        ("AzureUSGovernmentCloud", government),
        ("AzureGovernment", government),
        ("AzureChinaCloud", china),
        ("AzureChina", china),
    ];
    for (name, expected) in clouds {
        let mut bench = Bench::new(Api::Gardener);
        bench.route = tags(&[("cloudName", name)]);
        bench.create("a", json!({}), true).await.unwrap();
        assert_eq!(hosts(&bench), expected);
        assert!(first_request(&bench).contains(&format!("{}%2F.default", expected[1])));

        bench.restart();
        bench.wire.sent.lock().clear();
        bench.settings.endpoint = "https://proxy.invalid".parse().ok();
        bench.create("b", json!({}), true).await.unwrap();
        assert_eq!(hosts(&bench), ["proxy.invalid"]);
    }
    let mut bench = Bench::new(Api::Gardener);
    bench.route = tags(&[("cloudName", "AzureChine")]);
    assert!(
        bench
            .find("a")
            .await
            .unwrap_err()
            .message
            .contains("choose one of")
    );
    assert_eq!(hosts(&bench), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn stack_hub_names_its_token_service_and_has_every_part_deleted_by_a_call() {
    let mut bench = Bench::on_stack_hub();
    let disk = |name, lun, policy| json!({"nameSuffix": name, "lun": lun, "diskSizeGB": 4, "deletionPolicy": policy});
    let fields = json!({"zone": null, "publicIP": true, "dataDisks": [disk("tmp", 0, "Delete"), disk("own", 1, "Detach")]});
    bench.create("a", fields, true).await.unwrap();
    assert_eq!(
        hosts(&bench),
        [
            "management.hub.invalid",
            "login.hub.invalid",
            "management.hub.invalid"
        ]
    );
    assert_eq!(
        bench.see(Call::List(None)).await.unwrap()[0].power,
        Power::Running
    );

    bench.restart();
    for id in ["a", "interface/a-nic", "address/sample-a"] {
        assert_eq!(ids(&bench.search("a").await), [id]);
        bench.delete(id).await.unwrap();
    }
    assert_eq!(bench.search("a").await, []);
    assert_eq!(bench.cloud.names(Part::Disk), ["a_own"]);
    for (url, body) in &*bench.wire.sent.lock() {
        assert!(
            !url.as_str().contains("api-version=202") && !body.contains("deleteOption"),
            "{url} {body}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn no_link_takes_the_token_to_another_host() {
    let bench = Bench::new(Api::Gardener);
    bench.cloud.options(|it| it.empty_first_page = true);
    bench.tamper(|_, reply| {
        let moved =
            |text: &str| text.replace("//management.azure.com", "//management.azure.com.invalid");
        *reply.body_mut() = moved(reply.body());
        for value in reply.headers_mut().values_mut() {
            *value = moved(value.to_str().unwrap()).parse().unwrap();
        }
    });
    bench
        .cloud
        .configure(|it| it.timing.boot = Duration::from_secs(20));
    bench.create("a", json!({}), true).await.unwrap();
    assert_eq!(
        bench.find("a").await.unwrap().unwrap().power,
        Power::Running
    );
    assert!(
        bench
            .see(Call::List(None))
            .await
            .unwrap_err()
            .message
            .contains("another host")
    );
    assert_eq!(
        hosts(&bench),
        ["login.microsoftonline.com", "management.azure.com"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_refused_create_is_classed_by_its_code() {
    use ErrorClass::*;
    let cases = [
        (
            429,
            "OperationNotAllowed",
            "Too many requests.",
            Throttled(Some(Duration::from_secs(7))),
        ),
        (429, "RetryableErrorDueToAnotherOperation", "", Busy),
        (400, "NicReservedForAnotherVm", "", Busy),
        (409, "SkuNotAvailable", "", Capacity),
        (409, "OverconstrainedZonalAllocationRequest", "", Capacity),
        (
            409,
            "OperationNotAllowed",
            "It results in exceeding approved Cores quota.",
            Quota,
        ),
        (
            409,
            "OperationNotAllowed",
            "It is marked for deletion.",
            Unrecognised,
        ),
        (409, "PropertyChangeNotAllowed", "", AlreadyUsed),
        (412, "PreconditionFailed", "", AlreadyUsed),
        (403, "LinkedAuthorizationFailed", "", Auth),
        (404, "SubscriptionNotFound", "", Auth),
        (
            400,
            "InvalidParameter",
            "dGhlIHVzZXIgZGF0YQ== is not valid",
            InvalidConfig,
        ),
        (404, "NotFound", "The image was not found.", InvalidConfig),
        (
            404,
            "NotFound",
            "Resource /networkInterfaces/a-nic not found.",
            Busy,
        ),
        (403, "NobodyHasSeenThis", "", Unrecognised),
        (500, "AllocationFailed", "", OutcomeUnknown),
    ];
    let bench = Bench::new(Api::Gardener);
    for (status, code, message, class) in cases {
        let retry_after = Some(Duration::from_secs(7));
        let refusal = Refusal {
            retry_after,
            ..Refusal::new(status, code, message)
        };
        bench
            .cloud
            .script("virtualMachines.put", 1, Fault::Refuse(refusal));
        let error = bench.create("a", json!({}), false).await.unwrap_err();
        assert_eq!((error.class, error.origin), (class, Origin::Call), "{code}");
        assert!(!error.message.contains("dGhl"), "{error}");
    }
    bench
        .cloud
        .script("networkInterfaces.put", 1, Fault::DropReply);
    let error = bench.create("b", json!({}), true).await.unwrap_err();
    assert_eq!(
        (error.class, error.origin),
        (OutcomeUnknown, Origin::Preparation)
    );
}

#[tokio::test(start_paused = true)]
async fn the_remaining_calls_lower_the_shared_buckets_and_one_vms_own_limit_does_not() {
    let bench = Bench::new(Api::Gardener);
    bench.tamper(|_, reply| {
        let policies = "Microsoft.Compute/LowCostGetResource;1,Microsoft.Compute/LowCostGetSubscriptionMaximum;70";
        let headers = reply.headers_mut();
        headers.insert("x-ms-ratelimit-remaining-resource", policies.parse().unwrap());
        headers.insert("x-ms-ratelimit-remaining-subscription-reads", 5.into());
    });
    bench.find("a").await.unwrap();
    assert_eq!(
        *bench.permits.remaining.lock(),
        [("reads", 5), ("virtualMachines.get", 70)]
    );
    let limits = limits();
    assert_eq!(
        limits.groups["networkInterfaces.delete"],
        ["deletes", "networkWrites"]
    );
    assert_eq!(
        limits.groups["virtualMachines.listAll"],
        ["reads", "virtualMachineLists"]
    );
    assert!(
        limits
            .groups
            .values()
            .flatten()
            .all(|it| limits.actions.contains_key(*it))
    );
}

#[tokio::test(start_paused = true)]
async fn an_operation_is_asked_after_no_sooner_than_azure_says_or_else_judged_by_its_effect() {
    let mut bench = Bench::new(Api::Openshift);
    bench
        .cloud
        .configure(|it| it.timing.boot = Duration::from_secs(60));
    bench.create("a", json!({}), true).await.unwrap();
    let polls = bench.cloud.calls_of("operations.get");
    assert_eq!(polls.len(), 6);
    assert!(
        polls
            .windows(2)
            .all(|it| it[1].at - it[0].at >= Duration::from_secs(10))
    );

    bench.restart();
    bench.tamper(|_, reply| drop(reply.headers_mut().remove("azure-asyncoperation")));
    bench
        .cloud
        .configure(|it| it.timing.delete = Duration::from_secs(20));
    bench.delete("a").await.unwrap();
    assert_eq!(
        (bench.cloud.vm_count(), bench.cloud.count("operations.get")),
        (0, 10),
        "by Location"
    );

    bench.tamper(|_, _| {});
    let blind =
        "Microsoft.Compute/locations/operations/read Microsoft.Network/locations/operations/read";
    bench
        .cloud
        .permit(sim::permissions::openshift().without(blind));
    bench.create("b", json!({}), true).await.unwrap();
    assert_eq!(
        bench.find("b").await.unwrap().unwrap().power,
        Power::Running
    );
    assert_eq!(
        bench.cloud.count("operations.get"),
        11,
        "a denial is remembered"
    );
}
