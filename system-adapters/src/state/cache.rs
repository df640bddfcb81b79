//! A typed, write-back view of one state table, for the length of one transaction.

use crate::Result;
use crate::connector::{Entries, Entry, Put, StateTable, Which};
use compact_str::CompactString;
use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use morhub_schemas::to_json;
use serde::{Serialize, de::DeserializeOwned};

pub trait EntryBody: Serialize + DeserializeOwned {
    const TABLE: StateTable;

    fn tag(&self) -> String {
        String::new()
    }

    /// Its binary form, if it has one. See [`super::packed`].
    fn pack(&self) -> Option<Vec<u8>> {
        None
    }

    /// `None` if the body is not in that form.
    fn unpack(_body: &[u8]) -> Result<Option<Self>> {
        Ok(None)
    }

    fn to_body(&self) -> Vec<u8> {
        self.pack().unwrap_or_else(|| to_json(self).into_bytes())
    }

    fn from_body(body: &[u8]) -> Result<Self> {
        match Self::unpack(body)? {
            Some(value) => Ok(value),
            None => Ok(serde_json::from_slice(body)?),
        }
    }
}

struct Slot<T> {
    value: Option<T>,
    stored: Stored,
    touched: bool,
}

#[derive(PartialEq)]
enum Stored {
    Unknown,
    Nothing,
    Body(Vec<u8>),
}

pub struct Cache<T> {
    /// Most names are short enough to be kept inside the table, which makes finding one far quicker.
    slots: IndexMap<CompactString, Slot<T>, foldhash::fast::RandomState>,
    /// All that the state table has is in memory, so it need not be read.
    complete: bool,
    /// The tags whose entries are all in memory.
    searched: HashSet<String>,
    has_written: bool,
}

impl<T: EntryBody> Cache<T> {
    pub fn unread() -> Self {
        Self { slots: IndexMap::default(), complete: false, searched: HashSet::default(), has_written: false }
    }

    /// For a table that is known to have no entries, and so is never read.
    pub fn of_empty_table() -> Self {
        Self { complete: true, ..Self::unread() }
    }

    /// Whether all that the table has is in memory.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn is_known_empty(&self) -> bool {
        self.complete && self.loaded().next().is_none()
    }

    /// The caller knows that all entries are in memory, so the table need not be read any more.
    pub fn assume_complete(&mut self) {
        self.complete = true;
    }

    /// Has the table read again from now on.
    pub fn assume_incomplete(&mut self) {
        self.complete = false;
    }

    /// Makes these names available to `get`.
    pub fn load(&mut self, db: &mut dyn Entries, names: impl IntoIterator<Item = String>) -> Result<()> {
        if self.complete {
            return Ok(());
        }
        let mut names =
            Vec::from_iter(names.into_iter().filter(|name| !self.slots.contains_key(name.as_str())));
        names.sort_unstable();
        names.dedup();
        if !names.is_empty() {
            self.slots.reserve(names.len());
            self.read(db, Which::Named(&names))?;
        }
        for name in names {
            self.slots.entry(name.into()).or_insert(Slot {
                value: None,
                stored: Stored::Nothing,
                touched: false,
            });
        }
        Ok(())
    }

    /// Loads what the state table has, and returns its tags and names. Changes not yet flushed do not show in these.
    pub fn read(&mut self, db: &mut dyn Entries, which: Which) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        for Entry { name, tag, body } in
            if self.complete { Vec::new() } else { db.read_entries(T::TABLE, which)? }
        {
            if !self.slots.contains_key(name.as_str()) {
                let value = Some(T::from_body(&body)?);
                self.slots
                    .insert(name.as_str().into(), Slot { value, stored: Stored::Body(body), touched: false });
            }
            found.push((tag, name));
        }
        Ok(found)
    }

    /// Loads the entries that have these tags, and returns their names by tag.
    pub fn find(
        &mut self,
        db: &mut dyn Entries,
        tags: HashSet<String>,
    ) -> Result<HashMap<String, Vec<String>>> {
        let mut found = HashMap::<String, Vec<String>>::default();
        if !tags.is_empty() {
            let mut new = Vec::from_iter(tags.difference(&self.searched).cloned());
            new.sort();
            self.read(db, Which::Tagged(&new))?;
            self.searched.extend(new);
            for (tag, name) in
                self.loaded().map(|(name, value)| (value.tag(), name)).filter(|(tag, _)| tags.contains(tag))
            {
                found.entry(tag).or_default().push(name.to_owned());
            }
        }
        Ok(found)
    }

    /// The entries in memory, in the order in which they were first named.
    pub fn loaded(&self) -> impl Iterator<Item = (&str, &T)> {
        self.slots.iter().filter_map(|(name, slot)| Some((name.as_str(), slot.value.as_ref()?)))
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.slots.get(name)?.value.as_ref()
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        let slot = self.slots.get_mut(name)?;
        slot.touched = true;
        slot.value.as_mut()
    }

    pub fn put(&mut self, name: &str, value: T) {
        self.replace(name, Some(value));
    }

    pub fn take(&mut self, name: &str) -> Option<T> {
        self.replace(name, None)
    }

    fn replace(&mut self, name: &str, value: Option<T>) -> Option<T> {
        if let Some(slot) = self.slots.get_mut(name) {
            slot.touched = true;
            return std::mem::replace(&mut slot.value, value);
        }
        if self.complete && value.is_none() {
            return None;
        }
        let stored = if self.complete { Stored::Nothing } else { Stored::Unknown };
        self.slots.insert(name.into(), Slot { value, stored, touched: true });
        None
    }

    /// Flushes, and keeps nothing in memory.
    pub fn unload(&mut self, db: &mut dyn Entries) -> Result<()> {
        self.flush(db)?;
        *self = Self { has_written: self.has_written, ..Self::unread() };
        Ok(())
    }

    /// Flushes for the last time, and tells whether any flush has written something.
    pub fn finish(&mut self, db: &mut dyn Entries) -> Result<bool> {
        self.flush(db)?;
        Ok(self.has_written)
    }

    /// Writes what differs from the state table.
    pub fn flush(&mut self, db: &mut dyn Entries) -> Result<()> {
        let (mut new, mut old, mut either, mut gone) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (name, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.touched) {
            let body = slot.value.as_ref().map(T::to_body);
            let now = body.as_ref().map_or(Stored::Nothing, |body| Stored::Body(body.clone()));
            let entries = match std::mem::replace(&mut slot.stored, now) {
                stored if stored == slot.stored => None,
                Stored::Nothing => Some(&mut new),
                Stored::Body(_) => Some(&mut old),
                Stored::Unknown => Some(&mut either),
            };
            match (entries, slot.value.as_ref().zip(body)) {
                (Some(entries), Some((value, body))) => {
                    entries.push(Entry { name: name.to_string(), tag: value.tag(), body })
                }
                (Some(_), None) => gone.push(name.to_string()),
                (None, _) => {}
            }
            slot.touched = false;
        }
        self.has_written |= !(new.is_empty() && old.is_empty() && either.is_empty() && gone.is_empty());
        db.remove_entries(T::TABLE, gone)?;
        for (put, mut entries) in [(Put::New, new), (Put::Old, old), (Put::Either, either)] {
            // In the order of the index, neighbours share their pages.
            entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            db.write_entries(T::TABLE, put, entries)?;
        }
        Ok(())
    }
}
