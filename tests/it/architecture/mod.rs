//! Holds the source to the folders and rules of `docs/architecture.md`.

mod source;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use self::source::{Path, Source};

const IMPURE: [&str; 7] = [
    "tokio::",
    "kube::",
    "reqwest::",
    "std::fs",
    "std::env",
    "Instant::now",
    "Timestamp::now",
];
/// What would keep a simulation from replaying, and the folders that may use it all the same.
const UNSEEDED: [&str; 3] = [
    "Timestamp::now",
    "std::collections::HashMap",
    "std::collections::HashSet",
];
const MAY_BE_UNSEEDED: [&str; 6] = ["model", "system", "telemetry", "tools", "sim", "cli"];
/// What each cloud goes by, besides its folder's name.
const ALIASES: [(&str, &[&str]); 4] = [
    ("alibaba", &["alicloud", "aliyun", "ecs"]),
    ("aws", &["amazon", "ec2"]),
    ("gcp", &["gce", "google", "capg"]),
    ("packet", &["equinix"]),
];
const APIS: [&str; 2] = ["openshift", "gardener"];
const BELOW_APIS: [&str; 5] = ["model", "node", "lifecycle", "dispatch", "fleet"];
const WITH_ACTORS: [&str; 4] = ["engine", "controllers", "manager", "sim"];

struct Layer {
    pure: bool,
    may_import: BTreeSet<String>,
}

fn layers() -> BTreeMap<String, Layer> {
    let page = fs::read_to_string("docs/architecture.md").unwrap();
    let table = page.lines().skip_while(|line| !line.contains("May import"));
    let mut layers = BTreeMap::new();
    for row in table.skip(2).take_while(|line| line.starts_with('|')) {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        let quoted = BTreeSet::from_iter(cells[3].split('`').skip(1).step_by(2).map(str::to_owned));
        let may_import = match cells[3].starts_with("any above") {
            true => &BTreeSet::from_iter(layers.keys().cloned()) - &quoted,
            false => quoted,
        };
        let pure = cells[2].starts_with("Pure.");
        layers.insert(
            cells[1].trim_matches(['`', '/']).to_owned(),
            Layer { pure, may_import },
        );
    }
    layers
}

fn is_under(path: &Path, folder: &str) -> bool {
    format!("{}/", path.join("/")).starts_with(&format!("{folder}/"))
}

fn forbidden_imports(source: &Source) -> BTreeSet<String> {
    let (layers, mut found) = (layers(), BTreeSet::new());
    for (from, to) in source.imports().filter(|(from, _)| !from.is_empty()) {
        let is_allowed = from[0] == to[0] || layers[&from[0]].may_import.contains(&to[0]);
        // A simulator that shared a wire type or a signer with its driver would share its mistakes.
        let is_driver = to[0] == "providers" && to.get(2).is_some_and(|it| it == "driver");
        if !is_allowed || (from[0] == "sim" && is_driver) {
            found.insert(format!("{} imports {}", from.join("/"), to.join("/")));
        }
    }
    for (path, module) in source.0.iter().filter(|(path, _)| !path.is_empty()) {
        let mut banned = Vec::from_iter(IMPURE.into_iter().filter(|_| layers[&path[0]].pure));
        banned.extend((!WITH_ACTORS.contains(&&*path[0])).then_some("actix::"));
        banned.extend(
            UNSEEDED
                .into_iter()
                .filter(|_| !MAY_BE_UNSEEDED.contains(&&*path[0])),
        );
        for named in module.paths.iter().map(|it| it.join("::")) {
            let used = banned
                .iter()
                .filter(|it| named.starts_with(**it) || named.ends_with(**it));
            found.extend(used.map(|it| format!("{} uses {it}", path.join("/"))));
        }
    }
    found
}

/// In each folder, the imports among its files and subfolders that lead back to where they began.
fn circles(source: &Source) -> BTreeSet<String> {
    let mut edges = BTreeMap::new();
    for (from, to) in source.imports() {
        let shared = from.iter().zip(&to).take_while(|(a, b)| a == b).count();
        let entry = |path: &Path| path[..path.len().min(shared + 1)].join("/");
        let example = format!("{} imports {}", from.join("/"), to.join("/"));
        edges
            .entry((entry(from), entry(&to), shared))
            .or_insert(example);
    }
    let leads_back = |(start, next, depth): &(String, String, usize)| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![next]);
        while let Some(at) = open.pop() {
            let onward = edges
                .keys()
                .filter(|edge| edge.0 == *at && edge.2 == *depth);
            open.extend(onward.map(|edge| &edge.1).filter(|it| seen.insert(*it)));
        }
        seen.contains(start)
    };
    let circular = edges.iter().filter(|(edge, _)| leads_back(edge));
    circular.map(|(_, example)| example.clone()).collect()
}

