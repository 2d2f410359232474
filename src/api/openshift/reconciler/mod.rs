//! The order of things for an OpenShift Machine: the first case of [`Reconcile::decide`] that
//! applies is the one acted on.

mod brake;
mod deletion;
mod drain;
mod inputs;
mod inspect;
mod provision;
mod status;

use std::time::Duration;

use self::inputs::{At, Inputs};
use self::status::StatusPatch;
use super::machine::Machine;
use super::provider::{Dialect, kinds};
use crate::api::{Input, Lister, Managed, Patch, Reconciler, Step, Verdicts};
use crate::lifecycle::{Drains, ProvisionState, Provisioner};
use crate::model::{Cloud, Event, InstanceId, Place, Tags, Time, Verb};
use crate::node::{Claim, LinkedNode, NodeHints, NodeIntent, internal_ips};

const SOURCE: &str = "machine-controller";

#[derive(Default)]
pub struct OpenshiftReconciler {
    provisioning: ProvisionState,
    memory: Memory,
}

#[derive(Default)]
struct Memory {
    /// While the Machine is being deleted.
    drains: Option<Box<Drains>>,
    link: Link,
    /// The watch has shown its Node at some time.
    saw_node: bool,
    /// When the Node's readiness last flipped, if the status is still to say so.
    readiness_flipped: Option<Time>,
    verdicts: Verdicts,
    /// Since when the Machine has had a release from the brake that nothing needs.
    needless_release: Option<Time>,
    reported_duplicates: u8,
    /// The log has said that the Machine is left alone.
    noted: bool,
}

#[derive(Default)]
enum Link {
    #[default]
    Unanswered,
    NoNode,
    Node(LinkedNode),
}

/// One step of one Machine.
struct Reconcile<'a, W> {
    at: &'a At<'a, W>,
    machine: &'a Machine,
    inputs: &'a Inputs<'a>,
    provisioner: Provisioner<'a>,
    memory: &'a mut Memory,
    patch: Patch<'a, Machine>,
    status: StatusPatch<'a>,
    step: Step,
}

impl Reconciler for OpenshiftReconciler {
    type Machine = Machine;

    fn step<W: Lister>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let inputs = Inputs::of(at);
        let changed = self.hear(input, inputs.as_ref(), at);
        let Some(inputs) = &inputs else {
            return self.pass_over(at);
        };
        let mut reconcile = Reconcile {
            at,
            machine: at.machine,
            inputs,
            provisioner: Provisioner::new(&mut self.provisioning, &inputs.subject),
            memory: &mut self.memory,
            patch: Patch::new(at.machine, at.now),
            status: StatusPatch::new(at.machine, inputs.provider.dialect, at.now),
            step: Step::default(),
        };
        if changed == Some(Verb::Tag) {
            let Dialect {
                event_source,
                update_reason,
                ..
            } = inputs.provider.dialect;
            let event = Event::normal(event_source, update_reason, "Restored the instance's tags");
            reconcile.step.events.push(event);
        }
        reconcile.decide();
        let (mut step, mut patch) = (reconcile.step, reconcile.patch);
        step.is_urgent = inputs.subject.is_urgent;
        step.blocked = reconcile.status.finish(&mut patch, at.policy.controllers);
        step.finish(reconcile.provisioner.orders, patch)
    }

    fn stored_id(machine: &Machine) -> Option<(Place, InstanceId)> {
        let (place, id) = machine.whereabouts();
        place.zip(id)
    }

    fn cloud(machine: &Machine) -> Option<Cloud> {
        Some(machine.provider.as_ref()?.cloud.info().cloud)
    }

    fn labels(machine: &Machine) -> &Tags {
        &machine.labels
    }
}

impl OpenshiftReconciler {
    /// Returns the verb of a change to the VM that took effect.
    fn hear<W>(&mut self, input: Input, inputs: Option<&Inputs>, at: &At<'_, W>) -> Option<Verb> {
        let (memory, subject) = (&mut self.memory, inputs.map(|inputs| &inputs.subject));
        match input {
            Input::Wake | Input::KubeRequest(_) => {}
            Input::Cloud(answer) => return self.provisioning.hear(answer, subject),
            Input::Node(node) => {
                if let (Link::Node(old), Some(new)) = (&memory.link, &node)
                    && old.ready != new.ready
                {
                    memory.readiness_flipped = Some(at.now);
                }
                memory.saw_node |= node.is_some();
                memory.link = node.map_or(Link::NoNode, Link::Node);
            }
            Input::Drained(report, state) => {
                let drain = memory.drains.as_mut()?.current.as_mut()?;
                drain.hear(report, state, &at.policy.drain, at.now);
                if subject.is_some_and(|it| it.is_urgent) {
                    drain.expedite(at.now);
                }
            }
            Input::Brake(cause, answer) => memory.verdicts.hear(cause, answer, at.now),
        }
        None
    }

