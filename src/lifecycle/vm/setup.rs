//! What a new VM needs after its create: a name, its initialization, and its load balancers.

use std::sync::Arc;

use super::Vm;
use crate::lifecycle::Subject;
use crate::model::{Change, Instance, Power, Sabotage, Verb};

impl Vm {
    /// Whether it was made in a batch, and has not been named since.
    fn lacks_name(&self, vm: &Instance, subject: &Subject<'_>) -> bool {
        vm.name_tag.is_none()
            && vm.was_made_for(&subject.owner)
            && subject.cloud_is(|it| it.batches_creates)
            && self.last_done(&vm.id, Verb::Name).is_none()
    }

    /// One call names a VM and its disks, so it waits for those to show.
    pub(super) fn naming(&self, vm: &Instance, subject: &Subject<'_>) -> Option<Change> {
        let is_whole = vm.power != Power::Starting || !vm.unnamed_disks.is_empty();
        let name = || Change::Name(Arc::new((subject.owner.clone(), vm.unnamed_disks.clone())));
        (is_whole && self.lacks_name(vm, subject)).then(name)
    }

    pub(super) fn initialization(&self, vm: &Instance, subject: &Subject<'_>) -> Option<Change> {
        let spec = subject.spec.clone().filter(|it| it.needs_initialization());
        spec.filter(|_| self.may_need_initialization(vm, subject))
            .map(Change::Initialize)
    }

    fn may_need_initialization(&self, vm: &Instance, subject: &Subject<'_>) -> bool {
        subject.is_initializing
            && subject.cloud_is(|it| it.initializes)
            && self.last_done(&vm.id, Verb::Initialize).is_none()
    }

    /// A broken spec does not say what the VM needs, so that is waited out.
    pub fn is_initialized(&self, vm: &Instance, subject: &Subject<'_>) -> bool {
        !self.may_need_initialization(vm, subject)
            || subject
                .spec
                .as_ref()
                .is_some_and(|it| !it.needs_initialization())
    }

    /// Whether this process has seen the VM in every group that the spec names.
    pub fn has_joined(&self, instance: &Instance, subject: &Subject<'_>) -> bool {
        let mut joins = subject.groups.iter().cloned().map(Change::Join);
        joins.all(|join| self.done_at(&instance.id, &join).is_some())
            || Sabotage::ReadyBeforeJoin.is_on()
    }
}
