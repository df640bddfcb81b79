//! Tells a store that has been restored from one of which a second copy is in use. Either way an adapter has read log
//! entries that the store lacks. But each entry's stamp says where the store was that wrote it, and only a copy was
//! elsewhere. Pure.

use morhub_schemas::Digest;

/// How many of a stamp's low bits stay random.
const RANDOM_BITS: u32 = 40;
/// A stamp that is wholly random never has this bit.
const MARKED: u64 = 1 << 63;

/// Where a store is, as the high bits of its stamps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoreLocation(u64);

impl StoreLocation {
    /// `place` is anything that differs between a store and its copy.
    pub fn at(place: Digest) -> Self {
        Self::in_stamp(place.number().cast_unsigned() | MARKED)
    }

    fn in_stamp(stamp: u64) -> Self {
        Self(stamp >> RANDOM_BITS)
    }

    pub(crate) fn mark(self, random: u64) -> u64 {
        (self.0 << RANDOM_BITS) | (random % (1 << RANDOM_BITS))
    }

    /// Whether a stamp is known to have been made somewhere else.
    pub(crate) fn is_foreign(self, stamp: u64) -> bool {
        stamp & MARKED != 0 && Self::in_stamp(stamp) != self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_stamp_from_another_location_is_foreign() {
        let [here, there] = ["here", "there"].map(|place| StoreLocation::at(Digest::of(&place)));
        let random = (1 << 53) - 1;
        assert!(here.is_foreign(there.mark(random)));
        assert!(!here.is_foreign(here.mark(random)));
        assert!(!here.is_foreign(random));
        assert_ne!(here.mark(1), here.mark(3));
    }
}
