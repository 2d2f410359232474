//! The answers of the admission webhooks for Machines and MachineSets.
//!
//! An update is judged only by what it changes, so an object that is invalid already can still be
//! scaled, drained and deleted.

#[cfg(test)]
mod tests;

use base64::prelude::{BASE64_STANDARD, Engine};
use itertools::{Itertools, chain};
use serde::Deserialize;
use serde_json::{Value, json};

use super::defaults;
use super::findings::{Findings, TEMPLATE_VALUE, provider_spec, shape_of};
use super::infrastructure::Infrastructure;
use super::machine::Hooks;
use super::machine_set::MachineSet;
use super::provider::{CREDENTIALS_SECRET, ROOT, USER_DATA_SECRET};
use crate::api::conform::conform;
use crate::api::decode::{decode, from_json, text};
use crate::api::schema::with;
use crate::api::validation::Secrets;
use crate::fleet::selector::Selector;
use crate::model::{Fault, Object, ObjectKey, Text};

const MAX_WARNINGS: usize = 20;

/// The `request` of an AdmissionReview.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    uid: Text,
    operation: Text,
    #[serde(default)]
    namespace: Text,
    #[serde(default)]
    sub_resource: Text,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
}

#[derive(Default)]
pub struct Response {
    uid: Text,
    /// The operations of a JSON patch.
    patch: Vec<Value>,
    refusals: Vec<Fault>,
    warnings: Vec<Fault>,
    /// Those that the object has come to name, each with the field that does.
    pub secrets: Vec<(String, ObjectKey)>,
}

impl Request {
    /// From the body that the API server posts.
    pub fn parse(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Review {
            request: Request,
        }
        from_json(json).map(|it: Review| it.request)
    }

    pub fn mutate(&self, cluster: &Infrastructure) -> Response {
        let mut response = self.admitted();
        if self.is("CREATE") {
            response.patch = defaults::patch(&self.object, cluster);
        }
        response
    }

    pub fn validate(&self, cluster: &Infrastructure) -> Response {
        let mut response = self.admitted();
        let (new, old) = (&self.object, &self.old_object);
        let spec = |manifest| provider_spec(manifest, ROOT);
        let judge = |manifest| self.judge(manifest, cluster);
        if self.is("CREATE") {
            self.compare(Findings::default(), judge(new), &mut response);
        } else if self.is("UPDATE") && self.is_set() {
            response.refusals.extend(changed_selector(old, new));
            self.compare(judge(old), judge(new), &mut response);
        } else if self.is("UPDATE") {
            response.refusals.extend(late_hooks(old, new));
            if spec(old) != spec(new) {
                self.compare(judge(old), judge(new), &mut response);
            }
        }
        response
    }

    fn admitted(&self) -> Response {
        Response {
            uid: self.uid.clone(),
            ..Response::default()
        }
    }

    fn is(&self, operation: &str) -> bool {
        self.operation == operation && self.sub_resource.is_empty()
    }

    fn is_set(&self) -> bool {
        text(&self.object, "kind") == MachineSet::RESOURCE.kind
    }

