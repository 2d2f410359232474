//! RAM: what each action needs, and what each API's installation is given.

use super::parameters::Parameters;
use crate::api::Api;
use crate::sim::simulator::{Permissions, Refusal};

pub fn given_by(api: Api) -> Permissions {
    match api {
        // The machine API's CredentialsRequest, the same from 4.10 to 4.16.
        Api::Openshift => Permissions::only(
            "ecs:RunInstances ecs:StopInstances ecs:DeleteInstances ecs:TagResources ram:PassRole
             ecs:DescribeInstances ecs:DescribeImages ecs:DescribeSecurityGroups
             vpc:DescribeVSwitches vpc:DescribeVpcs",
        ),
        // The provider extension's policy, less the products that are not simulated.
        Api::Gardener => Permissions::only("ecs:* vpc:*"),
        Api::ClusterApi => Permissions::default(),
    }
}

pub fn check(held: &Permissions, action: &str, parameters: &Parameters) -> Result<(), Refusal> {
    let need = |permission: &str, code| {
        let message = || format!("The caller lacks the permission {permission}.");
        let refusal = || Refusal::new(403, code, message());
        held.allow(permission).then_some(()).ok_or_else(refusal)
    };
    match action {
        "DescribeVSwitches" => need("vpc:DescribeVSwitches", "Forbidden.RAM")?,
        // RAM's tables name no permission for it, and OpenShift's controller depends on that.
        "ListResourceGroups" => {}
        _ => need(&format!("ecs:{action}"), "Forbidden.RAM")?,
    }
    if action == "RunInstances" {
        need("vpc:DescribeVpcs", "Forbidden.RAM")?;
        need("vpc:DescribeVSwitches", "Forbidden.RAM")?;
        if parameters.get("RamRoleName").is_some() {
            need("ram:PassRole", "InvalidUser.PassRoleForbidden")?;
        }
    }
    Ok(())
}
