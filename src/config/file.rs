//! From the bytes of a file to a [`Config`], or to every problem with its line.

use std::fmt;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use toml::de::DeTable;

use super::keys;
use super::problem::Problem;
use super::settings::Config;
use super::table::{Finding, Findings, Table};
use super::values::Invalid;

const MAX_BYTES: u64 = 1 << 20;
/// A file with more problems than this is some other kind of file.
const MAX_LISTED: usize = 100;

/// The text of a config file at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFile {
    pub path: PathBuf,
    pub text: String,
}

/// Displays as one `file:line: key: message` to a line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ConfigError {
    path: PathBuf,
    pub problems: Vec<Problem>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines = self.problems.iter().map(|problem| {
            let line = problem.line.map(|line| format!(":{line}"));
            format!(
                "{}{}: {problem}",
                self.path.display(),
                line.unwrap_or_default()
            )
        });
        write!(f, "{}", lines.format("\n"))
    }
}

impl ConfigError {
    pub fn of_file(path: impl Into<PathBuf>, message: impl fmt::Display) -> Self {
        let (path, line, key, message) = (path.into(), None, String::new(), message.to_string());
        let problems = vec![Problem { line, key, message }];
        Self { path, problems }
    }
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let refuse = |problem: &str| ConfigError::of_file(path, problem);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => refuse("no such file; check the path given to --config"),
                ErrorKind::IsADirectory => refuse("is a folder; name the TOML file in it"),
                _ => refuse(&format!("cannot be read: {error}")),
            })?;
        Self::of_bytes(path, &bytes)
    }

    /// `path` is what messages call it.
    pub fn of_bytes(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let refuse = |problem: &str| ConfigError::of_file(path, problem);
        if bytes.len() as u64 > MAX_BYTES {
            return Err(refuse("is larger than 1 MiB, the limit for a config file"));
        }
        let text = decode(bytes).ok_or_else(|| refuse("is not text; save it as UTF-8"))?;
        let (path, text) = (path.into(), text.replace("\r\n", "\n").replace('\r', "\n"));
        Ok(Self { path, text })
    }

    /// A file that has become empty was far more likely caught mid-write than meant as the defaults.
    pub fn edited(self) -> Result<Self, ConfigError> {
        match self.text.trim().is_empty() {
            true => Err(ConfigError::of_file(self.path, "is empty")),
            false => Ok(self),
        }
    }

    pub fn parse(&self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        self.read_into(&mut config).map(|()| config)
    }

    /// It outranks `base`, but can only narrow its `act_on`, which is a safety control.
    pub fn over(&self, base: &Config) -> Result<Config, ConfigError> {
        let mut config = base.clone();
        let outer = std::mem::take(&mut config.act_on);
        self.read_into(&mut config)?;
        config.act_on.narrow(outer);
        Ok(config)
    }

    /// What the file leaves out stays as it is.
    pub(super) fn read_into(&self, config: &mut Config) -> Result<(), ConfigError> {
        let (document, errors) = DeTable::parse_recoverable(&self.text);
        let mut findings = Findings::default();
        findings.refusals.extend(errors.iter().map(|error| Finding {
            offset: error.span().map_or(0, |span| span.start),
            key: String::new(),
            why: Invalid::Syntax(error.message().into()),
        }));
        // What the parser recovers after a syntax error is a guess, so the keys wait their turn.
        if errors.is_empty() {
            let read = |root: &mut Table<'_>| keys::read(root, config);
            Table::read(String::new(), 0, document.get_ref(), &mut findings, read);
        }
        let Findings {
            mut refusals,
            mut warnings,
        } = findings;
        let ends = Vec::from_iter(self.text.match_indices('\n').map(|(end, _)| end));
        let line_at = |offset| ends.partition_point(|end| *end < offset) + 1;
        if refusals.is_empty() {
            warnings.sort_by_key(|warning| warning.offset);
            (config.warnings).extend(warnings.iter().map(|it| problem(it, line_at(it.offset))));
            return Ok(());
        }
        refusals.sort_by_key(|refusal| refusal.offset);
        // One slip of syntax upsets the rest of its line.
        refusals.dedup_by(|one, other| {
            !errors.is_empty() && line_at(one.offset) == line_at(other.offset)
        });
        let listed = (refusals.iter().take(MAX_LISTED)).map(|it| problem(it, line_at(it.offset)));
        let more = ConfigError::of_file(&self.path, "more problems follow; is it the right file?");
        let problems = listed.chain(more.problems).take(refusals.len()).collect();
        Err(ConfigError { problems, ..more })
    }
}

fn problem(finding: &Finding<impl fmt::Display>, line: usize) -> Problem {
    Problem {
        line: Some(line),
        key: finding.key.clone(),
        message: finding.why.to_string(),
    }
}

/// UTF-8, unless a byte order mark says UTF-16. A stray byte of a legacy encoding is either in a
/// comment, or spoils a key, a value or a path, which is then refused.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    (!text.contains('\0')).then(|| text.into_owned())
}
