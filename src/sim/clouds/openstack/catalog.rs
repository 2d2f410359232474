//! What the cloud's operator and a cluster's installer have set up.

use serde_json::{Value, json};

use super::defaults::*;
use crate::sim::objects::text;

const LONG_AGO: &str = "2020-01-01T00:00:00Z";

#[derive(Clone, Debug)]
pub struct Flavor {
    pub id: String,
    pub name: String,
    pub vcpus: u64,
    pub ram_mib: u64,
    pub disk_gib: u64,
    pub ephemeral_gib: u64,
    pub extra_specs: Value,
}

/// Images, networks, subnets and security groups are held as their services show them.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub flavors: Vec<Flavor>,
    pub regions: Vec<String>,
    pub zones: Vec<String>,
    pub key_names: Vec<String>,
    pub volume_types: Vec<String>,
    pub images: Vec<Value>,
    pub networks: Vec<Value>,
    pub subnets: Vec<Value>,
    pub security_groups: Vec<Value>,
}

impl Default for Catalog {
    fn default() -> Self {
        let mut all = Self {
            flavors: Vec::new(),
            regions: [OTHER_REGION, REGION].map(String::from).into(),
            zones: [ZONE, "az2", "az3"].map(String::from).into(),
            key_names: vec![KEY_NAME.into()],
            volume_types: vec![VOLUME_TYPE.into(), "__DEFAULT__".into()],
            images: Vec::new(),
            networks: Vec::new(),
            subnets: Vec::new(),
            security_groups: Vec::new(),
        };
        all.add_flavor("3", "m1.medium", 2);
        all.add_flavor(FLAVOR_ID, FLAVOR, 4);
        all.add_flavor("5", "m1.xlarge", 8);
        all.add_flavor("6", "a1.large", 4).extra_specs =
            json!({ "capabilities:cpu_arch": "aarch64", "trait:HW_ARCH_AARCH64": "required" });
        all.add_flavor("7", "d1.large", 4).ephemeral_gib = 100;
        all.add_image(IMAGE_ID, IMAGE);
        all.add_network(NETWORK_ID, NETWORK, &[]);
        all.add_subnet(SUBNET_ID, SUBNET, NETWORK_ID, "10.0.0.0/8", &[]);
        all.add_network(SECOND_NETWORK_ID, SECOND_NETWORK, &[]);
        let second = SECOND_NETWORK_ID;
        all.add_subnet(SECOND_SUBNET_ID, "storage-v4", second, "172.16.0.0/12", &[]);
        all.add_subnet(IPV6_SUBNET_ID, "storage-v6", second, "fd00::/64", &[]);
        all.add_network(EXTERNAL_NETWORK_ID, "public", &[]);
        all.add_security_group(SECURITY_GROUP_ID, SECURITY_GROUP, &[]);
        all.add_security_group(DEFAULT_GROUP_ID, "default", &[]);
        all
    }
}

impl Catalog {
    /// With 2 GiB of memory and 20 GiB of disk for each CPU.
    pub fn add_flavor(&mut self, id: &str, name: &str, vcpus: u64) -> &mut Flavor {
        self.flavors.push_mut(Flavor {
            id: id.into(),
            name: name.into(),
            vcpus,
            ram_mib: vcpus * 2048,
            disk_gib: vcpus * 20,
            ephemeral_gib: 0,
            extra_specs: json!({}),
        })
    }

    pub fn add_image(&mut self, id: &str, name: &str) {
        self.images.push(json!({
            "id": id, "name": name, "status": "active", "visibility": "shared", "tags": [],
            "owner": PROJECT_ID, "protected": false, "os_hidden": false, "architecture": "x86_64",
            "container_format": "bare", "disk_format": "qcow2", "size": 1 << 30,
            "min_disk": 0, "min_ram": 0, "created_at": LONG_AGO, "updated_at": LONG_AGO,
            "self": format!("/v2/images/{id}"), "file": format!("/v2/images/{id}/file"),
            "schema": "/v2/schemas/image",
        }));
    }

    pub fn add_network(&mut self, id: &str, name: &str, tags: &[&str]) {
        let own = json!({
            "status": "ACTIVE", "admin_state_up": true, "shared": false, "mtu": 1450, "subnets": [],
            "router:external": id == EXTERNAL_NETWORK_ID, "port_security_enabled": true,
        });
        self.networks.push(resource(id, name, tags, own));
    }

    pub fn add_subnet(&mut self, id: &str, name: &str, network: &str, cidr: &str, tags: &[&str]) {
        let is_v6 = cidr.contains(':');
        let (start, _) = cidr.split_once('/').unwrap_or_default();
        let mode = is_v6.then_some("dhcpv6-stateful");
        let own = json!({
            "network_id": network, "cidr": cidr, "ip_version": if is_v6 { 6 } else { 4 },
            "gateway_ip": format!("{}1", start.strip_suffix('0').unwrap_or(start)),
            "ipv6_address_mode": mode, "ipv6_ra_mode": mode, "enable_dhcp": true,
        });
        self.subnets.push(resource(id, name, tags, own));
        let parent = (self.networks.iter_mut()).find(|it| text(it, "/id") == network);
        if let Some(Value::Array(ids)) = parent.and_then(|it| it.get_mut("subnets")) {
            ids.push(id.into());
        }
    }

    pub fn add_security_group(&mut self, id: &str, name: &str, tags: &[&str]) {
        let own = json!({ "security_group_rules": [], "stateful": true, "shared": false });
        self.security_groups.push(resource(id, name, tags, own));
    }

    /// What the sample manifests of OpenShift and Gardener name, for a cluster called `sample`.
    pub(super) fn add_upstream_samples(&mut self) {
        let fresh = || id_of(next_serial());
        self.add_image(&fresh(), "sample-rhcos");
        let nodes = self
            .subnets
            .iter_mut()
            .find(|it| text(it, "/id") == SUBNET_ID);
        if let Some(tags) = nodes.and_then(|it| it.get_mut("tags")) {
            *tags = json!(["openshiftClusterID=sample"]);
        }

        let network = "378c4e98-dcf9-438a-bf7f-89d964d18793";
        self.add_network(network, "shoot--foobar--openstack", &[]);
        self.add_subnet(
            &fresh(),
            "shoot--foobar--openstack",
            network,
            "10.0.0.0/8",
            &[],
        );
        self.add_image("a40dff99-e78a-4c83-af12-26b97e13fc9f", "gardenlinux");
        self.add_security_group(&fresh(), "shoot--foobar-openstack", &[]);
        self.add_flavor("8", "m1.xmedium", 2);
        self.key_names.push("shoot--foobar--openstack".into());
        self.zones.push("eu-nl-1b".into());
        self.regions.insert(0, "eu-nl-1".into());
    }

    pub(super) fn flavor(&self, id: &str) -> Option<&Flavor> {
        self.flavors.iter().find(|it| it.id == id)
    }
}

pub fn by_id<'a>(all: &'a [Value], id: &str) -> Option<&'a Value> {
    all.iter().find(|it| text(it, "/id") == id)
}

fn resource(id: &str, name: &str, tags: &[&str], own: Value) -> Value {
    let common = json!({
        "id": id, "name": name, "description": "", "tags": tags,
        "project_id": PROJECT_ID, "tenant_id": PROJECT_ID,
        "revision_number": 1, "created_at": LONG_AGO, "updated_at": LONG_AGO,
    });
    crate::api::schema::with(common, own)
}
