//! The methods that read operations.

use super::fields::select;
use super::operation_log::Operation;
use super::request::{Answer, ApiCall, invalid, last, not_found};
use super::state::State;
use crate::sim::simulator::Store;

/// Serves `wait` too, which is allowed to return at once.
pub fn get(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let serial = last(&call.resource).strip_prefix("operation-");
    let operation = serial.and_then(|serial| state.operations.all.get(&serial.parse().ok()?));
    let operation = operation.filter(|operation| operation.is_kept(&state.options, call));
    let operation = operation.ok_or_else(|| not_found(&call.resource))?;
    Ok(operation.show(operation.is_done()))
}

pub fn list(state: &mut State, _: &mut Store, call: &ApiCall) -> Answer {
    let cursor: Option<u64> = call.parameter("pageToken").parse().ok();
    let all = &state.operations.all;
    let rest: Box<dyn Iterator<Item = (&u64, &Operation)>> = match call.parameter("orderBy") {
        "" | "name" => Box::new(all.range(cursor.unwrap_or(0).saturating_add(1)..)),
        "creationTimestamp desc" => Box::new(all.range(..cursor.unwrap_or(u64::MAX)).rev()),
        other => return Err(invalid("orderBy", other)),
    };
    let rest = rest.filter(|(_, operation)| operation.is_kept(&state.options, call));
    let rest = rest.map(|(serial, operation)| (serial.to_string(), operation));
    state.page(call, rest, |each, mask| {
        select(each.show(each.is_done()), mask)
    })
}
