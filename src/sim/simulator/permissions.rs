//! What the callers of a simulated cloud may do.

/// Lists of the cloud's own names, apart by white space. A final `*` stands for any text. The last
/// list that names a permission decides, and the default allows everything.
#[derive(Clone, Debug, Default)]
pub struct Permissions(Vec<(bool, &'static str)>);

impl Permissions {
    pub fn only(names: &'static str) -> Self {
        Self::default().without("*").with(names)
    }

    #[must_use]
    pub fn with(mut self, names: &'static str) -> Self {
        self.0.push((true, names));
        self
    }

    #[must_use]
    pub fn without(mut self, names: &'static str) -> Self {
        self.0.push((false, names));
        self
    }

    pub fn allow(&self, permission: &str) -> bool {
        let fits = |name: &str| match name.strip_suffix('*') {
            Some(start) => permission.starts_with(start),
            None => permission == name,
        };
        let mut lists = self.0.iter();
        let last = lists.rfind(|(_, names)| names.split_whitespace().any(fits));
        last.is_none_or(|(allowed, _)| *allowed)
    }
}
