//! The launch spec of a server, whichever API described it.

use std::collections::{BTreeMap, BTreeSet};

use itertools::chain;
use serde::Serialize;

pub use super::semantics::CLOUD;
use crate::model::{InstanceId, LaunchSpec, Place, Tags, Text, VmSpec};

pub const MAX_TAGS: usize = 50;
pub const MAX_TAG_CHARS: usize = 60;
pub const MAX_METADATA: usize = 128;
/// Of a name, a description, and either side of a metadata item.
pub const MAX_CHARS: usize = 255;
/// OpenShift's controller puts it on its servers, ports and trunks.
pub const CONTROLLER_TAG: &str = "cluster-api-provider-openstack";
/// The Machine's UID follows it.
pub const UID_TAG: &str = "drover-uid=";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spec {
    pub flavor: Text,
    pub image: Image,
    pub zone: Text,
    pub key_name: Text,
    pub tags: BTreeSet<Text>,
    pub metadata: Tags,
    pub config_drive: bool,
    /// Those that drover makes.
    pub ports: Vec<Port>,
    /// Those in which Nova makes a port.
    pub networks: Vec<Network>,
    /// The names of the security groups of Nova's ports.
    pub group_names: Vec<Text>,
    /// What the ports in a pod network may send from.
    pub pod_cidrs: BTreeSet<Text>,
    /// With none, the server boots from its flavor's disk.
    pub root: Option<Disk>,
    pub disks: Vec<Disk>,
    /// Whether its volumes get its metadata too.
    pub tags_volumes: bool,
    pub server_group_id: Text,
    /// Once resolved, it is of a group that is still to be made.
    pub server_group_name: Text,
    /// An address that the project has allocated, for the first port.
    pub floating_ip: Text,
    pub resolved: Resolved,
}

/// What only the cloud can say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resolved {
    pub flavor_id: Text,
    pub port_tags: PortTags,
}

/// How this Neutron tags a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum PortTags {
    #[default]
    Never,
    Afterwards,
    AtCreation,
}

/// With both, the name is tried first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Image {
    pub name: Text,
    pub id: Text,
}

/// The query of a Neutron list. Once resolved, it holds an ID alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Filter(pub BTreeMap<&'static str, Text>);