    /// The Machine is not for a cloud of ours, or names none.
    fn pass_over<W>(&mut self, at: &At<'_, W>) -> Step {
        let machine = at.machine;
        let (mut step, mut patch) = (Step::default(), Patch::new(machine, at.now));
        step.cloud = self.provisioning.revoke();
        let is_ours_to_judge =
            at.policy.controllers.machine && !machine.is_paused() && !machine.is_provisioned();
        if is_ours_to_judge && !machine.has_provider_spec && machine.meta.deleted.is_some() {
            patch.remove_finalizer();
        } else if !std::mem::replace(&mut self.memory.noted, true) {
            let problem = match machine.has_provider_spec {
                true => format!("names no cloud; set its kind to {}", kinds()),
                false => "is missing; describe the instance there".to_owned(),
            };
            if is_ours_to_judge && (machine.cloudless || !machine.has_provider_spec) {
                let message = format!("spec.providerSpec.value {problem}");
                step.events
                    .push(Event::warning(SOURCE, "FailedValidate", message));
            }
            step.note =
                Some("left alone: its providerSpec is for no cloud that drover drives".into());
        }
        step.write = patch.into_write();
        step
    }
}

impl<W: Lister> Reconcile<'_, W> {
    fn decide(&mut self) {
        let (machine, jobs) = (self.machine, self.at.policy.controllers);
        let deleting = machine.meta.deleted.is_some();
        // A restore of etcd can undo a deletion.
        self.memory.drains.take_if(|_| !deleting);
        if machine.is_paused() || (deleting && !machine.has_finalizer()) {
            return self.let_go();
        }
        let mut wish = match jobs.node_link && !deleting {
            true => NodeIntent::Apply(machine.node_template.clone()),
            false => NodeIntent::Nothing,
        };
        if !jobs.machine {
            self.record_node();
        } else if self.inputs.loading || self.awaits_nodes() {
            self.step.unchecked = true;
            self.status.keep_blocked();
        } else if deleting {
            wish = self.delete();
        } else if machine.is_failed() {
            self.provisioner.deregister();
        } else if machine.cluster().is_none() {
            self.name_cluster();
        } else {
            self.provision();
            if (self.provisioner.instance()).is_some_and(|it| it.termination_notice) {
                wish = NodeIntent::MarkTerminating;
            }
        }
        self.show_brake();
        if jobs.machine {
            self.status.show_authority();
            self.status.shows_hooks = true;
        }
        self.step.claim = Some(self.claim(wish));
    }

    /// It may be a copy from a namespace that is not watched, which only the VM's Node would show.
    fn awaits_nodes(&self) -> bool {
        matches!(self.memory.link, Link::Unanswered)
            && self.provisioner.vm().is_none()
            && self.machine.status.node_ref.is_none()
            && (self.machine.is_provisioned() || self.machine.meta.deleted.is_some())
    }

    fn let_go(&mut self) {
        self.status.keep_blocked();
        self.provisioner.let_go();
        (self.memory.link, self.memory.drains) = (Link::Unanswered, None);
        if let Some(api) = self.machine.paused_for() {
            if !std::mem::replace(&mut self.memory.noted, true) {
                self.step.note = Some(format!("left alone: its authoritativeAPI is {api}"));
            }
            if self.at.policy.controllers.machine {
                self.status.show_authority();
            }
        }
    }

    fn record_node(&mut self) {
        if let Link::Node(node) = &self.memory.link
            && self.at.policy.controllers.node_link
        {
            self.status.new.node_ref = Some(node.reference());
            // OpenShift's own MachineSet controller learns of a Node's readiness from this write.
            let stored = self.machine.status.last_updated;
            let flipped = &mut self.memory.readiness_flipped;
            flipped
                .take_if(|it| stored.is_some_and(|stored| stored + Duration::from_secs(1) > *it));
            self.status.touch |= flipped.is_some();
        }
    }

    /// `None` removes it.
    fn annotate(&mut self, key: &str, value: Option<&str>) {
        if self.machine.annotations.get(key).map(|it| it.as_str()) != value {
            self.patch.annotate(key, value);
        }
    }

    fn claim(&self, wish: NodeIntent) -> Claim {
        let (machine, instance) = (self.machine, self.provisioner.instance());
        let held = machine.status.node_ref.clone();
        // A copied manifest has a providerID too, so that alone is no reason to take a Node.
        let may_search =
            instance.is_some() || held.is_some() || !self.at.policy.controllers.machine;
        let addresses = instance.map_or(&machine.status.addresses, |it| &it.addresses);
        let clues = may_search.then(|| NodeHints {
            provider_id: match instance {
                Some(instance) => self.inputs.provider_id(instance),
                None => machine.provider_id.clone(),
            },
            internal_ips: internal_ips(addresses),
            vm_created: instance.map_or(machine.meta.created, |instance| instance.created),
            machine_created: machine.meta.created,
            verified: instance.is_some(),
        });
        Claim {
            machine: machine.meta.key.clone(),
            held,
            clues,
            wish,
        }
    }
}
