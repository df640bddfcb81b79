//! A map from the configuration, bound to what the database says of its table. Pure.

mod bind;
mod cell;
mod column;
mod contents;
mod description;
#[cfg(test)]
pub mod example;
pub mod fidelity;
mod field;
pub mod joins;
mod native;
mod row_values;
pub mod set;
mod times;
mod view;

pub use bind::{Subject, SyncedSources, bind, is_plain, mentions, read_columns};
pub use cell::{Cell, Cells, Precision, Row};
pub use column::{Class, Column, DefaultValue, Hint, Style, Zone, canonical};
pub use contents::{Item, Members};
pub use description::{Aftermath, Creation, Description, Losses, Reference};
pub use field::Field;
pub use native::{Native, native_id};
pub use row_values::RowValues;
pub use times::Spelling;
pub use view::{View, only_readable};

use joins::Joins;
use morhub_schemas::config::{Capture, Create, Fill, Map, Setting, Type};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{
    Digest, Expression, Kind, NativeId, Operand, Problem, Timestamp, Value, size_of_value, text_of,
};
use morhub_xref::{MatchKey, match_keys};

/// The most that the mapped values of one row may take in a message.
const MAX_ROW_BYTES: usize = 4 << 20;

/// Where a database has a trigger for each event, these end their names.
pub const EVENTS: [&str; 3] = ["insert", "update", "delete"];

/// Ends the name of the trigger that SQLite needs before an insert.
pub const CLASH: &str = "clash";

/// The type that a trigger captures, if it is one of morhub's.
pub fn type_of_trigger(trigger: &str) -> Option<&str> {
    let (type_name, event) = trigger.strip_prefix("morhub_")?.rsplit_once('_')?;
    (EVENTS.contains(&event) || event == CLASH).then_some(type_name)
}

pub fn has_staging(tables: &[Table]) -> bool {
    tables.iter().any(|table| table.map.capture == Capture::Staging)
}

#[derive(Clone)]
pub struct Table {
    pub type_name: String,
    pub declared: Type,
    pub map: Map,
    pub name: String,
    /// The key, then the other columns that capture looks at, then all the rest.
    pub columns: Vec<Column>,
    pub key_len: usize,
    /// How many of `columns` are read and watched.
    pub watched_len: usize,
    pub fields: Vec<Field>,
    /// The fields that were synced until their column went missing.
    pub broken: Vec<Problem>,
    pub fills: Vec<(usize, Fill)>,
    /// What `on_write` has every update set.
    pub stamps: Vec<(usize, Setting)>,
    /// The column with the row's own timestamp.
    pub modified: Option<usize>,
    /// The values with which a row counts as deleted.
    pub tombstone: Vec<(usize, Setting)>,
    /// For each unique index, the places of the fields that are in it.
    pub unique: Vec<Vec<usize>>,
    /// Foreign keys and mapped references that point at it.
    pub referrers: Vec<Reference>,
    pub aftermath: Aftermath,
    /// Its rows can change in ways that no trigger sees.
    pub blind: bool,
    /// Its place among the system's tables, parents first.
    pub rank: usize,
    /// Changes when the rows must be read, and the feed applied, again.
    pub fingerprint: Digest,
    /// The type's triggers were on it when it was described.
    pub was_watched: bool,
    /// See [`crate::mapping::Description::triggers_made`].
    pub triggers_made: Digest,
    /// Changes with every `ALTER TABLE` that may change what the watched columns hold.
    pub storage: Digest,
    /// See [`Description::creation`].
    pub creation: Option<Creation>,
    pub medium: Medium,
    pub view: Option<View>,
    pub joins: Option<Box<Joins>>,
}

/// Where a table's rows are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Medium {
    Database,
    Api,
    /// A file that morhub reads.
    Import,
    /// A file that morhub writes.
    Export,
}

