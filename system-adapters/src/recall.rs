//! A row that has left its map's `where` has no link, and only its shadow knows its record. No first scan finds such a
//! row, so the master keeps the shadows of those maps while the system is uninstalled.

use crate::Result;
use crate::connector::Row;
use crate::mapping::{Field, Table};
use crate::shadow::{Shadow, Standing};
use crate::work::Work;
use morhub_schemas::inventory::KeptShadow;
use morhub_schemas::{NativeId, Request, Sequence, Upkeep, to_json};

/// A shadow without any value, and without the numbers of requests, which begin again at the next install.
pub fn to_keep(id: &NativeId, mut shadow: Shadow) -> Option<KeptShadow> {
    shadow.born = Sequence::default();
    shadow.first = Sequence::default();
    for known in shadow.fields.values_mut() {
        known.pending = Sequence::default();
        known.trouble = None;
        known.exact = None;
        known.held = None;
    }
    Some(KeptShadow { record: shadow.record?, id: id.clone(), shadow: to_json(&shadow) })
}

fn is_same_row(table: &Table, shadow: &Shadow, row: &Row) -> bool {
    let is_unchanged =
        |field: &Field| shadow.fields.get(&field.property).is_some_and(|known| known.seen == field.seen(row));
    table.fields.iter().all(is_unchanged)
        || table.match_keys(&table.read(row)).iter().any(|key| shadow.keys.contains(key))
}

impl Work<'_> {
    /// Gives those of these rows that are outside `where` their shadows again. The first scan finds the others.
    pub fn recall(&mut self, table: &Table, kept_shadows: &[KeptShadow]) -> Result<()> {
        let ids = Vec::from_iter(kept_shadows.iter().map(|kept| kept.id.clone()));
        self.shadows.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        let rows = self.read_rows(table, &ids)?;
        for KeptShadow { id, shadow, .. } in kept_shadows {
            let Some(row) = rows.get(id).filter(|row| !table.includes(row)) else { continue };
            let mut shadow: Shadow = serde_json::from_str(shadow)?;
            if is_same_row(table, &shadow, row) {
                let request = Request { record: shadow.record, ..Request::about(&table.type_name, id) };
                self.send(&request.with(Upkeep::Leave));
            } else if shadow.standing != Standing::Left {
                continue;
            }
            // Should a stranger return under a shadow that had left already, that is noticed as it always is.
            shadow.standing = Standing::Left;
            let (known, derived) = self.take_shadow(table, id);
            self.store_shadow(table, id, derived, known.or(Some(shadow)));
        }
        Ok(())
    }
}
