//! The keys, their values and whether they reload are learnt by trying the reader. Meanings are
//! the comments of the fields, and defaults are those of `config/drover.toml`.

use std::collections::BTreeSet;
use std::fs;

use itertools::Itertools;

use super::{assert_page, code, table};
use crate::cloud::{CloudOption, Provider};
use crate::config::reload::{needing_restart, with_live_parts_of};
use crate::config::{Config, ConfigFile};
use crate::model::Registered;

const SAMPLE: &str = include_str!("../../../../config/drover.toml");
/// The files whose comments describe keys.
const SETTINGS: [&str; 5] = [
    "src/config/settings.rs",
    "src/api/policy.rs",
    "src/model/hold.rs",
    "src/model/limits.rs",
    "src/model/policy.rs",
];
/// They repeat the keys of the `rate_limit` above them.
const NESTED: [&str; 3] = ["accounts", "actions", "regions"];

fn set(key: &str, value: &str) -> Result<Config, String> {
    let (path, text) = ("f".into(), format!("{key} = {value}"));
    let parsed = ConfigFile { path, text }.parse();
    parsed.map_err(|error| error.problems[0].message.clone())
}

/// The reader answers a key like no other with all that it knows in that table.
fn keys_under(prefix: &str) -> Vec<String> {
    let refusal = set(&format!("{prefix}0"), "0").unwrap_err();
    let Some(keys) = refusal.strip_prefix("unknown key; use one of: ") else {
        return vec![prefix.trim_end_matches('.').to_owned()];
    };
    let keys = keys.split(", ").filter(|key| !NESTED.contains(key));
    Vec::from_iter(keys.flat_map(|key| keys_under(&format!("{prefix}{key}."))))
}

fn cloud_option(key: &str) -> Option<&'static CloudOption> {
    <&dyn Provider>::all().find_map(|provider| {
        let own = key.strip_prefix(&format!("clouds.{}.", provider.cloud()))?;
        provider.options().iter().find(|option| option.key == own)
    })
}

/// A key that every cloud has is listed once.
fn generic(key: &str) -> String {
    match key.splitn(3, '.').collect_tuple() {
        Some(("clouds", _, rest)) if cloud_option(key).is_none() => {
            format!("clouds.<cloud>.{rest}")
        }
        _ => key.to_owned(),
    }
}

fn leaves(table: &toml::Table, prefix: &str) -> Vec<(String, toml::Value)> {
    let entries = table
        .iter()
        .filter(|(key, _)| !NESTED.contains(&key.as_str()));
    Vec::from_iter(entries.flat_map(|(key, value)| match value.as_table() {
        Some(table) => leaves(table, &format!("{prefix}{key}.")),
        None => vec![(generic(&format!("{prefix}{key}")), value.clone())],
    }))
}

/// The comments that begin with keys in backticks and a colon. The end of a key is enough.
fn comments() -> Vec<(Vec<String>, String)> {
    let source = SETTINGS
        .map(|file| fs::read_to_string(file).unwrap())
        .concat();
    let (mut found, mut is_open) = (Vec::<(_, String)>::new(), false);
    for line in source.lines().map(|line| line.trim().strip_prefix("/// ")) {
        let Some(line) = line else {
            is_open = false;
            continue;
        };
        if let Some((keys, text)) = line.strip_prefix('`').and_then(|it| it.split_once("`: ")) {
            found.push((keys.split("`, `").map(String::from).collect(), text.into()));
            is_open = true;
        } else if is_open {
            found.last_mut().unwrap().1 += &format!(" {line}");
        }
    }
    found
}

fn meaning(key: &str, comments: &[(Vec<String>, String)]) -> String {
    if let Some(option) = cloud_option(key) {
        return option.help.into();
    }
    if matches!(key, "gardener.orphans.period" | "gardener.orphans.min_age") {
        return "Older spellings of the keys in `[orphans]`, which outrank them".into();
    }
    let each = comments
        .iter()
        .flat_map(|(ends, text)| ends.iter().map(move |end| (end, text)));
    let fitting = each.filter(|(end, _)| format!(".{key}").ends_with(&format!(".{end}")));
    let closest = fitting.max_by_key(|(end, _)| end.len());
    let (_, text) = closest.unwrap_or_else(|| panic!("no field's comment begins with `{key}`:"));
    text.trim_end_matches('.').into()
}

