//! What a CRD's schema does to an object: it prunes unknown fields, and fills in defaults.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json::at;

/// The default one changes nothing.
#[derive(Default)]
pub struct Schema {
    /// Whether fields other than `properties` are dropped.
    prunes: bool,
    properties: BTreeMap<String, Self>,
    defaults: Vec<(String, Value)>,
    /// For each item of a list, or each value of a map.
    each: Option<Box<Self>>,
}

impl Schema {
    /// That of a whole object, whose type and metadata the schema has no say in.
    pub fn of_resource(schema: &Value) -> Self {
        let (mut own, kept) = (Self::of(schema), ["apiVersion", "kind", "metadata"]);
        (own.properties).extend(kept.map(|name| (name.into(), Self::default())));
        own
    }

    fn of(schema: &Value) -> Self {
        let nested = |schema: &Value| match at(schema, "x-kubernetes-embedded-resource") == true {
            true => Self::of_resource(schema),
            false => Self::of(schema),
        };
        let properties = at(schema, "properties").as_object().into_iter().flatten();
        let defaults = properties.clone();
        let each = schema.get("items").or(schema.get("additionalProperties"));
        Self {
            prunes: at(schema, "type") == "object"
                && at(schema, "x-kubernetes-preserve-unknown-fields") != true,
            properties: BTreeMap::from_iter(
                properties.map(|(name, it)| (name.clone(), nested(it))),
            ),
            defaults: Vec::from_iter(
                defaults.filter_map(|(name, it)| Some((name.clone(), it.get("default")?.clone()))),
            ),
            each: each.map(nested).map(Box::new),
        }
    }

    pub fn apply(&self, value: &mut Value) {
        match (value, &self.each) {
            (Value::Array(items), Some(each)) => items.iter_mut().for_each(|it| each.apply(it)),
            (Value::Object(map), Some(each)) => map.values_mut().for_each(|it| each.apply(it)),
            (Value::Object(fields), None) => {
                for (name, default) in &self.defaults {
                    fields.entry(name).or_insert_with(|| default.clone());
                }
                fields.retain(|name, field| match self.properties.get(name) {
                    Some(property) => {
                        property.apply(field);
                        true
                    }
                    None => !self.prunes,
                });
            }
            _ => {}
        }
    }
}
