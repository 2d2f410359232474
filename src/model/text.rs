//! Strings held once. A Machine's name recurs in its Node, its VM and several indexes, and most
//! other words recur in every Machine.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::LazyLock;

use arcstr::ArcStr;
use dashmap::DashMap;
use derive_more::{Debug, Display};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// [`Shared`](super::Shared) would take two allocations for each string, and one to look it up.
static ALL: LazyLock<DashMap<ArcStr, (), foldhash::fast::RandomState>> =
    LazyLock::new(DashMap::default);

/// An immutable string the size of a pointer, freed with its last holder. It orders and hashes as a
/// `str` does, so a map with such keys can be asked with one.
#[derive(Clone, Debug, Display, Eq, JsonSchema)]
#[debug("{:?}", self.as_str())]
#[schemars(transparent)]
pub struct Text(#[schemars(with = "String")] ArcStr);

impl Text {
    pub fn new(text: impl AsRef<str>) -> Self {
        Self::intern(text.as_ref())
    }

    fn intern(text: &str) -> Self {
        let known = ALL.get(text).map(|it| it.key().clone());
        Self(known.unwrap_or_else(|| ALL.entry(text.into()).or_default().key().clone()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Drop for Text {
    /// If its last two holders go in the same instant, a string stays until it is next used.
    fn drop(&mut self) {
        let is_last = |text: &ArcStr| ArcStr::strong_count(text) == Some(2);
        if is_last(&self.0) {
            ALL.remove_if(self.as_str(), |text, ()| is_last(text));
        }
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        ArcStr::ptr_eq(&self.0, &other.0)
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other)
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_str<E>(self, text: &str) -> Result<Text, E> {
                Ok(Text::intern(text))
            }
        }
        deserializer.deserialize_string(Visitor)
    }
}

impl Default for Text {
    fn default() -> Self {
        static EMPTY: LazyLock<Text> = LazyLock::new(|| Text::new(""));
        EMPTY.clone()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_str().hash(hasher);
    }
}

macro_rules! like_text {
    ($($other:ty),*) => {$(
        impl PartialEq<$other> for Text {
            fn eq(&self, other: &$other) -> bool {
                self.as_str() == AsRef::<str>::as_ref(other)
            }
        }

        impl PartialEq<Text> for $other {
            fn eq(&self, text: &Text) -> bool {
                text == self
            }
        }
    )*};
}
like_text!(str, &str, String);

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<&String> for Text {
    fn from(text: &String) -> Self {
        Self::new(text)
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.as_str().to_owned()
    }
}

/// The words of a comma-separated list.
pub fn comma_list(text: &str) -> Vec<Text> {
    let words = text.split(',').map(str::trim);
    words
        .filter(|word| !word.is_empty())
        .map(Text::new)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_strings_are_held_once_until_the_last_holder_goes() {
        let word = "a word that no other test uses";
        let (one, other) = (Text::new(word), Text::from(word.to_owned()));
        assert_eq!(one.as_ptr(), other.as_ptr());
        drop(one);
        assert_eq!(other, Text::new(word));
        drop(other);
        assert!(!ALL.contains_key(word));
        assert_eq!(Text::new(""), Text::default());
    }
}
