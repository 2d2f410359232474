//! `drover validate` and `drover config check`: every fault of some files, with no cluster.

mod compact;
mod documents;
mod error;
mod files;
mod manifest;
mod template;
#[cfg(test)]
mod tests;
mod yaml;

use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use self::documents::{Group, Manifest};
use self::error::{FileError, MAX_OBJECT_NODES};
use self::files::PathError;
use super::report::{Report, counted, only_if};
use crate::api::inspect::text;
use crate::api::validation::{Review, Reviewer, Secrets};
use crate::api::{cluster_api, gardener, openshift};
use crate::config::{ConfigFile, Problem};
use crate::model::{Fault, Resource};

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

#[derive(Serialize)]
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
    let found = paths.iter().map(|path| files::search(path));
    let files: Vec<_> = found.flatten_ok().try_collect()?;
    let read = |path: &PathBuf| match path == files::STDIN {
        true => ("(stdin)".to_owned(), files::read(path)),
        false => (path.display().to_string(), files::read(path)),
    };
    Ok(Validation::of(files.iter().map(read)))
}

/// The objects of one OpenShift kind in these files and folders. Fails if one has a fault, or there is none.
pub fn sound_objects(paths: &[PathBuf], kind: Resource) -> Result<Vec<Value>, PathError> {
    let fail = |path: &Path, cause: String| PathError::Unusable(path.into(), cause);
    let (reviewers, mut sound) = (openshift::validation::reviewers(), Vec::new());
    for root in paths {
        let before = sound.len();
        for path in files::search(root)? {
            let groups = files::read(&path).and_then(|text| documents::read(&text));
            let groups = groups.map_err(|error| fail(&path, error.to_string()))?;
            let all = groups.iter().flat_map(Group::manifests).map(|it| it.value);
            for (index, value) in all
                .enumerate()
                .filter(|(_, it)| text(it, "/kind") == kind.kind)
            {
                match manifest::review(value.clone(), &reviewers, &Secrets::default()) {
                    None => {}
                    Some(review) if review.faults.is_empty() => sound.push(value),
                    Some(review) => {
                        let (title, faults) =
                            (manifest::title(&value, index), Fault::list(&review.faults));
                        return Err(fail(&path, format!("{title}: {faults}")));
                    }
                }
            }
        }
        if sound.len() == before {
            return Err(fail(
                root,
                format!("has no {} of {}", kind.kind, kind.api_version),
            ));
        }
    }
    Ok(sound)
}

/// Checks a config file as `drover run` would, short of reaching the cluster.
pub fn config(path: &Path) -> Result<Validation, PathError> {
    if files::is_folder(path)? {
        return Err(PathError::Folder(path.into()));
    }
    let file = path.display().to_string();
    let parsed = ConfigFile::read(path).and_then(|file| file.parse());
    let contradiction = parsed.iter().filter_map(crate::manager::contradiction);
    let mut faults = Vec::from_iter(contradiction.map(|it| Remark::on(&file, None, "", it)));
    let remark =
        |it: &Problem| Remark::on(&file, it.line.map(|it| it as u64), &it.key, &it.message);
    let mut warnings = Vec::new();
    match &parsed {
        Ok(config) => warnings.extend(config.warnings.iter().map(remark)),
        Err(error) => faults.extend(error.problems.iter().map(remark)),
    }
    Ok(Validation {
        files: 1,
        faults,
        warnings,
        ..Validation::default()
    })
}

