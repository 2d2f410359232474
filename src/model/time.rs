//! Points in time. Arithmetic saturates, because durations come from users' objects.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Nanoseconds since the Unix epoch. Written as Kubernetes does: RFC 3339, in whole seconds.
/// Never zero, so that an `Option` of one is no larger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, smart_default::SmartDefault)]
pub struct Time(#[default(NonZeroU64::MIN)] NonZeroU64);

impl Time {
    pub const EPOCH: Self = Self(NonZeroU64::MIN);

    /// The nearer of two optional deadlines.
    pub fn earliest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min()
    }

    pub fn unix_seconds(self) -> u64 {
        self.0.get() / 1_000_000_000
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        let nanos = u64::try_from(timestamp.as_nanosecond().max(0)).unwrap_or(u64::MAX);
        NonZeroU64::new(nanos).map_or(Self::EPOCH, Self)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let nanos = u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX);
        Self(self.0.saturating_add(nanos))
    }
}

impl Sub for Time {
    type Output = Duration;

    /// Zero if `earlier` is in fact later.
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_seconds = Timestamp::from_second(self.unix_seconds().cast_signed());
        whole_seconds.unwrap_or(Timestamp::MAX).fmt(f)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Timestamp::deserialize(deserializer).map(Self::from)
    }
}

/// A wait that doubles with each failure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Backoff {
    pub min: Duration,
    pub max: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row, the first being 1.
    pub fn after(&self, failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(failures.saturating_sub(1));
        self.min.saturating_mul(factor).min(self.max)
    }

    /// As [`after`](Self::after), less up to a quarter that depends on `who`, so that Machines
    /// that failed together do not retry together.
    pub fn spread(&self, failures: u32, who: &str) -> Duration {
        let seed = BuildHasherDefault::<DefaultHasher>::new().hash_one((who, failures));
        let chance = fastrand::Rng::with_seed(seed).f64();
        self.after(failures).mul_f64(1.0 - chance / 4.0)
    }
}
