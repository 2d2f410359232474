//! `drover validate` and `drover config check`: every fault of some files, with no cluster.

mod compact;
mod conform;
mod documents;
mod extent;
mod files;
mod manifest;
mod objects;
mod template;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::Value;

pub use self::files::PathError;
use self::objects::{Group, MAX_OBJECT_NODES, Manifest};
use super::{Report, counted};
use crate::api::review::{Review, Reviewer, Secrets, reviewers};
use crate::config::ConfigFile;
use crate::model::Fault;

/// For faults and for warnings. The rest are only counted.
const MAX_LISTED: usize = 10_000;

#[derive(Default, Serialize)]
pub struct Validation {
    files: usize,
    /// Objects of drover's kinds.
    checked: usize,
    skipped: usize,
    faults: Vec<Remark>,
    warnings: Vec<Remark>,
    /// The faults and warnings that the lists had no room for.
    unlisted: usize,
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
        Ok(config) => Vec::from_iter(crate::manager::contradiction(&config).map(|e| e.to_string())),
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
        let (mut report, mut files) = (Self::default(), Vec::new());
        for (file, text) in texts {
            report.files += 1;
            let text = text.map_err(|cause| (None, cause));
            match text.and_then(|text| documents::read(&text)) {
                Ok(groups) => files.push((file, groups)),
                Err((line, message)) => report.faults.push(Remark {
                    line,
                    ..Remark::on(&file, message)
                }),
            }
        }
        let groups = files.iter().flat_map(|(_, groups)| groups);
        let all = groups.flat_map(Group::manifests);
        let secrets: Secrets = all
            .filter_map(|each| manifest::secret(&each.value))
            .collect();
        let reviewers = reviewers();
        for (file, groups) in &files {
            report.review(file, groups, &reviewers, &secrets);
        }
        if report.checked == 0 && report.faults.is_empty() {
            let place = match files.as_slice() {
                [(only, _)] => only,
                _ => "(all files)",
            };
            let problem = "nothing was checked, as no object is of a kind that drover reads";
            report.faults.push(Remark::on(place, problem));
        }
        report
    }

    fn review(&mut self, file: &str, groups: &[Group], reviewers: &[Reviewer], secrets: &Secrets) {
        // As a failed export leaves it.
        if groups.is_empty() {
            self.warnings.push(Remark::on(file, "has no objects"));
        }
        let judge = |value| manifest::review(value, reviewers, secrets);
        let mut indexes = 0..;
        for group in groups {
            let unset = group.template.as_ref().and_then(|each| each.warning());
            let warnings = Vec::from_iter(unset.map(|problem| Fault::new("", problem)));
            self.add(
                file,
                "",
                Review {
                    faults: Vec::new(),
                    warnings,
                },
            );
            for (Manifest { value, is_whole }, index) in group.manifests().zip(&mut indexes) {
                let title = manifest::title(&value, index);
                let review = match &group.template {
                    _ if !is_whole => judge(value).map(|_| too_large()),
                    Some(template) => template.review(value, judge),
                    None => judge(value),
                };
                match review {
                    Some(review) => {
                        self.checked += 1;
                        self.add(file, &title, review);
                    }
                    None => self.skipped += 1,
                }
            }
        }
    }

    fn add(&mut self, file: &str, object: &str, review: Review) {
        let remark = |Fault { field, problem }| Remark {
            object: object.to_owned(),
            field,
            ..Remark::on(file, problem)
        };
        for (list, new) in [
            (&mut self.faults, review.faults),
            (&mut self.warnings, review.warnings),
        ] {
            let room = MAX_LISTED.saturating_sub(list.len());
            self.unlisted += new.len().saturating_sub(room);
            list.extend(new.into_iter().take(room).map(remark));
        }
    }
}

fn too_large() -> Review {
    let problem = format!("has more than {MAX_OBJECT_NODES} keys and values; shorten it");
    Review::faulty([Fault::new("", problem)])
}

impl Remark {
    fn on(file: &str, message: impl Into<String>) -> Self {
        Self {
            file: file.to_owned(),
            message: message.into(),
            ..Self::default()
        }
    }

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
        let more = match self.unlisted {
            0 => String::new(),
            more => format!(", and {more} more that are not listed"),
        };
        let summary = format!(
            "{}{objects}: {}, {}{more}",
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
