//! What a VM's provisioning state and power state mean together.

use tokio::time::Instant;

use super::errors::Refusal;
use super::wire::{InstanceView, Resource};
use crate::model::{CloudError, Power, Text};

/// As much of an instance view as drover uses.
#[derive(Clone)]
pub struct View {
    power: Text,
    pub failure: Option<Box<CloudError>>,
    pub fault_domain: Option<u32>,
    pub at: Instant,
}

impl View {
    pub fn new(view: &InstanceView) -> Self {
        let after = |prefix: &'static str| {
            view.statuses.iter().find_map(move |status| {
                let (start, rest) = status.code.split_at_checked(prefix.len())?;
                start.eq_ignore_ascii_case(prefix).then_some((rest, status))
            })
        };
        let failure = after("ProvisioningState/failed").map(|(rest, status)| Refusal {
            code: rest.trim_start_matches('/').into(),
            message: status.message.clone(),
            details: Vec::new(),
        });
        Self {
            power: after("PowerState/")
                .map(|(word, _)| word.into())
                .unwrap_or_default(),
            failure: failure.map(|it| it.late().into()),
            fault_domain: view.platform_fault_domain,
            at: Instant::now(),
        }
    }
}

/// With the word that OpenShift's controller has for it. `failure` is the reason, if one is known.
pub fn state(vm: &Resource, view: Option<&View>, failure: Option<&CloudError>) -> (Power, Text) {
    let (power, word) = match view.map_or("", |it| &it.power) {
        "starting" => (Power::Starting, "Starting"),
        "running" => (Power::Running, "Running"),
        "stopping" => (Power::Stopping, "Stopping"),
        "stopped" => (Power::Stopped, "Stopped"),
        "deallocating" => (Power::Stopping, "Deallocating"),
        "deallocated" => (Power::Stopped, "Deallocated"),
        _ => (Power::Other, "Unknown"),
    };
    let provisioning = vm.properties.provisioning_state.clone();
    // A failed update leaves a working VM. One whose system was never set up runs too, and is of no use.
    let cause = view.and_then(|it| it.failure.as_deref()).or(failure);
    let works =
        power == Power::Running && !cause.is_some_and(|it| it.code.starts_with("OSProvisioning"));
    match () {
        // It runs for a while before its provisioning has ended, and may still fail.
        () if vm.is("Creating") => (Power::Starting, provisioning),
        // Such a VM must not be taken for a new Machine's.
        () if vm.is("Deleting") => (Power::Failed, provisioning),
        () if vm.is("Failed") && !works => (
            Power::Failed,
            failure.map_or(provisioning, |it| format!("Failed ({it})").into()),
        ),
        () if vm.is("Succeeded") || vm.is("Failed") => (power, word.into()),
        () => (power, provisioning),
    }
}
