//! Which ports and volumes are a Machine's parts, and whose. Those of PersistentVolumes, of load
//! balancers and of the cluster's own addresses have a cluster's tags too, so those are not enough.

use itertools::Itertools;

use super::stamp::Stamp;
use super::wire::{Port, Volume, bare, utc};
use crate::api::gardener::provider::Marking;
use crate::model::{INSTALLATION_TAG, Instance, Owner, Power, Shared, Tags, Text, Time};
use crate::providers::openstack::spec::CONTROLLER_TAG;

pub const PORT: &str = "port";
pub const VOLUME: &str = "volume";

/// How OpenShift's controller describes a port, before its cluster's tag.
const GO_PORT: &str = "Created by cluster-api-provider-openstack cluster ";
/// And a volume, before its Machine's name.
const GO_VOLUMES: [&str; 2] = ["Root volume for ", "Additional block device for "];
/// The value of Gardener's marks, of which its ports have only the keys.
const USUAL_VALUE: &str = "1";

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    /// It may have gone without letting go.
    Server(Text),
    /// A server is taking it or letting go, and Cinder does not say which.
    Unknown,
}

/// What shows that a part is the named Machine's.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Proof {
    /// Its UID, or the keys of its cluster's marks.
    Marks,
    /// A description that names the Machine, and no cluster.
    Description,
    /// Nothing but its name, as when Gardener's controller stopped before it tagged a port.
    Name,
}

#[derive(Clone, Debug)]
pub struct Part {
    kind: &'static str,
    id: Text,
    pub machine: Text,
    uid: Option<Text>,
    tags: Tags,
    proof: Proof,
    pub holder: Holder,
    created: Time,
}

impl Part {
    /// `None` if it is no Machine's.
    pub fn of_port(port: &Port) -> Option<Self> {
        let (device, stamp) = (&port.device_owner, Stamp::read(&port.description));
        // A subport is stamped only when its trunk is to go.
        let is_subport = *device == "trunk:subport" && stamp.is_some();
        if !device.is_empty() && !device.starts_with("compute:") && !is_subport {
            return None;
        }
        let mut part = Self {
            kind: PORT,
            id: port.id.clone(),
            machine: port.name.clone(),
            uid: None,
            tags: bare(&port.tags),
            proof: Proof::Marks,
            holder: match port.device_id.as_str() {
                "" => Holder::Nobody,
                id => Holder::Server(id.into()),
            },
            created: utc(&port.created_at),
        };
        let marks = (part.tags.iter_mut()).filter(|(key, _)| Marking::DOTTED.is_mark(key));
        marks.for_each(|(_, value)| *value = USUAL_VALUE.into());
        let cluster = port.description.strip_prefix(GO_PORT);
        if let Some(stamp) = stamp {
            return Some(part.stamped(stamp));
        } else if cluster.is_some() || part.tags.contains_key(CONTROLLER_TAG) {
            part.tags
                .extend(cluster.map(|it| (it.into(), Text::default())));
            // A suffix may have a dash too, but a shorter name could take another Machine's port.
            part.machine = port.name.rsplit_once('-')?.0.into();
        } else if port.tags.is_empty() && port.description.is_empty() && !port.name.is_empty() {
            part.proof = Proof::Name;
        } else if !is_gardeners(&part.tags) {
            return None;
        }
        Some(part)
    }

    pub fn of_volume(volume: &Volume) -> Option<Self> {
        // No controller makes one, and a restored backup has the name, description and metadata of
        // its original.
        if volume.is_copy() {
            return None;
        }
        let server = volume
            .attachments
            .iter()
            .find_map(|it| it.server_id.clone());
        let is_taken = ["reserved", "attaching", "in-use", "detaching"].contains(&&*volume.status);
        let mut part = Self {
            kind: VOLUME,
            id: volume.id.clone(),
            machine: volume.name.clone(),
            uid: None,
            tags: volume.metadata.clone(),
            proof: Proof::Marks,
            holder: match server {
                Some(id) => Holder::Server(id),
                None if is_taken => Holder::Unknown,
                None => Holder::Nobody,
            },
            created: utc(&volume.created_at),
        };
        // One that a user has renamed is the user's.
        let is_named_after = |machine: &str| volume.name.starts_with(machine);
        let described = GO_VOLUMES
            .iter()
            .find_map(|it| volume.description.strip_prefix(it));
        if let Some(stamp) = Stamp::read(&volume.description) {
            return Some(part.stamped(stamp)).filter(|it| is_named_after(&it.machine));
        } else if let Some(machine) = described.filter(|it| is_named_after(&format!("{it}-"))) {
            (part.machine, part.proof) = (machine.into(), Proof::Description);
        } else if !is_gardeners(&part.tags) {
            return None;
        }
        Some(part)
    }

