//! The search for binaries, against folders and a download server made for each test.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::response::Redirect;
use axum::routing::get;
use sha2::{Digest, Sha512};

use super::binaries::{Search, Source};
use super::download::Archive;
use crate::sim::process::Scratch;

fn programs(folder: &Path, names: &[&str], script: &str) -> PathBuf {
    fs::create_dir_all(folder).unwrap();
    for name in names {
        fs::write(folder.join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder.into()
}

/// A search that can only download, and the count of its downloads.
async fn search(scratch: &Scratch) -> (Search, Arc<AtomicUsize>) {
    let contents = programs(&scratch.path("archive"), &["etcd", "kube-apiserver"], "");
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    tar.append_dir_all("controller-tools/envtest", contents)
        .unwrap();
    let bytes = tar.into_inner().unwrap().finish().unwrap();
    let sha512 = hex::encode(Sha512::digest(&bytes));

    let downloads = Arc::new(AtomicUsize::new(0));
    let counter = downloads.clone();
    let serve = move || async move {
        counter.fetch_add(1, Ordering::SeqCst);
        bytes
    };
    let routes = axum::Router::new()
        .route("/release", get(|| async { Redirect::temporary("/asset") }))
        .route("/asset", get(serve));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/release", listener.local_addr().unwrap());
    tokio::spawn(async { axum::serve(listener, routes).await });
    let search = Search {
        assets: None,
        path: Vec::new(),
        cache: Some(scratch.path("cache")),
        archive: Some(Archive { url, sha512 }),
    };
    (search, downloads)
}

#[tokio::test]
async fn assets_outrank_path_which_outranks_the_cache() {
    let scratch = Scratch::new().unwrap();
    let (mut search, _) = search(&scratch).await;
    let both = ["etcd", "kube-apiserver"];
    assert_eq!(search.run().await.unwrap().source, Source::Envtest);
    search.path = vec![programs(&scratch.path("half"), &["etcd"], "")];
    assert_eq!(search.run().await.unwrap().source, Source::Cache);
    search.path.push(programs(&scratch.path("path"), &both, ""));
    assert_eq!(search.run().await.unwrap().source, Source::Path);
    search.assets = Some(programs(&scratch.path("assets"), &both, ""));
    assert_eq!(search.run().await.unwrap().source, Source::Assets);
    search.assets = Some(scratch.path("half"));
    assert!(
        search
            .run()
            .await
            .unwrap_err()
            .0
            .contains("KUBEBUILDER_ASSETS is")
    );
}

#[tokio::test]
async fn searches_at_the_same_time_download_once() {
    let scratch = Scratch::new().unwrap();
    let (search, downloads) = search(&scratch).await;
    futures::future::try_join_all((0..4).map(|_| search.run()))
        .await
        .unwrap();
    assert_eq!(downloads.load(Ordering::SeqCst), 1);
}

#[tokio::test]
async fn an_archive_with_the_wrong_checksum_is_not_unpacked() {
    let scratch = Scratch::new().unwrap();
    let (mut search, _) = search(&scratch).await;
    search.archive.as_mut().unwrap().sha512 = "0".repeat(128);
    assert!(search.run().await.unwrap_err().0.contains("checksum"));
    assert!(!scratch.path("cache/kubernetes-1.34").exists());
}

#[tokio::test]
async fn an_interrupted_install_and_a_failing_conda_fall_back_to_the_archive() {
    let scratch = Scratch::new().unwrap();
    let (mut search, _) = search(&scratch).await;
    programs(
        &scratch.path("cache/kubernetes-1.34/bin"),
        &["etcd", "kube-apiserver"],
        "",
    );
    search.path = vec![programs(
        &scratch.path("path"),
        &["conda"],
        "echo offline; exit 1",
    )];
    assert_eq!(search.run().await.unwrap().source, Source::Envtest);
    let log = fs::read_to_string(scratch.path("cache/install.log")).unwrap();
    assert_eq!(log, "offline\n");
}
