//! One parser per kind of value. An error says what is wanted and never repeats the value, which
//! may be a secret pasted in the wrong place.

use std::fmt::Display;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::time::Duration;

use toml::de::DeValue;
use url::{Host, Url};

use super::table::{advise, same_word};
use crate::model::{Text, comma_list};

type Parsed<T> = Result<T, String>;

/// Also catches `"5M"`, which is five months and not five minutes.
const LONGEST: Duration = Duration::from_hours(30 * 24);

pub fn text<'v>(value: &'v DeValue<'_>) -> Parsed<&'v str> {
    let wrong = || format!("must be text in quotes, found {}", value.type_str());
    value.as_str().map(str::trim).ok_or_else(wrong)
}

pub fn one_of<T: Copy>(value: &DeValue<'_>, choices: &[(&str, T)]) -> Parsed<T> {
    let typed = text(value)?;
    let found = choices.iter().find(|(name, _)| same_word(name, typed));
    found.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        format!("unknown value; {}", advise(typed, &names))
    })
}

pub fn switch(value: &DeValue<'_>) -> Parsed<bool> {
    let quoted = || one_of(value, &[("true", true), ("false", false)]).ok();
    (value.as_bool().or_else(quoted)).ok_or_else(|| "must be true or false".into())
}

fn number(value: &DeValue<'_>) -> Option<f64> {
    match value {
        DeValue::Integer(integer) => {
            let whole = i64::from_str_radix(integer.as_str(), integer.radix());
            whole.ok().map(|whole| whole as f64)
        }
        DeValue::Float(float) => float.as_str().parse().ok(),
        _ => text(value).ok()?.parse().ok(),
    }
}

pub fn rate(value: &DeValue<'_>) -> Parsed<f64> {
    (number(value).filter(|rate| (0.001..=1e6).contains(rate)))
        .ok_or_else(|| "must be a number from 0.001 to 1000000".into())
}

pub fn whole<T>(range: RangeInclusive<T>) -> impl FnOnce(&DeValue<'_>) -> Parsed<T>
where
    T: TryFrom<i64> + PartialOrd + Display,
{
    move |value| {
        let (least, most) = (range.start(), range.end());
        (number(value).filter(|number| number.fract() == 0.0))
            .and_then(|number| T::try_from(number as i64).ok())
            .filter(|number| range.contains(number))
            .ok_or_else(|| format!("must be a whole number from {least} to {most}"))
    }
}

pub fn duration_or_zero(value: &DeValue<'_>) -> Parsed<Duration> {
    match value.as_str().map(str::trim).map(humantime::parse_duration) {
        Some(Ok(duration)) if duration <= LONGEST => Ok(duration),
        Some(Ok(_)) => Err("must be at most 30 days (minutes are a small `m`)".into()),
        _ => Err(r#"must be a duration with its unit, such as "500ms", "90s" or "1h30m""#.into()),
    }
}

pub fn duration(value: &DeValue<'_>) -> Parsed<Duration> {
    let duration = duration_or_zero(value)?;
    if duration < Duration::from_millis(1) {
        return Err(r#"must be at least "1ms""#.into());
    }
    Ok(duration)
}

/// Zero is refused: some tools read it as "at once", and others as "never".
pub fn duration_or_none(value: &DeValue<'_>) -> Parsed<Option<Duration>> {
    or_none(value, duration)
}

/// For a wait that may be skipped, or have no limit.
pub fn duration_zero_or_none(value: &DeValue<'_>) -> Parsed<Option<Duration>> {
    or_none(value, duration_or_zero)
}

fn or_none<T>(
    value: &DeValue<'_>,
    parse: impl FnOnce(&DeValue<'_>) -> Parsed<T>,
) -> Parsed<Option<T>> {
    if text(value).is_ok_and(|word| same_word(word, "none")) {
        return Ok(None);
    }
    (parse(value).map(Some)).map_err(|problem| format!(r#"{problem}, or "none""#))
}

/// Empty means every namespace.
pub fn namespace(value: &DeValue<'_>) -> Parsed<Option<Text>> {
    let name = text(value)?;
    let allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    if name.len() > 63 || !name.chars().all(allowed) || name.trim_matches('-') != name {
        return Err("must be one namespace: up to 63 lower-case letters, digits and `-`".into());
    }
    Ok((!name.is_empty()).then(|| name.into()))
}

pub fn address(value: &DeValue<'_>) -> Parsed<SocketAddr> {
    let typed = value.as_str().unwrap_or_default().trim();
    let short = || match typed.split_once(':')? {
        ("", port) => Some((Ipv4Addr::UNSPECIFIED, port.parse().ok()?).into()),
        ("localhost", port) => Some((Ipv4Addr::LOCALHOST, port.parse().ok()?).into()),
        _ => None,
    };
    (typed.parse().ok().or_else(short))
        .ok_or_else(|| r#"must be an IP address and a port, such as "0.0.0.0:8081""#.into())
}

pub fn endpoint(value: &DeValue<'_>) -> Parsed<Url> {
    let url = (Url::parse(text(value)?).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or("must be a URL that begins with https://")?;
    let loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if url.scheme() == "http" && !loopback {
        return Err("plain HTTP is allowed only to loopback; use https://".into());
    }
    let extras = [url.password(), url.query(), url.fragment()];
    if !url.username().is_empty() || extras.iter().any(Option::is_some) {
        return Err("must have no user name, password, query or fragment".into());
    }
    Ok(url)
}

/// A list, or one text with commas as in Gardener's flags.
pub fn words(value: &DeValue<'_>) -> Parsed<Vec<Text>> {
    match value.as_array() {
        Some(items) => items
            .iter()
            .map(|item| text(item.get_ref()).map(Text::new))
            .collect(),
        None => text(value).map(comma_list),
    }
}

/// A number of things, or no limit.
pub fn cap(value: &DeValue<'_>) -> Parsed<Option<usize>> {
    or_none(value, whole(1..=1_000_000))
}
