//! Scans: comparing a whole table with its shadows, a batch per transaction.

use crate::Result;
use crate::connector::Which;
use crate::mapping::Table;
use crate::native::native_id;
use crate::state::{Cursor, Scan};
use crate::work::Work;
use morhub_schemas::{NativeId, Problem, ProblemKind, Request, Upkeep};

impl Work<'_> {
    pub fn rescan(&mut self) {
        let known = self.state.tables.iter_mut();
        let mapped = known.filter(|(name, _)| self.tables.iter().any(|table| table.type_name == **name));
        mapped.for_each(|(_, table)| table.rescan(false));
    }

    /// Takes the next step of the first scan under way. Call it only when nothing is left to capture.
    pub fn scan(&mut self) -> Result<()> {
        let scanning = |table: &Table| self.state.tables[&table.type_name].scan.clone();
        let Some((table, Scan { blocking, cursor })) =
            self.tables.iter().find_map(|table| Some((table, scanning(table)?)))
        else {
            return Ok(());
        };
        let (ids, next) = match cursor {
            Cursor::Rows(after) => {
                let mut keys = self.db.keys(table, after.as_deref(), self.batch)?;
                let ids = Vec::from_iter(keys.iter().filter_map(|key| native_id(key)));
                let next = if keys.len() == self.batch {
                    Some(Cursor::Rows(keys.pop()))
                } else {
                    Some(Cursor::Shadows(table.note_name(&NativeId::default())))
                };
                (ids, next)
            }
            Cursor::Shadows(after) => {
                let names = self.shadows.read(self.db, Which::AfterName(&after, self.batch))?;
                let mut ids = Vec::from_iter(names.iter().map_while(|(_, name)| table.id_in(name)));
                let next = ids
                    .last()
                    .filter(|_| ids.len() == self.batch)
                    .map(|id| Cursor::Shadows(table.note_name(id)));
                let rows = self.read_rows(table, &ids)?;
                ids.retain(|id| !rows.contains_key(id));
                (ids, next)
            }
        };
        let before = self.outbox.newest(self.state.last);
        self.examine(table, &ids)?;
        if next.is_none() {
            self.report_keyless(table)?;
        }
        let newest = self.outbox.newest(self.state.last);
        self.stirred |= newest != before;
        if blocking {
            self.state.scanned = newest;
        }
        if let Some(known) = self.state.tables.get_mut(&table.type_name) {
            known.first &= next.is_some();
            known.scan = next.map(|cursor| Scan { blocking, cursor });
        }
        Ok(())
    }

    /// A row with a NULL in its key has no ID, so the table as a whole gets the problem.
    pub(super) fn report_keyless(&mut self, table: &Table) -> Result<()> {
        let count = self.db.count_keyless(table)?;
        let known = self.state.tables.get_mut(&table.type_name);
        if known.is_some_and(|known| std::mem::replace(&mut known.keyless, count) != count) {
            let key = table.key_names().join(", ");
            let message = format!(
                "{count} rows of {} are not synced, as their key ({key}) is NULL; give them one",
                table.name
            );
            let problem = Problem { kind: ProblemKind::Unreadable, native_id: None, property: None, message };
            let request = Request { type_name: table.type_name.clone(), ..Request::default() };
            self.send(&request.with(Upkeep::Problems(Vec::from_iter((count > 0).then_some(problem)))));
        }
        Ok(())
    }
}
