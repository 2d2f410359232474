//! User data is a Go template. drover fills in plain references to a Machine's identity.

use crate::api::openshift::provider::Identity;
use crate::model::{Secret, Sensitive};

/// It quotes nothing of the template, which may hold secrets.
const REMEDY: &str = "drover fills in only {{ .Machine.Name }}, {{ .Machine.Namespace }}, \
    {{ .Machine.UID }} and {{ index .Machine.Labels \"key\" }}; write the value out, or add the \
    key disableTemplating if this is no template";

pub fn render(secret: &Secret, bytes: &Sensitive, of: &Identity<'_>) -> Result<Sensitive, String> {
    if secret.data.contains_key("postprocessor") {
        let problem = "has a postprocessor, which drover does not run; transpile userData to \
            Ignition with ct or butane, and remove the key postprocessor";
        return Err(problem.into());
    }
    // What is not text is compressed, and no template.
    let text = str::from_utf8(bytes.expose()).unwrap_or_default();
    if !text.contains("{{") || secret.data.contains_key("disableTemplating") {
        return Ok(bytes.clone());
    }
    let (mut done, mut rest) = (String::new(), text);
    while let Some((before, opened)) = rest.split_once("{{") {
        let refusal = || {
            let line = 1 + text.matches('\n').count() - opened.matches('\n').count();
            format!("has a template action at line {line} of userData; {REMEDY}")
        };
        let (action, after) = opened.split_once("}}").ok_or_else(refusal)?;
        let (before, action) = match action.strip_prefix("- ") {
            Some(action) => (before.trim_end(), action),
            None => (before, action),
        };
        let (action, after) = match action.strip_suffix(" -") {
            Some(action) => (action, after.trim_start()),
            None => (action, after),
        };
        done.extend([before, value(action, of).ok_or_else(refusal)?]);
        rest = after;
    }
    Ok(Sensitive::new(done + rest))
}

fn value<'a>(action: &str, machine: &Identity<'a>) -> Option<&'a str> {
    let action = action.replace(".Machine.ObjectMeta.", ".Machine.");
    let label = |key: &str| machine.labels.get(key).map(|it| it.as_str());
    match *Vec::from_iter(action.split_whitespace()) {
        [".Machine.Name"] => Some(&machine.meta.key.name),
        [".Machine.Namespace"] => Some(&machine.meta.key.namespace),
        [".Machine.UID"] => Some(&machine.meta.uid),
        ["index", ".Machine.Labels", quoted] => {
            let key = quoted.strip_prefix('"')?.strip_suffix('"')?;
            Some(label(key).unwrap_or_default())
        }
        [path] => label(path.strip_prefix(".Machine.Labels.")?),
        _ => None,
    }
}
