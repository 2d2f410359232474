//! How large a document is, found without holding it.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

#[derive(Clone, Copy, Default)]
pub struct Extent {
    /// Keys and values.
    pub nodes: usize,
    pub depth: usize,
}

impl Extent {
    const SCALAR: Self = Self { nodes: 1, depth: 0 };

    pub fn beside(self, other: Self) -> Self {
        Self {
            nodes: self.nodes + other.nodes,
            depth: self.depth.max(other.depth),
        }
    }

    fn enclosed(self) -> Self {
        Self {
            nodes: self.nodes + 1,
            depth: self.depth + 1,
        }
    }
}

impl<'de> Deserialize<'de> for Extent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Extent {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            self = self.beside(item);
        }
        Ok(self.enclosed())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry()? {
            self = self.beside(key).beside(value);
        }
        Ok(self.enclosed())
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }

    fn visit_i64<E: Error>(self, _: i64) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }

    fn visit_u64<E: Error>(self, _: u64) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<Self, E> {
        Ok(Self::SCALAR)
    }
}
