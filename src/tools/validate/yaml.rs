//! From a YAML stream to a JSON one.

use serde_saphyr::Error;
use serde_saphyr::budget::BudgetBreach;

use super::compact::Compact;
use super::error::{FileError, MAX_ALIASED, MAX_DEPTH, MAX_NODES, MAX_TEXT_MIB};

/// What a file that cannot be read may contain, and what that suggests.
const HINTS: [(&str, &str); 4] = [
    ("```", "; take it out of its Markdown fence"),
    (":\u{a0}", "; a colon is followed by a no-break space"),
    ("{{", "; if it is a template, render it first"),
    ("// ", "; JSON has no comments, and YAML's begin with #"),
];

pub fn to_json(source: &str) -> Result<String, FileError> {
    let mut options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_TEXT_MIB << 20,
            // The limits above bound all of these.
            max_events: usize::MAX,
            max_documents: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
        emit_comments: false,
        // As kubectl reads them.
        legacy_octal_numbers: true,
        // The lines around an error may be a Secret's.
        with_snippet: false,
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIASED;
    let documents = serde_saphyr::from_multiple_with_options(source, options).map_err(|error| {
        let line = error.location().map(|place| place.line());
        FileError::AtLine(line, classify(&error, source).into())
    })?;
    let line = |document: Compact| document.json.into_iter().chain([b'\n']);
    String::from_utf8(documents.into_iter().flat_map(line).collect()).or(Err(FileError::NotText))
}

fn classify(error: &Error, source: &str) -> FileError {
    let mut cause = error.original_error().to_string();
    match (error.budget_breach(), error.original_error()) {
        (Some(BudgetBreach::Depth { .. }), _) => FileError::TooDeep,
        (Some(BudgetBreach::Nodes { .. }), _) => FileError::TooManyNodes,
        (Some(_), _) | (_, Error::AliasReplayLimitExceeded { .. }) => FileError::TooManyAliases,
        // The scanner looks ahead, and meets a limit of its own first.
        _ if cause.contains("recursion limit") => FileError::TooDeep,
        _ => {
            // What follows is the position, or advice for a programmer.
            let tails = ["\n", " at line ", ", set "];
            let end = tails.iter().filter_map(|tail| cause.find(tail)).min();
            cause.truncate(end.unwrap_or(cause.len()));
            let hint = HINTS.iter().find(|(sign, _)| source.contains(sign));
            let hint = hint.map_or("", |(_, hint)| hint);
            FileError::Syntax { cause, hint }
        }
    }
}
