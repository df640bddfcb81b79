//! References: a parent is captured no later than a row that refers to it. Otherwise the reference would mean
//! whichever row has that ID by the time the master hears of one.

use super::identity::Present;
use crate::Result;
use crate::connector::Row;
use crate::mapping::Table;
use crate::work::Work;
use morhub_schemas::{Digest, NativeId, Value};
use std::collections::{BTreeSet, HashMap};

/// Keeps a long chain of new rows out of one transaction. A reference beyond it waits in the master.
const MAX_GENERATIONS: usize = 32;

/// A row, one of its fields, and the name of a parent that had no shadow when the row was read.
pub(super) type Early<'r> = (&'r NativeId, usize, String);

/// For each field that is a reference to something, the name of that row's shadow.
fn parent_names<'v>(
    tables: &'v [Table],
    table: &'v Table,
    values: &'v [Result<Value, String>],
) -> impl Iterator<Item = Option<String>> + 'v {
    table.fields.iter().zip(values).map(|(field, value)| {
        let target = field.target()?;
        let id = NativeId(value.as_ref().ok()?.as_str()?.to_owned());
        Some(tables.iter().find(|parent| parent.type_name == target)?.note_name(&id))
    })
}

impl<'a> Work<'a> {
    /// Adds the new rows of the same table that these refer to, directly or not.
    pub(super) fn add_ancestors(
        &mut self,
        table: &'a Table,
        ids: &mut Vec<NativeId>,
        rows: &mut HashMap<NativeId, Row>,
    ) -> Result<()> {
        let is_tree = table.fields.iter().any(|field| field.target() == Some(&table.type_name));
        let mut done = 0;
        for _ in 0..if is_tree { MAX_GENERATIONS } else { 0 } {
            let mut names = BTreeSet::new();
            for row in ids[done..].iter().filter_map(|id| rows.get(id)) {
                names.extend(parent_names(self.tables, table, &table.read(row)).flatten());
            }
            let mut new = self.without_shadow(table, &names)?;
            new.retain(|id| !rows.contains_key(id));
            if new.is_empty() {
                break;
            }
            rows.extend(self.identify(table, &new, false)?);
            done = ids.len();
            ids.extend(new.into_iter().filter(|id| rows.contains_key(id)));
        }
        Ok(())
    }

    /// Loads the shadows of the rows' parents, and captures those that a first scan has not reached.
    pub(super) fn load_parents<'r>(
        &mut self,
        table: &Table,
        present: &[Present<'r>],
    ) -> Result<Vec<Early<'r>>> {
        let (tables, mut references) = (self.tables, Vec::new());
        for (id, _, values) in present {
            let names = parent_names(tables, table, values).enumerate();
            references.extend(names.filter_map(|(field, name)| Some((*id, field, name?))));
        }
        let names = BTreeSet::from_iter(references.iter().map(|(.., name)| name.clone()));
        self.shadows.load(self.db, names.iter().cloned())?;
        for parent in &tables[..table.rank] {
            if self.state.tables[&parent.type_name].first {
                let unread = self.without_shadow(parent, &names)?;
                if !unread.is_empty() {
                    self.examine(parent, &unread)?;
                }
            }
        }
        references.retain(|(.., name)| self.shadows.get(name).is_none());
        Ok(references)
    }

    /// Notes what references stand for whose parents were captured together with them.
    pub(super) fn name_parents(&mut self, table: &Table, early: Vec<Early>) {
        for (id, field, name) in early {
            let (meaning, _) = self.meaning_of_parent(&name);
            if let Some(shadow) = self.shadows.get_mut(&table.note_name(id)) {
                let known = shadow.field(&table.fields[field].property);
                if known.agreed == Digest::of(&name) {
                    known.agreed = meaning;
                }
            }
        }
    }

    /// The digest of each field's canonical value, and the stand-in of a parent.
    pub(super) fn meanings(
        &self,
        table: &Table,
        values: &[Result<Value, String>],
    ) -> Vec<(Digest, Option<Digest>)> {
        let meaning = |(parent, value): (Option<String>, &Result<Value, String>)| match parent {
            Some(name) => self.meaning_of_parent(&name),
            None => (value.as_ref().map(Digest::of).unwrap_or_default(), None),
        };
        parent_names(self.tables, table, values).zip(values).map(meaning).collect()
    }

    /// The stand-in serves until the parent's record is known, and outlasts a change of its key.
    fn meaning_of_parent(&self, name: &str) -> (Digest, Option<Digest>) {
        let Some(shadow) = self.shadows.get(name) else { return (Digest::of(&name), None) };
        let stand_in = Digest::of(&shadow.first);
        (shadow.record.as_ref().map_or(stand_in, Digest::of), Some(stand_in))
    }

    fn without_shadow(&mut self, table: &Table, names: &BTreeSet<String>) -> Result<Vec<NativeId>> {
        self.shadows.load(self.db, names.iter().cloned())?;
        let new = names.iter().filter(|name| self.shadows.get(name).is_none());
        Ok(new.filter_map(|name| table.id_in(name)).collect())
    }
}
