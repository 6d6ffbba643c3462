//! The choices that a study would change. Each is a trait with a folder of implementations, one file each, and a
//! list that gives them the names by which a configuration chooses.

mod block;
mod checked;
mod dram;
mod hash;
mod interconnect;
mod prefetch;
mod replacement;
mod warp;

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::block::BlockScheduler;
pub(crate) use self::checked::{Checked, catch, check_route, violate};
pub use self::dram::{DramRequest, DramScheduler};
pub use self::hash::AddressHash;
pub(crate) use self::interconnect::share_of;
pub use self::interconnect::{Hop, Interconnect, Trip};
pub use self::prefetch::Prefetcher;
pub use self::replacement::Replacement;
pub use self::warp::{Candidates, WarpScheduler};

/// The name of an implementation of a policy, and its constructor.
pub type Named<P> = (&'static str, fn(&<P as Policy>::Settings) -> Box<P>);

/// A policy's trait object.
pub trait Policy: 'static {
    /// The part of the configuration that an implementation is made from.
    type Settings;
    /// Every implementation.
    const ALL: &'static [Named<Self>];
}

/// One implementation of a policy. In a configuration it is its name.
pub struct Choice<P: Policy + ?Sized>(Named<P>);

impl<P: Policy + ?Sized> Choice<P> {
    /// One that is not in the list, such as another crate's.
    pub fn new(name: &'static str, build: fn(&P::Settings) -> Box<P>) -> Self {
        Self((name, build))
    }

    /// One of the list.
    pub(crate) fn named(name: &str) -> Self {
        let found = P::ALL.iter().find(|named| named.0 == name);
        Self(*found.expect("the model names only its own policies"))
    }

    /// A new instance.
    pub fn build(&self, settings: &P::Settings) -> Box<P> {
        self.0.1(settings)
    }

    /// A new instance whose choices are checked.
    pub(crate) fn checked(&self, settings: &P::Settings) -> Checked<P> {
        Checked {
            name: self.0.0,
            policy: self.build(settings),
        }
    }
}

impl<P: Policy + ?Sized> Clone for Choice<P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P: Policy + ?Sized> Copy for Choice<P> {}

impl<P: Policy + ?Sized> fmt::Debug for Choice<P> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.0.0)
    }
}

impl<P: Policy + ?Sized> Serialize for Choice<P> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.0)
    }
}

impl<'de, P: Policy + ?Sized> Deserialize<'de> for Choice<P> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        P::ALL
            .iter()
            .find(|named| named.0 == name)
            .copied()
            .map(Self)
            .ok_or_else(|| {
                let names: Vec<&str> = P::ALL.iter().map(|named| named.0).collect();
                serde::de::Error::custom(format!(
                    "there is no policy `{name}`; choose from {}",
                    names.join(", ")
                ))
            })
    }
}
