//! Takes the flags of the Go controllers, so that drover can be started in their place. Each is
//! turned into a key of the config file, and read by the same code.

pub mod names;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use self::names::{COMPANIONS, CONTROLLERS, KEYS, NEVER_IGNORED, SWITCHES, api_of};
use super::file::{ConfigError, ConfigFile};
use super::problem::Problem;
use super::settings::Config;
use crate::api::Api;
use crate::model::{Cloud, Registered};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";
/// As Go spells it.
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];

#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// The controller whose place drover was started in.
    pub replacing: Option<Api>,
    /// The name of that controller's program, if it has one of its own.
    pub program: Option<&'static str>,
    /// The names of the flags that have no meaning here.
    pub ignored: Vec<String>,
    /// Lines of TOML, which the config file outranks.
    defaults: BTreeSet<String>,
    /// Each flag, the key that it sets, and the value.
    given: Vec<(&'static str, &'static str, String)>,
    no_webhooks: bool,
}

impl Flags {
    /// Takes the Go controllers' flags out of `arguments`. In the place of one of those, a flag that
    /// is neither theirs nor `own` is taken too, so that a newer operator's additions do not stop drover.
    pub fn extract(program: &str, arguments: &mut Vec<String>, own: &[&str]) -> Self {
        let names = arguments.iter().filter_map(|argument| split(argument));
        let hints = Vec::from_iter(names.filter_map(|(name, _)| api_of(name)?));
        let mut all = CONTROLLERS.iter().chain(&COMPANIONS);
        let named = all.find(|it| it.program == Some(program));
        // Gardener's main program has the name of OpenShift's provider.
        let named = named.filter(|_| !hints.contains(&Api::Gardener));
        let replaced = named.or(CONTROLLERS.iter().find(|it| hints.contains(&it.api)));
        let mut found = match replaced {
            Some(_) => take_all_but(arguments, own),
            None => take(arguments, |name| api_of(name).is_some()),
        };

        let replacing = replaced.map(|it| it.api);
        let usual = replaced.into_iter().flat_map(|it| it.defaults);
        let mut defaults = BTreeSet::from_iter(usual.map(|line| line.to_string()));
        if found.contains_key("metrics-bind-address") {
            defaults.insert(names::PLAIN_METRICS.into());
        }
        if matches!(replacing, Some(Api::Openshift | Api::ClusterApi))
            && let Ok(own) = std::fs::read_to_string(POD_NAMESPACE)
        {
            defaults.insert(assignment("leader_election.namespace", &own));
        }
        rewrite(&mut found, replacing);
        let switch = found.remove("webhook-enabled");
        let own_keys = replaced.map_or(&[][..], |it| it.keys);
        let keys = KEYS.iter().map(|&(flag, key, _)| (flag, key));
        let keys = keys.chain(own_keys.iter().copied());
        let keyed = |(flag, key): (&'static str, _)| Some((flag, key, found.remove(flag)?));
        Self {
            replacing,
            program: replaced.and_then(|it| it.program),
            defaults,
            given: keys.filter_map(keyed).collect(),
            no_webhooks: switch.is_some_and(|it| FALSE.contains(&&*it)),
            ignored: found.into_keys().collect(),
        }
    }

    /// As `extract`, for a command to which only its `own` flags mean anything.
    pub fn discard(arguments: &mut Vec<String>, own: &[&str]) -> Self {
        Self {
            ignored: take_all_but(arguments, own).into_keys().collect(),
            ..Self::default()
        }
    }

    /// Lowers the default rates, as a shadow spends the quota of the controller in charge.
    pub fn go_gently(&mut self) {
        let clouds = Cloud::all().map(|cloud| format!("clouds.{cloud}.rate_limit.per_second = 2"));
        let kubernetes = "kubernetes.rate_limit.per_second = 20".into();
        self.defaults.extend(clouds.chain([kubernetes]));
    }

    /// The config that the file and these flags make together.
    pub fn over(&self, file: Option<&ConfigFile>) -> Result<Config, ConfigError> {
        let (path, text) = ("defaults".into(), self.defaults.iter().join("\n"));
        let mut config = ConfigFile { path, text }.parse()?;
        config.policy.gardener.sidecar = self.replacing == Some(Api::Gardener);
        let usual_rate = config.kubernetes.rate.per_second;
        file.map_or(Ok(()), |file| file.read_into(&mut config))?;
        let file_rate = config.kubernetes.rate.per_second;
        // A flag's selector narrows the file's, which is a safety control.
        let canary = std::mem::take(&mut config.act_on);
        for (flag, key, value) in &self.given {
            let value = match value.as_str() {
                // Go's way to turn a server off. A free port on loopback does as well.
                "0" if key.ends_with(".address") => "127.0.0.1:0",
                "1" | "t" | "T" if SWITCHES.contains(flag) => "true",
                word if FALSE.contains(&word) && SWITCHES.contains(flag) => "false",
                port if *flag == "webhook-port" => &format!(":{port}"),
                value => value,
            };
            let (path, text) = (format!("--{flag}").into(), assignment(key, value));
            let line = ConfigFile { path, text };
            line.read_into(&mut config).map_err(|error| {
                let why = error.problems.iter().map(|problem| &problem.message);
                ConfigError::of_file(&line.path, why.format("; "))
            })?;
        }
        if file_rate != usual_rate && file_rate != config.kubernetes.rate.per_second {
            config.warnings.push(Problem {
                line: None,
                key: "kubernetes.rate_limit.per_second".into(),
                message: "is outranked by --kube-api-qps; remove one of them".into(),
            });
        }
        config.act_on.narrow(canary);
        config.webhook_address.take_if(|_| self.no_webhooks);
        Ok(config)
    }
}

fn take_all_but(arguments: &mut Vec<String>, own: &[&str]) -> BTreeMap<String, String> {
    take(arguments, |name| {
        !own.contains(&name) && !NEVER_IGNORED.contains(&name)
    })
}

/// Removes flags from `arguments`, and returns their values by name.
fn take(arguments: &mut Vec<String>, is_taken: impl Fn(&str) -> bool) -> BTreeMap<String, String> {
    let mut found = BTreeMap::new();
    let mut rest = std::mem::take(arguments).into_iter().peekable();
    while let Some(argument) = rest.next() {
        let Some((name, value)) = split(&argument).filter(|(name, _)| is_taken(name)) else {
            arguments.push(argument);
            continue;
        };
        let value = value
            .map(str::to_owned)
            .or_else(|| rest.next_if(|next| !SWITCHES.contains(&name) && !next.starts_with('-')));
        found.insert(name.to_owned(), value.unwrap_or_else(|| "true".into()));
    }
    found
}

/// Gives the flags whose values are not their keys' the values that those take.
fn rewrite(found: &mut BTreeMap<String, String>, replacing: Option<Api>) {
    let mut take = |flag: &str| found.remove(flag).filter(|value| !value.is_empty());
    let (control, target) = match (take("control-kubeconfig"), take("target-kubeconfig")) {
        (None, Some(both)) if both != "none" => (Some(both), None),
        apart => apart,
    };
    let (host, port) = (take("address"), take("port"));
    let address = (host.is_some() || port.is_some()).then(|| {
        let (host, port) = (host.unwrap_or_default(), port.unwrap_or("10259".into()));
        match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        }
    });
    let filter = take("watch-filter").filter(|_| replacing == Some(Api::ClusterApi));
    let filter = filter.map(|value| format!("cluster.x-k8s.io/watch-filter={value}"));
    for (flag, value) in [
        ("control-kubeconfig", control),
        ("target-kubeconfig", target),
        ("address and --port", address),
        ("watch-filter", filter),
    ] {
        found.extend(value.map(|value| (flag.into(), value)));
    }
}

fn assignment(key: &str, value: &str) -> String {
    format!("{key} = {}", toml::Value::from(value))
}

/// Go takes one dash or two.
fn split(argument: &str) -> Option<(&str, Option<&str>)> {
    let mut parts = argument.strip_prefix('-')?.splitn(2, '=');
    Some((parts.next()?.trim_start_matches('-'), parts.next()))
}
