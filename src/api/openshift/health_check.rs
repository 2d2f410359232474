//! The MachineHealthCheck object, and what is written for it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::condition::{Conditions, Wanted};
use super::machine::{API_VERSION, Machine};
use super::machine_set::read_as_go;
use super::member::REPAIR_ANNOTATION;
use crate::fleet::brake::{Hold, RELEASE_ANNOTATION};
use crate::fleet::health_check::{Census, CheckSpec, MaxUnhealthy, Remedy, Rule, Template};
use crate::fleet::selector::{Selector, Stated};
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
    selector: Stated,
    unhealthy_conditions: Vec<StatedRule>,
    max_unhealthy: Value,
    node_startup_timeout: Option<Text>,
    remediation_template: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StatedRule {
    r#type: Text,
    status: Text,
    timeout: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    api_version: Text,
    kind: Text,
    name: Text,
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
    const RESOURCE: Resource = Resource {
        api_version: API_VERSION,
        kind: "MachineHealthCheck",
        plural: "machinehealthchecks",
    };

    fn parse(json: &str) -> serde_json::Result<Self> {
        let Parts::<Spec, Status> {
            metadata,
            spec,
            status,
        } = read_as_go(json)?;
        let strategy = metadata.annotations.get(STRATEGY_ANNOTATION);
        Ok(Self {
            meta: metadata.meta(),
            spec: check(
                spec,
                strategy.is_some_and(|name| name == "external-baremetal"),
            ),
            paused: metadata.annotations.contains_key(PAUSE_ANNOTATION),
            status,
        })
    }

    fn meta(&self) -> &Meta {
        &self.meta
    }
}

fn check(spec: Spec, baremetal: bool) -> Result<CheckSpec, Vec<Fault>> {
    let mut faults = Vec::new();
    let mut duration = |text: &str, field: &str| {
        let parsed = humantime::parse_duration(&text.replace('µ', "u"));
        let fault = || Fault::new(field, r#"must be a duration such as "300s" or "1h30m""#);
        parsed
            .map_err(|_| faults.push(fault()))
            .unwrap_or(Duration::MAX)
    };
    let startup = duration(
        spec.node_startup_timeout.as_deref().unwrap_or("10m"),
        "spec.nodeStartupTimeout",
    );
    let rules = (spec.unhealthy_conditions.into_iter().enumerate())
        .map(|(index, rule)| Rule {
            timeout: duration(
                rule.timeout.as_deref().unwrap_or("0s"),
                &format!("spec.unhealthyConditions[{index}].timeout"),
            ),
            kind: rule.r#type,
            status: rule.status,
        })
        .collect();
    let remedy = match spec.remediation_template {
        Some(reference) => template(reference).map(Remedy::Request),
        None if baremetal => Ok(Remedy::HandOver),
        None => Ok(Remedy::Delete),
    };
    match (
        Selector::new(spec.selector, "spec.selector"),
        max_unhealthy(&spec.max_unhealthy),
        remedy,
    ) {
        (Ok(selector), Ok(max_unhealthy), Ok(remedy)) if faults.is_empty() => {
            let startup = (!startup.is_zero()).then_some(startup);
            Ok(CheckSpec {
                selector,
                rules,
                startup,
                max_unhealthy,
                remedy,
            })
        }
        (selector, limit, remedy) => {
            faults.extend(
                [selector.err(), limit.err(), remedy.err()]
                    .into_iter()
                    .flatten(),
            );
            Err(faults)
        }
    }
}

fn max_unhealthy(stated: &Value) -> Result<MaxUnhealthy, Fault> {
    let text = match stated {
        Value::Null => "100%".to_owned(),
        Value::String(text) => text.trim().to_owned(),
        other => other.to_string(),
    };
    let limit = match text.strip_suffix('%') {
        Some(percent) => percent
            .parse()
            .ok()
            .filter(|percent| *percent <= 100)
            .map(MaxUnhealthy::Percent),
        None => text.parse().ok().map(MaxUnhealthy::Count),
    };
    limit.ok_or_else(|| {
        Fault::new(
            "spec.maxUnhealthy",
            r#"must be a whole number from 0, or a percentage such as "40%""#,
        )
    })
}

fn template(
    Reference {
        api_version,
        kind,
        name,
    }: Reference,
) -> Result<Template, Fault> {
    let plain = |word: &str| {
        word.starts_with(|letter: char| letter.is_ascii_alphanumeric())
            && word
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "-.".contains(letter))
    };
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let request_kind = kind.strip_suffix("Template").unwrap_or_default();
    if [group, version, request_kind, &name].into_iter().all(plain) {
        return Ok(Template {
            api_version,
            request_kind: request_kind.into(),
            name,
        });
    }
    let problem =
        "needs an apiVersion of the form group/version, a kind that ends in Template, and a name";
    Err(Fault::new("spec.remediationTemplate", problem))
}

impl HealthCheck {
    pub fn shows_hold(&self) -> bool {
        let allowed = self.status.conditions.get(ALLOWED);
        allowed.is_some_and(|allowed| allowed.reason == Blocked::BRAKE_REASON)
    }

    /// `census` is ignored if the check is invalid. `hold` keeps some target from being remediated.
    pub fn status_write(&self, census: Census, hold: Option<&Hold>, now: Time) -> Option<Write> {
        let mut status = Status {
            expected_machines: census.expected,
            current_healthy: census.healthy,
            remediations_allowed: census.headroom.filter(|_| hold.is_none()).unwrap_or(0),
            conditions: self.status.conditions.clone(),
        };
        let too_many = "More Machines are unhealthy or still starting than maxUnhealthy allows, so none is remediated";
        let refusal = match (&self.spec, census.headroom) {
            (Err(faults), _) => Some((
                "InvalidConfiguration",
                "ReconcileError",
                Fault::list(faults),
            )),
            (_, None) => Some((
                "TooManyUnhealthy",
                "RemediationRestricted",
                too_many.to_owned(),
            )),
            _ => hold.map(|hold| {
                let reason = hold.blocked().reason();
                (reason, "RemediationRestricted", explain(hold))
            }),
        };
        let wanted = refusal
            .as_ref()
            .map_or(Wanted::TRUE, |(reason, _, message)| {
                Wanted::warning(reason, message)
            });
        let news = status.conditions.set(ALLOWED, wanted, now).is_some();
        let event = refusal
            .filter(|_| news)
            .map(|(_, reason, message)| Event::warning(SOURCE, reason, message));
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

pub fn hand_over(machine: &Meta) -> Value {
    json!({"metadata": {"uid": machine.uid, "annotations": {REPAIR_ANNOTATION: ""}}})
}

/// The request for `machine`, from the template as it is stored.
pub fn request(template: &Template, stored: &Value, machine: &Meta) -> Value {
    let part = |pointer| stored.pointer(pointer).cloned().unwrap_or(json!({}));
    let owner = json!({"apiVersion": API_VERSION, "kind": Machine::RESOURCE.kind, "name": machine.key.name, "uid": machine.uid});
    json!({
        "apiVersion": template.api_version,
        "kind": template.request_kind,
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
