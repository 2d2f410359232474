//! The routes, asked through loopback whatever address is bound.

use super::*;
use crate::cloud::http::install_crypto;
use crate::telemetry::Stale;

fn server(metrics: &Arc<Metrics>) -> Server<'_> {
    install_crypto();
    Server {
        metrics,
        probes: Probes::Usual,
        insecure: false,
        cert_dir: None,
    }
}

async fn port(server: Server<'_>, host: &str) -> u16 {
    let address = format!("{host}:0").parse().ok();
    server.serve_metrics(address).await.unwrap().unwrap().port()
}

fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

/// 0 if there is no reply.
async fn status(scheme: &str, port: u16, path: &str) -> u16 {
    let client = client()
        .tls_danger_accept_invalid_certs(true)
        .build()
        .unwrap();
    let reply = client
        .get(format!("{scheme}://127.0.0.1:{port}{path}"))
        .send()
        .await;
    reply.map_or(0, |reply| reply.status().as_u16())
}

#[tokio::test]
async fn a_first_listing_or_a_stale_watch_fails_readiness_and_never_liveness() {
    for (probes, alive, ready) in [
        (Probes::Usual, "/healthz", "/readyz"),
        (Probes::Crossed, "/readyz", "/healthz"),
    ] {
        let metrics = Arc::default();
        let port = port(
            Server {
                probes,
                ..server(&metrics)
            },
            "127.0.0.1",
        )
        .await;
        let probes = async || {
            [
                status("http", port, alive).await,
                status("http", port, ready).await,
            ]
        };
        assert_eq!(probes().await, [200, 503]);
        metrics.health.beat(true);
        let watches = &metrics.health.watches;
        let stale = |blinds| Some(Stale { blinds });
        watches.set(watches.add("secrets"), stale(false));
        assert_eq!(probes().await, [200, 200]);
        let nodes = watches.add("nodes");
        watches.set(nodes, stale(true));
        assert_eq!(probes().await, [200, 503]);
        watches.set(nodes, None);
        assert_eq!(probes().await, [200, 200]);
    }
}

#[tokio::test]
async fn where_either_probe_may_kill_neither_waits_for_a_listing() {
    let (metrics, probes) = (Arc::default(), Probes::Unknown);
    let port = port(
        Server {
            probes,
            ..server(&metrics)
        },
        "127.0.0.1",
    )
    .await;
    for path in ["/healthz", "/readyz"] {
        assert_eq!(status("http", port, path).await, 200);
    }
}

#[tokio::test]
async fn the_bound_address_decides_what_a_stranger_is_shown() {
    let metrics = Arc::default();
    // With no actors, a question about a Machine that gets through is answered 503.
    for (host, insecure, scheme, expected) in [
        ("127.0.0.1", false, "http", [200, 200, 503]),
        ("127.0.0.1", true, "http", [200, 200, 503]),
        ("0.0.0.0", false, "http", [200, 403, 403]),
        ("0.0.0.0", false, "https", [200, 401, 401]),
        ("0.0.0.0", true, "http", [200, 200, 404]),
        ("0.0.0.0", true, "https", [0, 0, 0]),
    ] {
        let port = port(
            Server {
                insecure,
                ..server(&metrics)
            },
            host,
        )
        .await;
        let asked =
            ["/healthz", "/metrics", "/machines/n/m"].map(|path| status(scheme, port, path));
        let answers = futures::future::join_all(asked).await;
        assert_eq!(
            answers, expected,
            "{scheme} on {host}, insecure: {insecure}"
        );
    }
}

#[tokio::test]
async fn a_given_certificate_is_served_and_followed_and_a_bad_one_is_refused() {
    let (metrics, folder) = (Arc::default(), tempfile::tempdir().unwrap());
    let given = || Server {
        cert_dir: Some(folder.path()),
        ..server(&metrics)
    };
    let write = |name, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let renew = || {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        write("tls.crt", &made.cert.pem());
        write("tls.key", &made.signing_key.serialize_pem());
        made.cert.pem()
    };
    let is_served = async |port: u16, pem: &str| {
        let only = reqwest::Certificate::from_pem(pem.as_bytes()).unwrap();
        let client = client().tls_certs_only([only]).build().unwrap();
        client
            .get(format!("https://127.0.0.1:{port}/healthz"))
            .send()
            .await
            .is_ok()
    };
    let first = renew();
    let port = port(given(), "0.0.0.0").await;
    assert!(is_served(port, &first).await);

    let second = renew();
    tokio::time::pause();
    tokio::time::sleep(std::time::Duration::from_secs(60)).await;
    tokio::time::resume();
    assert!(is_served(port, &second).await);

    write("tls.crt", &first);
    let error = given()
        .serve_metrics("0.0.0.0:0".parse().ok())
        .await
        .unwrap_err();
    assert!(
        error.to_string().starts_with("metrics.cert_dir: "),
        "{error}"
    );
}

#[tokio::test]
async fn a_chosen_address_that_is_taken_is_refused() {
    let metrics = Arc::default();
    let taken = (
        Ipv4Addr::LOCALHOST,
        port(server(&metrics), "127.0.0.1").await,
    );
    let error = server(&metrics).serve_metrics(Some(taken.into())).await;
    assert!(error.unwrap_err().to_string().contains("metrics.address"));
}
