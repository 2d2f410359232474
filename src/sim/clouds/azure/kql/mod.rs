//! The plain part of the Kusto language: `where`, `extend`, `project` and `order by id asc`, over
//! the table `Resources`. Anything else is refused, though Resource Graph may take it.

mod expression;
mod parser;
mod tokens;

use std::borrow::Cow;

use serde_json::Value;

use self::parser::{Parser, Step};

pub struct Query(Vec<Step>);

impl Query {
    pub fn parse(text: &str) -> Result<Self, String> {
        Parser::new(tokens::split(text)?).query().map(Self)
    }

    /// What it makes of one row, if that passes.
    pub fn run<'a>(&self, row: &'a Value) -> Option<Cow<'a, Value>> {
        self.0
            .iter()
            .try_fold(Cow::Borrowed(row), |row, step| match step {
                Step::Where(test) => (*test.value(&row) == true).then_some(row),
                Step::Project {
                    columns,
                    keeps_rest,
                } => {
                    let kept = row.as_object().filter(|_| *keeps_rest).cloned();
                    let new = columns
                        .iter()
                        .map(|(name, it)| (name.clone(), it.value(&row).into_owned()));
                    Some(Cow::Owned(kept.into_iter().flatten().chain(new).collect()))
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn run(steps: &str) -> Result<Option<Value>, String> {
        let row = json!({ "name": "a'b", "managedBy": "", "tags": { "k.8": "V" }, "zones": ["1"] });
        Ok(Query::parse(&format!("Resources | {steps}"))?
            .run(&row)
            .map(Cow::into_owned))
    }

    #[test]
    fn a_row_passes_only_the_tests_that_hold() {
        for (test, holds) in [
            (r"name == 'a\'b' and isempty(managedBy)", true),
            ("tags['k.8'] == 'v'", false),
            ("tags['k.8'] =~ 'v' and isnull(tags['K.8'])", true),
            ("name in~ ('x', \"A'B\") and not(zones[0] != '1')", true),
            ("name endswith 'B' or name == 'x' and name == 'y'", true),
            ("isnull(managedBy) or name !in ('a\\'b')", false),
        ] {
            assert_eq!(
                run(&format!("where {test}")).unwrap().is_some(),
                holds,
                "{test}"
            );
        }
    }

    #[test]
    fn columns_are_named_as_kusto_names_them() {
        let row = run("extend z = tostring(zones[0]) | project z, tags.none | order by z asc");
        assert!(row.is_err());
        let row = run("extend z = tostring(zones[0]) | project z, tags.none");
        assert_eq!(row, Ok(Some(json!({ "z": "1", "tags_none": null }))));
    }

    #[test]
    fn a_broken_query_is_refused_though_no_row_would_show_it() {
        for steps in [
            "where name == 'a",
            "where nome == 'a'",
            "project name | where id == ''",
            "where f(name)",
        ] {
            assert!(run(steps).is_err(), "{steps}");
        }
    }
}
