//! Credentials as people save them, in a Secret, the environment or a file. No error quotes a value.

use ini::{Ini, Properties};
use itertools::Itertools;

use super::driver::DriverContext;
use super::errors::refused;
use crate::model::{CloudResult, Secret};

/// The most that a credentials file may hold.
pub const MAX_FILE_BYTES: usize = 64 * 1024;
/// Stands for a value that is not UTF-8, and passes no check.
pub const NOT_TEXT: &str = "\u{fffd}";

/// What signs a request. Not `Debug`.
#[derive(Clone)]
pub struct Key {
    pub id: String,
    pub secret: String,
    pub token: Option<String>,
}

impl Key {
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        self.token.iter().chain([&self.secret]).map(String::as_str)
    }
}

/// The section `[default]` of an INI file.
pub fn default_profile(text: &str) -> CloudResult<Properties> {
    if text == NOT_TEXT {
        return Err(refused("is not UTF-8; save it as UTF-8"));
    } else if text.len() > MAX_FILE_BYTES {
        let problem = format!("has more than {MAX_FILE_BYTES} bytes; is it the right file?");
        return Err(refused(problem));
    }
    let lines = text.lines().flat_map(|line| line.split('\r'));
    let ini = Ini::load_from_str_noescape(&lines.map(without_comment).join("\n"))
        .map_err(|error| refused(format!("is not valid INI at line {}", error.line)))?;
    let is_default = |name: &str| name.trim().eq_ignore_ascii_case("default");
    let section = ini.iter().find(|(name, _)| name.is_some_and(is_default));
    let (_, section) = section.ok_or_else(|| refused("has no [default] section"))?;
    Ok(section.clone())
}

/// Vendors' sample files end their lines with comments.
fn without_comment(line: &str) -> &str {
    let marks = [" #", " ;", "\t#", "\t;"];
    let end = marks.into_iter().filter_map(|mark| line.find(mark)).min();
    end.and_then(|end| line.get(..end)).unwrap_or(line).trim()
}

/// Values by name in any letter case, trimmed, and without the empty ones. A field that has several
/// names is asked for as `"one or other"`, and the first that is present wins.
pub struct Fields<'a>(Vec<(&'a str, &'a str)>);

impl<'a> Fields<'a> {
    pub fn new(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let pairs = pairs.map(|(name, value)| (name, value.trim_start_matches('\u{feff}').trim()));
        Self(pairs.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn of_secret(secret: &'a Secret) -> Self {
        Self::new(secret.data.iter().map(|(name, bytes)| {
            let text = str::from_utf8(bytes.expose()).ok();
            let text = text.filter(|text| !text.contains('\0'));
            (name.as_str(), text.unwrap_or(NOT_TEXT))
        }))
    }

    pub fn of_environment(context: &'a DriverContext) -> Self {
        let variables = context.environment.iter();
        Self::new(variables.map(|(name, value)| (name.as_str(), value.as_str())))
    }

    pub fn get(&self, names: &str) -> Option<&'a str> {
        names.split(" or ").find_map(|name| {
            let alike = self.0.iter().filter(|it| it.0.eq_ignore_ascii_case(name));
            Some(alike.min_by_key(|it| it.0 != name)?.1)
        })
    }

    /// A value that must be fit for an HTTP header.
    pub fn word(&self, names: &str) -> CloudResult<Option<String>> {
        let value = self.get(names);
        if value.is_some_and(|value| !value.bytes().all(|byte| byte.is_ascii_graphic())) {
            let problem = format!("has a space or a character outside ASCII in {names}");
            return Err(refused(problem));
        }
        Ok(value.map(Into::into))
    }

    /// Takes the names of its three parts.
    pub fn key(&self, [id, secret, token]: [&str; 3]) -> CloudResult<Key> {
        Ok(Key {
            id: self.require(id)?,
            secret: self.require(secret)?,
            token: self.word(token)?,
        })
    }

    pub fn require(&self, names: &str) -> CloudResult<String> {
        let value = self.word(names)?;
        value.ok_or_else(|| refused(format!("has no {names}")))
    }
}
