//! Holds `docs/configuration.md` and `config/drover.toml` to the keys that the reader knows.

use std::collections::BTreeSet;

use super::{Config, ConfigFile};

const SAMPLE: &str = include_str!("../../config/drover.toml");
const REFERENCE: &str = include_str!("../../docs/configuration.md");
/// The reference sends the reader here for `[gardener]`.
const GARDENER: &str = include_str!("../../docs/gardener.md");

fn parse(text: &str) -> Result<Config, String> {
    let file = ConfigFile {
        path: "f".into(),
        text: text.into(),
    };
    file.parse().map_err(|error| error.to_string())
}

/// Asks the reader, which answers a key like no other with all that it knows in that table.
/// Tables of accounts and actions repeat the keys of the `rate_limit` above them.
fn known(table: &str) -> BTreeSet<String> {
    let refusal = parse(&format!("{table}0 = 0")).unwrap_err();
    let Some((_, keys)) = refusal.split_once("unknown key; use one of: ") else {
        return BTreeSet::from([table.trim_end_matches('.').to_owned()]);
    };
    let keys = keys
        .split(", ")
        .filter(|key| !matches!(*key, "accounts" | "actions"));
    keys.flat_map(|key| known(&format!("{table}{key}.")))
        .collect()
}

/// The clouds' tables are alike, so one stands for all.
fn generic(key: &str) -> String {
    key.replace("clouds.gcp.", "clouds.alibaba.")
        .replace("<cloud>", "alibaba")
}

/// The keys in a page's tables, each with its default if the row gives one as TOML.
fn documented(page: &str, mut section: String) -> Vec<(String, Option<String>)> {
    let code = |cell: &str| Vec::from_iter(cell.split('`').skip(1).step_by(2).map(str::to_owned));
    let (mut header, mut keys, fixed) = (Vec::new(), Vec::new(), !section.is_empty());
    for line in page.lines() {
        let cells: Vec<&str> = line.split('|').skip(1).map(str::trim).collect();
        if line.starts_with('#') && !fixed {
            let table = code(line).pop().filter(|name| name.starts_with('['));
            section = table
                .map(|name| format!("{}.", name.trim_matches(['[', ']'])))
                .unwrap_or_default();
        } else if cells.is_empty() || header.is_empty() {
            header = cells;
        } else if header[0].starts_with("Key") && header[1] == "Default" {
            let (names, mut parent) = (code(cells[0]), String::new());
            let defaults = Some(code(cells[1]))
                .filter(|_| cells[1].starts_with('`') && cells[1].ends_with('`'));
            for (index, name) in names.into_iter().enumerate() {
                let name = if name.starts_with('.') {
                    format!("{parent}{name}")
                } else {
                    name
                };
                parent = name.rsplit_once('.').unwrap_or_default().0.to_owned();
                let default = defaults
                    .as_ref()
                    .and_then(|all| all.get(index).or(all.first()));
                let is_value =
                    |value: &&String| format!("a = {value}").parse::<toml::Table>().is_ok();
                keys.push((
                    generic(&format!("{section}{name}")),
                    default.filter(is_value).cloned(),
                ));
            }
        } else if header[0] == "Table" && cells[0].ends_with("rate_limit`") {
            for (column, default) in header.iter().zip(&cells) {
                let key = |name| generic(&format!("{}.{name}", code(cells[0])[0]));
                keys.extend(
                    code(column)
                        .iter()
                        .map(|name| (key(name), Some((*default).to_owned()))),
                );
            }
        }
    }
    keys
}

fn leaves(table: &toml::Table, path: &str) -> BTreeSet<String> {
    let entries = table
        .iter()
        .filter(|(key, _)| !matches!(key.as_str(), "accounts" | "actions"));
    let below = |(key, value): (&String, &toml::Value)| match value.as_table() {
        Some(table) => leaves(table, &format!("{path}{key}.")),
        None => BTreeSet::from([generic(&format!("{path}{key}"))]),
    };
    entries.flat_map(below).collect()
}

#[track_caller]
fn assert_names_every_key(listed: &BTreeSet<String>) {
    let known: BTreeSet<String> = known("").iter().map(|key| generic(key)).collect();
    assert!(
        known.contains("gardener.orphans.period") && known.contains("api"),
        "{known:?}"
    );
    let (lacking, unknown) = (&known - listed, listed - &known);
    assert!(
        lacking.is_empty() && unknown.is_empty(),
        "lacking: {lacking:?}\nunknown: {unknown:?}"
    );
}

#[test]
fn the_sample_has_every_key() {
    assert_names_every_key(&leaves(&SAMPLE.replace("\n#:", "\n").parse().unwrap(), ""));
}

#[test]
fn the_reference_has_every_key_and_its_true_default() {
    let mut keys = documented(REFERENCE, String::new());
    keys.extend(documented(GARDENER, "gardener.".into()));
    assert_names_every_key(&keys.iter().map(|(key, _)| key.clone()).collect());
    // Naming that address makes it an error for it to be taken.
    for (key, default) in keys.iter().filter(|(key, _)| key != "metrics.address") {
        let line = default.as_ref().map(|default| format!("{key} = {default}"));
        let line = line.unwrap_or_default();
        assert!(
            parse(&line) == Ok(Config::default()),
            "not the default: {line}"
        );
    }
}
