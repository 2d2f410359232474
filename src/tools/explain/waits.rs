//! What a Machine waits for, each thing once, and what would end each wait.

use serde::Serialize;

use crate::fleet::brake::RELEASE_ANNOTATION;
use crate::model::{Time, Wait};

#[derive(Default)]
pub struct Waits(Vec<Entry>);

#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub wait: Wait,
    /// Where it was learned.
    source: &'static str,
    pub release: String,
}

impl Waits {
    /// A wait that is already listed keeps its place, and takes the earlier time.
    pub fn add(&mut self, source: &'static str, waits: impl IntoIterator<Item = Wait>) {
        for wait in waits {
            let is_same = |known: &Wait| {
                let (one, other) = (&known.message, &wait.message);
                !one.is_empty() && !other.is_empty() && (one.contains(other) || other.contains(one))
            };
            match self.0.iter_mut().find(|entry| is_same(&entry.wait)) {
                Some(known) => known.wait.since = Time::earliest(known.wait.since, wait.since),
                None => self.0.push(Entry {
                    release: release(&wait),
                    wait,
                    source,
                }),
            }
        }
    }

    /// What only a deletion waits for has held it up from its start, unless a later time is known.
    pub fn finish(mut self, deleted: Option<Time>) -> Vec<Entry> {
        for Entry { wait, .. } in &mut self.0 {
            if let "LifecycleHook" | "Drain" | "DisruptionBudget" | "DeletionProtection"
            | "Finalizer" = wait.reason.as_str()
            {
                wait.since = wait.since.or(deleted);
            }
        }
        self.0
    }
}

fn release(wait: &Wait) -> String {
    // A condition or an Event stores the cause nowhere but in its message.
    let mentions = |word: &str| wait.message.to_lowercase().contains(word);
    let advice = match wait.reason.as_str() {
        "MissingObject" => "create or mend that object; the Machine goes on by itself",
        "InvalidConfiguration" => "correct those fields; drover validate lists them for a manifest",
        "CreateFailed" | "Warning" if mentions("quota") => {
            "raise the quota or free some of it; the create is retried by itself"
        }
        "LookupFailed" | "CreateFailed" | "UpdateFailed" | "DeleteFailed" | "Warning" => {
            "mend what the message names; the call is retried by itself"
        }
        "DeletionProtection" => "turn the protection off in the cloud",
        "ForeignInstance" | "DisputedInstance" | "AccountUnproven" => {
            "a person's decision, as the message says; drover leaves the VM alone"
        }
        "LagWindow" => "time: the VM shows, or timeouts.lag_window passes",
        "LifecycleHook" => "its owner removes the hook from spec.lifecycleHooks, or you do",
        "DisruptionBudget" => "more healthy pods of that workload elsewhere, or a looser budget",
        "Drain" if mentions("max_concurrent") => {
            "another drain ends, or a higher drain.max_concurrent"
        }
        "Drain" => "the pods leave; failing that, the drain's deadline, if it has one",
        "FleetBrake" => {
            return format!(
                "the fleet recovers, the last Machine's replacement is healthy, or you annotate the Machine with {RELEASE_ANNOTATION}=true"
            );
        }
        "Held" => "take it out of `hold` in drover's config; no restart is needed",
        "Excluded" => "label the Machine to match act_on, or widen act_on",
        "RateLimit" => "its turn; a higher rate_limit in drover's config applies at once",
        "WriteFailed" => "the API server takes the write; drover's log has its refusal",
        "NoLeader" => "start drover, or see in its log why it cannot lead",
        "Paused" => "set spec.authoritativeAPI to MachineAPI",
        "ClusterApi" => "Cluster API's own controllers, or an end to the pause",
        "OtherController" => "the controller for that cloud; drover leaves the Machine alone",
        "Finalizer" => "whoever added each finalizer removes it",
        "NoNode" => {
            "its kubelet registers; look at the VM's console, its user data and pending CSRs"
        }
        "NotRunning" => "the VM starts; drover never starts a stopped one",
        "Unhealthy" => "its Node recovers, or the health timeout passes and it is replaced",
        "MissingInstance" | "Failed" => {
            "nothing that drover does; delete the Machine to have it replaced"
        }
        "InProgress" => "time, unless the message names a cause",
        _ => "see the message",
    };
    advice.to_owned()
}
