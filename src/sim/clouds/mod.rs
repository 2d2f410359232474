//! One folder for each simulated cloud, and the registry. Nothing else in `sim/` names a cloud.

pub mod alibaba;
pub mod aws;
pub mod azure;
pub mod gcp;
pub mod openstack;

use std::fmt;

/// The benchmarks' fleet. The engine does the same work on any cloud, so one is enough.
pub(super) use self::alibaba::settled;
use super::simulator::Descriptor;
use crate::model::Action;

/// Makes [`Cloud`] from a list, so that a cloud cannot be in one place and missing from another.
macro_rules! registry {
    ($($cloud:ident => $descriptor:expr,)+) => {
        /// A value of `--cloud`.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, clap::ValueEnum)]
        pub enum Cloud {
            #[default]
            $($cloud,)+
        }

        impl Cloud {
            pub const ALL: [Self; [$(stringify!($cloud)),+].len()] = [$(Self::$cloud),+];

            pub fn descriptor(self) -> &'static Descriptor {
                match self {
                    $(Self::$cloud => &$descriptor,)+
                }
            }
        }
    };
}

// The first is the default.
registry! {
    Alibaba => alibaba::DESCRIPTOR,
    Gcp => gcp::DESCRIPTOR,
    Aws => aws::DESCRIPTOR,
    Azure => azure::DESCRIPTOR,
    Openstack => openstack::DESCRIPTOR,
}

impl Cloud {
    /// Those that drover may send, and so those that a limit may name.
    pub fn actions(self) -> &'static [Action] {
        let provider = self.descriptor().cloud.provider();
        provider.map_or(&[], |it| it.actions())
    }
}

impl fmt::Display for Cloud {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.descriptor().cloud.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;
    use crate::model::{self, Registered};

    #[test]
    fn every_cloud_with_a_driver_is_simulated_under_its_own_name() {
        for driven in model::Cloud::all() {
            let simulated = Cloud::from_str(driven.name(), false).unwrap();
            assert_eq!(simulated.descriptor().cloud, driven);
        }
    }
}
