//! Resource IDs, in which case means nothing.

/// A type of resource that calls can make and delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Vm,
    Interface,
    Address,
    Disk,
    AvailabilitySet,
}

impl Kind {
    pub(super) fn named(provider: &str, collection: &str) -> Option<Self> {
        use Kind::*;
        let mut all = [Vm, Interface, Address, Disk, AvailabilitySet].into_iter();
        all.find(|it| {
            it.provider().eq_ignore_ascii_case(provider)
                && it.collection().eq_ignore_ascii_case(collection)
        })
    }

    pub(super) fn provider(self) -> &'static str {
        match self {
            Self::Interface | Self::Address => "Microsoft.Network",
            Self::Vm | Self::Disk | Self::AvailabilitySet => "Microsoft.Compute",
        }
    }

    pub(super) fn collection(self) -> &'static str {
        match self {
            Self::Vm => "virtualMachines",
            Self::Interface => "networkInterfaces",
            Self::Address => "publicIPAddresses",
            Self::Disk => "disks",
            Self::AvailabilitySet => "availabilitySets",
        }
    }

    pub(super) fn full_name(self) -> String {
        format!("{}/{}", self.provider(), self.collection())
    }
}

#[derive(Clone, Debug, derive_more::Display)]
#[display("/subscriptions/{subscription}/resourceGroups/{group}/providers/{}/{name}", kind.full_name())]
pub struct Id {
    pub subscription: String,
    pub group: String,
    pub kind: Kind,
    pub name: String,
}

impl Id {
    pub fn new(subscription: &str, group: &str, kind: Kind, name: &str) -> Self {
        Self {
            subscription: subscription.into(),
            group: group.into(),
            kind,
            name: name.into(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let (subscription, group, rest) = split(text)?;
        let [provider, collection, name] = rest[..] else {
            return None;
        };
        let kind = Kind::named(provider, collection)?;
        Some(Self::new(subscription, group, kind, name))
    }

    /// What it is stored under.
    pub fn key(&self) -> String {
        self.to_string().to_lowercase()
    }

    /// Another resource of the same group.
    pub fn beside(&self, kind: Kind, name: &str) -> Self {
        Self::new(&self.subscription, &self.group, kind, name)
    }

    /// As Compute often writes it.
    pub fn with_upper_case_group(mut self) -> Self {
        self.group = self.group.to_uppercase();
        self
    }
}

/// The subscription, the group, and what follows `providers`, of any resource's ID.
pub fn split(id: &str) -> Option<(&str, &str, Vec<&str>)> {
    let mut segments = id.strip_prefix('/')?.split('/');
    let mut after = |word: &str| {
        segments.next().filter(|it| it.eq_ignore_ascii_case(word))?;
        segments.next()
    };
    let (subscription, group) = (after("subscriptions")?, after("resourceGroups")?);
    let rest = Vec::from_iter([after("providers")?].into_iter().chain(segments));
    (!rest.contains(&"")).then_some((subscription, group, rest))
}