    fn path(&self) -> &'static str {
        if self.is_set() { TEMPLATE_VALUE } else { ROOT }
    }

    fn judge(&self, manifest: &Value, cluster: &Infrastructure) -> Findings {
        let (path, secrets) = (self.path(), &Secrets::default());
        let mut found = match (self.is_set(), self.is("CREATE")) {
            (true, _) => Findings::of_set(manifest, cluster, secrets),
            (false, true) => Findings::of_new_machine(manifest, cluster, secrets),
            (false, false) => Findings::of_machine(manifest, secrets),
        };
        if let Some((provider, value)) = found.provider.as_ref().zip(provider_spec(manifest, path))
        {
            let ignored = conform(&mut value.clone(), &shape_of(provider.cloud)).warnings;
            for Fault { field, problem } in ignored {
                found.admitted.warn(format!("{path}.{field}"), problem);
            }
        }
        found
    }

    fn compare(&self, old: Findings, new: Findings, response: &mut Response) {
        let named = |found: &Findings| {
            let spec = found.provider.as_deref();
            let credentials = spec.and_then(|it| it.credentials_secret.clone());
            let user_data = spec.and_then(|it| it.user_data_secret.clone());
            [
                (CREDENTIALS_SECRET, credentials),
                (USER_DATA_SECRET, user_data),
            ]
        };
        for ((field, before), (_, now)) in named(&old).into_iter().zip(named(&new)) {
            if let Some(name) = now.filter(|it| before.as_ref() != Some(it)) {
                let key = ObjectKey::referred(&self.namespace, &name);
                response
                    .secrets
                    .push((format!("{}.{field}", self.path()), key));
            }
        }
        // To refuse a Machine from a backup would leave its VM with none.
        let spec = self.object.get("spec").unwrap_or(&Value::Null);
        let is_restored = self.is("CREATE") && !text(spec, "providerID").is_empty();
        let refused = Vec::from_iter(chain(old.refused.faults, old.refused.warnings));
        let admitted = Vec::from_iter(chain(old.admitted.faults, old.admitted.warnings));
        let is_news = |it: &Fault| !refused.contains(it) && !admitted.contains(it);
        let grave = chain(new.refused.faults, new.refused.warnings);
        for fault in grave.filter(is_news).unique_by(|it| it.field.clone()) {
            match is_restored || refused.iter().any(|it| it.field == fault.field) {
                true => response.warnings.push(fault),
                false => response.refusals.push(fault),
            }
        }
        let mild = chain(new.admitted.faults, new.admitted.warnings);
        response.warnings.extend(mild.filter(is_news));
    }
}

fn changed_selector(old: &Value, new: &Value) -> Option<Fault> {
    let selector = |set: &Value| {
        let stated = decode(set.pointer("/spec/selector")?, "").0;
        Selector::new(stated, "").ok().filter(|it| !it.is_empty())
    };
    // One that never selected anything may be mended.
    let has_changed = selector(old).is_some_and(|old| selector(new) != Some(old));
    let problem = "cannot be changed; make a new MachineSet";
    has_changed.then(|| Fault::new("spec.selector", problem))
}

/// A hook that comes after the deletion may find its step already taken.
fn late_hooks(old: &Value, new: &Value) -> Vec<Fault> {
    let deleted = new.pointer("/metadata/deletionTimestamp");
    if deleted.is_none_or(Value::is_null) {
        return Vec::new();
    }
    let hooks = |machine: &Value| {
        let stated = machine.pointer("/spec/lifecycleHooks");
        let hooks: Hooks = decode(stated.unwrap_or(&Value::Null), "").0;
        [
            ("preDrain", hooks.pre_drain),
            ("preTerminate", hooks.pre_terminate),
        ]
    };
    let lists = hooks(old).into_iter().zip(hooks(new));
    let faults = lists.filter_map(|((list, before), (_, now))| {
        let late = &now.iter().find(|hook| !before.contains(hook))?.name;
        let problem = format!(
            "{late:?} is new or changed, and a Machine that is being deleted can only lose hooks"
        );
        Some(Fault::new(format!("spec.lifecycleHooks.{list}"), problem))
    });
    faults.collect()
}

impl Response {
    pub fn warn_of_missing_secret(&mut self, field: String, key: &ObjectKey) {
        let problem = format!("secret {key} does not exist; create it");
        self.warnings.insert(0, Fault::new(field, problem));
    }

    /// The AdmissionReview to reply with.
    pub fn review(&self) -> Value {
        let warnings = self
            .warnings
            .iter()
            .take(MAX_WARNINGS)
            .map(Fault::to_string);
        let allowed = self.refusals.is_empty();
        let mut response =
            json!({"uid": self.uid, "allowed": allowed, "warnings": Vec::from_iter(warnings)});
        if !allowed {
            let message = Fault::list(&self.refusals);
            let status = json!({"code": 403, "reason": "Forbidden", "message": message});
            response = with(response, json!({ "status": status }));
        } else if !self.patch.is_empty() {
            let patch = BASE64_STANDARD.encode(json!(self.patch).to_string());
            response = with(response, json!({"patchType": "JSONPatch", "patch": patch}));
        }
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
    }
}
