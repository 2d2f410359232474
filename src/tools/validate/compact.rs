//! Any document as JSON text, and its size. No tree is built, as one may take 100 times the memory.

use std::fmt;

use serde::Serialize;
use serde::de::{Deserialize, DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::error::{FileError, MAX_DEPTH, MAX_NODES};

/// Only measured, which is quicker.
pub type Size = Compact<false>;

#[derive(Default)]
pub struct Compact<const KEEPS_TEXT: bool = true> {
    pub json: Vec<u8>,
    /// Keys and values.
    pub nodes: usize,
    pub depth: usize,
}

pub fn check_size(nodes: usize, depth: usize) -> Result<(), FileError> {
    match (depth > MAX_DEPTH, nodes > MAX_NODES) {
        (true, _) => Err(FileError::TooDeep),
        (_, true) => Err(FileError::TooManyNodes),
        _ => Ok(()),
    }
}

impl<const KEEPS_TEXT: bool> Compact<KEEPS_TEXT> {
    fn scalar<E: Error>(&mut self, value: impl Serialize) -> Result<usize, E> {
        self.nodes += 1;
        if KEEPS_TEXT {
            serde_json::to_writer(&mut self.json, &value).map_err(E::custom)?;
        }
        Ok(0)
    }

    fn push(&mut self, byte: u8) {
        if KEEPS_TEXT {
            self.json.push(byte);
        }
    }

    fn close(&mut self, bracket: u8, inner_depth: usize) -> usize {
        self.nodes += 1;
        self.json.pop_if(|last| *last == b',');
        self.push(bracket);
        inner_depth + 1
    }
}

impl<'de, const KEEPS_TEXT: bool> Deserialize<'de> for Compact<KEEPS_TEXT> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut compact = Self::default();
        compact.depth = deserializer.deserialize_any(&mut compact)?;
        Ok(compact)
    }
}

impl<'de, const KEEPS_TEXT: bool> DeserializeSeed<'de> for &mut Compact<KEEPS_TEXT> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// Appends a value, and returns its depth.
impl<'de, const KEEPS_TEXT: bool> Visitor<'de> for &mut Compact<KEEPS_TEXT> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        let mut deepest = 0;
        self.push(b'[');
        while let Some(depth) = items.next_element_seed(&mut *self)? {
            deepest = deepest.max(depth);
            self.push(b',');
        }
        Ok(self.close(b']', deepest))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
        let mut deepest = 0;
        self.push(b'{');
        while let Some(key) = fields.next_key::<String>()? {
            self.scalar::<A::Error>(key)?;
            self.push(b':');
            deepest = deepest.max(fields.next_value_seed(&mut *self)?);
            self.push(b',');
        }
        Ok(self.close(b'}', deepest))
    }

    fn visit_unit<E: Error>(self) -> Result<usize, E> {
        self.scalar(())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<usize, E> {
        self.scalar(value)
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<usize, E> {
        self.scalar(value)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<usize, E> {
        self.scalar(value)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<usize, E> {
        self.scalar(value)
    }

    fn visit_str<E: Error>(self, value: &str) -> Result<usize, E> {
        self.scalar(value)
    }
}
