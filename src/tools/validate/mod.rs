//! `drover validate` and `drover config check`: every fault of some files, with no cluster.

mod conform;
mod documents;
mod extent;
mod files;
mod manifest;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

pub use self::files::PathError;
use super::{Report, counted};
use crate::api::review::{Review, Secrets, reviewers};
use crate::config::ConfigFile;
use crate::model::Fault;

#[derive(Default, Serialize)]
pub struct Validation {
    files: usize,
    /// Objects of drover's kinds.
    checked: usize,
    skipped: usize,
    faults: Vec<Remark>,
    warnings: Vec<Remark>,
}

#[derive(Clone, Default, Serialize)]
struct Remark {
    file: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<u64>,
    /// Its kind, namespace and name.
    #[serde(skip_serializing_if = "String::is_empty")]
    object: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    field: String,
    message: String,
}

/// Checks the manifests in these files and folders. `-` is the standard input.
pub fn manifests(paths: &[PathBuf]) -> Result<Validation, PathError> {
    let files = files::gather(paths)?;
    let texts = files
        .iter()
        .map(|path| (files::name(path), files::read(path)));
    Ok(Validation::of(texts))
}

/// Checks a config file as `drover run` would, short of reaching the cluster.
pub fn config(path: &Path) -> Result<Validation, PathError> {
    files::require_file(path)?;
    let file = path.display().to_string();
    let problems = match ConfigFile::read(path).and_then(|file| file.parse()) {
        Ok(config) => Vec::from_iter(crate::actors::contradiction(&config).map(|e| e.to_string())),
        Err(error) => error.problems().to_vec(),
    };
    let faults = problems
        .iter()
        .map(|problem| Remark::in_config(&file, problem));
    Ok(Validation {
        files: 1,
        faults: faults.collect(),
        ..Validation::default()
    })
}

impl Validation {
    /// Takes each file's name, and its text or why it has none.
    fn of(texts: impl Iterator<Item = (String, Result<String, String>)>) -> Self {
        let (mut report, mut objects) = (Self::default(), Vec::new());
        for (file, text) in texts {
            report.files += 1;
            match text
                .map_err(|cause| (None, cause))
                .and_then(|text| documents::read(&text))
            {
                // As a failed export leaves it.
                Ok(found) if found.is_empty() => report.warnings.push(Remark {
                    file,
                    message: "has no objects".to_owned(),
                    ..Remark::default()
                }),
                Ok(found) => objects.push((file, found)),
                Err((line, message)) => report.faults.push(Remark {
                    file,
                    line,
                    message,
                    ..Remark::default()
                }),
            }
        }
        let all = objects.iter().flat_map(|(_, found)| found);
        let secrets: Secrets = all.filter_map(manifest::secret).collect();
        let reviewers = reviewers();
        for (file, found) in objects {
            for (index, object) in found.into_iter().enumerate() {
                let title = manifest::title(&object, index);
                match manifest::review(object, &reviewers, &secrets) {
                    Some(review) => report.add(&file, &title, review),
                    None => report.skipped += 1,
                }
            }
        }
        report
    }

    fn add(&mut self, file: &str, object: &str, review: Review) {
        let remark = |Fault { field, problem }| Remark {
            file: file.to_owned(),
            line: None,
            object: object.to_owned(),
            field,
            message: problem,
        };
        self.checked += 1;
        self.faults.extend(review.faults.into_iter().map(remark));
        self.warnings
            .extend(review.warnings.into_iter().map(remark));
    }
}

impl Remark {
    /// From the config reader's `file:line: key: problem`, of which only the problem is certain.
    fn in_config(file: &str, problem: &str) -> Self {
        let rest = problem
            .strip_prefix(file)
            .and_then(|rest| rest.strip_prefix(':'));
        let rest = rest.unwrap_or(problem).trim_start();
        let numbered = rest
            .split_once(": ")
            .and_then(|(line, rest)| Some((line.parse().ok()?, rest)));
        let (line, rest) = (
            numbered.map(|(line, _)| line),
            numbered.map_or(rest, |(_, rest)| rest),
        );
        let keyed = rest.split_once(": ").filter(|(key, _)| !key.contains(' '));
        let (field, message) = keyed.unwrap_or(("", rest));
        Self {
            file: file.to_owned(),
            line,
            object: String::new(),
            field: field.to_owned(),
            message: message.to_owned(),
        }
    }

    fn line(&self, severity: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let parts = [severity, &self.object, &self.field, &self.message];
        let parts: Vec<&str> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        format!("{}{line}: {}", self.file, parts.join(": "))
    }
}

impl Report for Validation {
    fn lines(&self) -> Vec<String> {
        let faults = self.faults.iter().map(|remark| (remark, "error"));
        let warnings = self.warnings.iter().map(|remark| (remark, "warning"));
        let mut all: Vec<_> = faults.chain(warnings).collect();
        all.sort_by_key(|(remark, _)| (&remark.file, &remark.object));
        let objects = match self.checked + self.skipped {
            0 => String::new(),
            _ => format!(
                ", {} checked, {} skipped",
                counted(self.checked, "object"),
                self.skipped
            ),
        };
        let summary = format!(
            "{}{objects}: {}, {}",
            counted(self.files, "file"),
            counted(self.faults.len(), "fault"),
            counted(self.warnings.len(), "warning"),
        );
        let lines = all
            .into_iter()
            .map(|(remark, severity)| remark.line(severity));
        lines.chain([summary]).collect()
    }

    fn is_clean(&self) -> bool {
        self.faults.is_empty()
    }
}

/// The text under `key` in any letter case, or nothing.
fn text<'a>(object: &'a Value, key: &str) -> &'a str {
    let found = crate::api::decode::field(object, key);
    found.and_then(Value::as_str).unwrap_or_default()
}
