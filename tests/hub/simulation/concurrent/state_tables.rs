//! An adapter's own tables, which nobody else writes. A copy of them is cheap, and serves as a savepoint.

use morhub_system_adapters::connector::{Entry, Put, StateTable, Which};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct StateTables {
    pub are_made: bool,
    /// The entries of each table, by their names.
    tables: BTreeMap<&'static str, Arc<BTreeMap<String, Entry>>>,
}

impl StateTables {
    pub fn read(&self, table: StateTable, which: Which) -> Vec<Entry> {
        let Some(entries) = self.tables.get(table.name()) else { return Vec::new() };
        match which {
            Which::Named(names) => {
                entries.values().filter(|entry| names.contains(&entry.name)).cloned().collect()
            }
            Which::Tagged(tags) => {
                entries.values().filter(|entry| tags.contains(&entry.tag)).cloned().collect()
            }
            Which::AfterName(name, limit) => {
                entries.values().filter(|entry| *entry.name > *name).take(limit).cloned().collect()
            }
            Which::AfterTag(tag, name, limit) => {
                let mut later = Vec::from_iter(
                    entries.values().filter(|entry| (&*entry.tag, &*entry.name) > (tag, name)),
                );
                later.sort_by_key(|entry| &entry.tag);
                later.into_iter().take(limit).cloned().collect()
            }
        }
    }

    /// A server would refuse a new entry that is there, and would lose an old one that is not.
    pub fn write(&mut self, table: StateTable, put: Put, entry: Entry) {
        let name = entry.name.clone();
        let was_there = self.entries(table).insert(name.clone(), entry).is_some();
        match put {
            Put::New => assert!(!was_there, "{name} is in {} already", table.name()),
            Put::Old => assert!(was_there, "{name} is not in {}", table.name()),
            Put::Either => {}
        }
    }

    pub fn remove(&mut self, table: StateTable, is_removed: impl Fn(&String) -> bool) {
        if self.tables.get(table.name()).is_some_and(|entries| entries.keys().any(&is_removed)) {
            self.entries(table).retain(|name, _| !is_removed(name));
        }
    }

    fn entries(&mut self, table: StateTable) -> &mut BTreeMap<String, Entry> {
        Arc::make_mut(self.tables.entry(table.name()).or_default())
    }

    /// Whether it has been written since it was copied from `original`.
    pub fn is_changed_from(&self, original: &Self) -> bool {
        let is_kept =
            |(name, entries)| original.tables.get(name).is_some_and(|old| Arc::ptr_eq(old, entries));
        self.are_made != original.are_made || !self.tables.iter().all(is_kept)
    }

    /// The table in which a text is found.
    pub fn find(&self, text: &str) -> Option<&'static str> {
        let has_text = |entries: &BTreeMap<_, Entry>| {
            entries.values().any(|entry| String::from_utf8_lossy(&entry.body).contains(text))
        };
        self.tables.iter().find(|(_, entries)| has_text(entries)).map(|(name, _)| *name)
    }
}
