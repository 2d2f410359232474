//! Sound input, damaged at random, through the parsers that drover has of its own. Each case is a
//! seed. `PROPTEST_CASES` sets how many there are.

mod credentials;
mod replies;
mod specs;

use fastrand::Rng;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

const WORDS: [&str; 24] = [
    "",
    " ",
    "/",
    "//",
    ".",
    "..",
    "-",
    ":",
    "://",
    "=",
    "\"",
    "#",
    "[",
    "]",
    "\n",
    "\r\n",
    "\0",
    "\u{feff}",
    "é",
    "İ",
    "😀",
    "%2F",
    "?a=",
    "18446744073709551616",
];

fn for_each_seed(case: impl Fn(&mut Rng)) {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    });
    let result = runner.run(&proptest::num::u64::ANY, |seed| {
        case(&mut Rng::with_seed(seed));
        Ok(())
    });
    result.unwrap();
}

fn damage_text(text: &str, rng: &mut Rng) -> String {
    let mut text = text.to_owned();
    for _ in 0..rng.u8(1..4) {
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.choice([0, 1, 4, 1000]).unwrap());
        let new = match rng.u8(..4) {
            0 => text.get(start..end).unwrap().to_uppercase().repeat(2),
            _ => rng.choice(WORDS).unwrap().to_owned(),
        };
        text.replace_range(start..end, &new);
    }
    text
}

/// Replaces, removes or adds one value somewhere. New fields are named from `keys`.
fn damage(value: &mut Value, keys: &[String], rng: &mut Rng) {
    match value {
        Value::Object(fields) if rng.u8(..20) > 0 => match rng.u8(..6) {
            0 | 1 if !keys.is_empty() => {
                fields.insert(rng.choice(keys).unwrap().clone(), junk(keys, 3, rng));
            }
            2 => fields.retain(|_, _| rng.u8(..8) > 0),
            _ => {
                let count = fields.len().max(1);
                let chosen = fields.values_mut().nth(rng.usize(..count));
                chosen
                    .into_iter()
                    .for_each(|field| damage(field, keys, rng));
            }
        },
        Value::Array(items) if !items.is_empty() && rng.u8(..6) > 0 => {
            let chosen = rng.usize(..items.len());
            items.extend(rng.bool().then(|| items[chosen].clone()));
            damage(&mut items[chosen], keys, rng);
        }
        Value::String(text) if rng.bool() => *text = damage_text(text, rng),
        _ => *value = junk(keys, 2, rng),
    }
}

fn junk(keys: &[String], depth: u8, rng: &mut Rng) -> Value {
    let count = 0..rng.u8(..4);
    match rng.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng
            .choice([0, 1, -1, 40, 1 << 31, 1 << 32, i64::MAX, i64::MIN])
            .into(),
        3 => rng
            .choice([json!(0.5), json!(1e300), json!(u64::MAX), json!("7")])
            .unwrap(),
        4 => rng.choice(WORDS).into(),
        5 => rng.choice(keys).cloned().into(),
        6 => count.map(|_| junk(keys, depth - 1, rng)).collect(),
        _ => count
            .map(|_| {
                (
                    rng.choice(keys).cloned().unwrap_or_default(),
                    junk(keys, depth - 1, rng),
                )
            })
            .collect(),
    }
}
