//! The fields of a providerSpec that only a new VM can take, in a form that compares by meaning.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Provider, USER_DATA_SECRET, secret_name};
use crate::api::schema::with;
use crate::model::{Difference, Sensitive, Text};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VmFields {
    /// The name of the field with the instance type. That stands apart, as a VM may have a fallback.
    pub type_field: &'static str,
    pub instance_type: Text,
    /// Of the other fields. Machines store it, so it must not change between releases.
    pub hash: Text,
    /// By path. One at its zero value is left out, so a field that a release adds changes no hash.
    values: BTreeMap<String, Setting>,
    /// The path of a field that a template may leave open, and that a webhook then fills in.
    pub by_webhook: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Setting {
    Shown(String),
    Hidden(Sensitive),
    /// Left to the cloud, the credentials or the release, so that any value may be what was meant.
    Open,
}

impl VmFields {
    /// Of a providerSpec, with the webhook's defaults whether or not it got them.
    pub fn of(cloud: &dyn Provider, stated: &Value, cluster_id: &str) -> Self {
        let defaults = cloud.defaults(stated, cluster_id, &Value::Null);
        let whole = with(stated.clone(), defaults.into());
        let mut fields = cloud.vm_fields(&whole, stated);
        let user_data = secret_name(&whole, USER_DATA_SECRET).unwrap_or_default();
        fields.add("kind".into(), &cloud.info().kind.into());
        fields.add(USER_DATA_SECRET.into(), &user_data.as_str().into());
        fields.hash = fields.digest(None);
        fields
    }

    /// Whether it is the spec of that hash, or what a webhook has made of it.
    pub fn stems_from(&self, hash: &str) -> bool {
        self.hash == hash || self.digest(self.by_webhook.as_ref()) == hash
    }

    fn digest(&self, without: Option<&String>) -> Text {
        let mut digest = Sha256::new();
        for (path, setting) in self.values.iter().filter(|it| Some(it.0) != without) {
            let value = match setting {
                Setting::Shown(text) => text.as_bytes(),
                Setting::Hidden(bytes) => bytes.expose(),
                Setting::Open => continue,
            };
            digest.update(format!("{path:?}{}:", value.len()));
            digest.update(value);
        }
        format!("{:.16}", hex::encode(digest.finalize())).into()
    }

    /// `others` is shaped like the providerSpec. A list of plain values is a set.
    pub fn new(type_field: &'static str, instance_type: &str, others: &Value) -> Self {
        let mut fields = Self {
            type_field,
            instance_type: instance_type.into(),
            ..Self::default()
        };
        fields.add(String::new(), others);
        fields
    }

    /// Adds a value that is compared, and never shown.
    pub fn hide(&mut self, path: impl Into<String>, value: &Sensitive) {
        (self.values).insert(path.into(), Setting::Hidden(value.clone()));
    }

    pub fn leave_open(&mut self, path: impl Into<String>) {
        self.values.insert(path.into(), Setting::Open);
    }

    fn add(&mut self, path: String, value: &Value) {
        let text = match value {
            Value::Object(fields) => {
                let dot = if path.is_empty() { "" } else { "." };
                let add = |(key, value)| self.add(format!("{path}{dot}{key}"), value);
                return fields.iter().for_each(add);
            }
            Value::Array(items) if items.iter().any(Value::is_object) => {
                let add = |(index, item)| self.add(format!("{path}[{index}]"), item);
                return items.iter().enumerate().for_each(add);
            }
            Value::Array(items) => {
                let words = items.iter().filter_map(Value::as_str);
                words.sorted().dedup().join(", ")
            }
            Value::String(text) => text.clone(),
            Value::Null | Value::Bool(false) => return,
            Value::Number(number) if number.as_u64() == Some(0) => return,
            other => other.to_string(),
        };
        if !text.is_empty() {
            self.values.insert(path, Setting::Shown(text));
        }
    }

    /// Those other than the instance type. Of two clouds' specs, only the kind.
    pub fn differences(&self, template: &Self) -> Vec<Difference> {
        let show = |setting: Option<&Setting>| match setting? {
            Setting::Shown(text) => Some(format!("{text:.200}")),
            Setting::Hidden(_) | Setting::Open => Some("[hidden]".to_owned()),
        };
        let difference = |path: &String| {
            let pair = [self, template].map(|it| it.values.get(path));
            let is_alike = pair.iter().all_equal() || pair.contains(&Some(&Setting::Open));
            let [machine, template] = pair.map(show);
            (!is_alike).then(|| Difference {
                field: path.clone(),
                machine,
                template,
            })
        };
        if let Some(kind) = difference(&"kind".to_owned()) {
            return vec![kind];
        }
        let paths = self.values.keys().merge(template.values.keys()).dedup();
        paths.filter_map(difference).collect()
    }
}
