//! Who may read drover's routes.

use drover::sim::envtest::ADMIN;
use drover::sim::port::Port;
use drover::sim::process::{Process, Scratch};
use kube::api::{Api, PostParams};
use serde_json::{Value, json};

use crate::support::{Setup, World, drover, eventually, text};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Makes a ServiceAccount that may do as `rules` say, and returns a token of it.
async fn account(world: &World, name: &str, rules: Value) -> String {
    let (name, namespace) = (world.name(name), &world.namespace);
    let metadata = json!({"name": name});
    let subjects = json!([{"kind": "ServiceAccount", "name": name, "namespace": namespace}]);
    let role =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name});
    for manifest in [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": namespace}}),
        json!({"apiVersion": RBAC, "kind": "ClusterRole", "metadata": metadata, "rules": rules}),
        json!({"apiVersion": RBAC, "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": role, "subjects": subjects}),
    ] {
        world.create(&manifest).await;
    }
    let accounts: Api<_> = world.core("ServiceAccount").api().clone();
    let (options, request) = (PostParams::default(), json!({"spec": {}}));
    let issued = accounts.create_subresource("token", &name, &options, &request);
    let issued: Value = issued.await.unwrap();
    text(&issued, "/status/token").to_owned()
}

/// The status and the body; 0 if there is no reply.
async fn get(url: &str, token: Option<&str>) -> (u16, String) {
    #[expect(deprecated, reason = "ring is the provider that drover is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let client = reqwest::Client::builder().no_proxy();
    let client = client.tls_danger_accept_invalid_certs(true);
    let mut request = client.build().unwrap().get(url);
    if let Some(token) = token {
        request = request.bearer_auth(token);
    }
    match request.send().await {
        Ok(reply) => (reply.status().as_u16(), reply.text().await.unwrap()),
        Err(_) => (0, String::new()),
    }
}

#[tokio::test]
async fn off_loopback_the_api_server_says_who_may_read_each_route() {
    let world = World::prepare(Setup::default().real()).await;
    let reads = |path: &str| json!([{"nonResourceURLs": [path], "verbs": ["get"]}]);
    let nobody = account(&world, "nobody", json!([])).await;
    let scraper = account(&world, "scraper", reads("/metrics")).await;
    let operator = account(&world, "operator", reads("/machines/*")).await;
    let machine = world.add_machine("a").await;

    let (scratch, port) = (Scratch::new().unwrap(), Port::reserve().unwrap());
    let (address, mut config) = (port.address(), world.config.clone());
    let everywhere = format!("0.0.0.0:{}", address.port());
    drover::sim::fleet::merge(&mut config, toml::toml! { metrics.address = everywhere });
    let config = scratch.write("drover.toml", config.to_string()).unwrap();
    let process = Process::spawn(drover(), &scratch.path("log"), |command| {
        let command = command.args(["run", "--config"]).arg(&config).env_clear();
        command
            .env("KUBECONFIG", world.kubeconfig())
            .env("RUST_LOG", "trace")
    });
    let process = process.unwrap();
    let is_ready =
        async || (get(&format!("http://{address}/readyz"), None).await.0 == 200).then_some(());
    eventually("a probe finds it ready, with no TLS and no token", is_ready).await;

    let paths = [
        "/healthz",
        "/metrics",
        &format!("/machines/{}/{machine}", world.namespace),
    ];
    let unknown = "a-token-of-nobody".to_owned();
    for (who, scheme, token, expected) in [
        ("no token", "https", None, [200, 401, 401]),
        ("an unknown token", "https", Some(&unknown), [200, 401, 401]),
        ("any pod", "https", Some(&nobody), [200, 403, 403]),
        ("Prometheus", "https", Some(&scraper), [200, 200, 403]),
        ("an operator", "https", Some(&operator), [200, 403, 200]),
        (
            "Prometheus with no TLS",
            "http",
            Some(&scraper),
            [200, 403, 403],
        ),
    ] {
        for (path, expected) in paths.iter().zip(expected) {
            let url = format!("{scheme}://{address}{path}");
            let (status, body) = get(&url, token.map(String::as_str)).await;
            assert_eq!(status, expected, "{who} at {path}: {body}");
        }
    }
    let reviews = || {
        let requests = world.requests().into_iter();
        requests.filter(|it| it.resource == "tokenreviews").count()
    };
    eventually("the reviews are audited", async || {
        (reviews() == 8).then_some(())
    })
    .await;
    let (_, metrics) = get(&format!("https://{address}/metrics"), Some(&scraper)).await;
    assert!(metrics.contains("drover_machines 1"), "{metrics}");
    assert_eq!(reviews(), 8);

    let token_file = scratch.write("token", format!("{operator}\n")).unwrap();
    let explain = async |more: &[&str]| {
        let mut command = tokio::process::Command::new(drover());
        let command = command.args(["explain", &machine, "--no-cloud", "-o", "json", "--config"]);
        let command = command.arg(&config).args(more).env_clear();
        let login = world.plane().kubeconfig(ADMIN, &world.namespace).unwrap();
        let output = command.env("KUBECONFIG", login).output().await.unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let refused = explain(&[]).await;
    assert!(
        refused.contains("give --controller-token-file"),
        "{refused}"
    );
    let allowed = explain(&["--controller-token-file", token_file.to_str().unwrap()]).await;
    assert!(allowed.contains("\"acting\""), "{allowed}");

    let said = process.log() + &metrics + &allowed;
    assert!(
        [unknown, nobody, scraper, operator]
            .iter()
            .all(|token| !said.contains(token))
    );
}
