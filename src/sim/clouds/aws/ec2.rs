//! The running simulator, and what can be changed in it from outside.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use itertools::Itertools;
use serde_json::{Value, json};

use super::defaults::*;
use super::identity::AccessKey;
use super::options::Options;
use super::permissions;
use super::request::Form;
use super::service::Service;
use crate::api::Api;
use crate::sim::simulator::descriptor::CLUSTER;
use crate::sim::simulator::{Handler, Permissions, Request, Response, Running, Server, Simulator};

/// It stops when dropped.
pub type Ec2 = Running<Service>;

impl Ec2 {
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

    /// Allocates a dedicated host in the first account and zone, and returns its ID.
    pub fn add_host(&self) -> String {
        self.service.state.lock().hosts.add(ACCOUNT, ZONE, "")
    }

    /// The dedicated hosts that have not been released.
    pub fn hosts(&self) -> Vec<String> {
        self.service.state.lock().hosts.held()
    }

    /// What the load balancers list, each as `ip/<address>`, `instance/<ID>` or `classic/<ID>`.
    pub fn targets(&self) -> Vec<String> {
        self.balanced(|[_, kind, target], _, _| Some(format!("{kind}/{target}")))
    }

    /// `show` is also told whether the VM exists.
    fn balanced(&self, show: fn(&[String; 3], &String, bool) -> Option<String>) -> Vec<String> {
        self.store(|store| {
            let state = self.service.state.lock();
            state
                .balancers
                .targets(store)
                .filter_map(|(key, vm)| show(key, vm, store.get(vm).is_some()))
                .unique()
                .collect()
        })
    }
}

fn stranger() -> AccessKey {
    AccessKey::new("AKIASTRANGER", "stranger-secret", "200000000002")
}

fn action_of(request: &Request) -> String {
    Form::of(request).0.remove("Action").unwrap_or_default()
}

/// The real service knows a VM by where the call comes from, so here each has a port of its own.
struct Metadata(Arc<Service>, String);

#[async_trait]
impl Handler for Metadata {
    async fn handle(&self, request: Request) -> Option<Response> {
        self.0.metadata(&request, &self.1).await
    }
}

impl Simulator for Ec2 {
    fn credentials(&self) -> String {
        AccessKey::new(KEY_ID, KEY_SECRET, ACCOUNT).credentials()
    }

    fn credentials_of_another_account(&self, api: Api) -> Value {
        let key = stranger();
        self.add_key(key.clone());
        match api {
            Api::Openshift => json!({ "credentials": key.credentials() }),
            Api::Gardener => json!({ "accessKeyID": key.id, "secretAccessKey": key.secret }),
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
        self.options(|options| options.unlisted = Vec::from_iter(nothing.then(|| ZONE.into())));
    }

    fn set_operations_stick(&self, _: bool) {}

    /// EC2 does say: until a day after the instance has ended.
    fn set_forgets_tokens(&self, _: bool) {}

    fn changes_something(&self, request: &Request) -> bool {
        let action = action_of(request);
        !action.is_empty()
            && !["Describe", "Get", "Assume"]
                .iter()
                .any(|it| action.starts_with(it))
    }

    fn is_create(&self, request: &Request) -> bool {
        action_of(request) == "RunInstances"
    }

    /// What a VM has left in another account is for that account's owner to clear.
    fn balancer_members(&self) -> Vec<String> {
        self.balanced(|[account, ..], vm, exists| {
            (exists || account == ACCOUNT).then(|| vm.clone())
        })
    }

    fn permissions_of(&self, api: Api) -> Permissions {
        permissions::given_by(api)
    }

    fn prepare_for_sdk(&self) -> Value {
        let stranger = stranger();
        self.add_key(stranger.clone());
        json!({
            "endpoint": self.endpoint(),
            "account": ACCOUNT,
            "keys": { "usual": [KEY_ID, KEY_SECRET], "other_account": [stranger.id, stranger.secret] },
            "region": REGION,
            "zone": ZONE,
            "image": IMAGE,
            "instance_type": INSTANCE_TYPE,
            "subnet": SUBNET,
            "security_group": SECURITY_GROUP,
            "network_balancer": NETWORK_BALANCER,
            "classic_balancer": CLASSIC_BALANCER,
            "role_arn": ROLE_ARN,
            "identity_token": IDENTITY_TOKEN,
            "agent_path": AGENT_PATH,
        })
    }

    /// OpenShift's MachineSets find their networks by the names that its installer gives.
    fn prepare_for_sandbox(&self) {
        let names = [
            "worker-sg",
            "node",
            &format!("private-{ZONE}"),
            &format!("subnet-private-{ZONE}"),
        ];
        self.options(|options| {
            options
                .aliases
                .extend(names.map(|it| format!("{CLUSTER}-{it}")))
        });
    }
}