/// `GcpMachine`, `GCPMachine` and `gcpmachines` all name a cloud, and `specs` does not.
fn mentions(text: &str, name: &str) -> bool {
    text.to_ascii_lowercase()
        .match_indices(name)
        .any(|(at, _)| {
            let before = at
                .checked_sub(1)
                .map_or(' ', |it| text.as_bytes()[it].into());
            !before.is_alphabetic()
                || (before.is_lowercase() && text.as_bytes()[at].is_ascii_uppercase())
        })
}

fn misplaced_names(source: &Source) -> BTreeSet<String> {
    let in_folders = source
        .0
        .keys()
        .filter(|it| it.len() > 2 && it[0] == "providers");
    let clouds = BTreeSet::from_iter(in_folders.map(|it| it[1].as_str()));
    let mut found = BTreeSet::new();
    for (path, module) in &source.0 {
        let is_home = |cloud: &str| {
            let mut registries = ["providers", "sim/clouds"].into_iter();
            registries.any(|it| path.join("/") == it || is_under(path, &format!("{it}/{cloud}")))
        };
        let mut banned = Vec::from_iter(clouds.iter().copied().filter(|it| !is_home(it)));
        let aliases = ALIASES.iter().filter(|(cloud, _)| !is_home(cloud));
        banned.extend(aliases.flat_map(|(_, aliases)| *aliases));
        banned.extend(
            APIS.iter()
                .filter(|_| BELOW_APIS.iter().any(|it| is_under(path, it))),
        );
        banned.retain(|name| module.text.iter().any(|text| mentions(text, name)));
        found.extend(
            banned
                .iter()
                .map(|it| format!("{} names {it}", path.join("/"))),
        );
    }
    found
}

#[track_caller]
fn assert_none(found: BTreeSet<String>) {
    assert!(found.is_empty(), "\n{}", Vec::from_iter(found).join("\n"));
}

#[test]
fn every_folder_is_in_the_table() {
    let modules = Source::of_this_crate().0.keys();
    let folders = BTreeSet::from_iter(modules.filter_map(|it| it.first().cloned()));
    assert_eq!(folders, layers().into_keys().collect());
}

#[test]
fn each_folder_imports_only_what_it_may() {
    assert_none(forbidden_imports(Source::of_this_crate()));
}

#[test]
fn no_imports_run_in_a_circle() {
    assert_none(circles(Source::of_this_crate()));
}

#[test]
fn a_cloud_is_named_only_in_its_own_folders() {
    assert_none(misplaced_names(Source::of_this_crate()));
}

#[test]
fn a_breach_is_noticed() {
    let files = BTreeMap::from([
        ("", "mod cloud; mod node; mod providers; mod sim;"),
        ("cloud", "pub struct Driver;"),
        (
            "node",
            "mod a; mod b; pub use self::b::*; use actix::Actor; fn f() { tokio::spawn(crate::cloud::Driver); }",
        ),
        (
            "node/a",
            "use super::B; pub struct GceDisk; /** GCP */ struct Specs; #[cfg(test)] mod tests { struct Gcp; }",
        ),
        (
            "node/b",
            r#"pub struct B; fn f() { format!("gardener {}", super::a::GceDisk); }"#,
        ),
        ("providers", "mod gcp;"),
        ("providers/gcp", "pub mod driver; struct Gcp;"),
        ("providers/gcp/driver", "pub struct Wire;"),
        ("sim", "use crate::providers::gcp::driver::Wire;"),
    ]);
    let source = Source::read(&|path| files.get(path).map(|it| it.to_string()));
    let list = Vec::<String>::from_iter;
    assert_eq!(
        list(forbidden_imports(&source)),
        [
            "node imports cloud",
            "node uses actix::",
            "node uses tokio::",
            "sim imports providers/gcp/driver"
        ]
    );
    assert_eq!(
        list(circles(&source)),
        ["node/a imports node/b", "node/b imports node/a"]
    );
    assert_eq!(
        list(misplaced_names(&source)),
        [
            "node/a names gce",
            "node/b names gardener",
            "node/b names gce",
            "sim names gcp"
        ]
    );
}