impl Filter {
    /// Leaves out what is blank.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'static str, &'a str)>) -> Self {
        let pairs = pairs.into_iter().filter(|it| !it.1.trim().is_empty());
        Self(pairs.map(|(key, it)| (key, it.trim().into())).collect())
    }

    pub fn by_id(id: &str) -> Self {
        Self::new([("id", id)])
    }

    /// Empty if it states none.
    pub fn id(&self) -> &str {
        self.0.get("id").map_or("", Text::as_str)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Network {
    pub filter: Filter,
    pub has_pods: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Port {
    /// What its name adds to the Machine's, such as `-0`.
    pub suffix: Text,
    /// With an empty filter, it is that of the first subnet.
    pub network: Network,
    pub fixed_ips: Vec<FixedIp>,
    pub description: Text,
    pub admin_state_up: Option<bool>,
    pub mac_address: Text,
    /// `None` leaves it to Neutron, which takes the project's default.
    pub groups: Option<Vec<Filter>>,
    /// Whether each of `groups` stands for one group, and not for all the project's that match.
    pub has_exact_groups: bool,
    pub pairs: Vec<Pair>,
    /// Whether it may take over the cluster's API and ingress addresses.
    pub takes_vips: bool,
    pub tags: BTreeSet<Text>,
    pub vnic_type: Text,
    pub is_trusted: bool,
    pub has_switchdev: bool,
    pub security: Option<bool>,
    pub has_trunk: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FixedIp {
    /// `None` leaves it to the address.
    pub subnet: Option<Filter>,
    pub address: Text,
}

/// An allowed address pair. With no MAC address, it has the port's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pair {
    pub ip_address: Text,
    pub mac_address: Text,
}

impl Pair {
    pub fn of(address: &Text) -> Self {
        Self {
            ip_address: address.clone(),
            mac_address: Text::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Disk {
    /// What the guest knows it by.
    pub tag: Text,
    pub size_gib: u32,
    /// With none, Nova makes it: a root disk as a volume, and any other on the hypervisor.
    pub volume: Option<Volume>,
}

/// One that drover makes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Volume {
    /// What its name adds to the Machine's, such as `-root`.
    pub suffix: Text,
    pub kind: Text,
    pub zone: Text,
}

impl Spec {
    /// Each with whether it is the root.
    pub fn all_disks(&self) -> impl Iterator<Item = (&Disk, bool)> {
        let others = self.disks.iter().map(|it| (it, false));
        chain(self.root.iter().map(|it| (it, true)), others)
    }

    /// Its tags and metadata with these marks. A mark with no value is a tag, as Nova's have none.
    pub fn marked(&self, marks: &Tags) -> (BTreeSet<Text>, Tags) {
        let (mut tags, mut metadata) = (self.tags.clone(), self.metadata.clone());
        for (key, value) in marks {
            match value.is_empty() && !metadata.contains_key(key) {
                true => _ = tags.insert(key.clone()),
                false => _ = metadata.insert(key.clone(), value.clone()),
            }
        }
        (tags, metadata)
    }
}

impl VmSpec for Spec {
    fn instance_type(&self) -> &Text {
        &self.flavor
    }

    fn with_instance_type(&self, name: &Text) -> LaunchSpec {
        LaunchSpec::new(Self {
            flavor: name.clone(),
            ..self.clone()
        })
    }

    /// A server group's policy may rule out the hosts that have room.
    fn stock(&self) -> String {
        let (id, name) = (&self.server_group_id, &self.server_group_name);
        format!("{}/{id}/{name}", self.zone)
    }

    fn is_spot(&self) -> bool {
        false
    }

    fn tags(&self) -> Tags {
        let bare = self.tags.iter().map(|it| (it.clone(), Text::default()));
        bare.chain(self.metadata.clone()).collect()
    }

    /// The rules of a spec keep room for drover's own.
    fn has_room_for(&self, _: &Tags, _: usize) -> bool {
        true
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let image = self.root.is_none().then_some(&*self.image.id);
        vec![
            ("instance type", self.flavor.to_string()),
            ("zone", zone_of(&self.zone).to_owned()),
            ("image", image.unwrap_or_default().to_owned()),
            ("key name", self.key_name.to_string()),
        ]
    }

    fn needs_initialization(&self) -> bool {
        !self.pod_cidrs.is_empty()
    }
}

/// An administrator may add a host, as in `nova:compute-1`.
pub fn zone_of(placement: &str) -> &str {
    placement.split(':').next().unwrap_or_default()
}

/// Whether it is safe as a step of a URL's path. Not every cloud's IDs are UUIDs.
pub fn is_id(id: &str) -> bool {
    let allowed = |it: u8| it.is_ascii_alphanumeric() || it == b'-' || it == b'_';
    (1..=64).contains(&id.len()) && id.bytes().all(allowed)
}

pub fn is_uuid(text: &str) -> bool {
    uuid::Uuid::try_parse(text).is_ok() && is_id(text)
}

/// Whether a providerID can hold it.
pub fn is_region(name: &str) -> bool {
    (1..=MAX_CHARS).contains(&name.len()) && !name.contains(|it: char| it == '/' || it.is_control())
}

/// Either may be empty, which leaves it to the credentials.
pub fn place(cloud_name: &str, region: &str) -> Place {
    Place {
        cloud: CLOUD,
        location: region.into(),
        project: cloud_name.into(),
    }
}

/// The region, if any, and the server: `openstack:///<id>` as OpenShift and most Nodes have it,
/// Gardener's `openstack:///<region>/<id>`, or a regional Node's `openstack://<region>/<id>`.
pub fn parse_provider_id(text: &str) -> Option<(&str, InstanceId)> {
    let path = text.strip_prefix("openstack://")?.trim_start_matches('/');
    let (region, id) = path.split_once('/').unwrap_or(("", path));
    (is_id(id) && (region.is_empty() || is_region(region))).then(|| (region, id.into()))
}
