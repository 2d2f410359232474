//! A history's events as lines of text.

use itertools::Itertools;
use serde_json::Value;

use super::event::Event;
use super::objects::{kind, name, word};
use crate::sim::apiserver::Change;
use crate::sim::simulator::VmChange;

/// Of a value in a line.
const LONGEST: usize = 200;
/// They change with every write.
const NOISE: [&str; 5] = [
    "resourceVersion",
    "generation",
    "lastTransitionTime",
    "lastHeartbeatTime",
    "lastUpdateTime",
];

/// Prints a history as it happens.
pub struct Tracer<'a> {
    /// For drover's log, as in `RUST_LOG`.
    pub filter: String,
    pub print: &'a mut dyn FnMut(String),
}

pub fn describe(event: &Event) -> Option<String> {
    Some(match event {
        Event::Step(step, _) => format!("STEP {step}"),
        Event::Object(change) => object(change)?,
        Event::Restored(_) => "etcd is restored".into(),
        Event::Vm(VmChange { old, new, by_call }) => {
            let (vm, cause) = (
                new.as_ref().or(old.as_ref())?,
                if *by_call { " by a call" } else { "" },
            );
            let state = new
                .as_ref()
                .map_or("gone".into(), |it| format!("{:?}", it.state));
            format!("cloud: VM {} of {} is {state}{cause}", vm.id, vm.name)
        }
        Event::Exit(process, exit) => format!("{process} exits: {exit:?}"),
        Event::Sent(..) => return None,
    })
}

fn object(Change { user, old, new, .. }: &Change) -> Option<String> {
    let object = new.as_ref().or(old.as_ref())?;
    let (kind, name) = (kind(object), name(object));
    Some(match (old, new) {
        _ if kind == "Event" => {
            let about = word(object, &["involvedObject", "name"]);
            format!("{user} tells of {about}: {}", word(object, &["message"]))
        }
        (None, _) => format!("{user} creates {kind} {name}"),
        (_, None) => format!("{user} removes {kind} {name}"),
        // A bootstrap token does not come from the seed.
        _ if kind == "Secret" => format!("{user} changes {kind} {name}"),
        (Some(old), Some(new)) => format!(
            "{user} changes {kind} {name}: {}",
            differences("", old, new).join(", ")
        ),
    })
}

fn differences(key: &str, old: &Value, new: &Value) -> Vec<String> {
    let keys = |it: &Value| {
        it.as_object()
            .into_iter()
            .flat_map(|all| all.keys().cloned())
            .collect_vec()
    };
    let of = |it: &Value, key: &str| it.get(key).cloned().unwrap_or_default();
    match new {
        _ if old == new || NOISE.contains(&key) => Vec::new(),
        Value::Object(_) => {
            let all = keys(old).into_iter().chain(keys(new)).sorted().dedup();
            all.flat_map(|key| differences(&key, &of(old, &key), &of(new, &key)))
                .collect()
        }
        Value::Array(all) if key == "conditions" => {
            let is_new = |it: &&Value| old.as_array().is_none_or(|before| !before.contains(it));
            let brief = |it| {
                ["type", "status", "message"]
                    .map(|key| word(it, &[key]))
                    .join(" ")
            };
            all.iter()
                .filter(is_new)
                .map(|it| format!("[{}]", brief(it).trim()))
                .collect()
        }
        _ => vec![format!("{key}={:.LONGEST$}", new.to_string())],
    }
}
