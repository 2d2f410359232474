//! The values that the load test's flags take.

use std::ops::RangeInclusive;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;

use crate::sim::loadtest::Amount;
use crate::sim::simulator::Limit;

pub fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

#[derive(Debug, thiserror::Error)]
pub enum BadValue {
    #[error("give a time with its unit, such as 50ms or 10s, of at most 24h")]
    Duration,
    #[error("give a number of calls a second from 0.001 to 1000000")]
    Rate,
    #[error("give a share from 0 to 1, or a percentage such as 5%")]
    Share,
    #[error("give a share below 1, such as 0.25 or 25%")]
    Part,
    #[error("give a share such as 0.1 or 10%")]
    Factor,
    #[error("give a time from 1ms to 24h, such as 10s or 1m")]
    Window,
    #[error("give a time and a share of the first rate above 0, such as 30s=50% or 1m=200%")]
    Change,
    #[error(
        "give ACTION=RATE, ACTION=RATE,burst=CALLS or ACTION=CALLS/WINDOW, such as List=5, List=5,burst=20 or List=300/1m"
    )]
    Quota,
    #[error("give a whole number of calls from 1 to 1000000")]
    Calls,
    #[error("give a whole number of Machines up to 1000000, or a whole percentage up to 100%")]
    Amount,
}

pub fn duration(text: &str) -> Result<Duration, BadValue> {
    let duration = humantime::parse_duration(text).ok();
    let duration = duration.filter(|duration| *duration <= Duration::from_hours(24));
    duration.ok_or(BadValue::Duration)
}

pub fn rate(text: &str) -> Result<f64, BadValue> {
    number(text, 0.001..=1e6).ok_or(BadValue::Rate)
}

pub fn share(text: &str) -> Result<f64, BadValue> {
    factor(text)
        .ok()
        .filter(|it| *it <= 1.0)
        .ok_or(BadValue::Share)
}

/// A share that leaves some.
pub fn part(text: &str) -> Result<f64, BadValue> {
    factor(text)
        .ok()
        .filter(|it| *it < 1.0)
        .ok_or(BadValue::Part)
}

/// A share that may be over 100%, but only as a percentage: a bare 10 is more likely a slip.
pub fn factor(text: &str) -> Result<f64, BadValue> {
    let factor = match text.strip_suffix('%') {
        Some(percent) => number(percent, 0.0..=1e6).map(|percent| percent / 100.0),
        None => number(text, 0.0..=1.0),
    };
    factor.ok_or(BadValue::Factor)
}

pub fn amount(text: &str) -> Result<Amount, BadValue> {
    let whole = |text: &str, most| text.trim().parse().ok().filter(|it| *it <= most);
    let amount = match text.strip_suffix('%') {
        Some(percent) => whole(percent, 100).map(Amount::Percent),
        None => whole(text, 1_000_000).map(Amount::Count),
    };
    amount.ok_or(BadValue::Amount)
}

pub fn window(text: &str) -> Result<Duration, BadValue> {
    let window = duration(text).ok().filter(|it| it.as_millis() > 0);
    window.ok_or(BadValue::Window)
}

pub fn change(text: &str) -> Result<(Duration, f64), BadValue> {
    let (at, share) = text.split_once('=').ok_or(BadValue::Change)?;
    let share = factor(share).ok().filter(|it| *it > 0.0);
    duration(at).ok().zip(share).ok_or(BadValue::Change)
}

/// Its action is as it was typed.
pub fn quota(text: &str) -> Result<Limit, BadValue> {
    let calls = |text| {
        number(text, 1.0..=1e6)
            .filter(|it| it.fract() == 0.0)
            .ok_or(BadValue::Calls)
    };
    let (action, value) = text.split_once('=').ok_or(BadValue::Quota)?;
    let limit = match (value.split_once('/'), value.split_once(',')) {
        (None, None) => Limit::per_second(rate(value)?),
        (None, Some((per_second, burst))) => Limit {
            burst: calls(burst.trim().strip_prefix("burst=").ok_or(BadValue::Quota)?)?,
            ..Limit::per_second(rate(per_second)?)
        },
        (Some((count, length)), None) => {
            let (count, length) = (calls(count)?, window(length)?);
            Limit {
                window: Some(length),
                // Rounded up, so that the window's last call is not lost to a fraction.
                ..Limit::per_second((count / length.as_secs_f64() * 1e9).ceil() / 1e9)
            }
        }
        (Some(_), Some(_)) => return Err(BadValue::Quota),
    };
    Ok(Limit {
        action: Some(action.trim().into()),
        ..limit
    })
}

fn number(text: &str, range: RangeInclusive<f64>) -> Option<f64> {
    text.trim()
        .parse()
        .ok()
        .filter(|number| range.contains(number))
}
