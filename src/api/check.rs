//! Collects the faults of an object, so that they are all named at once.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::decode::decode;
use crate::model::{Fault, Text};

/// More would fit no status message, and would make a huge object slow to refuse.
const MAX_FAULTS: usize = 100;

pub struct Check {
    /// What every path is under. The empty path is the root itself.
    root: String,
    pub faults: Vec<Fault>,
}

impl Check {
    pub fn new(root: impl Into<String>) -> Self {
        Self {
            root: root.into(),
            faults: Vec::new(),
        }
    }

    /// Reads `value`, which sits at `root`. Later paths are under it.
    pub fn decode<T: DeserializeOwned + Default>(&mut self, root: &str, value: &Value) -> T {
        let (decoded, faults) = decode(value, root);
        self.root = root.to_owned();
        self.faults.extend(faults);
        decoded
    }

    /// Keeps to the first fault of each field, as one that cannot be decoded also reads as empty.
    pub fn note(&mut self, path: &str, problem: Option<impl Into<String>>) {
        let Some(problem) = problem.filter(|_| self.faults.len() < MAX_FAULTS) else {
            return;
        };
        let field = self.path(path);
        if !self
            .faults
            .iter()
            .any(|it| it.field.eq_ignore_ascii_case(&field))
        {
            self.faults.push(Fault::new(field, problem));
        }
    }

    pub fn refuse(&mut self, path: &str, broken: bool, problem: impl Into<String>) {
        self.note(path, broken.then_some(problem));
    }

    /// Returns it trimmed.
    pub fn require(&mut self, path: &str, value: &str) -> Text {
        self.refuse(path, value.trim().is_empty(), "is required");
        value.trim().into()
    }

    pub fn within<T>(&mut self, path: &str, check: impl FnOnce(&mut Self) -> T) -> T {
        let inner = self.path(path);
        let outer = std::mem::replace(&mut self.root, inner);
        let result = check(self);
        self.root = outer;
        result
    }

    /// Checks each item of the list at `path`.
    pub fn each<I, T>(
        &mut self,
        path: &str,
        items: impl IntoIterator<Item = I>,
        mut check: impl FnMut(&mut Self, I) -> T,
    ) -> Vec<T> {
        let at = |(index, item)| self.within(&format!("{path}[{index}]"), |it| check(it, item));
        items.into_iter().enumerate().map(at).collect()
    }

    pub fn verdict<T>(self, sound: T) -> Result<T, Vec<Fault>> {
        self.faults.is_empty().then_some(sound).ok_or(self.faults)
    }

    fn path(&self, path: &str) -> String {
        let dot = if self.root.is_empty() || path.is_empty() {
            ""
        } else {
            "."
        };
        format!("{}{dot}{path}", self.root)
    }
}
