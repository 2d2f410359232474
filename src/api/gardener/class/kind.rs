//! The seven kinds of class. Each is watched as a type of its own, and all read as a [`Class`].

use std::sync::Arc;

use super::{Class, Rules, Vendor};
use crate::api::{Object, Related, Resource, World};
use crate::model::{Meta, ObjectKey};

/// A class of the kind at index `KIND` of [`ClassKind::ALL`].
pub struct Of<const KIND: usize>(Arc<Class>);

/// The watched form of one kind.
pub trait Stored: Object {
    fn class(&self) -> &Arc<Class>;
}

/// Work that needs a kind's type.
pub trait KindVisitor {
    type Output;

    fn visit<T: Stored>(self) -> Self::Output;
}

macro_rules! kinds {
    ($($variant:ident $kind:literal $plural:literal $vendor:expr;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum ClassKind {
            $($variant,)*
        }

        impl ClassKind {
            pub const ALL: [Self; 7] = [$(Self::$variant,)*];
            pub const RESOURCES: [Resource; 7] = [$(Self::$variant.resource(),)*];

            pub const fn resource(self) -> Resource {
                let (kind, plural) = match self {
                    $(Self::$variant => ($kind, $plural),)*
                };
                Resource { api_version: "machine.sapcloud.io/v1alpha1", kind, plural }
            }

            pub(super) fn vendor(self) -> Option<Vendor> {
                match self {
                    $(Self::$variant => $vendor,)*
                }
            }

            pub fn visit<V: KindVisitor>(self, visitor: V) -> V::Output {
                match self {
                    $(Self::$variant => visitor.visit::<Of<{ Self::$variant as usize }>>(),)*
                }
            }
        }
    };
}

kinds! {
    MachineClass "MachineClass" "machineclasses" None;
    Alicloud "AlicloudMachineClass" "alicloudmachineclasses" Some(Vendor::Alicloud);
    Aws "AWSMachineClass" "awsmachineclasses" Some(Vendor::Aws);
    Azure "AzureMachineClass" "azuremachineclasses" Some(Vendor::Azure);
    Gcp "GCPMachineClass" "gcpmachineclasses" Some(Vendor::Gcp);
    OpenStack "OpenStackMachineClass" "openstackmachineclasses" Some(Vendor::OpenStack);
    Packet "PacketMachineClass" "packetmachineclasses" Some(Vendor::Packet);
}

impl ClassKind {
    /// From a Machine's `spec.class.kind`.
    pub fn named(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|kind| kind.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        self.resource().kind
    }

    pub(super) fn rules(self) -> Rules {
        match self {
            Self::MachineClass => Rules::Current,
            _ => Rules::Legacy,
        }
    }
}

impl<const KIND: usize> Of<KIND> {
    #[expect(clippy::indexing_slicing, reason = "evaluated at compile time")]
    const KIND: ClassKind = ClassKind::ALL[KIND];
}

impl<const KIND: usize> Object for Of<KIND> {
    const RESOURCE: Resource = Self::KIND.resource();
    const OPTIONAL: bool = true;

    fn parse(json: &str) -> serde_json::Result<Self> {
        Class::parse(Self::KIND, json).map(|class| Self(class.into()))
    }

    fn meta(&self) -> &Meta {
        &self.0.meta
    }
}

impl<const KIND: usize> Stored for Of<KIND> {
    fn class(&self) -> &Arc<Class> {
        &self.0
    }
}

pub fn class<W: World>(world: &W, kind: ClassKind, key: &ObjectKey) -> Related<Class> {
    struct Get<'a, W>(&'a W, &'a ObjectKey);

    impl<W: World> KindVisitor for Get<'_, W> {
        type Output = Related<Class>;

        fn visit<T: Stored>(self) -> Related<Class> {
            match self.0.get::<T>(self.1) {
                Related::Loading => Related::Loading,
                Related::Unreadable(reason) => Related::Unreadable(reason),
                Related::Missing => Related::Missing,
                Related::Found(stored) => Related::Found(stored.class().clone()),
            }
        }
    }
    kind.visit(Get(world, key))
}
