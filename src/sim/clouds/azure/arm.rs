//! The running simulator, and what can be changed in it from outside.

use std::io;
use std::sync::Arc;

use serde_json::{Value, json};

use super::defaults::*;
use super::id::{Id, Kind};
use super::options::Options;
use super::request::{merged, tidy};
use super::resource::Resource;
use super::service::Service;
use super::state::State;
use super::{catalog, permissions, resources, route};
use crate::api::Api;
use crate::sim::simulator::descriptor::CLUSTER;
use crate::sim::simulator::{Part, Permissions, Request, Running, Server, Simulator, Store};

/// It stops when dropped. Its handles take names in the first subscription and group.
pub type Arm = Running<Service>;

impl Arm {
    pub fn options(&self, change: impl FnOnce(&mut Options)) {
        change(&mut self.service.state.lock().options);
    }

    /// The metadata service as the VM with this ID sees it. It stops when dropped.
    pub fn metadata_server(&self, id: &str) -> io::Result<Server> {
        let (caller, service) = (id.into(), Service::clone(&self.service));
        Server::start(Arc::new(Service { caller, ..service }))
    }

    /// Ends every access token granted so far.
    pub fn revoke_tokens(&self) {
        self.service.state.lock().tokens.clear();
    }

    /// Accepts a marketplace plan's terms, as OpenShift's users must do beforehand.
    pub fn accept_terms(&self, publisher: &str, offer: &str, plan: &str) {
        let key = catalog::agreement_key(SUBSCRIPTION, [publisher, offer, plan]);
        self.service.state.lock().agreements.insert(key);
    }

    /// The names of the interfaces, addresses, disks or availability sets of every group.
    pub fn names(&self, kind: Kind) -> Vec<String> {
        self.each(|it| (it.id.kind == kind).then(|| it.id.name.clone()))
    }

    /// As a `GET` would show it.
    pub fn resource(&self, kind: Kind, name: &str) -> Option<Value> {
        self.visit(|state, store| {
            Some(resources::show(
                store,
                state.inventory.get(&at(kind, name))?,
            ))
        })
    }

    /// Adds a resource that nothing holds and that reads show at once. `fields`, such as `tags`, are
    /// laid over a plain body. It is among the [`parts`](Simulator::parts) if it has a `machine`.
    pub fn plant_resource(&self, kind: Kind, name: &str, machine: Option<&str>, fields: &Value) {
        let properties = match kind {
            Kind::Interface => interface_properties(None),
            Kind::Disk => json!({ "creationData": { "createOption": "Empty" } }),
            Kind::Vm | Kind::Address | Kind::AvailabilitySet => json!({}),
        };
        let body = tidy(merged(&json!({ "properties": properties }), fields));
        let location = fields.get("location").and_then(Value::as_str);
        let resource = Resource {
            machine: machine.map(String::from),
            ..Resource::new(at(kind, name), location.unwrap_or(LOCATION), body)
        };
        self.visit(|state, _| {
            for (address, _) in resource.addresses() {
                state
                    .inventory
                    .edit(None, &address, |it| it.holder = Some(resource.id.clone()));
            }
            state.inventory.put(None, resource);
        });
    }

    pub fn remove_resource(&self, kind: Kind, name: &str) {
        self.visit(|state, _| state.inventory.remove(None, &at(kind, name)));
    }

    /// Lays `fields` over the body of the VM with this ID, as another client's update would. A
    /// `provisioningState` of `Failed` is what a failed update leaves: the VM runs on.
    pub fn update_vm(&self, id: &str, fields: &Value) -> bool {
        self.edit(id, |vm| {
            vm.parameters = merged(&vm.parameters, fields).into()
        })
    }

    fn visit<T>(&self, visit: impl FnOnce(&mut State, &Store) -> T) -> T {
        self.store(|store| {
            let state = &mut *self.service.state.lock();
            state.settle(store);
            visit(state, store)
        })
    }

    fn each<T>(&self, pick: impl Fn(&Resource) -> Option<T>) -> Vec<T> {
        self.visit(|state, _| {
            state
                .inventory
                .all
                .values()
                .filter_map(|it| pick(it))
                .collect()
        })
    }
}

