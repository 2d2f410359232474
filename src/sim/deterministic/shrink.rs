//! Makes a failing history short: fewer steps, then smaller numbers, for as long as it still fails.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::history::History;

/// Any change to a history moves its races, so a shorter one gets a few chances to fail.
const CHANCES: u32 = 2;

pub fn shrink(mut history: History, fails: impl Fn(&History) -> bool) -> History {
    let failing = |mut candidate: History, chances: u32| {
        (0..chances).find_map(|nth| {
            candidate.chance = candidate.chance.wrapping_add(nth);
            fails(&candidate).then(|| candidate.clone())
        })
    };
    history = failing(
        History {
            minutes: 0,
            ..history.clone()
        },
        1,
    )
    .unwrap_or(history);
    loop {
        let before = history.steps.len();
        let sizes = std::iter::successors(Some(before.div_ceil(2)), |size| Some(size / 2));
        for size in sizes.take_while(|size| *size > 0) {
            let mut end = history.steps.len();
            while end > 0 {
                let (mut shorter, start) = (history.clone(), end.saturating_sub(size));
                shorter.steps.drain(start..end);
                history = failing(shorter, if size == 1 { CHANCES } else { 1 }).unwrap_or(history);
                end = start;
            }
        }
        for from in 0..history.steps.len() {
            let mut sooner = [1, 90]
                .into_iter()
                .filter_map(|gap| sooner(&history, from, gap));
            history = sooner.find_map(|it| failing(it, 1)).unwrap_or(history);
        }
        for field in fields(&json!(history), "") {
            let mut smaller = smaller(&history, &field).into_iter();
            history = smaller.find_map(|it| failing(it, 1)).unwrap_or(history);
        }
        if history.steps.len() == before {
            return history;
        }
    }
}

/// A copy in which the steps from this one on follow the others after `gap` seconds.
fn sooner(history: &History, from: usize, gap: u16) -> Option<History> {
    let mut copy = history.clone();
    let (earlier, later) = copy.steps.split_at_mut_checked(from)?;
    let start = earlier.last().map_or(0, |step| step.at) + gap;
    let saved = later.first()?.at.checked_sub(start).filter(|it| *it > 0)?;
    later
        .iter_mut()
        .for_each(|step| step.at = step.at.saturating_sub(saved));
    Some(copy)
}

/// A pointer to each number and switch that says how much happens.
fn fields(value: &Value, at: &str) -> Vec<String> {
    match value {
        Value::Object(all) => (all.iter())
            .filter(|(key, _)| !matches!(key.as_str(), "chance" | "patience" | "at"))
            .flat_map(|(key, it)| fields(it, &format!("{at}/{key}")))
            .collect(),
        Value::Array(all) => (all.iter().enumerate())
            .flat_map(|(index, it)| fields(it, &format!("{at}/{index}")))
            .collect(),
        Value::Number(_) | Value::Bool(true) => vec![at.to_owned()],
        _ => Vec::new(),
    }
}

/// Copies with less in this field, the least first.
fn smaller(history: &History, field: &str) -> Vec<History> {
    let whole = json!(history);
    let values = match whole.pointer(field).map(Value::as_i64) {
        Some(Some(now)) => [0, 1, now / 2]
            .into_iter()
            .filter(|it| it.abs() < now.abs())
            .unique()
            .map(Value::from)
            .collect(),
        Some(None) => vec![Value::Bool(false)],
        None => Vec::new(),
    };
    let with = |value| {
        let mut copy = whole.clone();
        *copy.pointer_mut(field)? = value;
        History::deserialize(copy).ok()
    };
    values.into_iter().filter_map(with).collect()
}
