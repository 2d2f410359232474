//! The order of things for an OpenShift Machine: the first case of [`OpenshiftReconciler::decide`] that
//! applies is the one acted on.

mod brake;
mod deletion;
mod drain;
mod inputs;
mod inspect;
mod patch;
mod provision;

use self::inputs::Inputs;
use self::patch::Patch;
use super::machine::{CLUSTER_LABEL, Machine};
use crate::api::{CloudOrder, Input, Reconciler, Situation, Step, World};
use crate::lifecycle::{Goal, Vm};
use crate::model::{Blocked, Cloud, Event, InstanceId, Place, Tags, Time, Verb};
use crate::node::{Claim, Clues, LinkedNode, Wish, internal_ips};

const SOURCE: &str = "machine-controller";

type At<'a, W> = Situation<'a, Machine, W>;

#[derive(Default)]
pub struct OpenshiftReconciler {
    /// Made when the Machine becomes ours to act on, from what the object says at that time.
    vm: Option<Vm>,
    deletion: Option<Box<deletion::Deletion>>,
    link: Link,
    /// The watch has shown its Node at some time.
    saw_node: bool,
    /// When the Node's readiness last flipped, if the status is still to say so.
    readiness_flipped: Option<Time>,
    verdicts: brake::Verdicts,
    reported_duplicates: usize,
    noted: bool,
}

#[derive(Default)]
enum Link {
    #[default]
    Unanswered,
    NoNode,
    Node(LinkedNode),
}

impl Reconciler for OpenshiftReconciler {
    type Machine = Machine;

    fn step<W: World>(&mut self, input: Input, at: &At<'_, W>) -> Step {
        let mut draft = Patch::new(at.machine, at.now);
        let inputs = Inputs::of(at);
        self.hear(input, inputs.as_ref(), at, &mut draft);
        match &inputs {
            Some(inputs) => self.decide(inputs, at, &mut draft),
            None => self.pass_over(at, &mut draft),
        }
        draft.finish()
    }

    fn stored_id(machine: &Machine) -> Option<(Place, InstanceId)> {
        let (place, id) = machine.whereabouts();
        place.zip(id)
    }

    fn cloud(machine: &Machine) -> Option<Cloud> {
        Some(machine.provider.as_ref()?.cloud.cloud())
    }

    fn labels(machine: &Machine) -> &Tags {
        &machine.labels
    }
}

impl OpenshiftReconciler {
    fn hear<W: World>(
        &mut self,
        input: Input,
        inputs: Option<&Inputs<'_>>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) {
        match input {
            Input::Wake | Input::KubeRequest(_) => {}
            Input::Cloud(answer) => match (&mut self.vm, inputs) {
                (Some(vm), Some(inputs)) => {
                    if vm.hear(answer, &inputs.subject(at)) == Some(Verb::Tag) {
                        draft
                            .step
                            .events
                            .push(inputs.event(Verb::Tag, "Restored the instance's look-up tags"));
                    }
                }
                _ => self.vm = None,
            },
            Input::Node(node) => {
                if matches!((&self.link, &node), (Link::Node(old), Some(new)) if old.ready != new.ready)
                {
                    self.readiness_flipped = Some(at.now);
                }
                self.saw_node |= node.is_some();
                self.link = node.map_or(Link::NoNode, Link::Node);
            }
            Input::Drained(report, state) => {
                if let Some(drain) = self
                    .deletion
                    .as_mut()
                    .and_then(|it| it.drains.current.as_mut())
                {
                    drain.hear(report, state, &at.policy.drain, at.now);
                }
            }
            Input::Brake(cause, verdict) => self.verdicts.hear(cause, verdict),
        }
    }

    fn decide<W: World>(&mut self, inputs: &Inputs<'_>, at: &At<'_, W>, draft: &mut Patch<'_>) {
        let machine = at.machine;
        let deleting = machine.meta.deleted.is_some();
        // A restore of etcd can undo a deletion.
        self.deletion.take_if(|_| !deleting);
        let in_charge = at.policy.controllers.machine;
        if machine.is_paused() || (deleting && !machine.has_finalizer()) {
            self.let_go(inputs, at, draft);
            if in_charge && machine.is_paused() {
                draft.show_authority();
            }
            return;
        }
        let mut wish = if at.policy.controllers.node_link && !deleting {
            Wish::Apply(machine.node_template.clone())
        } else {
            Wish::Nothing
        };
        if !in_charge {
            self.record_node(at, draft);
        } else if inputs.is_loading() || self.awaits_nodes(machine) {
            draft.step.unchecked = true;
            draft.keep_blocked();
        } else if deleting {
            wish = self.delete(inputs, at, draft);
        } else if machine.is_failed() {
            self.advance(Goal::Deregister, inputs, at, draft);
        } else if machine.cluster().is_none() {
            let problem =
                format!("metadata.labels: {CLUSTER_LABEL} is missing; set it to the cluster's ID");
            self.advance(Goal::Hold, inputs, at, draft);
            draft.block(Blocked::Invalid(problem), Some((SOURCE, "FailedValidate")));
        } else {
            self.provision(inputs, at, draft);
        }
        self.verdicts.show(at, draft);
        if in_charge {
            draft.show_authority();
            draft.show_hooks();
        }
        draft.step.claim = Some(self.claim(wish, inputs, at));
    }

