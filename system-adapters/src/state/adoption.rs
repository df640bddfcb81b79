//! Brings the stored state in line with the maps and tables as a session finds them. Pure.

use super::{Certainty, FieldState, Lapse, LapseCause, Owed, State, Suspension, TableState};
use crate::mapping::{Field, Table};
use crate::{Error, Result};
use morhub_schemas::{Digest, Position, Sequence, Timestamp};
use std::collections::BTreeMap;

/// What has become of a table's triggers since the last session.
#[derive(Clone, Copy, PartialEq)]
enum Triggers {
    /// Also where it needs none.
    Unchanged,
    /// Changes may have been missed, since they were gone or the log has lost entries.
    Interrupted,
    /// The table has been made anew with them on it, which only loading a dump does.
    Reloaded,
}

impl State {
    /// Takes on the current mapping. `suspended` has the cause for each type that is left out, and `gaps` tells
    /// for each table whether changes may have been missed.
    pub fn adopt(
        &mut self,
        tables: &mut [Table],
        suspended: &BTreeMap<String, Suspension>,
        gaps: &[bool],
    ) -> Result<()> {
        for (name, known) in &mut self.tables {
            known.suspended = suspended.get(name).cloned();
        }
        // A type that is no longer mapped keeps its shadows, so that mapping it again makes no second rows.
        let is_mapped = |name: &String| tables.iter().any(|table| table.type_name == *name);
        self.soft.scans.retain(|name, _| is_mapped(name));
        for (_, known) in self.tables.iter_mut().filter(|(name, _)| !is_mapped(name)) {
            known.owed = None;
            known.mapping = Digest::default();
        }
        for (table, has_gap) in tables.iter_mut().zip(gaps) {
            let made = self.tables.get(&table.type_name).and_then(|known| known.triggers_made);
            let triggers = if *has_gap {
                Triggers::Interrupted
            } else if table.is_triggered() && made.is_some_and(|made| made != table.triggers_made) {
                Triggers::Reloaded
            } else {
                Triggers::Unchanged
            };
            self.adopt_table(table, triggers)?;
        }
        Ok(())
    }

    fn adopt_table(&mut self, table: &mut Table, triggers: Triggers) -> Result<()> {
        let new = || TableState {
            table: table.name.clone(),
            key: table.key_names(),
            may_have_stale_links: self.restored != Timestamp::NEVER,
            ..TableState::default()
        };
        let known = self.tables.entry(table.type_name.clone()).or_insert_with(new);
        let may_be_newer_than_state = known.has_new_state_tables(table) && table.is_older_than_state();
        let is_remapped = known.mapping != table.fingerprint;
        let is_altered = known.storage.is_some_and(|storage| storage != table.storage);

        known.follow_table(table)?;
        known.follow_triggers(table, triggers, self.last.number);
        known.follow_fields(table);
        known.map = Some(Digest::of(&table.map));
        known.own_tables = table.creation.map(|creation| creation.own_tables);
        known.mapping = table.fingerprint;
        known.storage = Some(table.storage);
        known.view = table.view_definition();

        if is_remapped {
            known.expect_old_rows();
            known.unfiltered.clear();
            self.soft.rewind(Position::default(), None);
            self.soft.replaying = self.last != Position::default();
        }
        if is_remapped || triggers != Triggers::Unchanged {
            self.owe(table, Owed::Blocking);
        } else if is_altered && table.is_triggered() {
            self.owe(table, Owed::Background);
        }
        if may_be_newer_than_state {
            self.suspect_forgotten_writes(table, Certainty::Suspected);
        }
        self.soft.scans.entry(table.type_name.clone()).or_default();
        Ok(())
    }
}

impl TableState {
    /// `last` is the last request so far.
    fn follow_triggers(&mut self, table: &Table, triggers: Triggers, last: Sequence) {
        if triggers == Triggers::Reloaded {
            // Rows that came with a dump are not new, and must not bring deleted records back.
            self.expect_old_rows();
            // `ALTER TABLE` makes a table anew too. Only new triggers show that the load has replaced it, so that its
            // rows and their shadows are of one time again.
            if self.awaits_load {
                self.forgotten = None;
                self.as_of = None;
            }
        }
        self.awaits_load = false;
        if triggers != Triggers::Unchanged && self.rows > 0 {
            let is_reloaded = triggers == Triggers::Reloaded || self.is_reloaded();
            let cause = if is_reloaded { LapseCause::Reload } else { LapseCause::Interruption };
            self.lapse = Some(Lapse::new(cause, last));
        }
        let has_triggers = table.is_triggered() && triggers != Triggers::Interrupted;
        self.triggers_made = if has_triggers { Some(table.triggers_made) } else { None };
    }

    fn follow_fields(&mut self, table: &mut Table) {
        let formers = Vec::from_iter(table.fields.iter().map(|field| self.follow_field(table, field)));
        for (field, former) in table.fields.iter_mut().zip(formers) {
            field.former = former;
        }
        self.fields.retain(|property, _| table.map.fields.contains_key(property));
    }

    /// Follows a renamed table or key. With another table or key, every row would look deleted.
    fn follow_table(&mut self, table: &Table) -> Result<()> {
        let key = table.key_names();
        let same_table = self.table.eq_ignore_ascii_case(&table.name) || table.was_watched;
        let renamed =
            |(old, new): (&String, &String)| old.eq_ignore_ascii_case(new) || table.place_of(old).is_none();
        if !same_table || self.key.len() != key.len() || !self.key.iter().zip(&key).all(renamed) {
            return Err(Error::Stop(format!(
                "`{}` was synced from {} ({}) and is now mapped to {} ({}), where its rows have other IDs; map it as \
                 before, or start over with `morhub uninstall`",
                table.type_name,
                self.table,
                self.key.join(", "),
                table.name,
                key.join(", ")
            )));
        }
        self.table = table.name.clone();
        self.key = key;
        Ok(())
    }

    /// Notes how a field is mapped, and returns its fingerprint from before its columns were renamed, if they were.
    fn follow_field(&mut self, table: &Table, field: &Field) -> Option<Digest> {
        let mapped = &table.map.fields[&field.property];
        let columns = BTreeMap::from_iter(
            field.reads.iter().map(|at| (table.columns[*at].ordinal, table.columns[*at].name.clone())),
        );
        let kind = Digest::of(&(&field.declared.kind, &mapped.form));
        let former = self.fields.get(&field.property).and_then(|old| {
            let renamed = old.kind == kind
                && old.columns.keys().eq(columns.keys())
                && old.columns.values().any(|name| table.place_of(name).is_none());
            if old.fingerprint == field.fingerprint { old.former } else { renamed.then_some(old.fingerprint) }
        });
        let state = FieldState {
            source: Digest::of(&mapped.source),
            kind,
            fingerprint: field.fingerprint,
            former,
            columns,
        };
        self.fields.insert(field.property.clone(), state);
        former
    }
}
