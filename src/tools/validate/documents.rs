//! From a file's text to its objects. They stay JSON text until their turn.

use itertools::Itertools;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::compact::{Size, check_size};
use super::error::{FileError, MAX_OBJECT_NODES};
use super::template::Template;
use super::yaml;

/// Objects that follow one another in a file, outside any Template or inside one.
#[derive(Default)]
pub struct Group {
    json: String,
    pub template: Option<Template>,
}

pub struct Manifest {
    pub value: Value,
    /// Otherwise it is too large, and `value` has only its API version and kind.
    pub is_whole: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Header<'a> {
    api_version: String,
    kind: String,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
    objects: Option<&'a RawValue>,
    parameters: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
}

/// Replaces each list by its items, and each OpenShift Template by what it would make.
pub fn read(source: &str) -> Result<Vec<Group>, FileError> {
    let add = |(nodes, depth), one: Size| (nodes + one.nodes, one.depth.max(depth));
    let json = match stream(source).fold_ok((0, 0), add) {
        Ok((nodes, depth)) => check_size(nodes, depth).map(|()| source)?,
        Err(_) => &yaml::to_json(source)?,
    };
    let mut file = Unpacker::default();
    for document in stream::<&RawValue>(json).flatten() {
        file.unpack(document.get())?;
    }
    file.end_group(None);
    Ok(file.groups)
}

fn stream<'a, T: Deserialize<'a>>(json: &'a str) -> impl Iterator<Item = serde_json::Result<T>> {
    serde_json::Deserializer::from_str(json).into_iter()
}

impl Group {
    pub fn manifests(&self) -> impl Iterator<Item = Manifest> {
        stream::<&RawValue>(&self.json).flatten().map(|raw| {
            let whole = tree(raw.get());
            let is_whole = whole.is_some();
            let mut value = whole.unwrap_or_else(|| {
                let header: Header = serde_json::from_str(raw.get()).unwrap_or_default();
                json!({"apiVersion": header.api_version, "kind": header.kind})
            });
            if let Some(template) = &self.template {
                template.label(&mut value);
            }
            Manifest { value, is_whole }
        })
    }
}

fn tree(json: &str) -> Option<Value> {
    let fits = |object: Size| object.nodes <= MAX_OBJECT_NODES;
    let is_small = json.len() <= MAX_OBJECT_NODES || serde_json::from_str(json).is_ok_and(fits);
    is_small.then(|| serde_json::from_str(json).ok())?
}

#[derive(Default)]
struct Unpacker {
    groups: Vec<Group>,
    current: Group,
    /// Whether a value that is no object was kept. One shows that this is some other kind of file.
    has_other: bool,
    /// How many bytes Templates have added.
    added: usize,
}

impl Unpacker {
    fn unpack(&mut self, json: &str) -> Result<(), FileError> {
        match json.chars().next() {
            Some('n') => return Ok(()),
            Some('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                return items.iter().try_for_each(|item| self.unpack(item.get()));
            }
            Some('{') => {
                let header: Header = serde_json::from_str(json).unwrap_or_default();
                if let Some(items) = header.items.filter(|_| header.kind.ends_with("List")) {
                    return self.unpack(items.get());
                }
                // A slip in its kind or its API version must not hide what it holds.
                let is_template = header.kind.trim().eq_ignore_ascii_case("Template")
                    || header.api_version.starts_with("template.openshift.io");
                if is_template && header.objects.is_some() && self.current.template.is_none() {
                    let in_template = |error| FileError::InTemplate(Box::new(error));
                    return self.template(&header).map_err(in_template);
                }
            }
            _ if self.has_other => return Ok(()),
            _ => self.has_other = true,
        }
        self.current.json.extend([json, "\n"]);
        Ok(())
    }

    fn template(&mut self, header: &Header<'_>) -> Result<(), FileError> {
        let [parameters, labels, objects] = [header.parameters, header.labels, header.objects]
            .map(|part| part.map_or("null", RawValue::get));
        let parts = tree(parameters).zip(tree(labels));
        let (parameters, labels) = parts.ok_or(FileError::TooManyParameters)?;
        let (template, objects) =
            Template::process(&parameters, &labels, objects, &mut self.added)?;
        self.end_group(Some(template));
        self.unpack(&objects)?;
        self.end_group(None);
        Ok(())
    }

    fn end_group(&mut self, next: Option<Template>) {
        let ended = std::mem::take(&mut self.current);
        self.groups
            .extend((!ended.json.is_empty()).then_some(ended));
        self.current.template = next;
    }
}
