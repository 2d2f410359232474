//! What an API family gives `drover validate`: for each kind, its fields and its parser's verdict.

use serde_json::Value;

use crate::model::{Fault, HashMap, Object, ObjectKey, Resource, Secret, Shared};

/// The Secrets that came with the manifests. One that is not here may well be in the cluster.
pub type Secrets = HashMap<ObjectKey, Shared<Secret>>;

pub struct Reviewer {
    pub resource: Resource,
    /// The schema for a manifest, whose cloud decides a part of it.
    pub schema: Box<dyn Fn(&Value) -> Value>,
    /// Takes a manifest that fits the schema.
    pub review: fn(&Value, &Secrets) -> Review,
}

impl Reviewer {
    pub fn new(resource: Resource, schema: Value, review: fn(&Value, &Secrets) -> Review) -> Self {
        Self {
            resource,
            schema: Box::new(move |_| schema.clone()),
            review,
        }
    }
}

#[derive(Default)]
pub struct Review {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
}

impl Review {
    /// What `judge` says of the object that the controller would read from this manifest.
    pub fn of<T: Object>(manifest: &Value, judge: impl FnOnce(T) -> Self) -> Self {
        T::parse(&manifest.to_string()).map_or_else(Self::unreadable, judge)
    }

    fn unreadable(error: serde_json::Error) -> Self {
        // The position is in our own rendering of the manifest.
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |(cause, _)| cause);
        Self::faulty([Fault::new("", format!("cannot be read: {cause}"))])
    }

    pub fn faulty(faults: impl IntoIterator<Item = Fault>) -> Self {
        Self {
            faults: Vec::from_iter(faults),
            warnings: Vec::new(),
        }
    }

    pub fn fault(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.faults.push(Fault::new(field, problem));
    }

    pub fn warn(&mut self, field: impl Into<String>, problem: impl Into<String>) {
        self.warnings.push(Fault::new(field, problem));
    }

    pub fn extend(&mut self, more: Self) {
        self.faults.extend(more.faults);
        self.warnings.extend(more.warnings);
    }

    /// The same remarks on a Machine, as they apply to the template that it was made from.
    pub fn in_template(mut self) -> Self {
        for remark in self.faults.iter_mut().chain(&mut self.warnings) {
            if !matches!(remark.field.as_str(), "" | "metadata.name") {
                remark.field.insert_str(0, "spec.template.");
            }
        }
        self
    }
}
