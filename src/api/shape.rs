//! The fields that a parser reads, as a schema. It is traced from the parser's own type, so the two
//! cannot drift apart. It names no types: those are the parser's to judge.

use serde::de::value::{Error, MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{DeserializeOwned, Deserializer, IntoDeserializer, Visitor};
use serde_json::{Map, Value};

/// Marks a schema under which the API server keeps every key, and keys match in any letter case.
pub const ANY_CASE: &str = "x-any-case";

/// The fields of a type that [`decode`](super::decode::decode) can read.
pub fn of<T: DeserializeOwned>() -> Value {
    let mut shape = Value::Null;
    let _ = T::deserialize(Tracer(&mut shape));
    shape
}

/// Adds fields that are read elsewhere, or that every manifest has.
pub fn also(mut shape: Value, names: &[&str]) -> Value {
    if let Some(Value::Object(fields)) = shape.get_mut("properties") {
        for name in names {
            fields.entry(*name).or_insert(Value::Null);
        }
    }
    shape
}

/// Puts `part` at a dotted path of `schema`.
pub fn graft(mut schema: Value, path: &str, part: Value) -> Value {
    let pointer: String = path
        .split('.')
        .flat_map(|key| ["/properties/", key])
        .collect();
    if let Some(place) = schema.pointer_mut(&pointer) {
        *place = part;
    }
    schema
}

/// Feeds a type one zero value for each of its fields, and notes what it asks for.
struct Tracer<'a>(&'a mut Value);

impl<'a> Tracer<'a> {
    fn note(self, keyword: &str, value: Value) -> Option<&'a mut Value> {
        *self.0 = Value::from_iter([(keyword, value)]);
        self.0.get_mut(keyword)
    }
}

impl IntoDeserializer<'_> for Tracer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for Tracer<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_u64(0)
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_bool(false)
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_str("")
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_some(self)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let item = self.note("items", Value::Null).map(Tracer);
        visitor.visit_seq(SeqDeserializer::new(item.into_iter()))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let blank = Map::from_iter(names.iter().map(|name| ((*name).into(), Value::Null)));
        let fields = self.note("properties", blank.into());
        let fields = fields.and_then(Value::as_object_mut).into_iter().flatten();
        let fields = fields.map(|(name, shape)| (name.as_str(), Tracer(shape)));
        visitor.visit_map(MapDeserializer::new(fields))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_enum(StrDeserializer::new(variants.first().unwrap_or(&"")))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}
