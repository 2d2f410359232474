//! The MachineHealthCheck object, and what is written for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::condition::{Conditions, Wanted};
use super::machine::{API_VERSION, Machine};
use super::machine_set::read_as_go;
use super::member::REPAIR_ANNOTATION;
use crate::api::check::Check;
use crate::fleet::brake::{Hold, RELEASE_ANNOTATION};
use crate::fleet::health_check::{
    CheckSpec, Counts, MaxUnhealthy, Reason, Remediation, Rule, Template,
};
use crate::fleet::member::Member;
use crate::fleet::selector::{LabelSelector, Selector};
use crate::fleet::unhealthy::Findings;
use crate::model::{Blocked, Event, Fault, Meta, Object, Parts, Resource, Text, Time, Write};

pub const SOURCE: &str = "machinehealthcheck-controller";
const ALLOWED: &str = "RemediationAllowed";
const PAUSE_ANNOTATION: &str = "cluster.x-k8s.io/paused";
const STRATEGY_ANNOTATION: &str = "machine.openshift.io/remediation-strategy";

pub struct HealthCheck {
    pub meta: Meta,
    pub spec: Result<CheckSpec, Vec<Fault>>,
    pub paused: bool,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    selector: LabelSelector,
    unhealthy_conditions: Vec<StatedRule>,
    max_unhealthy: Value,
    node_startup_timeout: Option<Text>,
    remediation_template: Option<Template>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatedRule {
    r#type: Text,
    status: Text,
    timeout: Option<Text>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    expected_machines: usize,
    current_healthy: usize,
    remediations_allowed: usize,
    conditions: Conditions,
}

impl Object for HealthCheck {
    const RESOURCE: Resource =
        Resource::new(API_VERSION, "MachineHealthCheck", "machinehealthchecks");

