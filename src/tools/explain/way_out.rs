//! What ends each sort of wait, and the commands that bring it about.

use serde::Serialize;

use crate::api::openshift::machine::SKIP_DRAIN_ANNOTATION;
use crate::config::Api;
use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::manager::SettingsSecret;
use crate::model::{ObjectKey, Obstacle, Resource, Text};
use crate::tools::report::only_if;
use crate::tools::settings::Source;

#[derive(Serialize)]
pub struct WayOut {
    pub release: String,
    pub commands: Vec<Command>,
}

#[derive(Serialize)]
pub struct Command {
    /// It follows "to".
    pub purpose: &'static str,
    pub command: String,
}

/// The Machine that waits, and its surroundings.
pub struct Situation<'a> {
    pub api: Api,
    pub resource: Resource,
    pub key: &'a ObjectKey,
    pub deleted: bool,
    /// The name of Cluster API's own Machine.
    pub owner: Option<&'a Text>,
    pub settings: &'a Source,
    pub is_held: bool,
    /// A status has one reason for a drain and for the wait for a turn to drain.
    pub may_cap_drains: bool,
    /// With the flags that choose the cluster.
    pub kubectl: &'a str,
}

impl WayOut {
    fn new(release: impl Into<String>) -> Self {
        let (release, commands) = (release.into(), Vec::new());
        Self { release, commands }
    }

    pub fn run(mut self, purpose: &'static str, command: String) -> Self {
        self.commands.push(Command { purpose, command });
        self
    }

    pub fn lines(&self) -> Vec<String> {
        let each = self.commands.iter();
        let each = each.flat_map(|it| {
            [
                format!("  to {}:", it.purpose),
                format!("    {}", it.command),
            ]
        });
        [format!("  released by: {}", self.release)]
            .into_iter()
            .chain(each)
            .collect()
    }
}

