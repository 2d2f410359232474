//! Who may do what. Rules hold in every namespace, as under a ClusterRoleBinding.

use std::collections::BTreeMap;

use k8s_openapi::api::rbac::v1::PolicyRule;
use serde_json::Value;

use super::call::Call;
use super::json::{at, set, text};
use super::refusal::{Refusal, Result};

pub const REVIEWS: &str = "selfsubjectaccessreviews";

#[derive(Default)]
pub struct Rbac(BTreeMap<String, Rights>);

#[derive(Default)]
struct Rights {
    /// `None` allows everything.
    rules: Option<Vec<PolicyRule>>,
    /// Verbs and resources.
    forbidden: Vec<(String, String)>,
}

impl Rbac {
    pub fn grant(&mut self, user: &str, rules: &[PolicyRule]) {
        let rights = self.0.entry(user.into()).or_default();
        rights
            .rules
            .get_or_insert_default()
            .extend_from_slice(rules);
    }

    pub fn revoke(&mut self, user: &str) {
        self.0.entry(user.into()).or_default().rules = Some(Vec::new());
    }

    pub fn forbid(&mut self, user: &str, verb: &str, resource: &str, forbidden: bool) {
        let all = &mut self.0.entry(user.into()).or_default().forbidden;
        all.retain(|it| it.0 != verb || it.1 != resource);
        all.extend(forbidden.then(|| (verb.into(), resource.into())));
    }

    pub fn check(&self, user: &str, call: &Call) -> Result<()> {
        if self.allows(user, call) {
            return Ok(());
        }
        let (verb, group) = (call.verb, call.group);
        let resource = match call.subresource {
            "" => call.plural.to_owned(),
            subresource => format!("{}/{subresource}", call.plural),
        };
        let scope = match &*call.namespace {
            "" => "at the cluster scope".to_owned(),
            namespace => format!("in the namespace {namespace:?}"),
        };
        let cause = format!(
            "User {user:?} cannot {verb} resource {resource:?} in API group {group:?} {scope}"
        );
        Err(Refusal::forbidden(
            group,
            call.plural,
            call.object_name(),
            cause,
        ))
    }

    /// Answers a SelfSubjectAccessReview.
    pub fn review(&self, user: &str, mut review: Value) -> Value {
        let asked = |field| text(at(&review, "spec.resourceAttributes"), field);
        let call = Call {
            verb: asked("verb"),
            group: asked("group"),
            plural: asked("resource"),
            subresource: asked("subresource"),
            name: asked("name").into(),
            ..Call::default()
        };
        let is_allowed = self.allows(user, &call);
        set(&mut review, "status.allowed", is_allowed);
        set(&mut review, "apiVersion", "authorization.k8s.io/v1");
        set(&mut review, "kind", "SelfSubjectAccessReview");
        review
    }

    fn allows(&self, user: &str, call: &Call) -> bool {
        let Some(Rights { rules, forbidden }) = self.0.get(user) else {
            return true;
        };
        let is_granted = |rules: &Vec<_>| rules.iter().any(|rule| covers(rule, call));
        // Every user may ask what is served, and what it may do.
        let is_open = matches!(call.plural, "" | REVIEWS);
        !(forbidden.iter()).any(|(verb, it)| verb == call.verb && is_resource(it, call))
            && (is_open || rules.as_ref().is_none_or(is_granted))
    }
}

fn covers(rule: &PolicyRule, call: &Call) -> bool {
    let has = |all: &[String], wanted| all.iter().any(|it| it == wanted || it == "*");
    let names = rule.resource_names.as_deref().unwrap_or_default();
    (rule.resources.iter().flatten()).any(|it| is_resource(it, call))
        && has(&rule.verbs, call.verb)
        && has(rule.api_groups.as_deref().unwrap_or_default(), call.group)
        && (names.is_empty() || names.iter().any(|it| it == call.object_name()))
}

/// `pods` does not cover `pods/eviction`.
fn is_resource(stated: &str, call: &Call) -> bool {
    let rest = stated
        .strip_prefix(call.plural)
        .or(stated.strip_prefix('*'));
    match (rest, call.subresource) {
        _ if stated == "*" => true,
        (Some(rest), "") => rest.is_empty(),
        (Some(rest), subresource) => rest.strip_prefix('/') == Some(subresource),
        (None, _) => false,
    }
}
