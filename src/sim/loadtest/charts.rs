//! A run's charts, in SVG.

use std::collections::{BTreeMap, BTreeSet};

use super::Stage;
use super::report::{Report, Sample};

const COLOURS: [&str; 11] = [
    "#2a78d6", "#e08a00", "#1a9c6b", "#d6453d", "#8a5cd0", "#1aa3b8", "#c2569b", "#7d8590",
    "#8c5a2b", "#9bb116", "#f08fa8",
];
/// A chart shows at most about this many samples.
const POINTS: usize = 400;
// The plot's place within a chart.
const LEFT: f64 = 56.0;
const TOP: f64 = 24.0;
const WIDTH: f64 = 850.0;
const HEIGHT: f64 = 190.0;

type Lines = BTreeMap<String, Vec<(f64, f64)>>;

pub fn all(report: &Report) -> String {
    let samples: Vec<_> = report
        .samples
        .chunks(report.samples.len() / POINTS + 1)
        .filter_map(<[_]>::last)
        .collect();
    [
        chart("Machines by phase", &phases(&samples), report),
        chart("Cloud calls a second", &call_rates(&samples), report),
        chart(
            "Requests in drover's cloud queue",
            &queue_depth(&samples),
            report,
        ),
    ]
    .concat()
}

fn phases(samples: &[&Sample]) -> Lines {
    let line = |phase: &String| {
        let point = |sample: &&Sample| {
            (
                sample.at,
                sample.phases.get(phase).map_or(0.0, |&count| count as f64),
            )
        };
        (phase.clone(), samples.iter().map(point).collect())
    };
    BTreeSet::from_iter(samples.iter().flat_map(|sample| sample.phases.keys()))
        .into_iter()
        .map(line)
        .collect()
}

fn call_rates(samples: &[&Sample]) -> Lines {
    let line = |action: &String| {
        let total = |sample: &Sample| sample.calls.get(action).map_or(0.0, |&count| count as f64);
        let steps = samples
            .iter()
            .zip(samples.iter().skip(1))
            .flat_map(|(from, to)| {
                // Stages can end moments after a sample, and a rate over a moment is a spike.
                let rate = (total(to) - total(from)) / (to.at - from.at).max(0.5);
                [(from.at, rate), (to.at, rate)]
            });
        (action.clone(), steps.collect())
    };
    samples
        .last()
        .into_iter()
        .flat_map(|sample| sample.calls.keys())
        .map(line)
        .collect()
}

fn queue_depth(samples: &[&Sample]) -> Lines {
    let points: Vec<_> = samples
        .iter()
        .filter_map(|sample| Some((sample.at, sample.queue_depth?)))
        .collect();
    Lines::from_iter((!points.is_empty()).then(|| ("queued".into(), points)))
}

fn chart(title: &str, lines: &Lines, report: &Report) -> String {
    let title = escape(title);
    if lines.is_empty() {
        return format!("<h2>{title}</h2>\n<p>This run has nothing to show here.</p>\n");
    }
    let end = report
        .samples
        .last()
        .map_or(0.0, |sample| sample.at)
        .max(0.1);
    let highest = lines
        .values()
        .flatten()
        .map(|point| point.1)
        .fold(4.0, f64::max);
    let top = (highest / tick(highest)).ceil() * tick(highest);
    let x = |seconds: f64| LEFT + WIDTH * seconds / end;
    let y = |value: f64| TOP + HEIGHT * (1.0 - value / top);

    let mut svg = String::new();
    let mut label_room = 0.0;
    for stage in report
        .stages
        .iter()
        .filter(|stage| stage.stage != Stage::Floor)
    {
        let (left, name) = (x(stage.began), stage.stage.to_string());
        let label = left.max(label_room);
        label_room = label + 8.0 * name.len() as f64 + 4.0;
        svg += &format!(
            "<path class=\"stage\" d=\"M{left:.1} {TOP}v{HEIGHT}\"/><text x=\"{label:.1}\" y=\"16\">{name}</text>"
        );
    }
    for value in ticks(top, tick(highest)) {
        let (level, right) = (y(value), LEFT - 6.0);
        svg += &format!(
            "<path class=\"grid\" d=\"M{LEFT} {level:.1}h{WIDTH}\"/>\
             <text x=\"{right}\" y=\"{level:.1}\" dy=\"4\" text-anchor=\"end\">{value}</text>"
        );
    }
    for seconds in ticks(end, tick(end / 2.0).max(1.0)) {
        let (middle, below) = (x(seconds), TOP + HEIGHT + 18.0);
        svg += &format!(
            "<text x=\"{middle:.1}\" y=\"{below}\" text-anchor=\"middle\">{seconds} s</text>"
        );
    }
    let mut legend = String::new();
    for ((name, points), colour) in lines.iter().zip(COLOURS.iter().cycle()) {
        let points: String = points
            .iter()
            .map(|&(at, value)| format!("{:.1},{:.1} ", x(at), y(value)))
            .collect();
        let name = escape(name);
        svg += &format!(
            "<polyline stroke=\"{colour}\" points=\"{points}\"><title>{name}</title></polyline>"
        );
        legend += &format!("<span><i style=\"background:{colour}\"></i>{name}</span> ");
    }
    format!(
        "<h2>{title}</h2>\n<p class=\"legend\">{legend}</p>\n\
         <svg viewBox=\"0 0 940 240\" role=\"img\" aria-label=\"{title}\">{svg}</svg>\n"
    )
}

/// A round step that divides `range` into five parts at most.
fn tick(range: f64) -> f64 {
    let power = 10_f64.powf((range / 5.0).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|factor| factor * power);
    steps
        .into_iter()
        .find(|step| range / step <= 5.0)
        .unwrap_or(10.0 * power)
}

fn ticks(end: f64, step: f64) -> impl Iterator<Item = f64> {
    (0..)
        .map(move |n| f64::from(n) * step)
        .take_while(move |value| *value <= end)
}

/// For HTML too.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}
