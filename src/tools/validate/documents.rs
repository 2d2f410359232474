//! From a file's text to its objects, within limits that keep a small file from growing large.

use serde::Deserialize;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Budget, Error, Options};

use super::compact::Compact;
use super::extent::Extent;
use super::objects::{Group, unpack};

const MAX_DEPTH: usize = 64;
/// Keys and values in one file, with aliases expanded.
const MAX_NODES: usize = 4_000_000;
pub const MAX_TEXT_MIB: usize = 64;
/// What the aliases of one document may expand to.
const MAX_ALIASED: usize = 100_000;

/// What a file that cannot be read may contain, and what that suggests.
const HINTS: [(&str, &str); 4] = [
    ("```", "; take it out of its Markdown fence"),
    (":\u{a0}", "; a colon is followed by a no-break space"),
    ("{{", "; if it is a template, render it first"),
    ("// ", "; JSON has no comments, and YAML's begin with #"),
];

/// The line, if it is known, and the problem.
type Unreadable = (Option<u64>, String);

/// The objects of a YAML or JSON stream.
pub fn read(source: &str) -> Result<Vec<Group>, Unreadable> {
    let extent =
        stream(source).try_fold(Extent::default(), |all, one| one.map(|one| all.beside(one)));
    let groups = match extent {
        Ok(extent) => check_extent(extent).and_then(|()| unpack(source)),
        Err(_) => unpack(&yaml_as_json(source)?),
    };
    groups.map_err(|problem| (None, problem))
}

pub fn check_extent(Extent { nodes, depth }: Extent) -> Result<(), String> {
    match (depth > MAX_DEPTH, nodes > MAX_NODES) {
        (true, _) => Err(too_deep()),
        (_, true) => Err(too_many()),
        _ => Ok(()),
    }
}

pub fn stream<'a, T: Deserialize<'a>>(
    json: &'a str,
) -> impl Iterator<Item = serde_json::Result<T>> {
    serde_json::Deserializer::from_str(json).into_iter()
}

fn yaml_as_json(source: &str) -> Result<String, Unreadable> {
    let documents: Vec<Compact> = serde_saphyr::from_multiple_with_options(source, options())
        .map_err(|error| describe(&error, source))?;
    let lines = documents
        .into_iter()
        .flat_map(|Compact(json)| json.into_iter().chain([b'\n']));
    String::from_utf8(lines.collect()).map_err(|error| (None, error.to_string()))
}

fn options() -> Options {
    let mut budget = Budget::default();
    budget.max_depth = MAX_DEPTH;
    budget.max_nodes = MAX_NODES;
    budget.max_total_scalar_bytes = MAX_TEXT_MIB << 20;
    // The limits above bound all of these.
    budget.max_events = usize::MAX;
    budget.max_documents = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    options.emit_comments = false;
    // As kubectl reads them.
    options.legacy_octal_numbers = true;
    // The lines around an error may be a Secret's.
    options.with_snippet = false;
    options
}

fn describe(error: &Error, source: &str) -> Unreadable {
    let line = error.location().map(|place| place.line());
    let problem = match (error.budget_breach(), error.original_error()) {
        (Some(BudgetBreach::Depth { .. }), _) => too_deep(),
        (Some(BudgetBreach::Nodes { .. }), _) => too_many(),
        (Some(_), _) | (_, Error::AliasReplayLimitExceeded { .. }) => format!(
            "its aliases expand past the limit of {MAX_ALIASED} values or {MAX_TEXT_MIB} MiB; use fewer"
        ),
        // The scanner looks ahead, and meets a limit of its own first.
        (_, cause) if cause.to_string().contains("recursion limit") => too_deep(),
        (_, cause) => {
            let cause = cause.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            let cause = cause
                .split_once(" at line ")
                .map_or(cause, |(cause, _)| cause);
            let cause = cause.split_once(", set ").map_or(cause, |(cause, _)| cause);
            let cause: String = cause.chars().take(200).collect();
            let mut hints = HINTS.iter().filter(|(sign, _)| source.contains(sign));
            let advice = hints.next().map_or("", |(_, advice)| advice);
            format!("not valid YAML or JSON: {cause}{advice}")
        }
    };
    (line, problem)
}

fn too_deep() -> String {
    format!("is nested more than {MAX_DEPTH} deep, which is the limit")
}

fn too_many() -> String {
    format!("has more than {MAX_NODES} keys and values, the limit for one file; split it")
}
