//! The defaults of a CRD's schema.

use serde_json::Value;

use super::json::at;

/// A schema, cut down to the branches that lead to a default.
#[derive(Default)]
pub struct Defaults {
    value: Option<Value>,
    properties: Vec<(String, Self)>,
    /// For each item of a list, or each value of a map.
    each: Option<Box<Self>>,
}

impl Defaults {
    pub fn of(schema: &Value) -> Self {
        let properties = at(schema, "properties").as_object().into_iter().flatten();
        let properties = properties.map(|(name, it)| (name.clone(), Self::of(it)));
        let each = schema.get("items").or(schema.get("additionalProperties"));
        Self {
            value: schema.get("default").cloned(),
            properties: properties.filter(|(_, it)| it.has_any()).collect(),
            each: each.map(Self::of).filter(Self::has_any).map(Box::new),
        }
    }

    fn has_any(&self) -> bool {
        self.value.is_some() || !self.properties.is_empty() || self.each.is_some()
    }

    pub fn apply(&self, value: &mut Value) {
        match (value, &self.each) {
            (Value::Array(items), Some(each)) => items.iter_mut().for_each(|it| each.apply(it)),
            (Value::Object(map), Some(each)) => map.values_mut().for_each(|it| each.apply(it)),
            (Value::Object(fields), None) => {
                for (name, property) in &self.properties {
                    if let Some(default) = &property.value {
                        fields.entry(name).or_insert_with(|| default.clone());
                    }
                    if let Some(field) = fields.get_mut(name) {
                        property.apply(field);
                    }
                }
            }
            _ => {}
        }
    }
}
