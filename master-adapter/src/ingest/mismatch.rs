//! A row that was matched to the wrong record and split out again, which a restored store must repeat.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::merging;
use crate::store::Store;
use morhub_schemas::{NativeId, RecordId};
use morhub_xref::{Part, part_of_row};

/// A wrongly matched row that has been split out of `whole`, and has become the record `part`.
pub struct Mismatch {
    pub whole: RecordId,
    pub part: RecordId,
    pub system: String,
    pub row: NativeId,
}

impl Mismatch {
    /// Those that `store` has split, and its older `copy` has not.
    pub fn since(copy: &Store, store: &Store) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for part in store.records().splits()? {
            if copy.records().find(part.id)?.is_some() {
                continue;
            }
            let Some(whole) = copy.records().survivor(part.split_from[0])? else { continue };
            for (system, row) in whole.links.all() {
                let is_its = match &part.matched_in {
                    Some(matched_in) => {
                        *matched_in == system && part_of_row(&whole.parts, &system, &row).is_none()
                    }
                    // Format 1 did not note the system.
                    None => store.links().last(&system, &part.type_name, &row)? == Some(part.id),
                };
                if is_its {
                    found.push(Self { whole: part.split_from[0], part: part.id, system, row });
                    break;
                }
            }
        }
        Ok(found)
    }

    /// The record gets the same ID again, since the adapters and the erasures know it by that.
    pub fn repeat(&self, intake: &mut Intake) -> Result<()> {
        if let Some(whole) = intake.store.records().survivor(self.whole)?
            && whole.is_alive()
            && whole.links.rows_in(&self.system).contains(&self.row)
        {
            merging::split_off(intake, whole, Part::of_row(self.part, &self.system, &self.row))?;
        }
        Ok(())
    }
}
