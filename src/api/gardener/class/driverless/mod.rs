//! Classes of clouds that have no driver. A legacy one is still held to its rules.

mod aws;
mod azure;
mod openstack;
mod packet;

use serde_json::Value;

use super::{ClassProvider, Rules, Vendor};
use crate::model::Fault;

pub fn read(vendor: Vendor, spec: &Value, rules: Rules, faults: Vec<Fault>) -> ClassProvider {
    let faults = match (rules, vendor) {
        (Rules::Legacy, Vendor::Aws) => aws::check(spec, faults),
        (Rules::Legacy, Vendor::Azure) => azure::check(spec, faults),
        (Rules::Legacy, Vendor::OpenStack) => openstack::check(spec, faults),
        (Rules::Legacy, Vendor::Packet) => packet::check(spec, faults),
        _ => faults,
    };
    let message = match vendor {
        Vendor::Packet => {
            "Packet (Equinix Metal) is discontinued; move the Machine to another cloud".into()
        }
        _ => format!(
            "drover has no driver for {0} yet; run Gardener's {0} provider for this Machine",
            vendor.name()
        ),
    };
    ClassProvider::NoDriver { message, faults }
}
