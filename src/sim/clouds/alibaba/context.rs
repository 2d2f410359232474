//! The caller, region and parameters of one action.

use super::Options;
use super::parameters::Parameters;
use crate::sim::simulator::{Refusal, Store, Vm};

/// What an action in a region works with.
pub struct Context<'a> {
    pub account: &'a str,
    pub region: &'a str,
    pub parameters: &'a Parameters,
    pub options: &'a Options,
}

impl Context<'_> {
    /// An instance as this caller sees it.
    pub fn instance<'s>(&self, store: &'s Store, id: &str) -> Option<&'s Vm> {
        let ours = |vm: &&Vm| vm.account == self.account && vm.region == self.region;
        store.get(id).filter(ours).filter(|vm| store.visible(vm))
    }

    /// A dry run that passes is reported as an error with this code.
    pub fn stop_if_dry_run(&self, code: &str) -> Result<(), Refusal> {
        if self.parameters.flag("DryRun") {
            return Err(Refusal::new(400, code, "The dry run passed."));
        }
        Ok(())
    }
}