    fn parse(json: &str) -> serde_json::Result<Self> {
        let parts: Parts<Spec, Status> = read_as_go(json)?;
        let annotations = &parts.metadata.annotations;
        Ok(Self {
            meta: parts.metadata.meta(),
            spec: check(parts.spec, annotations.get(STRATEGY_ANNOTATION)),
            paused: annotations.contains_key(PAUSE_ANNOTATION),
            status: parts.status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

fn check(spec: Spec, strategy: Option<&Text>) -> Result<CheckSpec, Vec<Fault>> {
    let mut check = Check::new("spec");
    let startup = spec.node_startup_timeout.as_deref().unwrap_or("10m");
    let startup = duration(&mut check, "nodeStartupTimeout", startup);
    let stated = spec.unhealthy_conditions;
    let rules = check.each("unhealthyConditions", stated, |check, it| Rule {
        timeout: duration(check, "timeout", it.timeout.as_deref().unwrap_or("0s")),
        kind: it.r#type,
        status: it.status,
    });
    let selector =
        Selector::new(spec.selector, "spec.selector").map_err(|it| check.faults.push(it));
    let limit = max_unhealthy(&spec.max_unhealthy);
    let problem = r#"must be a whole number from 0, or a percentage such as "40%""#;
    check.refuse("maxUnhealthy", limit.is_none(), problem);
    let is_sound = spec.remediation_template.iter().all(is_safe_in_url);
    let problem =
        "needs an apiVersion of the form group/version, a kind that ends in Template, and a name";
    check.refuse("remediationTemplate", !is_sound, problem);
    check.verdict(CheckSpec {
        selector: selector.unwrap_or_default(),
        rules,
        startup: (!startup.is_zero()).then_some(startup),
        max_unhealthy: limit.unwrap_or(MaxUnhealthy::Count(0)),
        remediation: match spec.remediation_template {
            Some(template) => Remediation::Request(template),
            None if strategy.is_some_and(|it| it == "external-baremetal") => Remediation::Annotate,
            None => Remediation::Delete,
        },
    })
}

fn duration(check: &mut Check, field: &str, text: &str) -> Duration {
    let parsed = humantime::parse_duration(&text.replace('µ', "u"));
    let problem = r#"must be a duration such as "300s" or "1h30m""#;
    check.refuse(field, parsed.is_err(), problem);
    parsed.unwrap_or_default()
}

fn max_unhealthy(stated: &Value) -> Option<MaxUnhealthy> {
    let text = match stated {
        Value::Null => "100%".to_owned(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    };
    match text.strip_suffix('%').map(str::parse) {
        Some(Ok(percent @ 0..=100)) => Some(MaxUnhealthy::Percent(percent)),
        Some(_) => None,
        None => text.parse().ok().map(MaxUnhealthy::Count),
    }
}

fn is_safe_in_url(template: &Template) -> bool {
    let plain = |letter: char| letter.is_ascii_alphanumeric();
    let (group, version) = template.api_version.split_once('/').unwrap_or_default();
    let words = [group, version, template.request_kind(), &template.name];
    let is_spelled = |word: &str| word.chars().all(|it| plain(it) || "-.".contains(it));
    (words.iter()).all(|word| word.starts_with(plain) && is_spelled(word))
}

impl HealthCheck {
    pub fn shows_hold(&self) -> bool {
        let allowed = self.status.conditions.get(ALLOWED);
        allowed.is_some_and(|allowed| allowed.reason == Blocked::BRAKE_REASON)
    }

    /// `counts` is ignored if the check is invalid. `hold` keeps some target from being remediated.
    pub fn status_write(&self, counts: Counts, hold: Option<&Hold>, now: Time) -> Option<Write> {
        let mut status = Status {
            expected_machines: counts.expected,
            current_healthy: counts.healthy,
            remediations_allowed: counts.headroom.filter(|_| hold.is_none()).unwrap_or(0),
            conditions: self.status.conditions.clone(),
        };
        let too_many = "More Machines are unhealthy or still starting than maxUnhealthy allows, so none is remediated";
        let refusal = match (&self.spec, counts.headroom) {
            (Err(faults), _) => Some(("InvalidConfiguration", Fault::list(faults))),
            (_, None) => Some(("TooManyUnhealthy", too_many.to_owned())),
            _ => hold.map(|hold| (hold.blocked().reason(), explain(hold))),
        };
        let wanted = match &refusal {
            Some((reason, message)) => Wanted::warning(reason, message),
            None => Wanted::TRUE,
        };
        let news = status.conditions.set(ALLOWED, wanted, now);
        let event = news.and(refusal).map(|(_, message)| match self.spec {
            Ok(_) => Event::warning(SOURCE, "RemediationRestricted", message),
            Err(_) => Event::warning(SOURCE, "ReconcileError", message),
        });
        (status != self.status).then(|| Write {
            to_status: true,
            patch: json!({"status": status}),
            events: event.into_iter().collect(),
        })
    }
}

fn explain(hold: &Hold) -> String {
    match hold {
        Hold::Fleet(fleet) => format!(
            "Too many Machines of {fleet} look lost at once, so the fleet brake lets one be remediated at a time, \
             each when the last one's replacement is healthy; to let one go now, annotate it with {RELEASE_ANNOTATION}=true"
        ),
        Hold::Operator(_) => hold.blocked().to_string(),
    }
}

/// The Events on Machines that tell what a check has newly found.
pub fn events<'a>(found: &Findings<'a>) -> impl Iterator<Item = (&'a Meta, Event)> {
    let event =
        |it: &'a Member, reason, text: &str| (&it.meta, Event::normal(SOURCE, reason, text));
    let detected = found.detected.iter().map(move |(it, why)| {
        let message = format!("The Machine is not healthy: {why}");
        event(it, "DetectedUnhealthy", &message)
    });
    let kept = "The Machine is unhealthy, and is kept because it has no controller to replace it";
    let skipped = found.skipped.iter();
    detected.chain(skipped.map(move |it| event(it, "SkippedNoController", kept)))
}

/// The Event on a Machine that has been remediated.
pub fn remediated(machine: &Member, how: &Remediation, why: &Reason) -> Event {
    let (reason, what) = match how {
        Remediation::Delete => ("MachineDeleted", "Deleted the Machine"),
        Remediation::Annotate => (
            "ExternalAnnotationAdded",
            "Marked the Machine for external remediation",
        ),
        Remediation::Request(_) => (
            "RemediationRequested",
            "Requested remediation of the Machine",
        ),
    };
    let cause = String::from_iter(machine.trouble.iter().map(|it| format!(": {it}")));
    Event::normal(SOURCE, reason, format!("{what}, because {why}{cause}"))
}

pub fn annotation(machine: &Meta) -> Value {
    json!({"metadata": {"uid": machine.uid, "annotations": {REPAIR_ANNOTATION: ""}}})
}

/// The request for `machine`, from the template as it is stored.
pub fn request(template: &Template, stored: &Value, machine: &Meta) -> Value {
    let part = |pointer| stored.pointer(pointer).cloned().unwrap_or(json!({}));
    let owner = json!({"apiVersion": API_VERSION, "kind": Machine::RESOURCE.kind, "name": machine.key.name, "uid": machine.uid});
    json!({
        "apiVersion": template.api_version,
        "kind": template.request_kind(),
        "metadata": {
            "name": machine.key.name,
            "labels": part("/spec/template/metadata/labels"),
            "annotations": part("/spec/template/metadata/annotations"),
            "ownerReferences": [owner],
        },
        "spec": part("/spec/template/spec"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(spec: Value) -> Result<CheckSpec, Vec<Fault>> {
        HealthCheck::parse(&json!({"metadata": {}, "spec": spec}).to_string())
            .unwrap()
            .spec
    }

    #[test]
    fn limits_and_timeouts_read_in_every_form() {
        for (limit, expected) in [
            (json!(null), MaxUnhealthy::Percent(100)),
            (json!("40%"), MaxUnhealthy::Percent(40)),
            (json!("3"), MaxUnhealthy::Count(3)),
            (json!(0), MaxUnhealthy::Count(0)),
        ] {
            assert_eq!(
                read(json!({"maxUnhealthy": limit})).unwrap().max_unhealthy,
                expected
            );
        }
        for (timeout, seconds) in [
            (json!(null), Some(600)),
            (json!("0"), None),
            (json!("0s"), None),
            (json!("1.5h0m10s"), Some(5410)),
        ] {
            let startup = read(json!({"nodeStartupTimeout": timeout}))
                .unwrap()
                .startup;
            assert_eq!(startup, seconds.map(Duration::from_secs));
        }
    }

    #[test]
    fn what_is_absent_or_null_is_the_zero_value() {
        let rules = json!([{"type": "A", "status": "True"}, {"type": "B", "status": null, "timeout": null}]);
        let selector = json!({"matchLabels": null, "matchExpressions": [{"key": "k", "operator": "Exists", "values": null}]});
        let check = read(json!({"unhealthyConditions": rules, "selector": selector})).unwrap();
        let timeouts = Vec::from_iter(check.rules.iter().map(|rule| rule.timeout));
        assert_eq!(timeouts, [Duration::ZERO; 2]);
        let nulls =
            json!({"selector": null, "unhealthyConditions": null, "remediationTemplate": null});
        assert_eq!(read(nulls), read(json!({})));
    }

    #[test]
    fn every_fault_of_a_check_is_named() {
        let faults = read(
            json!({"maxUnhealthy": "101%", "unhealthyConditions": [{"type": "Ready", "status": "False", "timeout": "soon"}],
            "remediationTemplate": {"apiVersion": "a/v1", "kind": "ATemplate", "name": "../secrets"}}),
        );
        let fields = Vec::from_iter(faults.unwrap_err().into_iter().map(|fault| fault.field));
        assert_eq!(
            fields,
            [
                "spec.unhealthyConditions[0].timeout",
                "spec.maxUnhealthy",
                "spec.remediationTemplate"
            ]
        );
    }
}
