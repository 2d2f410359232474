//! One parser for each kind of value.

use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::time::Duration;

use toml::de::DeValue;
use url::{Host, Url};

use self::Invalid::MustBe;
use crate::model::{Text, comma_list};

/// Says what is wanted and never repeats the value, which may be a secret in the wrong place.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("not valid TOML: {0}")]
    Syntax(String),
    #[error("unknown key; {0}")]
    UnknownKey(String),
    #[error("`{0}` is given twice; keep one")]
    Repeated(&'static str),
    #[error(r#"is given twice, as `{0}` and as `"{0}"`; put its keys in one of them"#)]
    QuotedAndNot(&'static str),
    #[error("must be a table; write [{0}] above its keys")]
    NotTable(String),
    #[error("unknown value; {0}")]
    UnknownValue(String),
    #[error("must be {0}")]
    MustBe(&'static str),
    #[error("must be text in quotes, found {0}")]
    NotText(&'static str),
    #[error("must be a whole number from {} to {}", .0.start(), .0.end())]
    NotWhole(RangeInclusive<u32>),
    #[error(r#"{0}, or "none""#)]
    NorNone(Box<Invalid>),
    #[error("plain HTTP is allowed only to loopback; use https://")]
    PlainHttp,
    #[error("must have no user name, password, query or fragment")]
    UrlExtras,
}

pub type Parsed<T> = Result<T, Invalid>;

pub trait Parser<T>: FnOnce(&DeValue<'_>) -> Parsed<T> {}

impl<T, F: FnOnce(&DeValue<'_>) -> Parsed<T>> Parser<T> for F {}

/// Letter case and the choice between `-`, `_` and neither never change a meaning.
pub fn same_word(one: &str, other: &str) -> bool {
    letters(one).eq(letters(other))
}

fn letters(word: &str) -> impl Iterator<Item = char> {
    let kept = word.chars().filter(|letter| !matches!(letter, '-' | '_'));
    kept.map(|letter| letter.to_ascii_lowercase())
}

/// Names the choice that `typed` was probably meant to be, or else all of them.
pub fn advise(typed: &str, choices: &[&str]) -> String {
    let typed: String = letters(typed).take(64).collect();
    let likeness = |choice: &str| strsim::jaro(&typed, &letters(choice).collect::<String>());
    let scored = choices.iter().map(|choice| (likeness(choice), choice));
    match scored.max_by(|one, other| one.0.total_cmp(&other.0)) {
        Some((likeness, choice)) if likeness >= 0.8 => format!("did you mean `{choice}`?"),
        _ => format!("use one of: {}", choices.join(", ")),
    }
}

pub fn text<'v>(value: &'v DeValue<'_>) -> Parsed<&'v str> {
    let text = value.as_str().map(str::trim);
    text.ok_or(Invalid::NotText(value.type_str()))
}

/// The choice that has the name in the same place.
pub fn one_of<T: Copy>(names: &[&str], choices: &[T]) -> impl Parser<T> {
    move |value: &DeValue<'_>| {
        let (typed, mut named) = (text(value)?, names.iter().zip(choices));
        let found = named.find_map(|(name, choice)| same_word(name, typed).then_some(*choice));
        found.ok_or_else(|| Invalid::UnknownValue(advise(typed, names)))
    }
}

pub fn switch(value: &DeValue<'_>) -> Parsed<bool> {
    let quoted = one_of(&["true", "false"], &[true, false])(value).ok();
    value.as_bool().or(quoted).ok_or(MustBe("true or false"))
}

fn number(value: &DeValue<'_>) -> Option<f64> {
    match value {
        DeValue::Integer(it) => Some(i64::from_str_radix(it.as_str(), it.radix()).ok()? as f64),
        DeValue::Float(float) => float.as_str().parse().ok(),
        _ => text(value).ok()?.parse().ok(),
    }
}

pub fn rate(value: &DeValue<'_>) -> Parsed<f64> {
    let rate = number(value).filter(|rate| (0.001..=1e6).contains(rate));
    rate.ok_or(MustBe("a number from 0.001 to 1000000"))
}

pub fn whole<T: TryFrom<u32>>(range: RangeInclusive<u32>) -> impl Parser<T> {
    move |value: &DeValue<'_>| {
        (number(value).filter(|number| number.fract() == 0.0))
            .and_then(|number| u32::try_from(number as i64).ok())
            .filter(|number| range.contains(number))
            .and_then(|number| number.try_into().ok())
            .ok_or(Invalid::NotWhole(range))
    }
}

pub fn duration_or_zero(value: &DeValue<'_>) -> Parsed<Duration> {
    let wanted = r#"a duration with its unit, such as "500ms", "90s" or "1h30m""#;
    match text(value).map(humantime::parse_duration) {
        Ok(Ok(duration)) if duration <= Duration::from_hours(30 * 24) => Ok(duration),
        // Also catches "5M", which is five months and not five minutes.
        Ok(Ok(_)) => Err(MustBe("at most 30 days (minutes are a small `m`)")),
        _ => Err(MustBe(wanted)),
    }
}

/// Zero is refused: some tools read it as "at once", and others as "never".
pub fn duration(value: &DeValue<'_>) -> Parsed<Duration> {
    let duration = Some(duration_or_zero(value)?).filter(|it| it.as_millis() >= 1);
    duration.ok_or(MustBe(r#"at least "1ms""#))
}

/// For a limit that may be lifted.
pub fn or_none<T>(parse: impl Parser<T>) -> impl Parser<Option<T>> {
    |value: &DeValue<'_>| match text(value) {
        Ok(word) if same_word(word, "none") => Ok(None),
        _ => (parse(value).map(Some)).map_err(|why| Invalid::NorNone(why.into())),
    }
}

/// Empty means every namespace.
pub fn namespace(value: &DeValue<'_>) -> Parsed<Option<Text>> {
    let wanted = "one namespace: up to 63 lower-case letters, digits and `-`";
    let name = text(value)?;
    let allowed = |letter| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    if name.len() > 63 || !name.chars().all(allowed) || name.trim_matches('-') != name {
        return Err(MustBe(wanted));
    }
    Ok((!name.is_empty()).then(|| name.into()))
}

pub fn address(value: &DeValue<'_>) -> Parsed<SocketAddr> {
    let wanted = r#"an IP address and a port, such as "0.0.0.0:8081""#;
    let typed = text(value).unwrap_or_default();
    let address = match typed.split_once(':') {
        Some(("", port)) => format!("0.0.0.0:{port}").parse(),
        Some(("localhost", port)) => format!("127.0.0.1:{port}").parse(),
        _ => typed.parse(),
    };
    address.or(Err(MustBe(wanted)))
}

pub fn endpoint(value: &DeValue<'_>) -> Parsed<Url> {
    let url = (Url::parse(text(value)?).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or(MustBe("a URL that begins with https://"))?;
    let loopback = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        _ => url.domain() == Some("localhost"),
    };
    if url.scheme() == "http" && !loopback {
        return Err(Invalid::PlainHttp);
    }
    let extra = url.password().or(url.query()).or(url.fragment());
    if !url.username().is_empty() || extra.is_some() {
        return Err(Invalid::UrlExtras);
    }
    Ok(url)
}

/// A list, or one text with commas as in Gardener's flags.
pub fn words(value: &DeValue<'_>) -> Parsed<Vec<Text>> {
    match value.as_array() {
        Some(items) => Result::from_iter(items.iter().map(|it| text(it.get_ref()).map(Text::new))),
        None => text(value).map(comma_list),
    }
}
