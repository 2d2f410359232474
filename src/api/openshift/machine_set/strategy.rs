//! The annotations with which a MachineSet asks for rolling updates.

use std::time::Duration;

use crate::api::fallback::{self, annotation_path};
use crate::api::validation::Review;
use crate::fleet::rollout::{Amount, Strategy};
use crate::model::{Fault, Tags};

pub const STRATEGY_ANNOTATION: &str = "drover.io/update-strategy";
pub const PAUSE_ANNOTATION: &str = "drover.io/rollout-paused";
const MAX_SURGE: &str = "drover.io/max-surge";
const MAX_UNAVAILABLE: &str = "drover.io/max-unavailable";
const DEADLINE: &str = "drover.io/progress-deadline";
const ALL: [&str; 6] = [
    STRATEGY_ANNOTATION,
    MAX_SURGE,
    MAX_UNAVAILABLE,
    DEADLINE,
    PAUSE_ANNOTATION,
    fallback::ANNOTATION,
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rolling {
    pub strategy: Strategy,
    pub is_paused: bool,
}

/// `None` for a set that does not ask.
pub fn read(annotations: &Tags) -> Result<Option<Rolling>, Vec<Fault>> {
    let mut reader = Reader(annotations, Vec::new());
    let is_rolling = |text: &str| (text == "RollingUpdate").then_some(true);
    let rolls = reader.read(
        STRATEGY_ANNOTATION,
        is_rolling,
        "RollingUpdate, or be left out",
    );
    let form = "a whole number such as \"1\", or a percentage such as \"10%\"";
    let max_surge = reader.read(MAX_SURGE, amount, form);
    let share = |text: &str| amount(text).filter(|it| !matches!(it, Amount::Percent(101..)));
    let max_unavailable = reader.read(MAX_UNAVAILABLE, share, &format!("{form}, up to 100%"));
    let duration = |text: &str| {
        humantime::parse_duration(text)
            .ok()
            .filter(|it| !it.is_zero())
    };
    let deadline = reader.read(DEADLINE, duration, "a duration such as \"20m\"");
    let flag = |text: &str| text.to_ascii_lowercase().parse().ok();
    let is_paused = reader.read(PAUSE_ANNOTATION, flag, "\"true\" or \"false\"");
    let strategy = Strategy {
        max_surge: max_surge.unwrap_or(Amount::Count(1)),
        max_unavailable: max_unavailable.unwrap_or(Amount::Count(0)),
        deadline: deadline.unwrap_or(Duration::from_mins(10)),
    };
    let (mut faults, bounds) = (reader.1, [strategy.max_surge, strategy.max_unavailable]);
    let is_zero = |it: &Amount| matches!(it, Amount::Count(0) | Amount::Percent(0));
    if faults.is_empty() && bounds.iter().all(is_zero) {
        let problem = format!(
            "is 0, and so is {MAX_UNAVAILABLE}, so no Machine could be replaced; raise either"
        );
        faults.push(Fault::new(annotation_path(MAX_SURGE), problem));
    }
    let rolling = rolls.map(|_| Rolling {
        strategy,
        is_paused: is_paused.unwrap_or(false),
    });
    faults.is_empty().then_some(rolling).ok_or(faults)
}

struct Reader<'a>(&'a Tags, Vec<Fault>);

impl Reader<'_> {
    fn read<T>(&mut self, key: &str, parse: impl Fn(&str) -> Option<T>, form: &str) -> Option<T> {
        let parsed = parse(self.0.get(key)?.trim());
        if parsed.is_none() {
            (self.1).push(Fault::new(annotation_path(key), format!("must be {form}")));
        }
        parsed
    }
}

fn amount(text: &str) -> Option<Amount> {
    match text.strip_suffix('%') {
        Some(share) => share.trim_end().parse().ok().map(Amount::Percent),
        None => text.parse().ok().map(Amount::Count),
    }
}

/// The annotations that have no effect as they are spelled, or where they stand.
pub fn ignored(own: &Tags, of_template: &Tags) -> Review {
    let mut review = Review::default();
    for key in own
        .keys()
        .filter(|it| it.len() < 64 && !ALL.contains(&it.as_str()))
    {
        let is_near = |known: &&str| strsim::osa_distance(&key.to_lowercase(), known) <= 2;
        if let Some(meant) = ALL.into_iter().find(is_near) {
            review.warn(
                annotation_path(key),
                format!("is ignored; did you mean {meant}?"),
            );
        }
    }
    for key in ALL.into_iter().filter(|it| of_template.contains_key(*it)) {
        let path = format!("spec.template.{}", annotation_path(key));
        review.warn(
            path,
            "is ignored there; move it to the MachineSet's own metadata",
        );
    }
    let is_idle = |key: &&str| own.contains_key(*key) && !own.contains_key(STRATEGY_ANNOTATION);
    for key in [MAX_SURGE, MAX_UNAVAILABLE].into_iter().filter(is_idle) {
        let problem = format!("has no effect; add {STRATEGY_ANNOTATION}: RollingUpdate");
        review.warn(annotation_path(key), problem);
    }
    review
}
