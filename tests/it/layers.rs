//! The folders import only what the table in `docs/architecture.md` allows.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

const IMPURE: [&str; 7] = [
    "tokio::",
    "kube::",
    "reqwest::",
    "std::fs",
    "std::env",
    "Instant::now",
    "Timestamp::now",
];
const DRIVERS: [&str; 2] = ["cloud::alibaba", "cloud::gcp"];

#[derive(Debug)]
struct Layer {
    folder: String,
    pure: bool,
    may_import: Vec<String>,
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn layers() -> Vec<Layer> {
    let page = fs::read_to_string(root().join("docs/architecture.md")).unwrap();
    let from_table = page.lines().skip_while(|line| !line.contains("May import"));
    let mut layers: Vec<Layer> = Vec::new();
    for row in from_table.skip(2).take_while(|line| line.starts_with('|')) {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let may_import = if cells[3].starts_with("any above") {
            layers.iter().map(|above| above.folder.clone()).collect()
        } else {
            let quoted = cells[3].split('`').skip(1).step_by(2);
            quoted.map(str::to_owned).collect()
        };
        layers.push(Layer {
            folder: cells[1].trim_matches(['`', '/']).to_owned(),
            pure: cells[2].starts_with("Pure."),
            may_import,
        });
    }
    layers
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

/// The source files under `path`, but for those of tests.
fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.file_stem().unwrap() {
        stem if stem == "tests" => Vec::new(),
        _ if path.is_dir() => entries(&path).flat_map(sources).collect(),
        _ if path.extension().is_some_and(|kind| kind == "rs") => vec![path],
        _ => Vec::new(),
    }
}

/// What a file of `layer` names and must not.
fn breaches(layer: &Layer, source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let imports = code.split("crate::").skip(1).map(|path| {
        let mut words = path.split(|each: char| !each.is_alphanumeric() && each != '_');
        words.next().unwrap()
    });
    let allowed = |name: &str| name == layer.folder || layer.may_import.iter().any(|it| it == name);
    let foreign = imports.filter(|name| !allowed(name));

    let mut banned = Vec::new();
    banned.extend(IMPURE.iter().filter(|_| layer.pure));
    banned.extend(DRIVERS.iter().filter(|_| layer.folder == "sim"));
    banned.extend(["actix::"].iter().filter(|_| layer.folder != "actors"));
    let named = banned
        .into_iter()
        .copied()
        .filter(|word| code.contains(word));
    foreign.chain(named).map(str::to_owned).collect()
}

#[test]
fn every_folder_is_in_the_table() {
    let folders = entries(&root().join("src")).filter(|path| path.is_dir());
    let names = folders.map(|path| path.file_name().unwrap().to_str().unwrap().to_owned());
    let listed = layers().into_iter().map(|layer| layer.folder);
    assert_eq!(BTreeSet::from_iter(names), BTreeSet::from_iter(listed));
}

#[test]
fn each_folder_imports_only_what_it_may() {
    let mut found = Vec::new();
    for layer in layers() {
        for file in sources(root().join("src").join(&layer.folder)) {
            let names = breaches(&layer, &fs::read_to_string(&file).unwrap());
            found.extend(
                names
                    .iter()
                    .map(|name| format!("{} names {name:?}", file.display())),
            );
        }
    }
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_breach_is_noticed() {
    let layers = layers();
    let node = layers.iter().find(|layer| layer.folder == "node").unwrap();
    let source = "use crate::model::Time; use crate::cloud::Driver; use actix::Actor; tokio::spawn";
    assert_eq!(breaches(node, source), ["cloud", "tokio::", "actix::"]);
}