    fn stamped(mut self, stamp: Stamp) -> Self {
        self.proof = match stamp.uid.is_some() || !stamp.marks.is_empty() {
            true => Proof::Marks,
            false => Proof::Description,
        };
        self.machine = stamp.machine.unwrap_or(self.machine);
        self.uid = stamp.uid;
        self.tags.extend(stamp.marks);
        self
    }

    /// Whether more than its name says that it is some Machine's.
    pub fn is_marked(&self) -> bool {
        self.proof != Proof::Name
    }

    /// Whether it would answer to a Machine of its name in any cluster.
    pub fn is_only_described(&self) -> bool {
        self.proof == Proof::Description
    }

    /// Whether there are any `marks`, and it has the key of each.
    pub fn carries(&self, marks: &Tags) -> bool {
        !marks.is_empty() && marks.keys().all(|key| self.tags.contains_key(key))
    }

    /// For what is to go with it.
    pub fn stamp(&self) -> Stamp {
        Stamp::adopted_by(&self.machine, cluster_marks(&self.tags))
    }

    pub fn was_made_for(&self, owner: &Owner) -> bool {
        self.uid.as_ref() == Some(&owner.uid)
    }

    pub fn answers_to(&self, owner: &Owner) -> bool {
        self.was_made_for(owner) || (self.machine == owner.name && self.is_in_cluster_of(owner))
    }

    pub fn is_in_cluster_of(&self, owner: &Owner) -> bool {
        let keys = Vec::from_iter(owner.marks.keys().filter(|it| **it != INSTALLATION_TAG));
        match self.proof {
            _ if keys.is_empty() => false,
            Proof::Marks => keys.iter().all(|key| self.tags.contains_key(*key)),
            Proof::Description => true,
            Proof::Name => is_gardeners(&owner.marks),
        }
    }

    /// With the marks of an owner that it answers to, where it shows too little of them.
    pub fn marked_as(mut self, owner: &Owner) -> Self {
        self.tags.extend(Tags::clone(&owner.marks));
        self
    }

    pub fn leftover(self, project: &Text, region: &Text) -> Instance {
        Instance {
            id: format!("{}/{}", self.kind, self.id).into(),
            name_tag: Some(self.machine.clone()),
            name: self.machine,
            uid_tag: self.uid,
            tags: Shared::new(self.tags),
            power: Power::Leftover,
            state: self.kind.into(),
            project: project.clone(),
            region: region.clone(),
            created: self.created,
            ..Instance::default()
        }
    }
}

/// Those of `tags` that may be a cluster's marks. OpenShift's `<namespace>-<cluster ID>` cannot be
/// told from a user's tag of that form. One of Gardener's two would match no owner alone.
pub fn cluster_marks(tags: &Tags) -> Tags {
    let (mut marks, has_both) = (tags.clone(), is_gardeners(tags));
    marks.retain(|key, value| match Marking::DOTTED.is_mark(key) {
        true => has_both,
        false => {
            value.is_empty() && *key != CONTROLLER_TAG && key.contains('-') && !key.contains('=')
        }
    });
    marks
}

/// Whether it has both a cluster's mark and a role's.
fn is_gardeners(tags: &Tags) -> bool {
    let marks = tags.keys().filter(|key| Marking::DOTTED.is_mark(key));
    marks.map(|key| key.contains("-role-")).unique().count() == 2
}
