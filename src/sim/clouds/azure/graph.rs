//! Resource Graph's one method.

use std::ops::Bound;

use serde_json::json;

use super::id::Kind;
use super::index::{Row, Source};
use super::kql::Query;
use super::options::has;
use super::request::{Answer, ApiCall, Reply, items, part, require, text};
use super::state::State;
use super::{identity, permissions};
use crate::sim::simulator::{Refusal, Store};

/// It leaves out what the caller may not read. A result that lacks the column `id` has no next page.
pub fn query(state: &mut State, store: &mut Store, call: &ApiCall) -> Answer {
    let (body, subscription) = (call.body(), identity::caller(state, call)?);
    let asked = items(body, "/subscriptions");
    if !asked.is_empty()
        && !asked
            .iter()
            .any(|it| text(it, "").eq_ignore_ascii_case(subscription))
    {
        return Err(permissions::denied("AccessDenied", "read", call));
    }
    let invalid = |why: String| Refusal::new(400, "BadRequest", format!("InvalidQuery: {why}"));
    let query = Query::parse(text(body, "/query")).map_err(invalid)?;
    let size = part(body, "/options/$top").as_u64().unwrap_or(1000);
    require(
        (1..=1000).contains(&size),
        400,
        "BadRequest",
        "$top must be from 1 to 1000.",
    )?;
    let is_table = text(body, "/options/resultFormat") == "table";
    require(!is_table, 400, "NotSimulated", "Ask for an objectArray.")?;
    let size = (size as usize).min(state.options.graph_page_size).max(1);

    let kinds = [
        Kind::Vm,
        Kind::Interface,
        Kind::Address,
        Kind::Disk,
        Kind::AvailabilitySet,
    ];
    let readable = Vec::from_iter(kinds.into_iter().filter(|it| call.may_read(*it)));
    let is_shown = |row: &Row| {
        let is_unlisted =
            matches!(&row.source, Source::Vm(vm) if has(&state.options.unlisted, &vm.zone));
        row.id.subscription == subscription && readable.contains(&row.id.kind) && !is_unlisted
    };
    // A token is the total, which only the first page counts, and the last key that was given.
    let (total, after) = text(body, "/options/$skipToken")
        .split_once('~')
        .unwrap_or_default();
    let rows = state
        .inventory
        .index
        .rows
        .range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
    let rows = rows.filter(|(_, row)| is_shown(row));
    let mut found = rows.filter_map(|(key, row)| Some((key, row, query.run(row.columns())?)));
    let page = Vec::from_iter(found.by_ref().take(size));
    let has_more = found.next().is_some();
    let total = total
        .parse()
        .unwrap_or_else(|_| page.len() + usize::from(has_more) + found.count());
    for (_, row, _) in &page {
        if let Source::Vm(vm) = &row.source {
            store.note_read(vm.serial);
        }
    }
    let last = page
        .last()
        .filter(|(.., shown)| has_more && shown.get("id").is_some());
    let token = last.map(|(key, ..)| ("$skipToken", json!(format!("{total}~{key}"))));
    let fields = [
        ("totalRecords", json!(total)),
        ("count", json!(page.len())),
        (
            "resultTruncated",
            json!((has_more && token.is_none()).to_string()),
        ),
        (
            "data",
            page.into_iter()
                .map(|(.., shown)| shown.into_owned())
                .collect(),
        ),
        ("facets", json!([])),
    ];
    Ok(Reply::new(
        200,
        &serde_json::Value::from_iter(fields.into_iter().chain(token)),
    ))
}
