//! Takes up the writes that have reached a remote system without the adapter's transaction ending, so that none of
//! them comes back as an edit or is made twice.

use super::Former;
use crate::connector::{Deed, Unfinished};
use crate::shadow::Shadow;
use crate::work::Work;
use crate::{Result, saved};
use morhub_schemas::{Digest, Request, Upkeep};

impl Work<'_> {
    pub fn recover(&mut self) -> Result<()> {
        let Some(remote) = self.db.remote() else { return Ok(()) };
        for Unfinished { type_name, id, deed, columns } in remote.unfinished(self.tables)? {
            let Some(table) = self.table(&type_name) else { continue };
            self.shadows.load(self.db, [table.note_name(&id)])?;
            self.marks.load(self.db, [table.note_name(&id)])?;
            match deed {
                Deed::Delete(whole) => {
                    self.save_rows(table, [(&id, &whole)].into_iter())?;
                    if let Some(record) = self.remove_shadow(table, &id).and_then(|shadow| shadow.record) {
                        self.formers.put(
                            &record.to_string(),
                            Former(id.clone(), Some(saved::name(table, &id, &whole))),
                        );
                    }
                    self.send(&Request::about(&type_name, &id).with(Upkeep::Unlink));
                    continue;
                }
                Deed::Insert(record) => {
                    self.retire(table, &[(id.clone(), self.now)])?;
                    let shadow = Shadow { record: Some(record), inserted: true, ..Shadow::default() };
                    self.store_shadow(table, &id, Default::default(), Some(shadow));
                }
                Deed::Update => {}
            }
            let Some(row) = self.read_rows(table, std::slice::from_ref(&id))?.remove(&id) else { continue };
            // Each field stands for what it shows. Where that is not the master's value, the feed has it written again.
            self.change_shadow(table, &id, |shadow| {
                shadow.buried = table.is_buried(&row);
                for (field, value) in table.fields.iter().zip(table.read(&row)) {
                    if field.reads.iter().any(|at| columns.contains(&table.columns[*at].name)) {
                        let known = shadow.field(&field.property);
                        (known.written, known.agreed, known.points_at) =
                            (true, Digest::of(&value.ok()), None);
                    }
                }
            });
            self.read_back(table, &[id], 0)?;
        }
        Ok(())
    }
}
