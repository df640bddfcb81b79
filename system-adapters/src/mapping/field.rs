//! One field: reading a property's canonical value from a row, and spelling one for its column. Pure.

use super::set::{Layout, SetField};
use super::{Cell, Column, Native, column, times};
use bigdecimal::{BigDecimal, RoundingMode};
use morhub_schemas::config::{Form, Property};
use morhub_schemas::{Digest, Expression, Kind, Operand, Value, excerpt, text_of};

/// What a name in a `read` expression stands for.
#[derive(Clone)]
pub(super) enum Input {
    Column,
    /// A join, of whose row it uses these columns.
    Row(Vec<String>),
}

#[derive(Clone)]
pub struct Field {
    pub property: String,
    pub declared: Property,
    /// The columns that it is read from. None if it is only written.
    pub reads: Vec<usize>,
    pub(super) read: Option<Expression>,
    /// One for each name in `read`. Their columns are `reads`, in order.
    pub(super) inputs: Vec<Input>,
    /// The columns that it is written to. None if it is only read.
    pub writes: Vec<(usize, Option<Expression>)>,
    /// Whether what it holds is sent to the master.
    pub claims: bool,
    /// The column with its own timestamp.
    pub modified: Option<usize>,
    /// The columns with the keys of the joined rows that a write to it would change.
    pub(super) homes: Vec<usize>,
    pub(super) form: Form,
    pub(super) cut: bool,
    /// For a set.
    pub layout: Option<Layout>,
    /// Changes when what it reads may mean something else.
    pub fingerprint: Digest,
    /// The fingerprint that it had before its column was renamed.
    pub former: Option<Digest>,
}

impl Field {
    /// The type that it refers to, if it is a single reference.
    pub fn target(&self) -> Option<&str> {
        self.any_target().filter(|_| !self.is_set())
    }

    /// The same for a set of references.
    pub fn member_target(&self) -> Option<&str> {
        self.any_target().filter(|_| self.is_set())
    }

    /// The same for either.
    pub fn any_target(&self) -> Option<&str> {
        self.declared.kind.target()
    }

    pub fn is_set(&self) -> bool {
        self.declared.set
    }

    pub fn writes_to(&self, column: usize) -> bool {
        self.writes.iter().any(|(written, _)| *written == column)
    }

    /// Whether it reads or writes a column.
    pub fn uses(&self, column: usize) -> bool {
        self.reads.contains(&column) || self.writes_to(column)
    }

    /// Tells the joined rows that hold it from others. `None` if it is not kept in such, or one of them is missing.
    pub fn home(&self, row: &[Native]) -> Option<Digest> {
        let keys = || self.homes.iter().map(|column| &row[*column]);
        (!self.homes.is_empty() && keys().all(|key| *key != Native::Null))
            .then(|| Digest::of(&Vec::from_iter(keys())))
    }

    /// The hash of what its columns hold in a row, as a shadow keeps it.
    pub fn seen(&self, row: &[Native]) -> Digest {
        match self.reads[..] {
            [column] => Digest::of(&row[column]),
            _ => Digest::of(&Vec::from_iter(self.reads.iter().map(|column| &row[*column]))),
        }
    }

    /// Its canonical value in a row. A reference is still a native ID.
    pub(super) fn value_in(&self, columns: &[Column], row: &[Native]) -> Result<Value, String> {
        if let Some(set) = SetField::of(self, columns) {
            return set.value(&row[set.at]);
        }
        let value = match (&self.read, &self.reads[..]) {
            (None, [at]) => {
                let column = &columns[*at];
                self.decode(column, &row[*at]).map_err(|cause| format!("column {}: {cause}", column.name))?
            }
            (None, _) => Value::Null,
            (Some(read), places) => {
                let operands = places.iter().map(|at| columns[*at].operand(&row[*at]));
                let value = read.evaluate(self.by_input(operands.collect::<Result<_, _>>()?))?;
                column::computed(&self.declared.kind, value, &columns[0].zone)?
            }
        };
        if self.target().is_some() { Ok(value) } else { self.declared.allowed(value) }
    }