impl Situation<'_> {
    pub fn way_out(&self, obstacle: Obstacle) -> WayOut {
        use Obstacle::*;
        let say = |release: &str| WayOut::new(release);
        let replace = |release| {
            say(release).run(
                "replace the Machine",
                self.on_owner("delete", "--wait=false"),
            )
        };
        let edit = |release, purpose| say(release).run(purpose, self.on_machine("edit", ""));
        match obstacle {
            Missing => say("you create or mend the object that the message names; the Machine then goes on by itself"),
            Invalid => replace("you correct the fields that the message names, in the set's template or the class; drover validate lists them for a manifest. A Machine that has failed, or has its own copy of them, must be replaced"),
            Quota => say("you raise the quota in the cloud, or free some of it; the call is retried by itself"),
            Capacity => replace("the zone has stock again, as the call is retried by itself; or you list other types in drover.io/fallback-instance-types, on an OpenShift set or a Gardener class; or you give the set another type or zone, and replace the Machine"),
            Credentials => say("you put working credentials in the Secret, or grant the permission that the message names; the call is retried by itself"),
            CloudCall => say("you mend what the message names: raise the quota, grant the permission, or choose another type or zone; the call is retried by itself"),
            Protected => say("you turn that VM's deletion protection off in the cloud; the delete is retried by itself"),
            Foreign => replace("you delete this Machine, which leaves that VM alone. Create a copied manifest again without spec.providerID; if a stranger's VM has its name, choose another"),
            NameTaken => replace("you remove that VM in the cloud, or replace the Machine by one of another name"),
            Disputed => edit("you correct the VM's tags, the Machine's cluster label or the Node's annotation; or you take the finalizer off, which leaves the VM running", "change the label or the finalizer"),
            WrongAccount => edit("you put the credentials of the VM's account in the Secret; or, only if you know that the VM is gone, you take the finalizer off", "take the finalizer off"),
            LagWindow => say("time: the VM shows, or timeouts.lag_window passes. Leave the finalizer on, as a VM may yet come"),
            Hook => edit("its owner removes the hook from spec.lifecycleHooks, or you do", "remove the hook"),
            Drain => {
                let turn = "; if it waits for its turn, you raise drain.max_concurrent";
                let release = "the pods leave, which may take more healthy pods on other Nodes or a looser budget";
                self.skip_drain(WayOut::new(format!("{release}{}", only_if(self.may_cap_drains, turn))))
            }
            DrainFailed => self.skip_drain(say("you loosen the budget that can allow no eviction or give it more pods, or you mend the API server's error; waiting will not end it")),
            Budget => self.skip_drain(say("more healthy pods of that workload on other Nodes, or a looser budget")),
            DrainCap => self.change_settings("another drain ends, or you raise drain.max_concurrent"),
            Held => self.change_settings("you take it out of `hold`"),
            NoLeader if self.is_held => self.change_settings("you take \"all\" out of `hold`"),
            NoLeader => say("you start drover, or mend what its log says keeps it from leading"),
            Excluded => self.change_settings("you label the Machine to match act_on, or widen act_on"),
            RateLimit => self.change_settings("its turn comes, or you raise that rate_limit"),
            Brake => say("the fleet recovers, or the last Machine's replacement is healthy; or you release it, having checked the Nodes' network and the cloud account")
                .run("release it", self.on_machine("annotate", &format!("{RELEASE_ANNOTATION}=true"))),
            InPlaceUpdate => say("the node agent reports, or the update's timeout passes; on the Node, journalctl -u gardener-node-agent shows how far it is"),
            InPlaceUpdateFailed => replace("you mend the cause in the Node's annotation node.machine.sapcloud.io/update-failed-reason, and the agent tries again; or you replace the Machine"),
            Preserved => say("status.currentStatus.preserveExpiryTime passes, or you end the preservation, on the Node if that has the annotation")
                .run("end it", self.on_machine("annotate", "--overwrite node.machine.sapcloud.io/preserve=false")),
            WriteFailed => say("you mend what drover's log gives as the API server's refusal; drover preflight checks the permissions"),
            Paused => edit("you set spec.authoritativeAPI to MachineAPI", "set it"),
            ClusterApi => say("Cluster API's own controllers; or you end the pause, in the Cluster's spec.paused or the annotation cluster.x-k8s.io/paused")
                .run("see what they wait for", self.on_owner("describe", "")),
            OtherController => say("you run the controller for that cloud; drover leaves the Machine alone"),
            Finalizer => edit("whoever added each finalizer removes it, or you do once its work is done; leave drover's on", "remove one"),
            NoNode => replace("its kubelet registers, so look at the VM's console, its user data and pending CSRs; or you replace the Machine"),
            NotRunning => say("you start the VM in the cloud; drover never starts a stopped one"),
            Unhealthy => replace("its Node recovers, or the health timeout passes and it is replaced; or you replace it now"),
            Lost => replace("nothing that drover does; you delete the Machine, and its set makes another"),
            InProgress | Unknown => say("time, unless the message or an Event names a cause")
                .run("see its Events", self.on_machine("describe", "")),
        }
    }

    fn skip_drain(&self, way: WayOut) -> WayOut {
        let (purpose, command) = match (self.api, self.deleted) {
            (Api::Openshift, _) => (
                "give the drain up, and end its pods with the VM",
                self.on_machine("annotate", &format!("{SKIP_DRAIN_ANNOTATION}=")),
            ),
            (Api::Gardener, deleted) => {
                let label = if deleted {
                    "force-deletion"
                } else {
                    "force-drain"
                };
                let label = format!("--overwrite {label}=True");
                (
                    "force the drain, past every budget",
                    self.on_machine("label", &label),
                )
            }
            (Api::ClusterApi, _) => (
                "give the drain up, and end its pods with the VM",
                self.on_owner(
                    "annotate",
                    "machine.cluster.x-k8s.io/exclude-node-draining=",
                ),
            ),
        };
        way.run(purpose, command)
    }

    fn change_settings(&self, change: &str) -> WayOut {
        let say = |place: &str| WayOut::new(format!("{change} {place}; no restart is needed"));
        let kubectl = |key: &ObjectKey| format!("{} -n {}", self.kubectl, key.namespace);
        match self.settings {
            Source::File(path) => say(&format!(
                "in {}, and apply that if it is an overlay's",
                path.display()
            )),
            Source::ConfigMap(key) => {
                say("in your overlay's drover.toml or the chart's values, and apply them").run(
                    "change it until the next apply",
                    format!("{} edit configmap {}", kubectl(key), key.name),
                )
            }
            Source::Secret(key) => {
                let (kubectl, name, file) = (kubectl(key), &key.name, SettingsSecret::KEY);
                let field = file.replace('.', r"\.");
                let fetch = format!(
                    "{kubectl} get secret {name} -o 'jsonpath={{.data.{field}}}' | base64 -d > {name}.toml"
                );
                let store = format!(
                    "{kubectl} create secret generic {name} --from-file={file}={name}.toml --dry-run=client -o yaml | {kubectl} apply -f -"
                );
                say(&format!("in Secret {key}"))
                    .run("fetch the settings", fetch)
                    .run("store them, once edited", store)
            }
            Source::Defaults(_) | Source::Unknown(_) => say(&format!(
                "in the file that drover has as --config, or else in the Secret {}",
                SettingsSecret::NAME
            )),
        }
    }

    fn on_machine(&self, verb: &str, rest: &str) -> String {
        let group = self
            .resource
            .api_version
            .split('/')
            .next()
            .unwrap_or_default();
        self.command(
            verb,
            &format!("{}.{group} {}", self.resource.plural, self.key.name),
            rest,
        )
    }

    /// Cluster API's own Machine is the one to delete, and the one that is drained.
    fn on_owner(&self, verb: &str, rest: &str) -> String {
        match self.owner {
            Some(name) => self.command(verb, &format!("machines.cluster.x-k8s.io {name}"), rest),
            None => self.on_machine(verb, rest),
        }
    }

    fn command(&self, verb: &str, object: &str, rest: &str) -> String {
        let command = format!(
            "{} -n {} {verb} {object} {rest}",
            self.kubectl, self.key.namespace
        );
        command.trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn situation<'a>(key: &'a ObjectKey, settings: &'a Source) -> Situation<'a> {
        Situation {
            api: Api::Gardener,
            resource: Resource::new("machine.sapcloud.io/v1alpha1", "Machine", "machines"),
            key,
            deleted: true,
            owner: None,
            settings,
            is_held: false,
            may_cap_drains: false,
            kubectl: "kubectl --context seed",
        }
    }

    #[test]
    fn a_hold_is_lifted_where_the_settings_are() {
        let key = ObjectKey::new("ns", "name");
        for (source, expected) in [
            (
                Source::File("/etc/drover.toml".into()),
                "in /etc/drover.toml",
            ),
            (Source::ConfigMap(key.clone()), "-n ns edit configmap name"),
            (
                Source::Secret(key.clone()),
                "--from-file=drover.toml=name.toml",
            ),
        ] {
            let said = situation(&key, &source)
                .way_out(Obstacle::Held)
                .lines()
                .join("\n");
            assert!(said.contains(expected), "{said}");
        }
    }

    #[test]
    fn a_drain_is_ended_as_its_api_has_it_and_in_the_cluster_that_was_asked() {
        let (key, file) = (
            ObjectKey::new("ns", "a"),
            Source::File("drover.toml".into()),
        );
        let command = |it: Situation<'_>| it.way_out(Obstacle::Drain).commands.remove(0).command;
        let label = "kubectl --context seed -n ns label machines.machine.sapcloud.io a --overwrite";
        assert_eq!(
            command(situation(&key, &file)),
            format!("{label} force-deletion=True")
        );
        let kept = Situation {
            deleted: false,
            ..situation(&key, &file)
        };
        assert_eq!(command(kept), format!("{label} force-drain=True"));
        let owner = Text::new("core");
        let owned = Situation {
            api: Api::ClusterApi,
            owner: Some(&owner),
            ..situation(&key, &file)
        };
        assert!(command(owned).contains("annotate machines.cluster.x-k8s.io core"));
    }
}
