//! Finds the erased records, and notes what is still owed for them outside the store.

use super::Store;
use crate::Result;
use crate::rules::record::Record;
use morhub_schemas::wire::Erasure;

/// 1 while morhub's own copies are known to lack every erased record.
const SCRUBBED: &str = "erasures swept";
/// 1 once the erasures from format 1, of which adapters kept no note, have been put into their feeds again.
const ANNOUNCED: &str = "erasures announced";

#[derive(Clone, Copy)]
pub struct Erasures<'a> {
    pub(super) store: &'a Store,
}

impl Erasures<'_> {
    pub fn all(self) -> Result<Vec<Erasure>> {
        let erasure = |record: Record| {
            let keys = Vec::from_iter(record.erased.clone()?);
            Some(Erasure { record: record.id, time: record.gone(), type_name: record.type_name, keys })
        };
        self.store.records().with_key("erased", erasure)
    }

    /// Whether a record has been erased since [`Self::mark_scrubbed`].
    pub fn is_scrub_owed(self) -> Result<bool> {
        Ok(self.store.numbers().get(SCRUBBED)? == 0)
    }

    pub fn mark_scrubbed(self) -> Result<()> {
        self.store.write(|| self.store.numbers().put(SCRUBBED, 1))
    }

    pub(crate) fn owe_scrub(self) -> Result<()> {
        self.store.numbers().put(SCRUBBED, 0)
    }

    /// The erasures that the adapters may have no note of. They count as told from now on.
    pub(crate) fn take_unannounced(self) -> Result<Vec<Erasure>> {
        if self.store.numbers().get(ANNOUNCED)? == 1 {
            return Ok(Vec::new());
        }
        self.store.numbers().put(ANNOUNCED, 1)?;
        self.all()
    }
}
