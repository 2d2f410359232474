//! An OpenShift Template, processed as `oc process` would with no `--param`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::compact::{Size, check_size};
use super::error::{FileError, MAX_TEXT_MIB};
use crate::api::decode::decode;
use crate::api::validation::Review;
use crate::model::{Fault, Tags, Text};

/// What begins the stand-in for a parameter that has no value.
const UNSET: &str = "unset-";

#[derive(Default)]
pub struct Template {
    values: BTreeMap<Text, Text>,
    /// For every object.
    labels: Tags,
    /// The parameters that are used and have no value.
    unset: BTreeSet<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameter {
    name: Text,
    value: Text,
}

impl Template {
    /// Returns it with the JSON of its objects, whose length counts towards `added`.
    pub fn process(
        parameters: &Value,
        labels: &Value,
        objects: &str,
        added: &mut usize,
    ) -> Result<(Self, String), FileError> {
        let (parameters, mut faults) = decode::<Vec<Parameter>>(parameters, "parameters");
        let values = parameters.into_iter().map(|each| (each.name, each.value));
        let mut template = Self::default();
        template.values.extend(values);
        let labels = serde_json::from_str(&template.fill(&labels.to_string(), added)?);
        let (labels, more) = decode(&labels.unwrap_or_default(), "labels");
        template.labels = labels;
        faults.extend(more);
        if !faults.is_empty() {
            return Err(FileError::InvalidParameters(faults));
        }
        let objects = template.fill(objects, added)?;
        let size = serde_json::from_str(&objects);
        let Size { nodes, depth, .. } = size.or(Err(FileError::MisplacedParameters))?;
        check_size(nodes, depth).map(|()| (template, objects))
    }

    pub fn label(&self, manifest: &mut Value) {
        let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut);
        let labels = metadata.map(|fields| fields.entry("labels").or_insert_with(|| json!({})));
        if let Some(Value::Object(labels)) = labels {
            let pair = |(key, value): (&Text, &Text)| (key.to_string(), json!(value));
            labels.extend(self.labels.iter().map(pair));
        }
    }

    pub fn review_parameters(&self) -> Review {
        let names = self.unset.iter().join(", ");
        let problem = format!(
            "a Template has no value for {names}, so the fields that use one are not checked; \
             to check them, validate the output of `oc process`"
        );
        let mut review = Review::default();
        if !names.is_empty() {
            review.warn("", problem);
        }
        review
    }

    /// What `judge` says of a manifest, less what it says of values that are not known yet.
    pub fn review(
        &self,
        manifest: Value,
        judge: impl FnOnce(Value) -> Option<Review>,
    ) -> Option<Review> {
        if self.unset.is_empty() {
            return judge(manifest);
        }
        let mut unknown = HashSet::new();
        find_unset(&manifest, "", &mut unknown);
        let is_known = |fault: &Fault| {
            !fault.problem.contains(UNSET) && !unknown.contains(&fault.field.to_lowercase())
        };
        let mut review = judge(manifest)?;
        review.faults.retain(is_known);
        review.warnings.retain(is_known);
        Some(review)
    }

    /// `${NAME}` becomes the parameter's text, and a string that is just `${{NAME}}` its JSON.
    fn fill(&mut self, json: &str, added: &mut usize) -> Result<String, FileError> {
        let mut pieces = json.split("${");
        let mut filled = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let before = filled.len();
            let whole = piece.strip_prefix('{').filter(|_| filled.ends_with('"'));
            if let Some((value, rest)) = whole.and_then(|piece| self.take(piece, "}}\"")) {
                filled.pop();
                match serde_json::from_str::<serde::de::IgnoredAny>(&value) {
                    Ok(_) => filled.extend([&*value, rest]),
                    Err(_) => filled.extend([&*json!(value).to_string(), rest]),
                }
            } else if let Some((value, rest)) = self.take(piece, "}") {
                let quoted = json!(value).to_string();
                filled.extend([quoted.get(1..quoted.len() - 1).unwrap_or_default(), rest]);
            } else {
                filled.extend(["${", piece]);
            }
            *added += filled.len().saturating_sub(before);
            if *added > MAX_TEXT_MIB << 20 {
                return Err(FileError::ExpandsTooFar);
            }
        }
        Ok(filled)
    }

    /// The value of the parameter that `piece` names before `end`, and what follows.
    fn take<'p>(&mut self, piece: &'p str, end: &str) -> Option<(Text, &'p str)> {
        let (name, rest) = piece.split_once(end)?;
        let (name, value) = self.values.get_key_value(name)?;
        if !value.is_empty() {
            return Some((value.clone(), rest));
        }
        self.unset.insert(name.clone());
        let stand_in = format!("{UNSET}{}", name.to_lowercase().replace('_', "-"));
        Some((stand_in.into(), rest))
    }
}

fn find_unset(value: &Value, path: &str, found: &mut HashSet<String>) {
    match value {
        Value::String(text) if text.contains(UNSET) => {
            found.insert(path.trim_start_matches('.').to_lowercase());
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                find_unset(item, &format!("{path}[{index}]"), found);
            }
        }
        // No field that a parser reads has a longer path.
        Value::Object(fields) if path.len() < 200 => {
            for (key, field) in fields.iter().filter(|(key, _)| key.len() < 100) {
                find_unset(field, &format!("{path}.{key}"), found);
            }
        }
        _ => {}
    }
}
