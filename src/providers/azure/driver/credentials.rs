//! Who drover is to Azure: by a Secret, or by its environment.

use std::path::PathBuf;

use crate::cloud::DriverContext;
use crate::cloud::errors::refused;
use crate::cloud::fields::Fields;
use crate::model::{CloudResult, Secret, Text};
use crate::providers::azure::names::{self, GROUP_KEY, REGION_KEY};

/// Letter case aside, OpenShift's keys are the names of the variables.
const SUBSCRIPTION: &str = "azure_subscription_id or subscriptionID or azureSubscriptionId";
const TENANT: &str = "azure_tenant_id or tenantID or azureTenantId";
const CLIENT: &str = "azure_client_id or clientID or azureClientId";
const SECRET: &str = "azure_client_secret or clientSecret or azureClientSecret";
const FILE: &str = "azure_federated_token_file or workloadIdentityTokenFile";
const FILE_VARIABLE: &str = "AZURE_FEDERATED_TOKEN_FILE";

const POD_TOKEN: &str = "/var/run/secrets/openshift/serviceaccount/token";
/// Where OpenShift, Gardener and Azure's webhook mount a pod's token. A Secret may name no other
/// file but the variable's, as the file is sent to the token service.
const TOKEN_FILES: [&str; 3] = [
    POD_TOKEN,
    "/var/run/secrets/gardener.cloud/workload-identity/token",
    "/var/run/secrets/azure/tokens/azure-identity-token",
];

/// Not `Debug`.
pub struct Credentials {
    pub subscription: Text,
    pub identity: Identity,
    /// For what a spec leaves out.
    pub region: Text,
    pub group: Text,
}

pub enum Identity {
    Application {
        tenant: String,
        client: String,
        proof: Proof,
    },
    /// That of the VM that drover runs on. The client ID chooses among several.
    Managed { client: Option<String> },
}

pub enum Proof {
    Secret(String),
    /// Read at each renewal, as the kubelet replaces it.
    TokenFile(PathBuf),
}

impl Credentials {
    pub fn new(secret: Option<&Secret>, context: &DriverContext) -> CloudResult<Self> {
        let variables = Fields::new(context.environment.iter().filter_map(|(name, value)| {
            name.starts_with("AZURE_")
                .then_some((name.as_str(), value.as_str()))
        }));
        match secret {
            Some(secret) => Self::of_secret(&Fields::of_secret(secret), &variables)
                .map_err(|error| error.prefixed(&format!("secret {}", secret.key))),
            None => Self::of_environment(&variables).map_err(|error| {
                error.prefixed("no credentials Secret is named, and drover's environment")
            }),
        }
    }

    fn of_secret(secret: &Fields<'_>, variables: &Fields<'_>) -> CloudResult<Self> {
        let own_file = variables.get(FILE_VARIABLE);
        let proof = match (secret.get(SECRET), secret.get(FILE)) {
            (Some(secret), _) => Proof::Secret(secret.into()),
            (None, Some(file)) if TOKEN_FILES.contains(&file) || Some(file) == own_file => {
                Proof::TokenFile(file.into())
            }
            (None, Some(_)) => {
                let usual = TOKEN_FILES.join(", ");
                return Err(refused(format!(
                    "must set {FILE} to {usual} or drover's {FILE_VARIABLE}"
                )));
            }
            (None, None) => proof(variables).unwrap_or(Proof::TokenFile(POD_TOKEN.into())),
        };
        let either = |names| match secret.get(names) {
            Some(_) => id(secret, names),
            None => id(variables, names),
        };
        let (tenant, client) = (either(TENANT)?, either(CLIENT)?);
        Self::with(
            secret,
            SUBSCRIPTION,
            Identity::Application {
                tenant,
                client,
                proof,
            },
        )
    }

    fn of_environment(variables: &Fields<'_>) -> CloudResult<Self> {
        let identity = match proof(variables) {
            Some(proof) => Identity::Application {
                tenant: id(variables, "AZURE_TENANT_ID")?,
                client: id(variables, "AZURE_CLIENT_ID")?,
                proof,
            },
            None => Identity::Managed {
                client: variables.word(CLIENT)?,
            },
        };
        Self::with(variables, "AZURE_SUBSCRIPTION_ID", identity)
    }

    fn with(fields: &Fields<'_>, subscription: &str, identity: Identity) -> CloudResult<Self> {
        Ok(Self {
            subscription: id(fields, subscription)?.to_lowercase().into(),
            identity,
            region: names::location(fields.get(REGION_KEY).unwrap_or_default()),
            group: fields
                .get(GROUP_KEY)
                .unwrap_or_default()
                .to_lowercase()
                .into(),
        })
    }
}

fn proof(variables: &Fields<'_>) -> Option<Proof> {
    let file = || Some(Proof::TokenFile(variables.get(FILE_VARIABLE)?.into()));
    variables
        .get(SECRET)
        .map(|it| Proof::Secret(it.into()))
        .or_else(file)
}

/// One that may stand in a URL's path.
fn id(fields: &Fields<'_>, names: &str) -> CloudResult<String> {
    let id = fields.require(names)?;
    match names::is_name(&id) {
        true => Ok(id),
        false => Err(refused(format!(
            "has no ID in {names}; copy it from `az account show`"
        ))),
    }
}
