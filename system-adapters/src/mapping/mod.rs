//! A map from the configuration, joined with what the database says of its table. Pure, once resolved.

mod column;
mod resolve;
mod times;

pub use column::{Class, Column, DefaultValue};
pub use resolve::resolve;
pub use times::Spelling;

use crate::connector::{Cell, Cells, Reference};
use crate::native::{Native, native_id};
use morhub_schemas::config::{Fill, ID, Type};
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Digest, Expression, Kind, NativeId, Operand, Value, size_of_value, text_of};
use morhub_xref::{MatchKey, match_keys};
use std::collections::BTreeSet;

/// The most that the mapped values of one row may take in a message.
const MAX_ROW_BYTES: usize = 4 << 20;

pub struct Table {
    pub type_name: String,
    pub declared: Type,
    pub name: String,
    /// The key, then the other columns that fields read, then all the rest.
    pub columns: Vec<Column>,
    pub key_len: usize,
    /// How many of `columns` are read and watched.
    pub watched_len: usize,
    pub fields: Vec<Field>,
    pub fills: Vec<(usize, Fill)>,
    /// Foreign keys and mapped references that point at it.
    pub referrers: Vec<Reference>,
    /// Its place among the system's tables, parents first.
    pub rank: usize,
    /// Changes when the rows must be read, and the feed applied, again.
    pub fingerprint: Digest,
    /// The type's triggers were on it when it was described.
    pub was_watched: bool,
}

pub struct Field {
    pub property: String,
    pub kind: Kind,
    /// The columns that it is read from. None if it is only written.
    pub reads: Vec<usize>,
    read: Option<Expression>,
    /// The columns that it is written to. None if it is only read.
    pub writes: Vec<(usize, Option<Expression>)>,
    /// Changes when what it reads may mean something else.
    pub fingerprint: Digest,
}

impl Field {
    pub fn seen(&self, row: &[Native]) -> Digest {
        Digest::of(&Vec::from_iter(self.reads.iter().map(|column| &row[*column])))
    }
}

impl Table {
    pub fn key(&self) -> &[Column] {
        &self.columns[..self.key_len]
    }

    /// A row of all columns, by name.
    pub fn whole(&self, row: &[Native]) -> Value {
        let saved = |value: &Native| match value {
            Native::Bytes(_) | Native::Garbled(_) => serde_json::json!({ "base64": value.to_value() }),
            _ => value.to_value(),
        };
        self.columns.iter().zip(row).map(|(column, value)| (column.name.clone(), saved(value))).collect()
    }

    pub fn key_names(&self) -> Vec<String> {
        self.key().iter().map(|column| column.name.clone()).collect()
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| column.name.eq_ignore_ascii_case(name))
    }

    pub fn id_of(&self, row: &[Native]) -> Option<NativeId> {
        native_id(&row[..self.key_len])
    }

    /// The name of a row's notes. No type's name holds a slash.
    pub fn note_name(&self, id: &NativeId) -> String {
        format!("{}/{id}", self.type_name)
    }

    pub fn id_in(&self, note_name: &str) -> Option<NativeId> {
        Some(NativeId(note_name.strip_prefix(&self.type_name)?.strip_prefix('/')?.to_owned()))
    }

    /// The properties that the feed must bring.
    pub fn wants(&self) -> Vec<String> {
        let written =
            self.fields.iter().flat_map(|field| &field.writes).filter_map(|(_, write)| write.as_ref());
        let filled = self
            .fills
            .iter()
            .filter_map(|(_, fill)| if let Fill::Write(write) = fill { Some(write) } else { None });
        let used = written.chain(filled).flat_map(Expression::names).filter(|name| *name != ID);
        Vec::from_iter(BTreeSet::from_iter(
            self.fields.iter().map(|field| &field.property).chain(used).cloned(),
        ))
    }

    /// Each field's canonical value, or why it has none. A reference is still a native ID.
    pub fn read(&self, row: &[Native]) -> Vec<Result<Value, String>> {
        let mut room = MAX_ROW_BYTES;
        let read = |field| {
            let value = self.read_field(field, row)?;
            let left = room.checked_sub(size_of_value(&value));
            room = left.ok_or(format!(
                "it takes the row past {} MiB, the most that is synced",
                MAX_ROW_BYTES >> 20
            ))?;
            Ok(value)
        };
        self.fields.iter().map(read).collect()
    }

    pub fn read_field(&self, field: &Field, row: &[Native]) -> Result<Value, String> {
        let garbled = |column: &&usize| matches!(row[**column], Native::Garbled(_));
        match (&field.read, &field.reads[..]) {
            (None, [column]) => self.columns[*column].read(&field.kind, &row[*column]),
            (None, _) => Ok(Value::Null),
            (Some(_), columns) if let Some(column) = columns.iter().find(garbled) => {
                self.columns[*column].read(&Kind::String, &row[*column])
            }
            (Some(read), columns) => {
                let value = read.evaluate(
                    columns.iter().map(|column| Operand::Value(row[*column].to_value())).collect(),
                )?;
                column::computed(&field.kind, value)
            }
        }
    }

    /// What a field shows in a new row that was given nothing for it, as far as that is constant.
    pub fn default_of(&self, field: &Field) -> Option<Value> {
        let constant = |column: &Column| {
            if let DefaultValue::Constant(value) = &column.default { value.clone() } else { Native::Null }
        };
        self.read_field(field, &Vec::from_iter(self.columns.iter().map(constant))).ok()
    }

    /// The match keys of one value per field.
    pub fn match_keys(&self, values: &[Result<Value, String>]) -> Vec<MatchKey> {
        let value_of =
            |name: &str| values[self.fields.iter().position(|field| field.property == name)?].as_ref().ok();
        match_keys(&self.type_name, &self.declared, value_of)
    }

    /// The cells that make a field show a record's value. `parent` is the key for a reference.
    pub fn write(
        &self,
        field: &Field,
        record: &FeedRecord,
        parent: Option<&Native>,
    ) -> Result<Cells, String> {
        let cell = |(place, write): &(usize, Option<Expression>)| {
            let (column, value) = (&self.columns[*place], record.value(&field.property));
            let cell = match (write, parent) {
                _ if value.is_null()
                    && column.not_null
                    && let Some(fallback) = self.fill(*place, record) =>
                {
                    fallback?
                }
                (Some(write), _) => column.fit(Native::from_value(&self.evaluate(write, record)?))?,
                (None, Some(key)) => column.fit(key.clone())?,
                (None, None) => column.write(&field.kind, value)?,
            };
            Ok((*place, cell))
        };
        field.writes.iter().map(cell).collect()
    }

    /// What `insert` says for a column.
    pub fn fill(&self, place: usize, record: &FeedRecord) -> Option<Result<Cell, String>> {
        let fit = |value: &Value| self.columns[place].fit(Native::from_value(value));
        Some(match &self.fills.iter().find(|(column, _)| *column == place)?.1 {
            Fill::Constant(value) => fit(value),
            Fill::Next => Ok(Cell::Next),
            Fill::Write(write) => self.evaluate(write, record).and_then(|value| fit(&value)),
        })
    }

    fn evaluate(&self, write: &Expression, record: &FeedRecord) -> Result<Value, String> {
        let operand = |name: &String| match (self.declared.properties.get(name), record.value(name)) {
            (None, _) => Operand::Value(record.id.into()),
            (Some(property), value) if property.kind == Kind::Decimal && !value.is_null() => {
                Operand::Decimal(text_of(value))
            }
            (Some(_), value) => Operand::Value(value.clone()),
        };
        write.evaluate(write.names().iter().map(operand).collect())
    }
}
