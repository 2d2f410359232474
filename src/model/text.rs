//! Strings held once. A Machine's name recurs in its Node, its VM and several indexes, and most
//! other words recur in every Machine.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::LazyLock;

use derive_more::{Debug, Display};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Shared;

/// An immutable string the size of a pointer, freed with its last holder. It orders and hashes as a
/// `str` does, so a map with such keys can be asked with one.
#[derive(
    Clone, Debug, Display, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[debug("{:?}", self.as_str())]
#[serde(transparent)]
pub struct Text(#[schemars(with = "String")] Shared<Box<str>>);

impl Text {
    pub fn new(text: impl AsRef<str>) -> Self {
        Self(Shared::new(text.as_ref().into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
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
        Self(Shared::new(text.into()))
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
