//! The flags of the Go controllers, so that drover can be started in their place. Each is turned into
//! a key of the config file, and read by the same code.

mod names;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::collections::BTreeMap;

use self::names::{CAPG, KEYS, NEVER_IGNORED, OPENSHIFT, SWITCHES, api_of};
use super::{Config, ConfigError, ConfigFile};
use crate::api::Api;
use crate::model::{Cloud, Registered};

const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// A flag, the key that it sets, and the value.
type Setting = (&'static str, Cow<'static, str>, String);

#[derive(Clone, Debug, Default)]
pub struct Flags {
    /// The controller whose place drover was started in.
    pub replacing: Option<Api>,
    /// The names of the flags that have no meaning here.
    pub ignored: Vec<String>,
    /// That controller's defaults, which the config file outranks.
    defaults: Vec<Setting>,
    given: Vec<Setting>,
}

impl Flags {
    /// Takes the Go controllers' flags out of `arguments`. In the place of one of those, a flag that
    /// is neither theirs nor `own` is taken too, so that a newer operator's additions do not stop drover.
    pub fn extract(program: &str, arguments: &mut Vec<String>, own: &[&str]) -> Self {
        let by_name = match program {
            "machine-controller-manager" => OPENSHIFT,
            "manager" => CAPG,
            _ => None,
        };
        let names = arguments.iter().filter_map(|argument| split(argument));
        let hints = Vec::from_iter(names.filter_map(|(name, _)| api_of(name)?).chain(by_name));
        // Gardener's and CAPG's programs take klog's flags too, which otherwise point to OpenShift.
        let order = [Api::Gardener, Api::ClusterApi, Api::Openshift];
        let replacing = order.into_iter().find(|api| hints.contains(api));
        let is_taken = |name: &str| match replacing {
            Some(_) => !own.contains(&name) && !NEVER_IGNORED.contains(&name),
            None => api_of(name).is_some(),
        };
        let mut found = BTreeMap::new();
        let mut rest = std::mem::take(arguments).into_iter().peekable();
        while let Some(argument) = rest.next() {
            let Some((name, value)) = split(&argument).filter(|(name, _)| is_taken(name)) else {
                arguments.push(argument);
                continue;
            };
            let value = value.map(str::to_owned).or_else(|| {
                rest.next_if(|next| !SWITCHES.contains(&name) && !next.starts_with('-'))
            });
            found.insert(name.to_owned(), value.unwrap_or_else(|| "true".into()));
        }
        Self::combine(replacing, found)
    }

    fn combine(replacing: Option<Api>, mut found: BTreeMap<String, String>) -> Self {
        let keyed = KEYS
            .iter()
            .filter_map(|(flag, key, _)| Some((*flag, Cow::from(*key), found.remove(*flag)?)));
        let mut given = Vec::from_iter(keyed);
        let mut defaults = Vec::new();
        let mut default =
            |key: &'static str, value: &str| defaults.push(("", key.into(), value.to_owned()));
        // What scrapes these controllers, or this flag's address, sends no token.
        let names_plain_address = given
            .iter()
            .any(|(flag, ..)| *flag == "metrics-bind-address");
        if matches!(replacing, Some(Api::Openshift | Api::Gardener)) || names_plain_address {
            default("metrics.insecure", "true");
        }
        match replacing {
            Some(Api::Openshift) => {
                default("api", "openshift");
                // The operator runs the other three jobs in containers beside this one.
                for job in [
                    "controllers.node-link",
                    "controllers.machine-set",
                    "controllers.health-check",
                ] {
                    default(job, "false");
                }
                default("health.address", ":9440");
                default("metrics.address", ":8081");
            }
            Some(Api::Gardener) => {
                default("api", "gardener");
                default("metrics.address", ":10259");
                // The sidecar that drover replaces deletes every VM with a class's tags and no Machine.
                default("gardener.orphans.delete", "true");
                default("orphans.min_age", "0s");
                given.extend(gardener(&mut found));
            }
            Some(Api::ClusterApi) => {
                default("api", "cluster-api");
                default("health.address", ":9440");
                default("metrics.address", ":8443");
                given.extend(capg(&mut found));
            }
            None => {}
        }
        if let (Some(Api::Openshift | Api::ClusterApi), Ok(own)) =
            (replacing, std::fs::read_to_string(POD_NAMESPACE))
        {
            default("leader_election.namespace", &own);
        }
        Self {
            replacing,
            ignored: found.into_keys().collect(),
            defaults,
            given,
        }
    }

