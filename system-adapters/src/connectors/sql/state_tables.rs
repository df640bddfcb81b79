//! The state tables as the adapter sees them: most are rows, and on a server some are journals.

use super::entries::{JOURNALS, StoredRows, is_journal};
use super::journal::Journal;
use super::{Dialect, Fault, Sql};
use crate::Result;
use crate::connector::{Cause, Entries, Entry, Put, Scrubbed, StateTable, Transactions, Which};
use std::path::{Path, PathBuf};

/// The journals' indexes are kept beside `state_file`, if one is given.
pub fn journals<D: Dialect>(state_file: Option<&Path>) -> Vec<Journal> {
    let journal = |table| Journal::new(table, state_file.map(|file| index_file(file, table)));
    JOURNALS.into_iter().filter(|table| is_journal::<D>(*table)).map(journal).collect()
}

fn index_file(state_file: &Path, table: StateTable) -> PathBuf {
    state_file.with_extension(format!("{}.index", table.name().trim_start_matches("morhub_")))
}

fn journal_of(journals: &mut [Journal], table: StateTable) -> Option<&mut Journal> {
    journals.iter_mut().find(|journal| journal.table() == table)
}

impl<D: Dialect> Entries for Sql<D> {
    fn read_entries(&mut self, table: StateTable, which: Which) -> Result<Vec<Entry>> {
        // A journal takes many statements to read, and its adapter may be at work on another connection.
        if is_journal::<D>(table) && !self.in_transaction {
            let entries = self.begin_snapshot().and_then(|()| self.read_entries(table, which));
            let ended = self.roll_back();
            return entries.and_then(|entries| ended.map(|()| entries));
        }
        let mut rows = StoredRows(&mut self.db);
        match journal_of(&mut self.journals, table) {
            Some(journal) => journal.read(&mut rows, which),
            None => rows.read_entries(table, which),
        }
    }

    fn write_entries(&mut self, table: StateTable, put: Put, entries: Vec<Entry>) -> Result<()> {
        let mut rows = StoredRows(&mut self.db);
        match journal_of(&mut self.journals, table) {
            Some(journal) => journal.write(&mut rows, entries),
            None => rows.write_entries(table, put, entries),
        }
    }

    fn remove_entries(&mut self, table: StateTable, names: Vec<String>) -> Result<()> {
        let mut rows = StoredRows(&mut self.db);
        match journal_of(&mut self.journals, table) {
            Some(journal) => journal.remove(&mut rows, names),
            None => rows.remove_entries(table, names),
        }
    }

    fn trim_entries(&mut self, table: StateTable, last: &str) -> Result<()> {
        let mut rows = StoredRows(&mut self.db);
        match journal_of(&mut self.journals, table) {
            Some(journal) => journal.trim(&mut rows, last),
            None => rows.trim_entries(table, last),
        }
    }

    fn scrub_entries(&mut self) -> Result<Scrubbed> {
        let mut scrubbed = Scrubbed::Nothing;
        for journal in &mut self.journals {
            if journal.scrub(&mut StoredRows(&mut self.db))? == Scrubbed::Something {
                scrubbed = Scrubbed::Something;
            }
        }
        Ok(scrubbed)
    }

    fn max_name_bytes(&self) -> Option<usize> {
        D::MAX_NAME_BYTES
    }
}

/// Removes the indexes that are kept beside `state_file`, unless an adapter is using them.
pub fn remove_indexes(state_file: &Path) {
    for table in JOURNALS {
        Journal::new(table, Some(index_file(state_file, table))).remove_index();
    }
}

/// Gives a table of format 1 the settings of a new one. After a restore it may have another owner. It then goes without,
/// which only costs time.
pub fn tune<D: Dialect>(db: &mut D, table: StateTable) -> Result<()> {
    let Some(statement) = D::tuning(table) else { return Ok(()) };
    db.open_savepoint()?;
    match db.script(&statement) {
        Ok(()) => db.release_savepoint(),
        Err(Fault::Refused(refusal)) if refusal.cause != Cause::Locked => db.undo_savepoint(),
        Err(fault) => Err(fault.into()),
    }
}
