//! Which row is which: telling a rewritten row from a stranger under its ID, and capturing deletes.

use crate::Result;
use crate::connector::Row;
use crate::mapping::Table;
use crate::shadow::{Shadow, claim_time};
use crate::work::Work;
use morhub_schemas::{NativeId, Request, Timestamp, Upkeep, Value};
use std::collections::{BTreeSet, HashMap};

/// A row that exists, with its fields' values.
pub(super) type Present<'r> = (&'r NativeId, &'r Row, Vec<Result<Value, String>>);

/// Whether a row that was deleted and inserted again is still the same thing.
fn is_rewrite(table: &Table, shadow: &Shadow, row: &Row) -> bool {
    table.match_keys(&table.read(row)).iter().any(|key| shadow.keys.contains(key))
        || table
            .fields
            .iter()
            .all(|field| shadow.fields.get(&field.property).is_none_or(|known| known.seen == field.seen(row)))
}

impl<'a> Work<'a> {
    /// Reads rows, and parts each from a shadow that is another row's.
    pub(super) fn identify(&mut self, table: &'a Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
        self.marks.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        self.shadows.load(self.db, ids.iter().map(|id| table.note_name(id)))?;
        let rows = self.read_rows(table, ids)?;
        let mut replaced = Vec::new();
        for id in ids {
            let name = table.note_name(id);
            let Some(ended) = self.marks.get(&name).and_then(|mark| mark.ended) else { continue };
            let Some(row) = rows.get(id) else {
                self.mark(table, id, |mark| mark.inserted = None);
                continue;
            };
            self.mark(table, id, |mark| (mark.ended, mark.inserted) = (None, mark.inserted.or(Some(ended))));
            if self.shadows.get(&name).is_some_and(|shadow| !is_rewrite(table, shadow, row)) {
                replaced.push((id.clone(), ended));
            }
        }
        self.retire(table, &replaced)?;
        Ok(rows)
    }

    /// Frees IDs that other rows have taken. A row with a match key may yet turn up under another ID, as
    /// when a table is reloaded in a new order, so its delete waits under a stand-in ID until all rows are read.
    pub fn retire(&mut self, table: &'a Table, replaced: &[(NativeId, Timestamp)]) -> Result<()> {
        let (mut moved, mut deleted) = (Vec::new(), Vec::new());
        for (id, ended) in replaced {
            match self.shadows.get(&table.note_name(id)) {
                None => {}
                Some(shadow) if shadow.keys.is_empty() => deleted.push((id.clone(), Some(*ended))),
                Some(_) => {
                    let stand_in =
                        NativeId(format!("{id} (replaced {})", self.outbox.newest(self.state.last)));
                    self.rekey(table, id, &stand_in);
                    self.mark(table, &stand_in, |mark| mark.ended = Some(*ended));
                    moved.push(id.clone());
                }
            }
        }
        self.resend_orphans(table, &moved)?;
        self.capture_deletes(table, &deleted)
    }

    /// Gives a new row the shadow of a vanished one with an equal match key: it is the same, rewritten.
    /// SQLite's REPLACE removes such a row without firing any trigger.
    pub(super) fn adopt_twins(&mut self, table: &'a Table, present: &[Present]) -> Result<()> {
        let is_new = |work: &Self, id| work.shadows.get(&table.note_name(id)).is_none();
        let new = present.iter().filter(|(id, ..)| is_new(self, id));
        let new = Vec::from_iter(new.map(|(id, _, values)| (*id, table.match_keys(values))));
        let found = self
            .matches
            .find(self.db, new.iter().flat_map(|(_, keys)| keys).map(|key| key.0.clone()).collect())?;
        let rows_with = |names: &Vec<String>| {
            Vec::from_iter(names.iter().filter_map(|name| Some(self.matches.get(name)?.1.clone())))
        };
        let mut found: HashMap<&String, Vec<NativeId>> =
            found.iter().map(|(key, names)| (key, rows_with(names))).collect();
        let twins = Vec::from_iter(BTreeSet::from_iter(found.values().flatten().cloned()));
        let alive = self.read_rows(table, &twins)?;
        found.values_mut().for_each(|twins| twins.retain(|twin| !alive.contains_key(twin)));
        self.shadows.load(self.db, found.values().flatten().map(|twin| table.note_name(twin)))?;
        let mut moved = Vec::new();
        for (id, keys) in new {
            let mut twins = keys.iter().filter_map(|key| found.get(&key.0)).flatten();
            if let Some(twin) = twins.find(|twin| !is_new(self, twin)) {
                self.marks.take(&table.note_name(twin));
                self.rekey(table, twin, id);
                moved.push(twin.clone());
            }
        }
        self.resend_orphans(table, &moved)
    }

    /// Sends the delete of each row that has a shadow, with its time if the log gave one.
    pub fn capture_deletes(
        &mut self,
        table: &'a Table,
        gone: &[(NativeId, Option<Timestamp>)],
    ) -> Result<()> {
        let mut deleted = Vec::new();
        for (id, ended) in gone {
            let Some(shadow) = self.remove_shadow(table, id) else { continue };
            let time = claim_time(*ended, shadow.newest_time(), self.now);
            self.send(&Request {
                deleted: true,
                time: Some(time),
                hops: self.hops,
                ..Request::about(&table.type_name, id)
            });
            self.state.floor = self.state.floor.max(time);
            self.outbox.guards.extend(shadow.record.map(|record| record.to_string()));
            deleted.push(id.clone());
        }
        self.resend_orphans(table, &deleted)
    }

    /// Where foreign keys are off, rows may still point at an ID that has lost its row. Applying their
    /// records again makes them wait for it, as problems.
    fn resend_orphans(&mut self, parent: &Table, ids: &[NativeId]) -> Result<()> {
        for table in self.tables.iter().filter(|_| !ids.is_empty()) {
            for field in table.fields.iter().filter(|field| field.kind.target() == Some(&parent.type_name)) {
                for row in self.db.rows(table, &field.reads, ids)? {
                    if let Some(id) = table.id_of(&row) {
                        self.send(&Request::about(&table.type_name, &id).with(Upkeep::Resend));
                    }
                }
            }
        }
        Ok(())
    }
}