    /// It may be a copy from a namespace that is not watched, which only the VM's Node would show.
    fn awaits_nodes(&self, machine: &Machine) -> bool {
        matches!(self.link, Link::Unanswered)
            && self.vm.is_none()
            && machine.status.node_ref.is_none()
            && (machine.is_provisioned() || machine.meta.deleted.is_some())
    }

    /// The Machine is not for a cloud of ours, or names none.
    fn pass_over<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) {
        let machine = at.machine;
        draft.keep_blocked();
        if self.vm.as_ref().is_some_and(Vm::is_asking) {
            draft.step.cloud = Some(CloudOrder::Revoke);
        }
        let in_charge = at.policy.controllers.machine && !machine.is_paused();
        let nobodys = in_charge && !machine.has_provider_spec && !machine.is_provisioned();
        if nobodys && machine.meta.deleted.is_some() {
            draft.remove_finalizer();
        } else if !std::mem::replace(&mut self.noted, true) {
            if nobodys {
                let problem = "spec.providerSpec.value is missing; describe the instance there";
                draft
                    .step
                    .events
                    .push(Event::warning(SOURCE, "FailedValidate", problem));
            }
            if machine.cloudless && in_charge && !machine.is_provisioned() {
                let kinds = crate::api::openshift::provider::kinds();
                let problem =
                    format!("spec.providerSpec.value names no cloud; set its kind to {kinds}");
                draft
                    .step
                    .events
                    .push(Event::warning(SOURCE, "FailedValidate", problem));
            }
            draft.step.note =
                Some("left alone: its providerSpec is for no cloud that drover drives".to_owned());
        }
    }

    /// Someone else may act on the VM from now on, so what we know of it is dropped.
    fn let_go<W: World>(&mut self, inputs: &Inputs<'_>, at: &At<'_, W>, draft: &mut Patch<'_>) {
        draft.keep_blocked();
        self.advance(Goal::Hold, inputs, at, draft);
        self.vm.take_if(|vm| !vm.is_asking());
        (self.link, self.deletion) = (Link::Unanswered, None);
        if let Some(api) = at
            .machine
            .authority()
            .filter(|_| at.machine.is_paused() && !self.noted)
        {
            self.noted = true;
            draft.step.note = Some(format!("left alone: its authoritativeAPI is {api}"));
        }
    }

    /// Moves the VM towards `goal`. Returns the attempt to store, if one is needed first.
    fn advance<W: World>(
        &mut self,
        goal: Goal,
        inputs: &Inputs<'_>,
        at: &At<'_, W>,
        draft: &mut Patch<'_>,
    ) -> Option<u32> {
        let subject = inputs.subject(at);
        let vm = self
            .vm
            .get_or_insert_with(|| Vm::new(inputs::history(at), subject.timeouts, at.now));
        draft.step.follow(vm.advance(goal, &subject), &subject)
    }

    fn record_node<W: World>(&mut self, at: &At<'_, W>, draft: &mut Patch<'_>) {
        let Link::Node(node) = &self.link else { return };
        if at.policy.controllers.node_link {
            draft.link(node);
            // OpenShift's own MachineSet controller learns of a Node's readiness from this write.
            let stored = at
                .machine
                .status
                .last_updated
                .map(|stored| stored + std::time::Duration::from_secs(1));
            self.readiness_flipped
                .take_if(|flipped| stored > Some(*flipped));
            draft.touch |= self.readiness_flipped.is_some();
        }
    }

    fn claim<W: World>(&self, wish: Wish, inputs: &Inputs<'_>, at: &At<'_, W>) -> Claim {
        let machine = at.machine;
        let held = machine.status.node_ref.clone();
        let instance = self.vm.as_ref().and_then(Vm::instance);
        // A copied manifest has a providerID too, so that alone is no reason to take a Node.
        let may_search = instance.is_some() || held.is_some() || !at.policy.controllers.machine;
        let clues = may_search.then(|| Clues {
            provider_id: instance.map_or_else(
                || machine.provider_id.clone(),
                |instance| inputs.provider_id(instance),
            ),
            internal_ips: internal_ips(
                instance.map_or(&machine.status.addresses, |it| &it.addresses),
            ),
            vm_created: instance.map_or(machine.meta.created, |instance| instance.created),
            verified: instance.is_some(),
        });
        Claim {
            machine: machine.meta.key.to_string().into(),
            held,
            clues,
            wish,
        }
    }
}
