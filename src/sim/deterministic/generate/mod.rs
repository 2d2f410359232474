//! The history that a seed stands for.
//!
//! Each seed uses only a few kinds of action, and in bursts. A fault needs a certain few of them to
//! meet, which they seldom would in a mix of everything.

mod draw;
mod stories;

use fastrand::Rng;

use self::draw::{any, pick};
use super::history::{Action, Edit, History, LONGEST_TROUBLE, Special, Step, pair_name};
use crate::sim::fleet;

type Draw = fn(&mut Rng) -> Action;

/// What gives drover work. Every history has these.
const WORK: [Draw; 5] = [
    |_| Action::Create(Special::Plain),
    |rng| Action::Scale {
        pool: rng.u8(..3),
        replicas: rng.u8(..7),
    },
    delete,
    |_| Action::Create(Special::Plain),
    delete,
];

/// Those with many choices stand here more than once.
const TROUBLES: &[Draw] = &[
    |rng| Action::Create(any(rng)),
    |rng| Action::Create(any(rng)),
    |rng| Action::BreakTemplate { pool: rng.u8(..2) },
    edit,
    edit,
    edit,
    edit,
    |rng| Action::Hold(any(rng)),
    |_| Action::Hibernate,
    |rng| Action::Credentials(any(rng)),
    |rng| Action::Pods(any(rng)),
    |rng| Action::Pods(any(rng)),
    |rng| Action::Pods(any(rng)),
    harm,
    harm,
    harm,
    |_| Action::NodesJoinLate,
    cloud_faults,
    cloud_faults,
    cloud_faults,
    |_| Action::CloudDown,
    |_| Action::StockOut,
    |rng| Action::ReadLag {
        seconds: pick(rng, &[5, 30, 120, 240, 420, 900]),
    },
    |_| Action::EmptyListings,
    |_| Action::StuckOperations,
    |rng| Action::ApiFaults {
        kind: any(rng),
        percent: pick(rng, &[5, 20, 50]),
    },
    |rng| Action::ApiFaults {
        kind: any(rng),
        percent: pick(rng, &[5, 20, 50]),
    },
    |rng| Action::CutOff(any(rng)),
    |rng| Action::LateWatch {
        who: any(rng),
        of: any(rng),
        seconds: pick(rng, &[2, 8, 70, 600]),
    },
    |rng| Action::RefuseWatch {
        of: any(rng),
        and_list: rng.bool(),
    },
    |_| Action::Compact,
    |_| Action::Restore,
    |rng| Action::Crash(any(rng)),
    |rng| Action::Crash(any(rng)),
    |rng| Action::Freeze(any(rng)),
    |rng| Action::Restart {
        who: any(rng),
        skew: pick(rng, &[0, 0, 0, 5, -5, 90, -90]),
    },
];

/// Most can go wrong with the newest.
fn machine(rng: &mut Rng) -> u8 {
    if rng.bool() { 0 } else { rng.u8(..12) }
}

fn delete(rng: &mut Rng) -> Action {
    Action::Edit {
        machine: machine(rng),
        how: Edit::Delete,
    }
}

fn edit(rng: &mut Rng) -> Action {
    Action::Edit {
        machine: machine(rng),
        how: any(rng),
    }
}

fn harm(rng: &mut Rng) -> Action {
    Action::Harm {
        machine: machine(rng),
        count: pick(rng, &[1, 1, 2, 4, 8]),
        how: any(rng),
    }
}

fn cloud_faults(rng: &mut Rng) -> Action {
    Action::CloudFaults {
        kind: any(rng),
        percent: pick(rng, &[10, 30, 60, 100]),
    }
}

pub fn history(seed: u64) -> History {
    // Neighbouring seeds would begin alike.
    let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..));
    let pair = rng.choice(fleet::pairs());
    let kinds = rng.usize(3..10);
    let mix = rng.choose_multiple(TROUBLES, kinds);
    let pool = |pool, replicas| Step {
        at: 0,
        after: 0,
        action: Action::Scale { pool, replicas },
        lasts: 0,
    };
    let mut steps = vec![
        pool(0, rng.u8(3..7)),
        pool(1, rng.u8(2..5)),
        pool(2, rng.u8(..4)),
    ];
    let end = u16::try_from(LONGEST_TROUBLE.as_secs()).unwrap_or(u16::MAX);
    for _ in 0..rng.usize(5..11) {
        let (start, spread) = (rng.u16(..end), pick(rng, &[3, 20, 120]));
        let (target, first) = (machine(rng), steps.len());
        for _ in 0..rng.usize(3..9) {
            let draw = match rng.u8(..3) {
                0 => rng.choice(&WORK),
                _ => rng.choice(&mix).copied(),
            };
            let Some(action) = draw.map(|draw| draw(rng)) else {
                continue;
            };
            let longest = pick(rng, &[10, 60, 300, 900]);
            steps.push(Step {
                at: (start + rng.u16(..spread)).min(end - 1),
                after: if rng.u8(..3) == 0 { rng.u16(1..30) } else { 0 },
                lasts: rng.u16(longest / 4..longest),
                action,
            });
        }
        // Most of a burst is about one Machine.
        for step in steps.iter_mut().skip(first) {
            if let Action::Edit { machine, .. } | Action::Harm { machine, .. } = &mut step.action
                && rng.u8(..3) > 0
            {
                *machine = target;
            }
        }
    }
    steps.sort_by_key(|step| step.at);
    let mut history = History {
        pair: pair.map(pair_name).unwrap_or_default(),
        sabotage: None,
        chance: rng.u32(..),
        minutes: 60,
        patience: None,
        api_latency: pick(rng, &[0, 10, 100, 1000]),
        cloud_latency: pick(rng, &[0, 100, 2000]),
        vm_time: pick(rng, &[0, 10, 40]),
        low_rates: rng.u8(..4) == 0,
        steps,
    };
    if let Some((api, _)) = pair {
        stories::add(rng, api, &mut history.steps);
    }
    history
}