impl Table {
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.key_len]
    }

    /// The places of the key's columns.
    pub fn key_places(&self) -> Vec<usize> {
        (0..self.key_len).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key().iter().map(|column| column.name.clone()).collect()
    }

    /// A column's place, by its exact name or else in any case.
    pub fn place_of(&self, name: &str) -> Option<usize> {
        column::find(&self.columns, name)
    }

    /// See [`Creation::is_older`].
    pub fn is_older_than_state(&self) -> bool {
        self.creation.is_some_and(|creation| creation.is_older)
    }

    /// Its name, and if it is a view, those of all that it reads.
    pub fn relations(&self) -> impl Iterator<Item = &String> {
        [&self.name].into_iter().chain(self.view.iter().flat_map(|view| &view.beneath))
    }

    /// See [`View::definition`].
    pub fn view_definition(&self) -> Option<Digest> {
        self.view.as_ref().map(|view| view.definition)
    }

    pub fn is_triggered(&self) -> bool {
        !matches!(self.map.capture, Capture::Poll(_))
    }

    pub fn refers_to(&self, parent: &Self) -> bool {
        self.fields.iter().any(|field| field.any_target() == Some(&parent.type_name))
    }

    pub fn trigger_name(&self, event: &str) -> String {
        format!("morhub_{}_{event}", self.type_name)
    }

    pub fn id_of(&self, row: &[Native]) -> Option<NativeId> {
        native_id(&row[..self.key_len])
    }

    pub fn is_in_match_key(&self, field: &Field) -> bool {
        self.declared.matches.iter().flatten().any(|name| *name == field.property)
    }

    /// Whether a field reads nothing but the row's key.
    pub fn is_id(&self, field: &Field) -> bool {
        field.reads.iter().all(|at| *at < self.key_len)
    }

    /// Whether a row meets the map's `where`.
    pub fn includes(&self, row: &[Native]) -> bool {
        row.get(self.watched_len).is_none_or(Native::is_true)
    }

    /// Whether a row holds the values of a soft delete.
    pub fn is_soft_deleted(&self, row: &[Native]) -> bool {
        let holds = |(at, setting): &(usize, Setting)| match setting {
            Setting::Constant(value) => row[*at].is(value),
            Setting::Computed(_) => row[*at] != Native::Null,
        };
        !self.tombstone.is_empty() && self.tombstone.iter().all(holds)
    }

    /// The same table, of which every row counts.
    pub fn without_filter(&self) -> Self {
        let mut table = self.clone();
        table.map.filter = None;
        if let Some(joins) = &mut table.joins {
            joins.parts[joins::MAIN].map.filter = None;
        }
        table
    }

    /// Whether `insert` gives a column a value.
    pub fn is_filled(&self, column: usize) -> bool {
        let place = self.fill_place(column);
        self.fills.iter().any(|(filled, _)| *filled == place)
    }

    /// One field of a row, or NULL if it cannot be read.
    pub fn value_of(&self, field: &Field, row: &[Native]) -> Value {
        let mut values = self.fields.iter().zip(self.read(row));
        values
            .find(|(other, _)| other.property == field.property)
            .and_then(|(_, value)| value.ok())
            .unwrap_or_default()
    }

    /// The quantity that is read from a column, if any.
    pub fn quantity_in(&self, column: &str) -> Option<&Field> {
        let at = self.place_of(column)?;
        self.fields.iter().find(|field| field.declared.sum && field.reads.contains(&at))
    }

    /// The cells that make a row count as deleted, or no longer so.
    pub fn tombstone_cells(&self, soft_deleted: bool, record: &FeedRecord) -> Cells {
        let cell = |at: usize, deleted: &Setting| match deleted {
            _ if soft_deleted => Cell::from(deleted),
            Setting::Constant(deleted) => Cell::Value(self.undeleted_value(at, deleted, record)),
            Setting::Computed(_) => Cell::Value(Native::Null),
        };
        self.tombstone.iter().map(|(at, deleted)| (*at, cell(*at, deleted))).collect()
    }

    /// What a column of a soft delete is to hold in place of `deleted`. Nothing says what it held before, so it is the
    /// first of these to differ: `insert`, the default, the other truth value, NULL.
    fn undeleted_value(&self, at: usize, deleted: &Value, record: &FeedRecord) -> Native {
        let filled = self.fill(at, record).and_then(Result::ok).and_then(Cell::into_value);
        let opposite = match (deleted.as_bool(), deleted.as_i64()) {
            (Some(true), _) | (_, Some(1)) => Some(Native::Integer(0)),
            (Some(false), _) | (_, Some(0)) => Some(Native::Integer(1)),
            _ => None,
        };
        let mut choices = [filled, self.columns[at].default.constant(), opposite].into_iter().flatten();
        choices.find(|choice| !choice.is(deleted)).unwrap_or_default()
    }

    /// A row of all columns, by name.
    pub fn whole(&self, row: &[Native]) -> Value {
        let saved = |value: &Native| match value {
            Native::Bytes(_) | Native::Garbled(_) => morhub_schemas::json!({ "base64": value.to_value() }),
            _ => value.to_value(),
        };
        self.columns.iter().zip(row).map(|(column, value)| (column.name.clone(), saved(value))).collect()
    }

    /// The cells that put back what a saved row had in the columns that no field has.
    pub fn unmapped_cells(&self, whole: &Value) -> Cells {
        let is_mapped = |at: usize| {
            self.fields.iter().any(|field| field.uses(at))
                || self.tombstone.iter().any(|(other, _)| *other == at)
        };
        let mut cells = self.saved_cells(whole);
        cells.retain(|(at, _)| *at >= self.key_len && !is_mapped(*at));
        cells.into_iter().map(|cell| self.as_saved_link(&cell).unwrap_or(cell)).collect()
    }

    /// The link to a lookup is not simply put back, since the record may have other values by now.
    fn as_saved_link(&self, (at, cell): &(usize, Cell)) -> Option<(usize, Cell)> {
        let joins = self.joins.as_ref()?;
        let lookup = joins.lookup_at(joins.part_of(*at), self.home_of(*at)?.1)?;
        let links = Value::from_iter([cell.clone().into_value()?.to_value()]);
        Some((self.place_of(&lookup.name)?, Cell::Value(Native::from_value(&links))))
    }

    /// The cells that put back all that can be written of a saved row.
    pub fn saved_cells(&self, whole: &Value) -> Cells {
        let cell = |(at, column): (usize, &Column)| {
            // A sequence is past a key that it has given out, and need not be made to skip it.
            if column.generated || (column.unwritable.is_some() && at >= self.key_len) {
                return None;
            }
            let saved = whole.get(&column.name)?;
            let bytes = saved.get("base64").and_then(morhub_schemas::decode_bytes);
            let value = match bytes {
                Some(bytes) if column.is_unencoded => Native::Garbled(bytes),
                Some(bytes) => Native::Bytes(bytes),
                None => Native::from_value(saved),
            };
            Some((at, Cell::Value(value)))
        };
        self.columns.iter().enumerate().filter_map(cell).collect()
    }

    /// The name of a row's entries in the state tables. No type's name holds a slash.
    pub fn entry_name(&self, id: &NativeId) -> String {
        [&self.type_name, "/", &id.0].concat()
    }

    pub fn id_in(&self, entry_name: &str) -> Option<NativeId> {
        Some(NativeId(entry_name.strip_prefix(&self.type_name)?.strip_prefix('/')?.to_owned()))
    }

    /// Each field's canonical value, or why it has none. A reference is still a native ID.
    pub fn read(&self, row: &[Native]) -> Vec<Result<Value, String>> {
        let mut room = MAX_ROW_BYTES;
        let read = |field: &Field| {
            let value = field.value_in(&self.columns, row)?;
            let too_large =
                || format!("it takes the row past {} MiB, the most that is synced", MAX_ROW_BYTES >> 20);
            room = room.checked_sub(size_of_value(&value)).ok_or_else(too_large)?;
            Ok(value)
        };
        self.fields.iter().map(read).collect()
    }

    /// The time in a timestamp column, if it can be read.
    pub fn time_in(&self, at: usize, row: &[Native]) -> Option<Timestamp> {
        times::parse(&row[at], &self.columns[at].zone).map(|parsed| parsed.timestamp())
    }

    /// What a field shows in a new row that was given nothing for it, as far as that is constant.
    pub fn default_of(&self, field: &Field) -> Option<Value> {
        let row =
            Vec::from_iter(self.columns.iter().map(|column| column.default.constant().unwrap_or_default()));
        field.value_in(&self.columns, &row).ok()
    }

    /// Whether a value is just what a field shows where its record has none, by a default or by `insert`.
    pub fn is_placeholder(&self, field: &Field, value: &Value) -> bool {
        let filler = |at: usize| match self.fills.iter().find(|(filled, _)| *filled == at) {
            Some((_, Fill::Constant(constant))) => Native::from_value(constant),
            _ => self.columns[at].default.constant().unwrap_or_default(),
        };
        if value.is_null() || field.reads.iter().all(|at| filler(*at) == Native::default()) {
            return false;
        }
        let filled = field.value_in(&self.columns, &Vec::from_iter((0..self.columns.len()).map(filler)));
        filled.as_ref() == Ok(value) || self.default_of(field).as_ref() == Some(value)
    }

    /// The match keys of one value per field.
    pub fn match_keys(&self, values: &[Result<Value, String>]) -> Vec<MatchKey> {
        self.match_keys_by(|place| &values[place])
    }

    /// The same, where a field's value is made only if a key needs it.
    fn match_keys_by<'v>(&self, value_at: impl Fn(usize) -> &'v Result<Value, String>) -> Vec<MatchKey> {
        let value_of =
            |name: &str| value_at(self.fields.iter().position(|field| field.property == name)?).as_ref().ok();
        match_keys(&self.type_name, &self.declared, value_of)
    }

    /// The keys by which a row that only subscribes finds its record. The master never sees such a row, so it cannot
    /// ask before doubling it. Without a match key, it is therefore taken for the record that it equals in every field.
    pub fn local_keys(&self, values: &[Result<Value, String>]) -> Vec<MatchKey> {
        let keys = self.match_keys(values);
        if !keys.is_empty() || self.map.mode.publishes() {
            return keys;
        }
        let read =
            self.fields.iter().zip(values).filter(|(field, _)| !field.reads.is_empty() && !field.is_set());
        let read = Vec::from_iter(read.map(|(_, value)| value.as_ref().ok()));
        if read.iter().flatten().all(|value| value.is_null()) {
            return Vec::new();
        }
        vec![MatchKey(Digest::wide(&(&self.type_name, read)))]
    }

    /// Whether a record is one that gets a row here.
    pub fn creates(&self, record: &FeedRecord) -> Result<bool, String> {
        match &self.map.create {
            _ if !self.map.mode.subscribes() => Ok(false),
            Create::Always => Ok(true),
            Create::Never => Ok(false),
            Create::When(test) => test.holds(self.operands(test, record)),
        }
    }

    /// The cells that make a field show a record's value. `parent` is the key for a reference. A set has none, as it is
    /// written by its members.
    pub fn write(
        &self,
        field: &Field,
        record: &FeedRecord,
        parent: Option<&Native>,
    ) -> Result<Cells, String> {
        let cell = |(place, write): &(usize, Option<Expression>)| {
            let column = &self.columns[*place];
            let value = record.value(&field.property);
            let cell = match (write, parent) {
                _ if value.is_null()
                    && column.not_null
                    && let Some(fallback) = self.fill(*place, record) =>
                {
                    fallback?
                }
                (Some(write), _) => field.fit(
                    column,
                    Cell::Value(Native::from_value(&write.evaluate(self.operands(write, record))?)),
                )?,
                (None, Some(key)) => column.fit(key.clone())?,
                (None, None) => field.encode(column, value)?,
            };
            Ok((*place, cell))
        };
        field.writes.iter().filter(|_| !field.is_set()).map(cell).collect()
    }

    /// What `insert` says for a column.
    pub fn fill(&self, place: usize, record: &FeedRecord) -> Option<Result<Cell, String>> {
        let fit = |value: &Value| self.columns[place].filled(value);
        Some(match &self.fills.iter().find(|(column, _)| *column == place)?.1 {
            Fill::Constant(value) => fit(value),
            Fill::Next => Ok(Cell::Next),
            Fill::Computed(computed) => Ok(Cell::Computed(computed.clone())),
            Fill::Write(write) => write.evaluate(self.operands(write, record)).and_then(|value| fit(&value)),
        })
    }

    fn operands(&self, expression: &Expression, record: &FeedRecord) -> Vec<Operand> {
        let operand = |name: &String| match (self.declared.properties.get(name), record.value(name)) {
            (None, _) => Operand::Value(record.id.into()),
            (Some(property), value) if property.kind == Kind::Decimal && value.is_string() => {
                Operand::Decimal(text_of(value))
            }
            (Some(_), value) => Operand::Value(value.clone()),
        };
        expression.names().iter().map(operand).collect()
    }
}
