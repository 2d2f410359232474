//! The running simulator, and what can be changed in it from outside.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::defaults::*;
use super::service::{Service, calls};
use super::{AccessKey, Options, permissions};
use crate::api::Api;
use crate::sim::simulator::descriptor::CLUSTER;
use crate::sim::simulator::{Handler, Permissions, Request, Response, Running, Server, Simulator};

/// It stops when dropped.
pub type Ecs = Running<Service>;

impl Ecs {
    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service.state.lock().options);
    }

    /// The metadata service as the VM with this ID sees it. It stops when dropped.
    pub fn metadata_server(&self, id: &str) -> io::Result<Server> {
        Server::start(Arc::new(Metadata(self.service.clone(), id.into())))
    }

    /// Adds a key, or replaces the one with its ID. An account exists as soon as it has a key.
    pub fn add_key(&self, key: AccessKey) {
        self.service.state.lock().keys.add(key);
    }

    pub fn revoke_key(&self, id: &str) {
        self.service.state.lock().keys.revoke(id);
    }

    /// The `credentials` file for the first key.
    pub fn credentials(&self) -> String {
        AccessKey::new(KEY_ID, KEY_SECRET, ACCOUNT).credentials()
    }
}

fn stranger() -> AccessKey {
    AccessKey::new("LTAIstranger", "stranger-secret", "2000000000000002")
}

/// The real service knows a VM by where the call comes from, so here each has a port of its own.
struct Metadata(Arc<Service>, String);

#[async_trait]
impl Handler for Metadata {
    async fn handle(&self, request: Request) -> Option<Response> {
        self.0.metadata(&request, &self.1).await
    }
}

impl Simulator for Ecs {
    fn credentials(&self) -> String {
        Ecs::credentials(self)
    }

    fn credentials_of_another_account(&self, api: Api) -> Value {
        let key = stranger();
        self.add_key(key.clone());
        match api {
            Api::Openshift => json!({ "credentials": key.credentials() }),
            Api::Gardener => json!({ "accessKeyID": key.id, "accessKeySecret": key.secret }),
            Api::ClusterApi => Value::Null,
        }
    }

    fn set_stock_out(&self, out: bool) {
        self.options(|options| options.all_sold_out = out);
    }

    fn set_sold_out(&self, instance_types: &[&str]) {
        let names = instance_types.iter().map(|&name| name.into());
        self.options(|options| options.sold_out = names.collect());
    }

    fn set_lists_nothing(&self, nothing: bool) {
        self.options(|options| {
            options.unlisted = Vec::from_iter(nothing.then(|| super::defaults::ZONE.into()))
        });
    }

    fn set_operations_stick(&self, _: bool) {}

    fn set_forgets_tokens(&self, forgets: bool) {
        self.options(|options| options.forget_tokens = forgets);
    }

    fn changes_something(&self, request: &Request) -> bool {
        let changes = [
            "RunInstances",
            "StopInstances",
            "DeleteInstances",
            "TagResources",
        ];
        calls(request, &changes)
    }

    fn is_create(&self, request: &Request) -> bool {
        calls(request, &["RunInstances"])
    }

    /// No API puts a VM of this cloud in a load balancer.
    fn balancer_members(&self) -> Vec<String> {
        Vec::new()
    }

    fn permissions_of(&self, api: Api) -> Permissions {
        permissions::given_by(api)
    }

    fn prepare_for_sdk(&self) -> Value {
        let unpermitted = AccessKey {
            permitted: false,
            ..AccessKey::new("LTAIunpermitted", "unpermitted-secret", ACCOUNT)
        };
        let stranger = stranger();
        let description = json!({
            "endpoint": self.endpoint(),
            "account": ACCOUNT,
            "keys": {
                "usual": [KEY_ID, KEY_SECRET],
                "unpermitted": [unpermitted.id, unpermitted.secret],
                "other_account": [stranger.id, stranger.secret],
            },
            "region": REGION,
            "image": IMAGE,
            "instance_type": INSTANCE_TYPE,
            "vswitch": VSWITCH,
            "security_group": SECURITY_GROUP,
            "resource_group_name": RESOURCE_GROUP_NAME,
            "role_arn": ROLE_ARN,
            "oidc_provider_arn": OIDC_PROVIDER_ARN,
            "oidc_token": OIDC_TOKEN,
        });
        self.add_key(unpermitted);
        self.add_key(stranger);
        description
    }

    /// OpenShift's MachineSets find their networks by the tags that its installer adds.
    fn prepare_for_sandbox(&self) {
        self.options(|Options { catalog, .. }| {
            let groups = catalog.security_groups.iter_mut().map(|it| &mut it.tags);
            for tags in groups.chain(catalog.vswitches.iter_mut().map(|it| &mut it.tags)) {
                tags.insert(format!("kubernetes.io/cluster/{CLUSTER}"), "owned".into());
                for key in ["GISV", "sigs.k8s.io/cloud-provider-alibaba/origin"] {
                    tags.insert(key.into(), "ocp".into());
                }
            }
        });
    }
}
