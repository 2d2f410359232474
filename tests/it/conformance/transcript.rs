//! What a server answered, without what must differ from one server to the next.

use serde_json::{Value, json};

use crate::support::text;

#[derive(Default)]
pub struct Transcript {
    entries: Vec<(String, Value)>,
    /// UIDs and versions, which are replaced by their places here. So those that were equal still are.
    seen: Vec<Value>,
}

impl Transcript {
    pub fn note(&mut self, request: String, code: u16, mut answer: Value) {
        let kind = text(&answer, "/kind").to_owned();
        if let Some(item_kind) = kind.strip_suffix("List") {
            // Other tests move the real server's revision, and a token is opaque.
            blank(&mut answer, "/metadata/resourceVersion");
            keep_unless_empty(&mut answer["metadata"], "continue");
            blank(&mut answer, "/metadata/continue");
            let items = answer["items"].as_array_mut().into_iter().flatten();
            items.for_each(|item| trim(item_kind, item));
        }
        trim(&kind, &mut answer);
        self.rename(&mut answer);
        let answer = json!({ "code": code, "answer": answer });
        self.entries.push((request, answer));
    }

    fn rename(&mut self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| self.rename(it)),
            Value::Object(fields) => {
                fields.retain(|key, it| key != "managedFields" && !it.is_null());
                for (key, field) in fields {
                    if key == "uid" || key == "resourceVersion" {
                        let place = self.seen.iter().position(|it| it == field);
                        let place = place.unwrap_or(self.seen.len());
                        self.seen.push(std::mem::replace(field, place.into()));
                    }
                    self.rename(field);
                }
            }
            Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => {
                *text = text.replace(|it: char| it.is_ascii_digit(), "0");
            }
            _ => {}
        }
    }

    pub fn differences(&self, in_memory: &Self) -> Vec<String> {
        assert_eq!(self.entries.len(), in_memory.entries.len());
        let pairs = self.entries.iter().zip(&in_memory.entries);
        let differing = pairs.filter(|(real, ours)| real.1 != ours.1);
        let show = |((request, real), (_, ours)): (&(_, _), &(_, _))| {
            format!("{request}\n  real:      {real}\n  in memory: {ours}")
        };
        differing.map(show).collect()
    }
}

/// Takes out what the server in memory does not claim to have.
fn trim(kind: &str, object: &mut Value) {
    match kind {
        // The scripts check the messages that drover reads.
        "Status" => keep(object, &["kind", "status", "code", "reason"]),
        "SelfSubjectAccessReview" => *object = object["status"]["allowed"].take(),
        "Pod" => {
            keep(
                &mut object["spec"],
                &["nodeName", "terminationGracePeriodSeconds"],
            );
            keep(&mut object["status"], &["phase", "conditions"]);
            let conditions = object["status"]["conditions"].as_array_mut();
            for condition in conditions.into_iter().flatten() {
                keep(condition, &["type", "status", "reason", "message"]);
            }
        }
        "Node" => keep(&mut object["status"], &["conditions"]),
        "Deployment" => keep(&mut object["spec"], &["replicas"]),
        "PersistentVolumeClaim" => keep(&mut object["spec"], &["volumeName"]),
        "PodDisruptionBudget" => object["status"]["conditions"] = Value::Null,
        "Event" => keep(object, &["metadata", "involvedObject", "type", "reason"]),
        _ => {}
    }
}

fn keep(object: &mut Value, keys: &[&str]) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|key, _| keys.contains(&key.as_str()));
    }
}

fn keep_unless_empty(object: &mut Value, key: &str) {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|name, it| name != key || it != "");
    }
}

fn blank(object: &mut Value, pointer: &str) {
    if let Some(field) = object.pointer_mut(pointer) {
        *field = "any".into();
    }
}

#[test]
fn only_the_spelling_of_versions_may_differ() {
    let of = |versions: [&str; 2]| {
        let mut transcript = Transcript::default();
        for version in versions {
            let object = json!({ "metadata": { "resourceVersion": version } });
            transcript.note("PATCH".into(), 200, object);
        }
        transcript
    };
    assert_eq!(of(["7", "9"]).differences(&of(["1", "2"])).len(), 0);
    assert_eq!(of(["7", "7"]).differences(&of(["1", "2"])).len(), 1);
}