fn values(key: &str) -> String {
    let takes = |value| set(key, value).is_ok();
    let refusal = set(key, "{}").unwrap_err();
    let wanted = refusal.trim_start_matches("must be ");
    let (wanted, none) = match wanted.strip_suffix(r#", or "none""#) {
        Some(wanted) => (wanted, r#" or `"none"`"#),
        None => (wanted, ""),
    };
    let of_text = set(key, "'?'").err().unwrap_or_default();
    let kind = match of_text.split_once("use one of: ") {
        _ if takes("[]") => "list".into(),
        Some((_, choices)) => code(choices.split(", ").map(|it| format!("{it:?}"))),
        _ if of_text.contains("a URL") => "URL".into(),
        _ if wanted.starts_with("text") => "text".into(),
        _ if wanted.starts_with("an IP address") => "address".into(),
        _ if wanted.starts_with("a duration") && takes("'0s'") => "duration from 0".into(),
        _ if wanted.starts_with("a duration") => "duration".into(),
        _ => wanted.rsplit("number from ").next().unwrap().to_owned(),
    };
    kind + none
}

/// Also holds that no change is passed over in silence.
fn reloads(key: &str) -> bool {
    let options = cloud_option(key)
        .into_iter()
        .flat_map(|it| it.values.iter().copied());
    let tried = "7 7ms true false json gardener creates :7 https://a.example VersionTLS13";
    let tried = tried.split(' ');
    let running = Config::default();
    let mut edits = tried
        .chain(options)
        .filter_map(|it| set(key, &format!("'{it}'")).ok());
    let edited = edits.find(|edited| *edited != running);
    let edited = edited.unwrap_or_else(|| panic!("no value that is tried changes {key}"));
    let next = with_live_parts_of(&edited, &running);
    let is_live = needing_restart(&next, &edited).is_empty();
    assert!(
        !is_live || next == edited,
        "a change of {key} is not logged"
    );
    is_live
}

#[test]
fn the_sample_has_every_key() {
    let known = BTreeSet::from_iter(keys_under("").iter().map(|key| generic(key)));
    assert!(known.contains("gardener.orphans.period") && known.contains("api"));
    let sample = leaves(&SAMPLE.replace("\n#:", "\n").parse().unwrap(), "");
    assert_eq!(known, sample.into_iter().map(|(key, _)| key).collect());
}

#[test]
fn the_page_has_every_key_and_its_true_default() {
    let (comments, defaults) = (comments(), leaves(&SAMPLE.parse().unwrap(), ""));
    let keys = keys_under("").into_iter().unique_by(|key| generic(key));
    let alike = keys.chunk_by(|key| (values(key), reloads(key), meaning(key, &comments)));
    let rows = alike.into_iter().map(|((values, reloads, meaning), keys)| {
        let keys = Vec::from_iter(keys);
        let defaults = keys.iter().map(|key| {
            let Some((_, value)) = defaults.iter().find(|(it, _)| *it == generic(key)) else {
                return "unset".into();
            };
            assert_eq!(set(key, &value.to_string()), Ok(Config::default()), "{key}");
            format!("`{value}`")
        });
        [
            code(keys.iter().map(|key| generic(key))),
            values,
            defaults.dedup().join(", "),
            if reloads { "yes" } else { "" }.into(),
            meaning,
        ]
    });
    let keys = table(["Key", "Values", "Default", "Reloads", "Meaning"], rows);
    let clouds = code(<&dyn Provider>::all().map(Provider::cloud));
    let page = format!(
        r#"# Configuration

`drover run --config FILE` reads TOML, of at most 1 MiB. The file is optional, and so is every key; `drover config default` prints [one with the defaults](../../config/drover.toml). [The Go controllers' flags](flags.md#in-a-go-controllers-place) set keys too.

- In keys and choices, letter case and the choice of `-` or `_` do not matter.
- A duration carries its unit (`"500ms"`, `"90s"`, `"1h30m"`), and is 1 ms to 30 days. In `[drain]`, `"none"` means no limit.
- An address is an IP address and a port, such as `"0.0.0.0:8081"`. A URL must use `https://`, unless it is on loopback.
- A key that reloads applies within about a second of a save, or on SIGHUP. Any other needs a restart.
- A bad file gives exit code 2 and lists its problems with their lines: syntax errors if there are any, otherwise every bad key and value.

{keys}

## Rate limits

`<cloud>` is one of {clouds}. More tables go under `clouds.<cloud>.rate_limit`:

| Table | Applies to | Takes |
|---|---|---|
| `actions.<Action>` | One action, on top of the overall limit | `per_second` and `burst` |
| `regions.<region>` | Each account in that region | The same three keys, and `actions` |
| `accounts.<id>` | That account in each region | The same three keys, `actions` and `regions` |
| `accounts.<id>.regions.<region>` | That account in that region | The same three keys, and `actions` |

Of the last three, [a later one outranks an earlier one](../tune/rate-limits.md#which-table-applies), key by key. The action must be one that drover sends, under the cloud's name for it. A name with a dot works with or without quotes, but not both ways in one `actions`.

On `aws` the defaults are [the buckets that AWS documents](aws.md#rate-limits). There, `actions.RunInstances.instances` and `actions.TerminateInstances.instances` take the same two keys, and count the instances that the calls carry. On `azure` they are [its documented buckets](azure.md#limits), and `actions` also takes the names of those that several actions share."#
    );
    assert_page("configuration", &page);
}
