//! From the bytes of a file to a [`Config`], or to every problem with its line.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use toml::de::DeTable;

use super::table::{Problem, Table};
use super::{Config, keys};

const MAX_BYTES: u64 = 1 << 20;
/// A file with more problems than this is some other kind of file.
const MAX_LISTED: usize = 100;

/// The text of a config file at one moment.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigFile {
    pub(super) path: PathBuf,
    pub text: String,
}

/// Displays as one `file:line: problem` to a line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ConfigError(Vec<String>);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

impl ConfigError {
    pub(super) fn of_file(path: &Path, problem: impl fmt::Display) -> Self {
        Self(vec![format!("{}: {problem}", path.display())])
    }

    pub(super) fn without(self, words: &str) -> Self {
        Self(
            self.0
                .iter()
                .map(|line| line.replacen(words, "", 1))
                .collect(),
        )
    }

    pub fn problems(&self) -> &[String] {
        &self.0
    }
}

impl ConfigFile {
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let refuse = |problem: &str| ConfigError::of_file(path, problem);
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => refuse("no such file; check the path given to --config"),
                io::ErrorKind::IsADirectory => refuse("is a folder; name the TOML file in it"),
                _ => refuse(&format!("cannot be read: {error}")),
            })?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(refuse("is larger than 1 MiB, the limit for a config file"));
        }
        let text = decode(&bytes).ok_or_else(|| refuse("is not text; save it as UTF-8"))?;
        Ok(Self {
            path: path.to_owned(),
            text: text.replace("\r\n", "\n").replace('\r', "\n"),
        })
    }

    pub fn parse(&self) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        self.read_into(&mut config).map(|()| config)
    }

    /// What the file leaves out stays as it is.
    pub(super) fn read_into(&self, config: &mut Config) -> Result<(), ConfigError> {
        // What the parser recovers after a syntax error is a guess, so the keys wait their turn.
        let (document, errors) = DeTable::parse_recoverable(&self.text);
        if !errors.is_empty() {
            let mut problems: Vec<Problem> = errors.iter().map(syntax_problem).collect();
            problems.sort_by_key(|problem| problem.offset);
            problems.truncate(10 * MAX_LISTED);
            problems.dedup_by_key(|problem| self.line_of(problem.offset));
            return Err(self.report(problems));
        }
        let mut problems = Vec::new();
        Table::read(String::new(), document.get_ref(), &mut problems, |root| {
            keys::read(root, config);
        });
        if problems.is_empty() {
            Ok(())
        } else {
            Err(self.report(problems))
        }
    }

    fn report(&self, mut problems: Vec<Problem>) -> ConfigError {
        problems.sort_by_key(|problem| problem.offset);
        let path = self.path.display();
        let mut lines: Vec<String> = (problems.iter().take(MAX_LISTED))
            .map(|Problem { offset, text }| format!("{path}:{}: {text}", self.line_of(*offset)))
            .collect();
        if problems.len() > MAX_LISTED {
            lines.push(format!(
                "{path}: more problems follow; is it the right file?"
            ));
        }
        ConfigError(lines)
    }

    fn line_of(&self, offset: usize) -> usize {
        let before = self.text.get(..offset).unwrap_or(&self.text);
        before.matches('\n').count() + 1
    }
}

fn syntax_problem(error: &toml::de::Error) -> Problem {
    Problem {
        offset: error.span().map_or(0, |span| span.start),
        text: format!("not valid TOML: {}", error.message()),
    }
}

/// UTF-8, unless a byte order mark says UTF-16. A stray byte of a legacy encoding is either in a
/// comment, or spoils a key, a value or a path, which is then refused.
pub fn decode(bytes: &[u8]) -> Option<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    (!text.contains('\0')).then(|| text.into_owned())
}
