//! The objects in a file's documents. They stay JSON text until their turn, as a tree may take 100
//! times the memory.

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::documents::{MAX_TEXT_MIB, stream};
use super::extent::Extent;
use super::template::Template;

/// Keys and values in an object that is read whole.
pub const MAX_OBJECT_NODES: usize = 100_000;

/// Objects that follow one another in a file, outside any Template or inside one.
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

impl<'a> Header<'a> {
    fn of(json: &'a str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }

    /// A slip in its kind or its API version must not hide what it holds.
    fn is_template(&self) -> bool {
        self.objects.is_some()
            && (self.kind.trim().eq_ignore_ascii_case("Template")
                || self.api_version.starts_with("template.openshift.io"))
    }
}

impl Group {
    pub fn manifests(&self) -> impl Iterator<Item = Manifest> {
        stream::<&RawValue>(&self.json).flatten().map(|raw| {
            let whole = tree(raw.get());
            let is_whole = whole.is_some();
            let mut value = whole.unwrap_or_else(|| {
                let header = Header::of(raw.get());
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
    let fits = |extent: Extent| extent.nodes <= MAX_OBJECT_NODES;
    let is_small = json.len() <= MAX_OBJECT_NODES || serde_json::from_str(json).is_ok_and(fits);
    is_small.then(|| serde_json::from_str(json).ok())?
}

/// Replaces each list by its items, and each OpenShift Template by what it would make.
pub fn unpack(documents: &str) -> Result<Vec<Group>, String> {
    let mut unpacker = Unpacker {
        groups: Vec::new(),
        in_template: false,
        has_other: false,
        room: MAX_TEXT_MIB << 20,
    };
    for document in stream::<&RawValue>(documents).flatten() {
        unpacker.document(document.get())?;
    }
    unpacker.groups.retain(|group| !group.json.is_empty());
    Ok(unpacker.groups)
}

struct Unpacker {
    groups: Vec<Group>,
    in_template: bool,
    /// Whether a value that is no object was kept. One shows that this is some other kind of file.
    has_other: bool,
    /// How many more bytes Templates may add.
    room: usize,
}

impl Unpacker {
    fn document(&mut self, json: &str) -> Result<(), String> {
        match json.chars().next() {
            Some('n') => {}
            Some('[') => {
                let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
                items
                    .iter()
                    .try_for_each(|item| self.document(item.get()))?;
            }
            Some('{') => {
                let header = Header::of(json);
                match header.items {
                    Some(items) if header.kind.ends_with("List") => self.document(items.get())?,
                    _ if header.is_template() && !self.in_template => self.template(&header)?,
                    _ => self.keep(json),
                }
            }
            _ if std::mem::replace(&mut self.has_other, true) => {}
            _ => self.keep(json),
        }
        Ok(())
    }

    fn template(&mut self, header: &Header<'_>) -> Result<(), String> {
        let [parameters, labels, objects] = [header.parameters, header.labels, header.objects]
            .map(|part| part.map_or("null", RawValue::get));
        let too_many = || format!("its parameters or labels exceed {MAX_OBJECT_NODES} values");
        let parts = tree(parameters).zip(tree(labels)).ok_or_else(too_many);
        let (template, objects) = parts
            .and_then(|(parameters, labels)| {
                Template::process(&parameters, &labels, objects, &mut self.room)
            })
            .map_err(|problem| format!("a Template cannot be processed: {problem}"))?;
        self.groups.push(Group {
            json: String::new(),
            template: Some(template),
        });
        self.in_template = true;
        self.document(&objects)?;
        self.in_template = false;
        Ok(())
    }

    fn keep(&mut self, json: &str) {
        match self.groups.last_mut() {
            Some(group) if group.template.is_some() == self.in_template => {
                group.json.extend([json, "\n"]);
            }
            _ => self.groups.push(Group {
                json: format!("{json}\n"),
                template: None,
            }),
        }
    }
}
