//! Capture: from the change log to requests in the outbox.
//!
//! The log is first folded, in order, into a mark for each row. Rows are read only once the log is empty,
//! since only then does an ID mean the same row in the marks as in the table.

mod fields;
mod fold;
mod identity;
mod parents;
mod scan;

use crate::Result;
use crate::book::Page;
use crate::connector::{Row, Shelf, Which};
use crate::mapping::Table;
use crate::work::Work;
use morhub_schemas::{NativeId, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};

/// A transaction folds this many times as many log entries as it reads rows.
const FOLD_FACTOR: usize = 10;

/// What the log has said of one ID since its row was last read. Times are by the application's clock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// The table's place among the system's, parents first.
    rank: usize,
    /// When the row that has the shadow was deleted.
    ended: Option<Timestamp>,
    /// When a whole row was last put here.
    inserted: Option<Timestamp>,
    /// When each column was last changed.
    columns: BTreeMap<String, Timestamp>,
}

const REUSED: char = 'a';

impl Page for Mark {
    const SHELF: Shelf = Shelf::Marks;

    /// Marks are taken in this order: IDs that may mean another row now, so that no reference is
    /// misread; then rows, parents first; then deletes, children first.
    fn tag(&self) -> String {
        match (self.ended, self.inserted) {
            (Some(_), Some(_)) => format!("{REUSED}{:04}", self.rank),
            (None, _) => format!("b{:04}", self.rank),
            (Some(_), None) => format!("c{:04}", 9999 - self.rank),
        }
    }
}

impl<'a> Work<'a> {
    /// Captures up to a batch of rows, and tells whether that was all there is.
    pub fn capture(&mut self) -> Result<bool> {
        let limit = self.batch * FOLD_FACTOR;
        let changes = self.db.take_changes(limit)?;
        let more = changes.len() == limit;
        self.fold(changes)?;
        if more {
            return Ok(false);
        }
        self.state.soft.drained = self.now;
        let mut room = self.batch;
        while let Some((tag, table, ids)) = self.next_marks(room.max(1))? {
            if room == 0 {
                return Ok(false);
            }
            room -= ids.len();
            if tag.starts_with(REUSED) {
                self.identify(table, &ids)?;
            } else {
                self.examine(table, &ids)?;
            }
        }
        Ok(true)
    }

    /// Captures everything, however much it is.
    pub fn capture_all(&mut self) -> Result<()> {
        while !self.capture()? {}
        Ok(())
    }

    /// The first marks, as far as they share a tag and a table.
    fn next_marks(&mut self, limit: usize) -> Result<Option<(String, &'a Table, Vec<NativeId>)>> {
        loop {
            let mut marks = Vec::new();
            if self.marks.bare {
                marks.extend(self.marks.pages().map(|(name, mark)| (mark.tag(), name.clone())));
                marks.sort();
            } else {
                self.wrote |= self.marks.flush(self.db)?;
                marks = self.marks.read(self.db, Which::AfterTag("", "", limit))?;
                self.marks.bare = marks.is_empty();
            }
            let Some((tag, name)) = marks.first().cloned() else { return Ok(None) };
            let Some(table) = self.tables.iter().find(|table| table.id_in(&name).is_some()) else {
                // Its type is no longer mapped. Mapping it again starts with a scan.
                self.marks.take(&name);
                continue;
            };
            let alike = marks.iter().take(limit).take_while(|(other, _)| *other == tag);
            let ids = alike.filter_map(|(_, name)| table.id_in(name)).collect();
            return Ok(Some((tag, table, ids)));
        }
    }

    /// Compares rows with their shadows and sends what differs. Returns those that exist.
    pub fn examine(&mut self, table: &'a Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
        let (mut ids, mut rows) = (ids.to_vec(), self.identify(table, ids)?);
        self.add_ancestors(table, &mut ids, &mut rows)?;
        let mut present =
            Vec::from_iter(ids.iter().filter_map(|id| rows.get(id).map(|row| (id, row, table.read(row)))));
        // Marks come in the order of their names, in which 10 is before 9.
        present.sort_by_key(|(id, ..)| (id.0.len(), *id));
        self.adopt_twins(table, &present)?;
        let early = self.load_parents(table, &present)?;
        for (id, row, values) in present {
            let mark = self.marks.take(&table.note_name(id)).unwrap_or_default();
            self.capture_row(table, id, row, values, &mark);
        }
        self.name_parents(table, early);
        let (mut gone, now) = (Vec::new(), self.now);
        for id in ids.iter().filter(|id| !rows.contains_key(id)) {
            match self.marks.take(&table.note_name(id)).map(|mark| mark.ended) {
                // REPLACE removed it. It goes last, with the logged deletes, since its successor may be unread.
                Some(None) => self.mark(table, id, |mark| mark.ended = Some(now)),
                ended => gone.push((id.clone(), ended.flatten())),
            }
        }
        self.capture_deletes(table, &gone)?;
        Ok(rows)
    }
}