    /// Lowers the default rates, as a shadow spends the quota of the controller in charge.
    pub fn go_gently(&mut self) {
        let of_clouds = Cloud::all().map(|cloud| (format!("clouds.{cloud}"), "2"));
        for (section, rate) in of_clouds.chain([("kubernetes".to_owned(), "20")]) {
            let key = format!("{section}.rate_limit.per_second");
            self.defaults.push(("", key.into(), rate.to_owned()));
        }
    }

    /// The config that the file and these flags make together.
    pub fn over(&self, file: Option<&ConfigFile>) -> Result<Config, ConfigError> {
        let mut config = Config::default();
        config.policy.gardener.sidecar = self.replacing == Some(Api::Gardener);
        self.defaults
            .iter()
            .try_for_each(|setting| set(setting, &mut config))?;
        file.into_iter()
            .try_for_each(|file| file.read_into(&mut config))?;
        // A flag's selector narrows the file's, which is a safety control.
        let canary = std::mem::take(&mut config.act_on);
        self.given
            .iter()
            .try_for_each(|setting| set(setting, &mut config))?;
        config.act_on.narrow(canary);
        Ok(config)
    }
}

fn gardener(found: &mut BTreeMap<String, String>) -> Vec<Setting> {
    let mut take = |flag: &str| found.remove(flag).filter(|value| !value.is_empty());
    let mut given = Vec::new();
    let (control, target) = match (take("control-kubeconfig"), take("target-kubeconfig")) {
        (None, Some(both)) if both != "none" => (Some(both), None),
        apart => apart,
    };
    given.extend(control.map(|it| {
        (
            "control-kubeconfig",
            "gardener.control_kubeconfig".into(),
            it,
        )
    }));
    given.extend(target.map(|it| ("target-kubeconfig", "gardener.target_kubeconfig".into(), it)));
    let (host, port) = (take("address"), take("port"));
    if host.is_some() || port.is_some() {
        let (host, port) = (host.unwrap_or_default(), port.unwrap_or("10259".into()));
        let host = if host.contains(':') {
            format!("[{host}]")
        } else {
            host
        };
        given.push((
            "address and --port",
            "metrics.address".into(),
            format!("{host}:{port}"),
        ));
    }
    given
}

fn capg(found: &mut BTreeMap<String, String>) -> Vec<Setting> {
    let filter = found
        .remove("watch-filter")
        .filter(|value| !value.is_empty());
    let filter = filter.map(|value| {
        (
            "watch-filter",
            "act_on".into(),
            format!("cluster.x-k8s.io/watch-filter={value}"),
        )
    });
    Vec::from_iter(filter)
}

fn set((flag, key, value): &Setting, config: &mut Config) -> Result<(), ConfigError> {
    let value = toml::Value::from(match value.as_str() {
        // Go's way to turn a server off. A free port on loopback does as well.
        "0" if key.ends_with(".address") => "127.0.0.1:0",
        // Go's other words for true and false.
        "1" | "t" | "T" if SWITCHES.contains(flag) => "true",
        "0" | "f" | "F" if SWITCHES.contains(flag) => "false",
        value => value,
    });
    let line = ConfigFile {
        path: format!("--{flag}").into(),
        text: format!("{key} = {value}"),
    };
    line.read_into(config)
        .map_err(|error| error.without(&format!(":1: {key}")))
}

/// Go takes one dash or two.
fn split(argument: &str) -> Option<(&str, Option<&str>)> {
    let flag = argument.strip_prefix('-')?.trim_start_matches('-');
    Some(
        flag.split_once('=')
            .map_or((flag, None), |(name, value)| (name, Some(value))),
    )
}
