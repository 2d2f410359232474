//! The flat parameters of an RPC call, and the refusals for bad ones.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::sim::simulator::{Refusal, Request};

/// A string is an object that has been written as JSON already.
pub type Answer = Result<Value, Refusal>;

pub const MAX_TAGS: usize = 20;

#[derive(Clone, Debug, Default)]
pub struct Parameters(pub BTreeMap<String, String>);

/// A key, and the value that it must have if one is given.
pub type TagFilter<'a> = (&'a str, Option<&'a str>);

impl Parameters {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(url::form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Those of both the query and the form.
    pub fn of(request: &Request) -> Self {
        let mut all = Self::parse(request.uri().query().unwrap_or_default().as_bytes());
        let kind = header(request, "content-type").unwrap_or_default();
        if kind.contains("application/x-www-form-urlencoded") {
            all.0.append(&mut Self::parse(request.body()).0);
        }
        all
    }

    pub fn to_json(&self) -> Value {
        self.0
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .collect()
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str, Refusal> {
        self.get(name).ok_or_else(|| missing(name))
    }

    pub fn flag(&self, name: &str) -> bool {
        self.get(name)
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    /// Whether a filter is absent or equal to `value`.
    pub fn allows(&self, name: &str, value: &str) -> bool {
        self.get(name).is_none_or(|wanted| wanted == value)
    }

    pub fn number(
        &self,
        name: &str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Refusal> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| range.contains(number));
            number.ok_or_else(|| {
                invalid(
                    name,
                    &format!("must be from {} to {}", range.start(), range.end()),
                )
            })
        };
        self.get(name).map(parse).transpose()
    }

    /// `name.1`, `name.2` and so on.
    pub fn list(&self, name: &str) -> Vec<&str> {
        (1..)
            .map_while(|n| self.get(&format!("{name}.{n}")))
            .collect()
    }

    /// A list of one to `most` members.
    pub fn batch(&self, name: &str, most: usize) -> Result<Vec<&str>, Refusal> {
        match self.list(name) {
            members if members.is_empty() => Err(missing(name)),
            members if members.len() > most => {
                Err(invalid(name, &format!("takes at most {most} members")))
            }
            members => Ok(members),
        }
    }

    /// A list sent as one JSON array.
    pub fn json_list(&self, name: &str, most: usize) -> Result<Option<Vec<String>>, Refusal> {
        let parse = |text| {
            let members = serde_json::from_str::<Vec<String>>(text).ok();
            members
                .filter(|members| members.len() <= most)
                .ok_or_else(|| {
                    let message = format!("{name} must be a JSON array of at most {most} strings.");
                    Refusal::new(400, &format!("Invalid{name}.Malformed"), message)
                })
        };
        self.get(name).map(parse).transpose()
    }

    pub fn tag_filters(&self) -> Vec<TagFilter<'_>> {
        let field = |n, name| self.get(&format!("Tag.{n}.{name}"));
        // The Go SDK spells `value` in lower case for `DescribeInstances`.
        let tag = |n| Some((field(n, "Key")?, field(n, "Value").or(field(n, "value"))));
        (1..).map_while(tag).collect()
    }

    /// The tags to write.
    pub fn tags(&self) -> Result<BTreeMap<String, String>, Refusal> {
        let mut tags = BTreeMap::new();
        let fits = |text: &str| {
            text.chars().count() <= 128 && !text.contains("http://") && !text.contains("https://")
        };
        for (key, value) in self.tag_filters() {
            let value = value.unwrap_or_default();
            let refuse = |code| {
                Err(Refusal::new(
                    400,
                    code,
                    format!("The tag {key:?} is not valid."),
                ))
            };
            if !fits(key) || key.starts_with("aliyun") || key.starts_with("acs:") {
                return refuse("InvalidTagKey.Malformed");
            } else if !fits(value) {
                return refuse("InvalidTagValue.Malformed");
            } else if tags.insert(key.into(), value.into()).is_some() {
                return refuse("Duplicate.TagKey");
            }
        }
        if tags.len() > MAX_TAGS {
            Err(too_many_tags())
        } else {
            Ok(tags)
        }
    }
}

pub fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request.headers().get(name)?.to_str().ok()
}

pub fn has_tags(tags: &BTreeMap<String, String>, filters: &[TagFilter]) -> bool {
    filters.iter().all(|(key, wanted)| {
        tags.get(*key)
            .is_some_and(|value| wanted.is_none_or(|wanted| wanted == value))
    })
}

pub fn missing(name: &str) -> Refusal {
    Refusal::new(
        400,
        "MissingParameter",
        format!("The parameter {name} is required."),
    )
}

pub fn invalid(name: &str, rule: &str) -> Refusal {
    Refusal::new(
        400,
        "InvalidParameter",
        format!("The parameter {name} {rule}."),
    )
}

pub fn not_found(name: &str, value: &str) -> Refusal {
    let message = format!("The specified {name} {value:?} does not exist.");
    Refusal::new(404, &format!("Invalid{name}.NotFound"), message)
}

pub fn too_many_tags() -> Refusal {
    Refusal::new(
        400,
        "QuotaExceed.Tags",
        format!("An instance takes at most {MAX_TAGS} tags."),
    )
}
