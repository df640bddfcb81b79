//! A row that has left its map's `where` has no link, and only its shadow knows its record. The master keeps such
//! shadows while the system is uninstalled, since no first scan would find those rows.

use crate::Result;
use crate::mapping::Table;
use crate::shadow::Shadow;
use crate::work::Work;
use morhub_schemas::inventory::Outsider;
use morhub_schemas::{NativeId, Request, Sequence, Upkeep, to_json};

/// A shadow without any value, and without the numbers of requests, which begin again at the next install.
pub fn outsider(id: &NativeId, mut shadow: Shadow) -> Option<Outsider> {
    shadow.born = Sequence::default();
    shadow.first = Sequence::default();
    for known in shadow.fields.values_mut() {
        known.pending = Sequence::default();
        known.trouble = None;
        known.exact = None;
    }
    Some(Outsider { record: shadow.record?, id: id.clone(), shadow: to_json(&shadow) })
}

impl Work<'_> {
    /// Gives these rows their shadows again, if they are still outside. The first scan finds the others.
    pub fn recall(&mut self, table: &Table, outsiders: &[Outsider]) -> Result<()> {
        let ids = Vec::from_iter(outsiders.iter().map(|outsider| outsider.id.clone()));
        self.shadows.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        let rows = self.read_rows(table, &ids)?;
        for Outsider { id, shadow, .. } in outsiders {
            let Some(row) = rows.get(id).filter(|row| !table.includes(row)) else { continue };
            let shadow: Shadow = serde_json::from_str(shadow)?;
            let is_unchanged = table.fields.iter().all(|field| {
                shadow.fields.get(&field.property).is_some_and(|known| known.seen == field.seen(row))
            });
            // That tells the master that this is no new database.
            if is_unchanged {
                self.send(&Request::about(&table.type_name, id).with(Upkeep::Leave));
            }
            let (known, derived) = self.take_shadow(table, id);
            self.store_shadow(table, id, derived, known.or(Some(shadow)));
        }
        Ok(())
    }
}
