//! Collects the faults of an object, so that they are all named at once.

use crate::model::Fault;

/// More would fit no status message, and would make a huge object slow to refuse.
const MAX_FAULTS: usize = 100;

pub struct Check {
    /// What every path is under.
    root: String,
    pub faults: Vec<Fault>,
}

impl Check {
    pub fn new(root: impl Into<String>, faults: Vec<Fault>) -> Self {
        Self {
            root: root.into(),
            faults,
        }
    }

    /// Keeps to the first fault of each field.
    pub fn note(&mut self, path: &str, problem: Option<impl Into<String>>) {
        let dot = if self.root.is_empty() { "" } else { "." };
        let problem = problem.filter(|_| self.faults.len() < MAX_FAULTS);
        let new = problem.map(|problem| Fault::new(format!("{}{dot}{path}", self.root), problem));
        let known = |new: &Fault| {
            self.faults
                .iter()
                .any(|f| f.field.eq_ignore_ascii_case(&new.field))
        };
        let new = new.filter(|new| !known(new));
        self.faults.extend(new);
    }

    pub fn refuse(&mut self, path: &str, broken: bool, problem: &str) {
        self.note(path, broken.then_some(problem));
    }

    pub fn require(&mut self, path: &str, value: &str) {
        self.refuse(path, value.trim().is_empty(), "is required");
    }

    pub fn verdict<T>(self, sound: impl FnOnce() -> T) -> Result<T, Vec<Fault>> {
        match self.faults.is_empty() {
            true => Ok(sound()),
            false => Err(self.faults),
        }
    }
}
