//! One change to a journal, which is made to its segments, its index and its head alike.

use super::compaction;
use super::head::{Contents, HEAD, Head, name_before, segment_name};
use super::index::Index;
use super::replay;
use super::segment::{Item, Kind, MAX_BYTES, MAX_ITEMS, Packer, Segment};
use crate::connector::{Entries, Entry, Put, StateTable, Which};
use crate::{Error, Result};
use morhub_schemas::Digest;

/// Segments are sent to the server once they come to this many bytes, and the last ones together with the head.
const SEND_BYTES: usize = 1 << 20;

pub struct Writer<'a> {
    rows: &'a mut dyn Entries,
    table: StateTable,
    packer: &'a mut Packer,
    pub index: &'a mut Index,
    pub head: Head,
    stored: Contents,
    unsent: Vec<Entry>,
    /// The names of the segments that have been dropped, and their bytes.
    dropped: Vec<String>,
    dropped_bytes: usize,
}

impl<'a> Writer<'a> {
    /// `index` is current for `contents`.
    pub fn begin(
        rows: &'a mut dyn Entries,
        table: StateTable,
        index: &'a mut Index,
        packer: &'a mut Packer,
        contents: Contents,
    ) -> Result<Self> {
        let head = contents.head();
        let mut writer = Self {
            rows,
            table,
            packer,
            index,
            head,
            stored: contents,
            unsent: Vec::new(),
            dropped: Vec::new(),
            dropped_bytes: 0,
        };
        if matches!(contents, Contents::Format1) {
            writer.take_over_other_rows()?;
        }
        Ok(writer)
    }

    pub fn put(&mut self, entries: Vec<Entry>) -> Result<()> {
        let mut items = Vec::with_capacity(entries.len());
        let mut outdated = 0;
        for entry in entries {
            let found = self.index.find(&entry.name)?;
            self.index.put(found.as_ref(), &entry.name, &entry.tag, &entry.body)?;
            let Some(old) = found else {
                self.head.entries += 1;
                items.push(Item::put(entry));
                continue;
            };
            outdated += 1;
            if old.tag == entry.tag {
                items.push(Item::update(&old.body, entry));
                continue;
            }
            // What it held under its old tag is then scrubbed like an entry that has been removed.
            if !old.tag.is_empty() {
                items.push(Item::remove(entry.name.clone()));
            }
            items.push(Item::put(entry));
        }
        self.append_changes(items, outdated)
    }

    pub fn remove(&mut self, names: Vec<String>) -> Result<()> {
        let mut items = Vec::with_capacity(names.len());
        for name in names {
            if self.index.delete(&name)? {
                items.push(Item::remove(name));
            }
        }
        self.head.entries -= items.len() as i64;
        let outdated = items.len();
        self.append_changes(items, outdated)
    }

    /// Adds as many segments as the items need.
    pub fn append(&mut self, kind: Kind, items: Vec<Item>) -> Result<()> {
        let mut items = items.into_iter().peekable();
        while items.peek().is_some() {
            let mut segment = Segment { kind, items: Vec::new() };
            let mut bytes = 0;
            while let Some(item) = items.next_if(|_| segment.items.len() < MAX_ITEMS && bytes < MAX_BYTES) {
                bytes += item.size();
                segment.items.push(item);
            }
            self.store(self.head.next, &segment)?;
            self.head.next += 1;
            self.head.segments += 1;
        }
        Ok(())
    }

    /// Stores a new segment, or replaces one.
    pub fn store(&mut self, number: i64, segment: &Segment) -> Result<()> {
        let body = self.packer.pack(segment).map_err(|cause| {
            Error::Unavailable(format!("the changes to {} cannot be compressed ({cause})", self.table.name()))
        })?;
        self.index.put_segment(number, &segment.outline(), body.len())?;
        self.head.history = Digest::of(&(self.head.history, number, Digest::of_bytes(&body)));
        self.unsent.push(Entry { name: segment_name(number), body, ..Entry::default() });
        if self.unsent.iter().map(|row| row.body.len()).sum::<usize>() >= SEND_BYTES {
            self.send()?;
        }
        Ok(())
    }

    pub fn read_segment(&mut self, number: i64) -> Result<Segment> {
        self.send()?;
        replay::read_segment(self.rows, self.table, number)
    }

    pub fn drop_segments(&mut self, numbers: Vec<i64>) -> Result<()> {
        for number in numbers {
            self.dropped_bytes += self.index.delete_segment(number)?;
            self.dropped.push(segment_name(number));
            self.head.segments -= 1;
            self.head.history = Digest::of(&(self.head.history, number));
        }
        Ok(())
    }

    /// Returns the new head, and how many bytes it has dropped.
    pub fn finish(mut self) -> Result<(Head, usize)> {
        if self.stored == Contents::Journal(self.head) {
            return Ok((self.head, 0));
        }
        if self.head.entries == 0 {
            let all = self.index.segments_before(self.head.next)?;
            self.drop_segments(all)?;
            self.head.pass_start = None;
            self.head.debt = 0;
        }
        self.unsent.push(self.head.row());
        self.send()?;
        self.rows.remove_entries(self.table, std::mem::take(&mut self.dropped))?;
        self.index.put_head(self.head)?;
        Ok((self.head, self.dropped_bytes))
    }

    /// `outdated` is how many entries the items have replaced or removed.
    fn append_changes(&mut self, items: Vec<Item>, outdated: usize) -> Result<()> {
        if !items.is_empty() {
            self.head.debt += compaction::debt_for(self.table, outdated);
        }
        self.append(Kind::Changes, items)
    }

    fn send(&mut self) -> Result<()> {
        self.rows.write_entries(self.table, Put::Either, std::mem::take(&mut self.unsent))
    }

    /// Removes the rows that are not the journal's. Entries of format 1 are moved into segments, and since that is one
    /// transaction, a kill leaves them as they were. Segments past the head are left over when an older dump has been
    /// loaded onto the table's rows.
    pub fn take_over_other_rows(&mut self) -> Result<()> {
        let mut after = name_before(self.head.next);
        loop {
            let mut rows = self.rows.read_entries(self.table, Which::AfterName(&after, MAX_ITEMS))?;
            let Some(last) = rows.last() else { return Ok(()) };
            after.clone_from(&last.name);
            self.dropped_bytes += rows.iter().map(|row| row.body.len()).sum::<usize>();
            self.rows.remove_entries(self.table, rows.iter().map(|row| row.name.clone()).collect())?;
            rows.retain(|row| !row.name.starts_with(HEAD));
            self.put(rows)?;
        }
    }
}