    /// Turns an operand for each column into one for each name.
    fn by_input(&self, columns: Vec<Operand>) -> Vec<Operand> {
        let mut columns = columns.into_iter();
        let operand = |input: &Input| match input {
            Input::Column => columns.next(),
            Input::Row(names) => Some(Operand::Row(names.iter().cloned().zip(&mut columns).collect())),
        };
        self.inputs.iter().filter_map(operand).collect()
    }

    pub(super) fn decode(&self, column: &Column, native: &Native) -> Result<Value, String> {
        let kind = &self.declared.kind;
        let Form { null, values, scale, format, .. } = &self.form;
        let shown = || excerpt(&native.to_value());
        if *native == Native::Null || null.iter().any(|other| native.is(other)) {
            Ok(Value::Null)
        } else if !values.is_empty() {
            let listed = native.id_part().and_then(|code| values.get(&code));
            listed.cloned().ok_or_else(|| format!("{} is not listed under `values`", shown()))
        } else if let Some(scale) = scale {
            kind.canonical(
                (decimal(&native.to_value())? / decimal(&scale.as_str().into())?).to_plain_string().into(),
            )
        } else if let Some(format) = format {
            let parsed = native.id_part().and_then(|text| times::parse_as(format, &text, &column.zone));
            parsed
                .ok_or_else(|| format!("{} is not in the format {format:?}", shown()))?
                .canonical(kind, &column.zone)
        } else {
            column::canonical(kind, native, &column.zone)
        }
    }

    /// The cell that makes a column show a canonical value.
    pub(super) fn encode(&self, column: &Column, value: &Value) -> Result<Cell, String> {
        let kind = &self.declared.kind;
        let Form { null, values, scale, format, .. } = &self.form;
        let cell = if value.is_null() {
            match null.first() {
                Some(stand_in) if column.not_null => Cell::Value(Native::from_value(stand_in)),
                _ => Cell::Value(Native::Null),
            }
        } else if !values.is_empty() {
            let code = values
                .iter()
                .find(|(_, listed)| *listed == value)
                .map(|(code, _)| Native::Text(code.clone()));
            Cell::Value(code.ok_or_else(|| format!("{} has no code under `values`", excerpt(value)))?)
        } else if let Some(scale) = scale {
            let scaled = decimal(value)? * decimal(&scale.as_str().into())?;
            let scaled = if column.range.is_some() {
                scaled.with_scale_round(0, RoundingMode::HalfUp)
            } else {
                scaled
            };
            column.cell(&Kind::Decimal, &scaled.normalized().to_plain_string().into())?
        } else {
            match (column.cell(kind, value)?, format) {
                (Cell::Time { time, precision }, Some(format)) => {
                    Cell::Value(times::spell_as(format, time, precision, &column.zone)?)
                }
                (Cell::Value(_), Some(format)) if matches!(kind, Kind::Date | Kind::Timestamp) => {
                    return Err(format!("{} cannot be written in the format {format:?}", excerpt(value)));
                }
                (cell, _) => cell,
            }
        };
        self.fit(column, cell)
    }

    pub(super) fn fit(&self, column: &Column, cell: Cell) -> Result<Cell, String> {
        match (cell, column.max_chars) {
            (Cell::Value(Native::Text(text)), Some(max)) if self.cut => {
                column.fit(Native::Text(text.chars().take(max).collect()))
            }
            (Cell::Value(native), _) => column.fit(native),
            (cell, _) => Ok(cell),
        }
    }
}

fn decimal(value: &Value) -> Result<BigDecimal, String> {
    text_of(&Kind::Decimal.canonical(value.clone())?)
        .parse()
        .map_err(|_| format!("{} is not a number", excerpt(value)))
}
