//! A Machine, its neighbours and some VMs, for tests.

use std::sync::LazyLock;

use super::{Neighbour, Neighbours};
use crate::model::{Instance, Meta, Naming, ObjectKey, Owner, Power, Shared, Tags, Text};

const CLUSTER: &str = "kubernetes.io/cluster/ours";

pub struct Others {
    /// Whether every VM has a Node.
    pub has_nodes: bool,
}

impl Others {
    pub const NO_NODES: Self = Self { has_nodes: false };
}

impl Neighbours for Others {
    fn asker(&self) -> &Meta {
        static ASKER: LazyLock<Meta> = LazyLock::new(|| Meta {
            key: ObjectKey::new("here", "mine"),
            uid: "uid".into(),
            ..Meta::default()
        });
        &ASKER
    }

    fn named(&self, name: &Text) -> Vec<Neighbour> {
        let all = [
            ("here", "mine", "uid", "i-own"),
            ("here", "live", "uid-live", "i-0"),
            ("there", "mine", "an-elder", "i-elders"),
            ("there", "distant", "uid-distant", "i-distant"),
        ];
        let namesakes = all.into_iter().filter(|(_, own, ..)| name == own);
        Vec::from_iter(namesakes.map(|(namespace, name, uid, id)| Neighbour {
            meta: Meta {
                key: ObjectKey::new(namespace, name),
                uid: uid.into(),
                ..Meta::default()
            },
            stored: crate::providers::alibaba::spec::place("cn-hangzhou").zip(Some(id.into())),
        }))
    }

    fn has_machine_with_uid(&self, uid: &str) -> bool {
        uid == "uid-live"
    }

    fn machine_of_node_on(&self, instance: &Instance) -> Option<Text> {
        let namespace = match instance.id.as_str() {
            "i-unwatched" => "unwatched",
            _ => "here",
        };
        Some(format!("{namespace}/mine").into())
    }

    fn has_node_on(&self, _: &Instance) -> bool {
        self.has_nodes
    }
}

pub fn marks(key: &str) -> Shared<Tags> {
    Shared::new(Tags::from([(key.into(), "owned".into())]))
}

pub fn owner() -> Owner {
    Owner {
        name: "mine".into(),
        uid: "uid".into(),
        naming: Naming::NameTag,
        marks: marks(CLUSTER),
    }
}

pub fn instance(id: &str, name: &str, uid: Option<&str>) -> Instance {
    let (name_tag, uid_tag) = (Some(name.into()), uid.map(Text::new));
    Instance {
        id: id.into(),
        name: name.into(),
        name_tag,
        uid_tag,
        tags: marks(CLUSTER),
        power: Power::Running,
        ..Instance::default()
    }
}

pub fn starting() -> Instance {
    Instance {
        power: Power::Starting,
        ..instance("i-1", "mine", Some("uid"))
    }
}

pub fn broken(id: &str) -> Instance {
    Instance {
        power: Power::Failed,
        state: "ERROR: no host has room".into(),
        ..instance(id, "mine", Some("uid"))
    }
}
