//! Storing a shadow together with all that follows from it: match keys, problems, the brake's lists and the row count.

use crate::Result;
use crate::connector::Which;
use crate::mapping::Table;
use crate::state::{Loss, Match, Shadow};
use crate::transaction::{Transaction, holds};
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Control, NativeId, Problem, RecordId, Request};
use morhub_xref::MatchKey;

/// What has been derived from a shadow so far.
#[derive(Default)]
pub struct Derived {
    keys: Vec<MatchKey>,
    problems: Vec<Problem>,
    losses: Vec<Loss>,
    counted: bool,
    is_in_question: bool,
}

impl Derived {
    fn of(shadow: Option<&Shadow>, id: &NativeId) -> Self {
        shadow.map_or_else(Self::default, |shadow| Self {
            keys: shadow.keys.clone(),
            problems: shadow.problems(id),
            losses: shadow.losses(),
            counted: shadow.standing().has_link() && !shadow.soft_deleted,
            is_in_question: shadow.is_in_question(),
        })
    }
}

impl<'a> Transaction<'a> {
    /// Takes a loaded shadow out to be changed. [`Self::store_shadow`] must follow.
    pub fn take_shadow(&mut self, table: &Table, id: &NativeId) -> (Option<Shadow>, Derived) {
        let shadow = self.shadows.take(&table.entry_name(id));
        let derived = Derived::of(shadow.as_ref(), id);
        (shadow, derived)
    }

    pub fn store_shadow(&mut self, table: &Table, id: &NativeId, old: Derived, shadow: Option<Shadow>) {
        let name = table.entry_name(id);
        let new = Derived::of(shadow.as_ref(), id);
        for place in (0..old.keys.len().max(new.keys.len()))
            .filter(|place| old.keys.get(*place) != new.keys.get(*place))
        {
            match new.keys.get(place) {
                Some(key) => self.matches.put(&format!("{name}/{place}"), Match(key.clone(), id.clone())),
                None => {
                    self.matches.take(&format!("{name}/{place}"));
                }
            }
        }
        for loss in old.losses.iter().filter(|loss| !new.losses.contains(loss)) {
            holds::end_loss(self, table, id, loss);
        }
        let is_unlogged = shadow.as_ref().is_some_and(|shadow| shadow.unseen_since.is_some());
        for loss in new.losses.iter().filter(|loss| !old.losses.contains(loss)) {
            holds::begin_loss(self, table, id, loss, is_unlogged);
        }
        if old.counted != new.counted {
            self.state.of(table).rows += if new.counted { 1 } else { -1 };
        }
        if old.is_in_question && !new.is_in_question {
            // The rows that refer to it have been passed over meanwhile, and so has the delete of one that it may have been.
            for other in self.tables.iter().filter(|other| other.rank == table.rank || other.refers_to(table))
            {
                self.state.scans_of(other).want();
            }
        }
        if old.problems != new.problems {
            self.report(table, id, new.problems);
        }
        if let Some(shadow) = shadow {
            self.shadows.put(&name, shadow);
        }
    }

    /// Changes a loaded shadow, if there is one.
    pub fn change_shadow(&mut self, table: &Table, id: &NativeId, change: impl FnOnce(&mut Shadow)) {
        let (mut shadow, derived) = self.take_shadow(table, id);
        if let Some(shadow) = &mut shadow {
            change(shadow);
        }
        self.store_shadow(table, id, derived, shadow);
    }

    pub fn remove_shadow(&mut self, table: &Table, id: &NativeId) -> Option<Shadow> {
        let (shadow, derived) = self.take_shadow(table, id);
        self.store_shadow(table, id, derived, None);
        shadow
    }

    /// Moves a row's shadow, its link and its waiting losses to an ID that has none.
    pub fn rekey(&mut self, table: &Table, old: &NativeId, new: &NativeId) -> Result<()> {
        let (Some(mut shadow), mut derived) = self.take_shadow(table, old) else { return Ok(()) };
        let losses = std::mem::take(&mut derived.losses);
        for loss in &losses {
            holds::move_loss(self, table, loss, old, new)?;
        }
        self.store_shadow(table, old, derived, None);
        shadow.leave_id(old);
        shadow.born = self.send(&Request::about(&table.type_name, old).with(Control::Rekey(new.clone())));
        self.store_shadow(table, new, Derived { losses, ..Derived::default() }, Some(shadow));
        holds::expect_cascades(self, table);
        Ok(())
    }

    /// The caller knows that the shadows of all of a record's rows are loaded.
    pub fn assume_rows_loaded(&mut self, record: RecordId) {
        self.searched_records.insert(record);
    }

    /// The rows that are linked to each of these records. Their shadows are loaded.
    pub fn rows_of_records(
        &mut self,
        records: HashSet<RecordId>,
    ) -> Result<HashMap<RecordId, Vec<NativeId>>> {
        let mut rows = HashMap::<RecordId, Vec<NativeId>>::default();
        if records.is_empty() {
            return Ok(rows);
        }
        let unsearched = records.iter().filter(|record| self.searched_records.insert(**record));
        let mut tags = Vec::from_iter(unsearched.map(RecordId::to_string));
        tags.sort();
        self.shadows.read(self.db, Which::Tagged(&tags))?;
        for (name, shadow) in self.shadows.loaded() {
            if let Some(record) = shadow.linked_record().filter(|record| records.contains(record))
                && let Some((_, id)) = name.split_once('/')
            {
                rows.entry(record).or_default().push(NativeId(id.to_owned()));
            }
        }
        Ok(rows)
    }

    /// The rows that have each of these match keys. Their shadows are loaded.
    pub fn rows_matching<'k>(
        &mut self,
        table: &Table,
        keys: impl Iterator<Item = &'k MatchKey>,
    ) -> Result<HashMap<String, Vec<NativeId>>> {
        let found = self.matches.find(self.db, keys.map(|key| key.0.clone()).collect())?;
        let rows = |names: Vec<String>| {
            Vec::from_iter(names.iter().filter_map(|name| Some(self.matches.get(name)?.1.clone())))
        };
        let found = HashMap::<_, _>::from_iter(found.into_iter().map(|(key, names)| (key, rows(names))));
        self.shadows.load(self.db, found.values().flatten().map(|id| table.entry_name(id)))?;
        Ok(found)
    }
}
