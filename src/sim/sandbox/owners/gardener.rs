//! Gardener's own controller, for MachineDeployments.

use serde_json::json;

use super::namespace::{Kind, Namespace, is_deleted, name, part, wanted};
use crate::api::schema::with;
use crate::sim::Result;
use crate::sim::objects::text;

pub const DEPLOYMENT: Kind = ("machine.sapcloud.io/v1alpha1", "MachineDeployment");
const MACHINE: Kind = (DEPLOYMENT.0, "Machine");

pub async fn reconcile(namespace: &Namespace) -> Result<()> {
    let deployments = namespace.all(DEPLOYMENT).list().await?;
    let (wanted, machines) = (wanted(&deployments), namespace.made(MACHINE).await?);
    for (name, machine) in &machines {
        let failed = text(machine, "/status/currentStatus/phase") == "Failed";
        if (failed || !wanted.contains_key(name)) && !is_deleted(machine) {
            namespace.all(MACHINE).delete(name).await?;
        }
    }
    for (machine, deployment) in wanted {
        if !machines.contains_key(&machine) {
            let stated = part(deployment, "/spec/template/metadata/labels").clone();
            let labels = with(json!({ "name": name(deployment) }), stated);
            let metadata = json!({ "name": machine, "labels": labels });
            let body = json!({ "spec": part(deployment, "/spec/template/spec") });
            namespace.make(MACHINE, metadata, body).await?;
        }
    }
    Ok(())
}
