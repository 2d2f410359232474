//! Input past the limits of docs/reference/limits.md, given to a process with little memory.

use std::convert::Infallible;
use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;

use async_trait::async_trait;
use axum::body::{Body, Bytes};
use drover::sim::fleet::merge;
use drover::sim::simulator::{Handler, Request, Response, Server};
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use toml::Table;

use crate::support::{OPENSHIFT, World, drover, on_each};

/// On the heap and the stacks together. Past it, the process aborts.
const CAP: u64 = 256 << 20;

#[track_caller]
fn is_refused(arguments: &[&str], code: i32, words: &str) {
    let ran = Command::new("/bin/sh")
        .args([
            "-c",
            &format!(r#"ulimit -d {} && exec "$0" "$@""#, CAP >> 10),
        ])
        .arg(drover())
        .args(arguments)
        .env_clear()
        .stdin(File::open("/dev/zero").unwrap())
        .output()
        .unwrap();
    let said = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    assert!(
        ran.status.code() == Some(code) && said.contains(words),
        "{}: {said}",
        ran.status
    );
}

#[test]
fn endless_deep_and_self_multiplying_files_are_refused_under_a_memory_cap() {
    is_refused(&["run", "--config", "/dev/zero"], 2, "larger than 1 MiB");
    is_refused(&["validate", "-"], 1, "larger than 32 MiB");

    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: String| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let brackets = "[".repeat(500_000);
    let deep = write("deep.toml", format!("hold = {brackets}"));
    is_refused(&["run", "--config", &deep], 2, "max recursion depth");
    let deep = write("deep.json", format!(r#"{{"a": {brackets}"#));
    is_refused(&["validate", &deep], 1, "more than 64 deep");
    let deep = write("deep.yaml", format!("a: {brackets}"));
    is_refused(&["validate", &deep], 1, "more than 64 deep");

    let tenfold = |n: u32| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    let levels: String = (1..12).map(tenfold).collect();
    let aliases = write("aliases.yaml", format!("a0: &a0 x\n{levels}"));
    is_refused(&["validate", &aliases], 1, "aliases expand past the limit");

    let wide = write(
        "wide.json",
        format!("[{}0]", r#"{"a":1},"#.repeat(1_400_000)),
    );
    is_refused(&["validate", &wide], 1, "more than 4000000 keys and values");

    // Within the limits, but as trees each would exceed the cap.
    let many = r#"{"a":0},"#.repeat(450_000);
    let list = write("list.json", format!("[{many}{{}}]"));
    is_refused(&["validate", &list], 1, "450001 skipped");
    let one = write("one.json", format!(r#"{{"a":[{many}{{}}]}}"#));
    is_refused(&["validate", &one], 1, "nothing was checked");
}

struct EndlessReplies;

#[async_trait]
impl Handler for EndlessReplies {
    async fn handle(&self, _: Request) -> Option<Response> {
        let chunk = Ok::<_, Infallible>(Bytes::from(vec![b' '; 1 << 16]));
        let body = Body::from_stream(futures::stream::repeat(chunk));
        Some(Response::new(body))
    }
}

#[tokio::test]
async fn a_cloud_reply_without_end_is_refused_under_a_memory_cap() {
    on_each(OPENSHIFT, async |pair| {
        let mut world = World::prepare(pair.setup(Table::new()).real()).await;
        let server = Server::start(Arc::new(EndlessReplies)).unwrap();
        let endless = format!("clouds.{}.endpoint = '{}'", pair.cloud, server.endpoint());
        merge(&mut world.config, endless.parse().unwrap());
        world.start_controller();
        let pid = Pid::from_raw(world.controller().process().pid().try_into().unwrap());
        let (current, maximum) = (Some(CAP), Some(CAP));
        prlimit(pid, Resource::Data, Rlimit { current, maximum }).unwrap();
        let name = world.add_machine("a").await;
        let limit = pair.pick([
            "over 8 MiB",
            "over 8 MiB",
            "over 32 MiB",
            "over 32 MiB",
            "over 32 MiB",
        ]);
        world.tells(&name, limit).await;
        assert!(world.failed().await.is_empty());
    })
    .await;
}
