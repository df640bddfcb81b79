//! Before an uninstall drops the shadows, the adapter tells the master what each row shows. A column that rounds or has a
//! default shows another value than its record has, and that must not pass for an edit when the system is installed again.

use crate::Result;
use crate::connector::{Row, Which};
use crate::mapping::Table;
use crate::shadow::Shadow;
use crate::work::Work;
use morhub_schemas::{NativeId, Request, Upkeep};

/// The values of a row that are no edits. A reference is never rounded.
fn inventory_of(table: &Table, id: &NativeId, shadow: &Shadow, row: &Row) -> Request {
    let mut request = Request::about(&table.type_name, id).with(Upkeep::Inventory);
    for (field, value) in table.fields.iter().zip(table.read(row)) {
        let is_settled = shadow.fields.get(&field.property).is_some_and(|known| {
            known.mapping == field.fingerprint && known.seen == field.seen(row) && known.trouble.is_none()
        });
        if let Ok(value) = value
            && is_settled
            && field.claims
            && field.target().is_none()
        {
            request.changes.insert(field.property.clone(), value);
        }
    }
    request
}

impl Work<'_> {
    /// Tells of the next batch of rows, if an inventory has been ordered.
    pub fn continue_inventory(&mut self) -> Result<()> {
        let Some(after) = self.state.inventory.take() else { return Ok(()) };
        self.wrote |= self.shadows.flush(self.db)?;
        let names = self.shadows.read(self.db, Which::AfterName(&after, self.batch))?;
        for table in self.tables.iter().filter(|table| table.map.mode.publishes()) {
            let ids = Vec::from_iter(names.iter().filter_map(|(_, name)| table.id_in(name)));
            let rows = self.read_rows(table, &ids)?;
            for id in &ids {
                let shadow = self.shadows.get(&table.note_name(id)).filter(|shadow| shadow.is_open());
                if let Some((shadow, row)) = shadow.zip(rows.get(id)) {
                    self.send(&inventory_of(table, id, shadow, row));
                }
            }
        }
        self.state.inventory =
            names.last().filter(|_| names.len() == self.batch).map(|(_, name)| name.clone());
        Ok(())
    }
}
