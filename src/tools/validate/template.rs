//! An OpenShift Template, processed as `oc process` would with no `--param`.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Deserialize;
use serde_json::{Value, json};

use super::documents::{MAX_TEXT_MIB, check_extent};
use crate::api::decode::decode;
use crate::api::review::Review;
use crate::model::{Fault, Tags, Text};

/// What begins the stand-in for a parameter that has no value.
const UNSET: &str = "unset-";

pub struct Template {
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
    /// Returns it with the JSON of its objects, whose length is taken from `room`.
    pub fn process(
        parameters: &Value,
        labels: &Value,
        objects: &str,
        room: &mut usize,
    ) -> Result<(Self, String), String> {
        let (parameters, mut faults) = decode::<Vec<Parameter>>(parameters, "parameters");
        let values = parameters.into_iter().map(|each| (each.name, each.value));
        let mut filler = Filler {
            values: values.collect(),
            unset: BTreeSet::new(),
            room,
        };
        let labels = serde_json::from_str(&filler.fill(&labels.to_string())?);
        let (labels, more) = decode(&labels.unwrap_or_default(), "labels");
        faults.extend(more);
        if !faults.is_empty() {
            return Err(Fault::list(&faults));
        }
        let objects = filler.fill(objects)?;
        let extent = serde_json::from_str(&objects);
        check_extent(extent.map_err(|_| "its parameters do not fit where they are used")?)?;
        let unset = filler.unset;
        Ok((Self { labels, unset }, objects))
    }

    pub fn label(&self, manifest: &mut Value) {
        let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut);
        let labels = metadata.map(|fields| fields.entry("labels").or_insert_with(|| json!({})));
        if let Some(Value::Object(labels)) = labels {
            let pair = |(key, value): (&Text, &Text)| (key.to_string(), json!(value));
            labels.extend(self.labels.iter().map(pair));
        }
    }

    pub fn warning(&self) -> Option<String> {
        let names = Vec::from_iter(self.unset.iter().map(Text::as_str)).join(", ");
        (!names.is_empty()).then(|| {
            format!(
                "a Template has no value for {names}, so the fields that use one are not checked; \
                 to check them, validate the output of `oc process`"
            )
        })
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

struct Filler<'a> {
    values: BTreeMap<Text, Text>,
    unset: BTreeSet<Text>,
    room: &'a mut usize,
}

impl Filler<'_> {
    /// `${NAME}` becomes the parameter's text, and a string that is just `${{NAME}}` its JSON.
    fn fill(&mut self, json: &str) -> Result<String, String> {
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
            let left = self.room.checked_sub(filled.len().saturating_sub(before));
            *self.room = left.ok_or_else(|| format!("it grows past {MAX_TEXT_MIB} MiB"))?;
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
