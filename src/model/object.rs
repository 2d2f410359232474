//! What is common to Kubernetes objects of every API.

use std::collections::BTreeMap;
use std::fmt;

use super::{Text, Time};

/// Names an object. The namespace is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub namespace: Text,
    pub name: Text,
}

impl ObjectKey {
    pub fn new(namespace: impl Into<Text>, name: impl Into<Text>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// What a reference means in this namespace: it is a name, or `namespace/name`. After a bare
    /// `/`, the rest is all name.
    pub fn referred(namespace: &Text, reference: &str) -> Self {
        match reference.split_once('/').unwrap_or(("", reference)) {
            ("", name) => Self::new(namespace.clone(), name),
            (namespace, name) => Self::new(namespace, name),
        }
    }
}

/// As it is displayed.
impl From<&str> for ObjectKey {
    fn from(text: &str) -> Self {
        let parts = text.split_once('/').filter(|it| !it.0.is_empty());
        let (namespace, name) = parts.unwrap_or(("", text));
        Self::new(namespace, name)
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// Whether the API server takes this as the value of a label. A cloud's names may be any text.
pub fn is_label_value(text: &str) -> bool {
    let is_plain = |it: char| it.is_ascii_alphanumeric();
    text.len() <= 63
        && text.chars().all(|it| is_plain(it) || "-_.".contains(it))
        && text.trim_matches(|it| !is_plain(it)) == text
}

/// Which object this is, and which version of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Meta {
    pub key: ObjectKey,
    pub uid: Text,
    /// The `resourceVersion`, which rises with each write.
    pub version: u64,
    pub created: Time,
    pub deleted: Option<Time>,
}

/// Bytes that must never be printed: keys, passwords, user data.
#[derive(Clone, derive_more::Debug, Default, PartialEq, Eq, Hash)]
#[debug("[hidden]")]
pub struct Sensitive(std::sync::Arc<[u8]>);

impl Sensitive {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    pub fn expose(&self) -> &[u8] {
        &self.0
    }
}

/// The decoded contents of a Secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Secret {
    pub key: ObjectKey,
    pub data: BTreeMap<Text, Sensitive>,
}

/// One thing wrong with an object: the field's path, and what is wrong with the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Fault {
    pub field: String,
    pub problem: String,
}

impl Fault {
    const MAX_LIST: usize = 8000;

    pub fn new(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self {
            field: field.into(),
            problem: problem.into(),
        }
    }

    /// The faults in one line, cut to a length that a status message can hold.
    pub fn list(faults: &[Self]) -> String {
        let each: Vec<String> = faults.iter().map(Self::to_string).collect();
        let mut line = each.join("; ");
        if line.len() > Self::MAX_LIST {
            line.truncate(line.floor_char_boundary(Self::MAX_LIST));
            line.push_str(" (and more)");
        }
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stated_namespace_leads_out_of_ones_own() {
        for (reference, namespace, name) in
            [("a", "own", "a"), ("b/a", "b", "a"), ("/b/a", "own", "b/a")]
        {
            let key = ObjectKey::referred(&"own".into(), reference);
            assert_eq!(key, ObjectKey::new(namespace, name));
        }
    }

    #[test]
    fn a_clouds_name_may_be_no_value_for_a_label() {
        assert!(
            ["m1.large", "Standard_D4s_v3", "1", ""]
                .into_iter()
                .all(is_label_value)
        );
        assert!(
            !["Standard 4 (SSD)", "az:1", "large-", &"a".repeat(64)]
                .into_iter()
                .any(is_label_value)
        );
    }
}
