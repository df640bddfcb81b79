//! The oracle for restores: an edit is owed for as long as a copy of it is left, and only a later one may take
//! its place. It needs true clocks.

use super::app::{App, DEFAULT, Row, Write, stored, table_of};
use super::outcome::Outcome;
use super::require;
use super::timeline::GONE;
use morhub_schemas::Value;
use std::collections::{BTreeMap, BTreeSet};

/// How far an edit may be dated ahead, to be after what it was made over.
const LIFT_MILLIS: i64 = 10;

#[derive(Debug)]
struct Edit {
    system: usize,
    field: usize,
    value: Value,
    time: i64,
    is_owed: bool,
    /// The hub has been quiet since, so the master has it.
    is_settled: bool,
}

#[derive(Default)]
pub struct Survival {
    pub is_restored: bool,
    edits: BTreeMap<String, Vec<Edit>>,
    /// The names that a quiet hub had deleted, and that nobody has written since.
    dead: BTreeSet<String>,
}

impl Survival {
    pub fn note(&mut self, system: usize, write: &Write, row: &Row, time: Option<i64>) {
        self.dead.remove(row.name());
        let edits = self.edits.entry(row.name().to_owned()).or_default();
        let fields = match write {
            Write::Insert => Vec::from_iter(0..GONE),
            Write::Update(fields) => fields.clone(),
            Write::Delete => vec![GONE],
        };
        for field in fields {
            // What is replaced or deleted before it is read never counts.
            let unread = edits.iter_mut().filter(|edit| edit.system == system && !edit.is_settled);
            unread.filter(|edit| [edit.field, GONE].contains(&field)).for_each(|edit| edit.is_owed = false);
            let value = row.values.get(field).map_or(Value::Null, |value| stored(system, field, value));
            // Only a value that is new can be told from the copies of older edits, and from a default.
            let is_new = |edit: &Edit| edit.field != field || stored(system, field, &edit.value) != value;
            let is_owed =
                time.is_some() && !value.is_null() && value != DEFAULT.into() && edits.iter().all(is_new);
            edits.push(Edit { system, field, value, time: time.unwrap_or(0), is_owed, is_settled: false });
        }
    }

    pub fn after_restore(&mut self, apps: &[App], of_master: bool) {
        self.is_restored = true;
        for (name, edits) in &mut self.edits {
            let rows = Vec::from_iter(apps.iter().flat_map(|app| app.rows(table_of(name))));
            for edit in edits.iter_mut().filter(|edit| edit.is_owed) {
                let shows = |row: &Row| row.name() == name && row.values[edit.field] == edit.value;
                edit.is_settled &= !of_master;
                edit.is_owed = edit.is_settled || rows.iter().any(|(_, row)| shows(row));
            }
        }
    }

    pub fn judge(&mut self, outcome: &Outcome) {
        for (name, edits) in &mut self.edits {
            let values = outcome.values(name);
            for owed in edits.iter().filter(|edit| edit.is_owed) {
                let explains = |edit: &Edit| match &values {
                    Some(values) => edit.field == owed.field && edit.value == values[owed.field],
                    None => edit.field == GONE,
                };
                let is_kept = edits.iter().any(|edit| edit.time + LIFT_MILLIS >= owed.time && explains(edit));
                require!(is_kept, "{name} ends as {values:?}, which loses {owed:?}");
            }
            require!(values.is_none() || !self.dead.contains(name), "{name} has come back");
            self.dead.extend(values.is_none().then(|| name.clone()));
            edits.iter_mut().for_each(|edit| edit.is_settled = true);
        }
    }
}