impl Validation {
    /// Takes each file's name, and its text or why it has none.
    fn of(texts: impl Iterator<Item = (String, Result<String, FileError>)>) -> Self {
        let (mut report, mut files) = (Self::default(), Vec::new());
        for (file, text) in texts {
            report.files += 1;
            match text.and_then(|text| documents::read(&text)) {
                Ok(groups) => files.push((file, groups)),
                Err(FileError::AtLine(line, error)) => {
                    report.faults.push(Remark::on(&file, line, "", error));
                }
                Err(error) => report.faults.push(Remark::on(&file, None, "", error)),
            }
        }
        let groups = files.iter().flat_map(|(_, groups)| groups);
        let all = groups.flat_map(Group::manifests);
        let secrets = all.filter_map(|it| manifest::secret(&it.value)).collect();
        let mut reviewers = openshift::validation::reviewers();
        reviewers.extend(gardener::validation::reviewers());
        reviewers.extend(cluster_api::validation::reviewers());
        for (file, groups) in &files {
            report.review(file, groups, &reviewers, &secrets);
        }
        if report.checked == 0 && report.faults.is_empty() {
            let place = match files.as_slice() {
                [(only, _)] => only,
                _ => "(all files)",
            };
            let problem = "nothing was checked, as no object is of a kind that drover reads";
            report.faults.push(Remark::on(place, None, "", problem));
        }
        report
    }

    fn review(&mut self, file: &str, groups: &[Group], reviewers: &[Reviewer], secrets: &Secrets) {
        // As a failed export leaves it.
        if groups.is_empty() {
            let empty = Remark::on(file, None, "", "has no objects");
            self.warnings.push(empty);
        }
        let judge = |value| manifest::review(value, reviewers, secrets);
        let too_large = format!("has more than {MAX_OBJECT_NODES} keys and values; shorten it");
        let too_large = |_| Review::faulty([Fault::new("", &too_large)]);
        let mut indexes = 0..;
        for group in groups {
            if let Some(template) = &group.template {
                self.add(file, "", template.review_parameters());
            }
            for (Manifest { value, is_whole }, index) in group.manifests().zip(&mut indexes) {
                let title = manifest::title(&value, index);
                let review = match &group.template {
                    _ if !is_whole => judge(value).map(too_large),
                    Some(template) => template.review(value, judge),
                    None => judge(value),
                };
                self.checked += usize::from(review.is_some());
                self.skipped += usize::from(review.is_none());
                self.add(file, &title, review.unwrap_or_default());
            }
        }
    }

    fn add(&mut self, file: &str, object: &str, Review { faults, warnings }: Review) {
        let remark = |fault: Fault| Remark {
            object: object.to_owned(),
            ..Remark::on(file, None, &fault.field, fault.problem)
        };
        for (list, new) in [(&mut self.faults, faults), (&mut self.warnings, warnings)] {
            let room = MAX_LISTED.saturating_sub(list.len());
            self.unlisted += new.len().saturating_sub(room);
            list.extend(new.into_iter().take(room).map(remark));
        }
    }
}

impl Remark {
    fn on(file: &str, line: Option<u64>, field: &str, message: impl ToString) -> Self {
        Self {
            file: file.to_owned(),
            line,
            object: String::new(),
            field: field.to_owned(),
            message: message.to_string(),
        }
    }

    fn line(&self, severity: &str) -> String {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let parts = [severity, &self.object, &self.field, &self.message];
        let parts = parts.iter().filter(|part| !part.is_empty()).join(": ");
        format!("{}{line}: {parts}", self.file)
    }
}

impl Report for Validation {
    fn lines(&self) -> Vec<String> {
        let faults = self.faults.iter().map(|remark| (remark, "error"));
        let all = faults.chain(self.warnings.iter().map(|remark| (remark, "warning")));
        let all = all.sorted_by_key(|(remark, _)| (&remark.file, &remark.object));
        let checked = counted(self.checked, "object");
        let objects = format!(", {checked} checked, {} skipped", self.skipped);
        let more = format!(", and {} more that are not listed", self.unlisted);
        let summary = format!(
            "{}{}: {}, {}{}",
            counted(self.files, "file"),
            only_if(self.checked + self.skipped > 0, &objects),
            counted(self.faults.len(), "fault"),
            counted(self.warnings.len(), "warning"),
            only_if(self.unlisted > 0, &more),
        );
        let lines = all.map(|(remark, severity)| remark.line(severity));
        lines.chain([summary]).collect()
    }

    fn is_clean(&self) -> bool {
        self.faults.is_empty()
    }
}
