//! A report that `--output json` wrote, in this release or an earlier one.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::table::stages_of;
use crate::config::decode;
use crate::sim::objects::{part, text};
use crate::sim::{Error, Result};

const REMEDY: &str = "save one with: drover loadtest --output json > FILE";
/// The keys that say what a run was, and that every release has written.
const WORKLOAD: [&str; 6] = [
    "api",
    "cloud",
    "machines",
    "cores",
    "latency_seconds",
    "boot_seconds",
];

pub struct Saved {
    pub name: String,
    pub report: Value,
}

impl Saved {
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        match std::fs::read(path) {
            Ok(bytes) => Self::parse(name, &bytes),
            Err(error) => Err(Error(format!(
                "cannot read the report {name}: {error}; {REMEDY}"
            ))),
        }
    }

    pub fn parse(name: String, bytes: &[u8]) -> Result<Self> {
        let refuse = |why: &str| {
            Error(format!(
                "{name} is no JSON report of a load test, as {why}; {REMEDY}"
            ))
        };
        let content = decode(bytes).ok_or_else(|| refuse("it is not text"))?;
        let report: Value = serde_json::from_str(&content).map_err(|error| {
            match content.trim_start().chars().next() {
                None => refuse("it is empty"),
                Some('<') => refuse("it is HTML"),
                Some('{') => refuse(&format!("its JSON is broken ({error})")),
                Some(_) => refuse("it is not JSON"),
            }
        })?;
        let is_stage =
            |it: &Value| part(it, "/stage").is_string() && part(it, "/seconds").is_number();
        let is_list = |key| part(&report, key).is_array();
        if !(is_list("/stages") && is_list("/faults") && stages_of(&report).iter().all(is_stage)) {
            return Err(refuse("it lacks a report's stages and faults"));
        }
        Ok(Self { name, report })
    }

    pub fn stage_names(&self) -> impl Iterator<Item = &str> {
        stages_of(&self.report).iter().map(|it| text(it, "/stage"))
    }

    pub fn faults(&self) -> impl Iterator<Item = String> {
        let faults = part(&self.report, "/faults")
            .as_array()
            .into_iter()
            .flatten();
        faults.map(|it| it.as_str().map_or_else(|| it.to_string(), Into::into))
    }

    /// All that it says of the work that was measured, and of where.
    pub fn workload(&self) -> Map<String, Value> {
        let mut all = part(&self.report, "/workload")
            .as_object()
            .cloned()
            .unwrap_or_default();
        let known = |key: &str| Some((key.to_owned(), self.report.get(key)?.clone()));
        all.extend(WORKLOAD.into_iter().filter_map(known));
        // Earlier releases had only the real one.
        all.extend([known("api_server").unwrap_or(("api_server".into(), json!("real")))]);
        all.insert("chaos".into(), self.report.get("chaos").is_some().into());
        all.insert("stages".into(), self.stage_names().collect());
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPORT: &str = r#"{"stages": [{"stage": "create", "seconds": 2}], "faults": []}"#;

    #[test]
    fn a_byte_order_mark_and_utf_16_read_like_plain_text() {
        let marked = format!("\u{feff}{REPORT}\r\n");
        let wide = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
        let read = |bytes: &[u8]| Saved::parse("a.json".into(), bytes).unwrap().report;
        assert_eq!(read(marked.as_bytes()), read(REPORT.as_bytes()));
        assert_eq!(read(&wide), read(REPORT.as_bytes()));
    }

    #[test]
    fn a_wrong_file_is_named_with_its_fault_and_the_remedy() {
        for (content, why) in [
            (" \n", "empty"),
            ("<!doctype html>", "HTML"),
            ("drover: 10 Machines", "not JSON"),
            ("\0\0", "not text"),
            (r#"{"stages": ["#, "broken"),
            (r#"{"stages": [1], "faults": []}"#, "lacks"),
            ("[]", "lacks"),
        ] {
            let error = Saved::parse("a.json".into(), content.as_bytes())
                .err()
                .unwrap()
                .0;
            assert!(
                error.starts_with("a.json") && error.contains(why) && error.ends_with(REMEDY),
                "{error}"
            );
        }
    }
}
