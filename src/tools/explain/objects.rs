//! What the objects and the settings say of a Machine, with no call of its own.

use std::collections::HashMap;

use serde::Deserialize;

use super::waits::{Entry, Waits};
use super::way_out::Situation;
use crate::api::inspect::{Identity, Unread};
use crate::config::Api;
use crate::model::{Blocked, Holds, Metadata, ObjectKey, Obstacle, Parts, Text, Time, Wait};
use crate::tools::snapshot::{Kinds, Machine, Snapshot};

/// What the Machine's own reconciler makes of it.
pub struct Findings {
    pub identity: Result<Identity, Unread>,
    obstacle: Option<Blocked>,
    /// What a create would lack.
    lack: Option<Wait>,
}

impl Findings {
    /// To be asked until the snapshot has settled. `takes_step` may read the Machine's Node.
    pub fn read(snapshot: &Snapshot<'_>, machine: &Machine, takes_step: bool) -> Self {
        let (view, reconciler) = (snapshot.view(&machine.meta), &machine.reconciler);
        Self {
            identity: reconciler.identity(&view),
            obstacle: takes_step
                .then(|| reconciler.first_obstacle(&view))
                .flatten(),
            lack: is_new(machine)
                .then(|| reconciler.launch_args(&view)?.err())
                .flatten(),
        }
    }

    pub fn waits(&self) -> impl Iterator<Item = Wait> {
        let last = match &self.identity {
            Ok(_) => self.lack.clone(),
            Err(Unread::Waits(wait)) => Some(wait.clone()),
            Err(Unread::Foreign) => Some(Wait::new(
                "OtherController",
                "it is for no cloud that drover drives",
            )),
        };
        self.obstacle.iter().map(Wait::from).chain(last)
    }
}

pub fn is_new(machine: &Machine) -> bool {
    !machine.record.provisioned && machine.meta.deleted.is_none()
}

/// Whether it has neither a creation nor a deletion ahead of it.
pub fn is_settled(machine: &Machine, api: Api) -> bool {
    let record = &machine.record;
    let has_joined = match api {
        Api::Openshift => record.node.is_some(),
        Api::Gardener => record.phase != "Pending",
        Api::ClusterApi => record.phase != "NotReady",
    };
    record.provisioned && has_joined && machine.meta.deleted.is_none()
}

/// What the settings keep from it. A drover that may not act writes none of this down.
pub fn of_settings(snapshot: &Snapshot<'_>, machine: &Machine) -> Option<Wait> {
    let hold = snapshot.session.policy.hold;
    let stated = machine.record.stated.as_ref();
    let is_unhealthy = stated.is_some_and(|it| it.obstacle() == Obstacle::Unhealthy);
    let held = match () {
        _ if is_settled(machine, snapshot.session.choice.api()) && !is_unhealthy => return None,
        _ if machine.is_excluded => return Some(excluded()),
        _ if hold.all => Holds::ALL,
        _ if hold.creates && is_new(machine) => Holds::CREATES,
        _ if hold.deletes && machine.meta.deleted.is_some() => Holds::DELETES,
        _ if is_unhealthy => Blocked::Held(hold.on_remediation()?),
        _ => return None,
    };
    Some((&held).into())
}

pub fn excluded() -> Wait {
    Wait::new(
        "Excluded",
        "act_on in drover's config does not match its labels",
    )
}

pub fn finalizers(Machine { meta, record, .. }: &Machine) -> Option<Wait> {
    let names = meta
        .deleted
        .and(Some(&record.foreign_finalizers))
        .filter(|it| !it.is_empty())?;
    Some(Wait::new(
        "Finalizer",
        format!("it has the finalizers {}", names.join(", ")),
    ))
}

/// Cluster API's own Machine, whose controller drains the Node before drover hears of a deletion.
pub struct Owner {
    name: Text,
    deleted: Option<Time>,
    /// What its conditions say of the drain.
    drain: Option<String>,
}

/// By the key of each one's infrastructure machine. Other APIs have none.
pub struct Owners(HashMap<ObjectKey, Owner>);

impl Owners {
    /// Those that reconcilers have asked for.
    pub fn of(snapshot: &Snapshot<'_>) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        struct Spec {
            infrastructure_ref: Metadata,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Status {
            conditions: Vec<Condition>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Condition {
            r#type: Text,
            message: String,
        }
        let read = |json: &str| {
            let (metadata, spec, status) = Parts::<Spec, Status>::read(json).ok()?;
            let (meta, mut conditions) = (metadata.meta(), status.conditions.into_iter());
            let drain = conditions.find(|it| {
                matches!(it.r#type.as_str(), "Deleting" | "DrainingSucceeded")
                    && !it.message.is_empty()
            });
            let key = ObjectKey::new(meta.key.namespace, spec.infrastructure_ref.meta().key.name);
            let (name, deleted, drain) = (meta.key.name, meta.deleted, drain.map(|it| it.message));
            Some((
                key,
                Owner {
                    name,
                    deleted,
                    drain,
                },
            ))
        };
        let all = snapshot.cache.all("cluster.x-k8s.io/", "Machine");
        Self(all.iter().filter_map(|json| read(json)).collect())
    }

    /// The Machine's owner, if that is being deleted and the Machine is not yet.
    pub fn draining(&self, machine: &Machine) -> Option<&Owner> {
        let owner = self.0.get(&machine.meta.key);
        owner.filter(|it| it.deleted.is_some() && machine.meta.deleted.is_none())
    }

    /// Gives each wait its way out.
    pub fn finish(&self, snapshot: &Snapshot<'_>, machine: &Machine, waits: Waits) -> Vec<Entry> {
        let (session, owner) = (snapshot.session, self.0.get(&machine.meta.key));
        let situation = Situation {
            api: session.choice.api(),
            resource: Kinds::of(session).machine,
            key: &machine.meta.key,
            deleted: machine.meta.deleted.is_some(),
            owner: owner.map(|it| &it.name),
            settings: &session.settings,
            is_held: session.policy.hold.all,
            may_cap_drains: session.policy.drain.max_concurrent.is_some()
                || !session.settings.is_known(),
            kubectl: &session.kubectl(false),
        };
        waits.finish(
            &situation,
            machine.meta.deleted.or(owner.and_then(|it| it.deleted)),
        )
    }
}

impl Owner {
    pub fn wait(&self) -> Wait {
        let head = format!("Cluster API is deleting Machine {}", self.name);
        let wait = match &self.drain {
            Some(message) => Wait::new("Drain", format!("{head}: {message}")),
            None => Wait::new("ClusterApi", head),
        };
        wait.since(self.deleted)
    }
}