fn at(kind: Kind, name: &str) -> Id {
    Id::new(SUBSCRIPTION, GROUP, kind, name)
}

/// The `stringData` of an API's credentials Secret.
pub(super) fn secret(api: Api, subscription: &str, client: &str) -> Value {
    match api {
        Api::Openshift => json!({
            "azure_subscription_id": subscription,
            "azure_tenant_id": TENANT,
            "azure_client_id": client,
            "azure_client_secret": CLIENT_SECRET,
            "azure_region": LOCATION,
            "azure_resourcegroup": GROUP,
        }),
        Api::Gardener => json!({
            "subscriptionID": subscription,
            "tenantID": TENANT,
            "clientID": client,
            "clientSecret": CLIENT_SECRET,
        }),
        Api::ClusterApi => Value::Null,
    }
}

impl Simulator for Arm {
    /// Neither API has a file for this cloud, so these are the keys of OpenShift's Secret.
    fn credentials(&self) -> String {
        secret(Api::Openshift, SUBSCRIPTION, CLIENT).to_string()
    }

    fn credentials_of_another_account(&self, api: Api) -> Value {
        secret(api, OTHER_SUBSCRIPTION, OTHER_CLIENT)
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

    fn set_operations_stick(&self, stick: bool) {
        self.options(|options| options.operations_stick = stick);
    }

    /// There are no tokens. The nearest thing is a create that is taken for an update.
    fn set_forgets_tokens(&self, forgets: bool) {
        self.options(|options| options.ignore_if_none_match = forgets);
    }

    fn changes_something(&self, request: &Request) -> bool {
        let is_change = |action: &str| !matches!(action, "token" | "resources.query");
        request.method() != http::Method::GET
            && route::route(request).is_some_and(|it| is_change(&it.action))
    }

    fn is_create(&self, request: &Request) -> bool {
        route::route(request).is_some_and(|it| it.action == "virtualMachines.put")
    }

    /// A pool holds interfaces, so it keeps one that has outlived its VM.
    fn balancer_members(&self) -> Vec<String> {
        self.each(|it| {
            let machine = it.machine.as_ref().filter(|_| it.is_balanced())?;
            Some(it.id.beside(Kind::Vm, machine).key())
        })
    }

    fn parts(&self) -> Vec<Part> {
        self.each(|it| {
            let what = format!("{}/{}", it.id.kind.collection(), it.id.name);
            it.machine.clone().map(|machine| Part { machine, what })
        })
    }

    fn permissions_of(&self, api: Api) -> Permissions {
        permissions::given_by(api)
    }

    fn prepare_for_sdk(&self) -> Value {
        let (sold_out_zone, restricted_size) = ("3", "Standard_D8s_v3");
        self.options(|options| {
            options.sold_out.push(sold_out_zone.into());
            options.restricted.push(restricted_size.into());
            (options.page_size, options.empty_first_page, options.quota) = (2, true, Some(4));
        });
        json!({
            "endpoint": self.endpoint(),
            "tenant": TENANT,
            "subscription": SUBSCRIPTION,
            "client": CLIENT,
            "secret": CLIENT_SECRET,
            "assertion": ASSERTION,
            "group": GROUP,
            "location": LOCATION,
            "sold_out_zone": sold_out_zone,
            "size": SIZE,
            "restricted_size": restricted_size,
            "image": IMAGE,
            "offer_with_plan": OFFER_WITH_PLAN,
            "vnet": VNET,
            "subnet": SUBNET,
            "dual_stack_subnet": DUAL_STACK_SUBNET,
            "security_group": SECURITY_GROUP,
            "application_group": APPLICATION_GROUP,
            "balancer": PUBLIC_BALANCER,
            "ssh_key": SSH_KEY,
        })
    }

    /// The groups and networks that OpenShift's installer and Gardener's legacy sample name.
    fn prepare_for_sandbox(&self) {
        self.options(|options| {
            options
                .groups
                .extend([format!("{CLUSTER}-rg"), "sample-resource-group".into()]);
            options.networks.push("sample-subnet-in-given-vnet".into());
        });
    }
}
