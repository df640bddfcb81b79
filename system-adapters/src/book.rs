//! A typed, write-back view of one shelf, for the length of one transaction.

use crate::Result;
use crate::connector::{Connector, Note, Shelf, Which};
use morhub_schemas::to_json;
use serde::{Serialize, de::DeserializeOwned};
use std::collections::{BTreeMap, BTreeSet, HashMap};

pub trait Page: Serialize + DeserializeOwned {
    const SHELF: Shelf;

    fn tag(&self) -> String {
        String::new()
    }
}

struct Slot<T> {
    page: Option<T>,
    stored: Stored,
    touched: bool,
}

#[derive(PartialEq)]
enum Stored {
    Unknown,
    Nothing,
    Body(String),
}

pub struct Book<T> {
    slots: BTreeMap<String, Slot<T>>,
    /// All that the shelf has is in memory, so it need not be read.
    pub complete: bool,
}

impl<T: Page> Book<T> {
    pub fn new(complete: bool) -> Self {
        Self { slots: BTreeMap::new(), complete }
    }

    /// Makes these names available to `get`.
    pub fn load(&mut self, db: &mut dyn Connector, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names = BTreeSet::from_iter(names.into_iter().filter(|name| !self.slots.contains_key(name)));
        let names = Vec::from_iter(names);
        if !names.is_empty() {
            self.read(db, Which::Named(&names))?;
        }
        for name in names {
            self.slots.entry(name).or_insert(Slot { page: None, stored: Stored::Nothing, touched: false });
        }
        Ok(())
    }

    /// Loads what the shelf has, and returns its tags and names. Changes not yet flushed do not show in these.
    pub fn read(&mut self, db: &mut dyn Connector, which: Which) -> Result<Vec<(String, String)>> {
        let mut found = Vec::new();
        for Note { name, tag, body } in
            if self.complete { Vec::new() } else { db.read_notes(T::SHELF, which)? }
        {
            if !self.slots.contains_key(&name) {
                let page = Some(serde_json::from_str(&body)?);
                self.slots.insert(name.clone(), Slot { page, stored: Stored::Body(body), touched: false });
            }
            found.push((tag, name));
        }
        Ok(found)
    }

    /// Loads the pages that have these tags, and returns their names by tag.
    pub fn find(
        &mut self,
        db: &mut dyn Connector,
        tags: BTreeSet<String>,
    ) -> Result<HashMap<String, Vec<String>>> {
        let mut found = HashMap::<String, Vec<String>>::new();
        if !tags.is_empty() {
            self.read(db, Which::Tagged(&Vec::from_iter(tags.iter().cloned())))?;
            for (tag, name) in
                self.pages().map(|(name, page)| (page.tag(), name)).filter(|(tag, _)| tags.contains(tag))
            {
                found.entry(tag).or_default().push(name.clone());
            }
        }
        Ok(found)
    }

    /// The pages in memory.
    pub fn pages(&self) -> impl Iterator<Item = (&String, &T)> {
        self.slots.iter().filter_map(|(name, slot)| Some((name, slot.page.as_ref()?)))
    }

    pub fn get(&self, name: &str) -> Option<&T> {
        self.slots.get(name)?.page.as_ref()
    }

    pub fn get_mut(&mut self, name: &str) -> Option<&mut T> {
        let slot = self.slots.get_mut(name)?;
        slot.touched = true;
        slot.page.as_mut()
    }

    pub fn put(&mut self, name: &str, page: T) {
        self.replace(name, Some(page));
    }

    pub fn take(&mut self, name: &str) -> Option<T> {
        self.replace(name, None)
    }

    fn replace(&mut self, name: &str, page: Option<T>) -> Option<T> {
        if let Some(slot) = self.slots.get_mut(name) {
            slot.touched = true;
            return std::mem::replace(&mut slot.page, page);
        }
        let stored = if self.complete { Stored::Nothing } else { Stored::Unknown };
        self.slots.insert(name.to_owned(), Slot { page, stored, touched: true });
        None
    }

    /// Writes what differs from the shelf, and tells whether anything did.
    pub fn flush(&mut self, db: &mut dyn Connector) -> Result<bool> {
        let (mut put, mut remove) = (Vec::new(), Vec::new());
        for (name, slot) in self.slots.iter_mut().filter(|(_, slot)| slot.touched) {
            let now = slot.page.as_ref().map_or(Stored::Nothing, |page| Stored::Body(to_json(page)));
            match (&now, &slot.page) {
                _ if now == slot.stored => {}
                (Stored::Body(body), Some(page)) => {
                    put.push(Note { name: name.clone(), tag: page.tag(), body: body.clone() })
                }
                _ => remove.push(name.clone()),
            }
            (slot.stored, slot.touched) = (now, false);
        }
        if put.is_empty() && remove.is_empty() {
            return Ok(false);
        }
        db.write_notes(T::SHELF, put, remove)?;
        Ok(true)
    }
}
