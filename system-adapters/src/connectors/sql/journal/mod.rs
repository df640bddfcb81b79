//! Keeps a state table that has an entry for each of the application's rows as a journal.
//!
//! On a server, a table row for each entry costs more time and room than the application's own row. So the table holds
//! **segments** instead: each is one batch of changes to entries, compressed. They commit with the application's rows
//! like any other entry. Entries are read from a local **index**, which is only a cache. The journal's **head** tells
//! whether the index is current, and the index is rebuilt from the segments if not, as after a restore or a crash.
//!
//! [`compaction`] drops the segments that later ones have made useless, and [`scrub`] leaves nothing of removed entries.

mod compaction;
mod head;
mod index;
mod index_file;
mod replay;
mod scrub;
mod segment;
#[cfg(test)]
mod tests;
mod writer;

use crate::Result;
use crate::connector::{Entries, Entry, LAST_NAME, Put, Scrubbed, StateTable, Which};
use head::{Contents, Head};
use index::Index;
use segment::Packer;
use std::path::PathBuf;
use writer::Writer;

/// The server is asked to reuse the room of dropped segments once they come to this many bytes, or to a sixteenth of the
/// journal if that is more.
const RECLAIM_BYTES: usize = 1 << 20;
/// About what an entry takes in a segment.
const ENTRY_BYTES: usize = 150;

/// Whether the server should now make the room of dropped segments fit for new ones.
#[derive(PartialEq)]
pub enum Room {
    Enough,
    ToBeReclaimed,
}

/// Each method is given `rows`, the state tables as they are stored. It is called in a transaction that keeps other
/// writers of those out, or that sees one snapshot.
pub struct Journal {
    table: StateTable,
    index: Index,
    packer: Packer,
    /// What the table holds, once the open transaction has looked. The index is then current.
    contents: Option<Contents>,
    /// The bytes of the segments that have been dropped since their room was last reclaimed.
    dropped_bytes: usize,
}

impl Journal {
    /// After [`Self::open`], the index is kept in `index_file` if that can be written. Otherwise it is temporary.
    pub fn new(table: StateTable, index_file: Option<PathBuf>) -> Self {
        Self {
            table,
            index: Index::new(index_file),
            packer: Packer::default(),
            contents: None,
            dropped_bytes: 0,
        }
    }

    pub fn table(&self) -> StateTable {
        self.table
    }

    /// Readies it for the adapter, which alone keeps the index in its file. A table of format 1 becomes a journal.
    pub fn open(&mut self, rows: &mut dyn Entries) -> Result<()> {
        self.index.keep();
        self.contents = None;
        self.change(rows, |writer| writer.take_over_other_rows())
    }

    pub fn read(&mut self, rows: &mut dyn Entries, which: Which) -> Result<Vec<Entry>> {
        match self.look(rows)? {
            Contents::Format1 => rows.read_entries(self.table, which),
            Contents::Journal(_) => self.index.read(which),
        }
    }

    pub fn write(&mut self, rows: &mut dyn Entries, entries: Vec<Entry>) -> Result<()> {
        if entries.is_empty() { Ok(()) } else { self.change(rows, |writer| writer.put(entries)) }
    }

    pub fn remove(&mut self, rows: &mut dyn Entries, names: Vec<String>) -> Result<()> {
        if names.is_empty() { Ok(()) } else { self.change(rows, |writer| writer.remove(names)) }
    }

    /// Removes the entries whose names sort no later than `last`.
    pub fn trim(&mut self, rows: &mut dyn Entries, last: &str) -> Result<()> {
        // Emptying it reads nothing, so that it also works on a journal that is damaged.
        if last == LAST_NAME {
            self.contents = None;
            rows.trim_entries(self.table, LAST_NAME)?;
            return rows.write_entries(self.table, Put::New, vec![Head::default().row()]);
        }
        loop {
            let first = self.read(rows, Which::AfterName("", segment::MAX_ITEMS))?;
            let names =
                Vec::from_iter(first.into_iter().map(|entry| entry.name).filter(|name| **name <= *last));
            if names.is_empty() {
                return Ok(());
            }
            self.remove(rows, names)?;
        }
    }

    /// See [`Entries::scrub_entries`].
    pub fn scrub(&mut self, rows: &mut dyn Entries) -> Result<Scrubbed> {
        let before = self.look(rows)?;
        self.change(rows, |writer| writer.take_over_other_rows().and_then(|()| scrub::scrub(writer)))?;
        Ok(if self.contents == Some(before) { Scrubbed::Nothing } else { Scrubbed::Something })
    }

    /// The transaction has committed.
    pub fn commit(&mut self) -> Room {
        // The adapter's own commit stands. The index is rebuilt at its next use, which fails if the cause lasts.
        if let Err(error) = self.index.commit() {
            tracing::warn!("{error}");
        }
        let Some(contents) = self.contents.take() else { return Room::Enough };
        if self.dropped_bytes < RECLAIM_BYTES.max(contents.head().entries as usize * ENTRY_BYTES / 16) {
            return Room::Enough;
        }
        self.dropped_bytes = 0;
        Room::ToBeReclaimed
    }

    /// The transaction has been rolled back, or may have been.
    pub fn roll_back(&mut self) {
        self.index.roll_back();
        self.contents = None;
    }

    /// Part of the transaction has been undone, so the head must be read again.
    pub fn look_again(&mut self) {
        self.contents = None;
    }

    /// The table has been dropped.
    pub fn remove_index(&mut self) {
        self.index.remove();
        self.contents = None;
    }

    /// Finds out what the table holds, and brings the index into line with that.
    fn look(&mut self, rows: &mut dyn Entries) -> Result<Contents> {
        if let Some(contents) = self.contents {
            return Ok(contents);
        }
        let contents = Contents::read(rows, self.table)?;
        let head = contents.head();
        if self.index.head() != Some(head) {
            replay::rebuild(rows, self.table, head, &mut self.index)?;
        }
        self.contents = Some(contents);
        Ok(contents)
    }

    fn change(&mut self, rows: &mut dyn Entries, work: impl FnOnce(&mut Writer) -> Result<()>) -> Result<()> {
        let contents = self.look(rows)?;
        let changed = self.try_change(rows, contents, work);
        if changed.is_err() {
            self.roll_back();
        }
        changed
    }

    fn try_change(
        &mut self,
        rows: &mut dyn Entries,
        contents: Contents,
        work: impl FnOnce(&mut Writer) -> Result<()>,
    ) -> Result<()> {
        let mut writer = Writer::begin(rows, self.table, &mut self.index, &mut self.packer, contents)?;
        work(&mut writer)?;
        compaction::catch_up(&mut writer)?;
        let (head, dropped_bytes) = writer.finish()?;
        self.contents = Some(Contents::Journal(head));
        self.dropped_bytes += dropped_bytes;
        Ok(())
    }
}
