//! What it takes to make a VM.

use super::{Naming, Owner, Sensitive, Shared, Tags, Text, alibaba, gcp};

/// The tag or label that says which installation of drover made a VM.
pub const INSTALLATION_TAG: &str = "drover-installation";
/// On a VM with no room for that tag, it joins the installation to the UID in the UID tag.
const JOINER: char = '_';
const MAX_GCE_LABELS: usize = 64;

/// The settings that the Machines of a set have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LaunchSpec {
    Alibaba(alibaba::Spec),
    Gcp(gcp::Spec),
}

/// One create. The driver names and tags the VM so that it [answers to](super::Instance::answers_to)
/// `owner`, and adds the UID tag.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub owner: Owner,
    pub spec: Shared<LaunchSpec>,
    pub user_data: Option<Sensitive>,
    /// The same for every resend of one attempt.
    pub token: uuid::Uuid,
}

impl Launch {
    /// The same create, of a VM that names its installation. Only a driver may read its owner.
    pub fn made_by(&self, installation: Text) -> Self {
        let (given, limit) = match &*self.spec {
            LaunchSpec::Alibaba(spec) => (&spec.tags, alibaba::MAX_TAGS),
            LaunchSpec::Gcp(spec) => (&spec.labels, MAX_GCE_LABELS),
        };
        let (mut launch, mut marks) = (self.clone(), Tags::clone(&self.owner.marks));
        marks.insert(INSTALLATION_TAG.into(), installation.clone());
        let is_added =
            |key: &&Text| !given.contains_key(*key) && !key.starts_with(gcp::NETWORK_TAG);
        let uid_and_name = 1 + usize::from(self.owner.naming == Naming::NameTag);
        match given.len() + marks.keys().filter(is_added).count() + uid_and_name <= limit {
            true => launch.owner.marks = Shared::new(marks),
            false => launch.owner.uid = format!("{}{JOINER}{installation}", self.owner.uid).into(),
        }
        launch
    }
}

/// Takes the Machine's UID out of a VM's tags, and leaves the installation as a tag of its own.
pub fn take_uid(tags: &mut Tags, key: &str) -> Option<Text> {
    let value = tags.remove(key)?;
    let Some((uid, installation)) = value.split_once(JOINER) else {
        return Some(value);
    };
    tags.insert(INSTALLATION_TAG.into(), installation.into());
    Some(uid.into())
}
