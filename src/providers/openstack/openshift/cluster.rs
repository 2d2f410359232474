//! What a Machine's cluster adds to its launch spec.

use itertools::{Itertools, chain};
use serde::Deserialize;
use serde_json::Value;

use crate::api::decode::decode;
use crate::model::Text;
use crate::providers::openstack::spec::{Pair, Spec};

/// The Infrastructure object's `status.platformStatus.openstack`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Platform {
    #[serde(rename = "apiServerInternalIPs")]
    api_ips: Vec<Text>,
    #[serde(rename = "ingressIPs")]
    ingress_ips: Vec<Text>,
    /// All that a cluster before 4.12 has.
    #[serde(rename = "apiServerInternalIP")]
    api_ip: Text,
    #[serde(rename = "ingressIP")]
    ingress_ip: Text,
    load_balancer: LoadBalancer,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancer {
    r#type: Text,
}

/// Any Node may come to hold the API's or the ingress's address, unless a load balancer does.
pub fn complete(spec: &Spec, status: &Value) -> Spec {
    // The API server has already checked the object against its schema.
    let it: Platform = decode(status.get("openstack").unwrap_or(&Value::Null), "").0;
    let vips = chain!(&it.api_ips, &it.ingress_ips, [&it.api_ip, &it.ingress_ip]);
    let vips = Vec::from_iter(vips.filter(|it| !it.is_empty()).unique().map(Pair::of));
    let mut spec = spec.clone();
    for port in &mut spec.ports {
        if it.load_balancer.r#type == "UserManaged" {
            port.pairs.clear();
        } else if port.takes_vips {
            port.pairs.clone_from(&vips);
        }
    }
    spec
}
