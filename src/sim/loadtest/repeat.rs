//! Makes one report of repeated runs, with the median and the range of each figure.

use std::collections::BTreeSet;

use serde_json::{Number, Value, json};

use super::report::{Report, Spread, StageReport};

/// What is no number, such as the charts, comes from the run that took the median time.
pub fn summarize(mut runs: Vec<Report>) -> Option<Report> {
    let count = runs.len();
    let time = |run: &Report| run.stages.iter().map(|it| it.seconds).sum::<f64>();
    runs.sort_by(|one, other| time(one).total_cmp(&time(other)));
    let stages = runs.iter().flat_map(|run| &run.stages);
    let stages = Vec::from_iter(stages.map(|it| (it.stage, json!(it))));
    let mut report = runs.into_iter().nth(count / 2)?;
    if count == 1 {
        return Some(report);
    }
    for stage in &mut report.stages {
        let same = stages.iter().filter(|(name, _)| *name == stage.stage);
        let same = Vec::from_iter(same.map(|(_, json)| json));
        let mut medians = json!(stage);
        json_patch::merge(&mut medians, &each_number(&same, median)?);
        *stage = StageReport {
            began: stage.began,
            spread: Some(Spread {
                min: each_number(&same, |sorted| sorted.first().cloned())?,
                max: each_number(&same, |sorted| sorted.last().cloned())?,
            }),
            ..serde_json::from_value(medians).ok()?
        };
    }
    report.runs = count;
    (report.notes).push(format!(
        "Each figure is the median of {count} runs, with [the least, the most] where they differ."
    ));
    Some(report)
}

/// What `pick` makes of the sorted numbers under each key of `values`, at any depth.
fn each_number(values: &[&Value], pick: fn(&[Number]) -> Option<Number>) -> Option<Value> {
    let keys = values.iter().filter_map(|it| it.as_object()).flatten();
    let keys = BTreeSet::from_iter(keys.map(|(key, _)| key));
    if keys.is_empty() {
        let mut numbers = Vec::from_iter(values.iter().filter_map(|it| it.as_number().cloned()));
        let size = |number: &Number| number.as_f64().unwrap_or_default();
        numbers.sort_by(|one, other| size(one).total_cmp(&size(other)));
        return pick(&numbers).map(Value::Number);
    }
    let field = |key: &String| {
        let values = Vec::from_iter(values.iter().filter_map(|it| it.get(key)));
        Some((key.clone(), each_number(&values, pick)?))
    };
    let fields = serde_json::Map::from_iter(keys.into_iter().filter_map(field));
    (!fields.is_empty()).then(|| fields.into())
}

/// A count stays whole, and is rounded up.
fn median(sorted: &[Number]) -> Option<Number> {
    let (low, high) = (
        sorted.get(sorted.len().checked_sub(1)? / 2)?,
        sorted.get(sorted.len() / 2)?,
    );
    match low.as_u64().zip(high.as_u64()) {
        Some((low, high)) => Some((low + high).div_ceil(2).into()),
        None => Number::from_f64(low.as_f64()?.midpoint(high.as_f64()?)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run((seconds, cloud_calls): (f64, usize)) -> Report {
        let stage = StageReport {
            seconds,
            cloud_calls,
            cloud_calls_by_action: [("instances.get".into(), cloud_calls)].into(),
            ..StageReport::default()
        };
        Report {
            stages: vec![stage],
            ..Report::default()
        }
    }

    #[test]
    fn each_figure_has_its_own_median_and_range() {
        let report = summarize([(9.0, 5), (1.0, 8), (2.0, 1)].map(run).into()).unwrap();
        let text = report.to_string();
        assert!(text.contains("2.00 [1.00, 9.00]"), "{text}");
        assert_eq!(text.matches("5 [1, 8]").count(), 2, "{text}");
        assert_eq!(report.runs, 3);
    }

    #[test]
    fn the_median_of_two_lies_between_them_and_one_run_has_no_spread() {
        let two = summarize([(1.0, 1), (2.0, 4)].map(run).into()).unwrap();
        assert_eq!((two.stages[0].seconds, two.stages[0].cloud_calls), (1.5, 3));
        assert!(
            summarize(vec![run((1.0, 1))]).unwrap().stages[0]
                .spread
                .is_none()
        );
    }
}
