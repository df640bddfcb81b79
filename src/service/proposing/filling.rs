//! What goes into the columns that no property fills, in a new row and at each update. Pure.

use super::names;
use super::roles::{self, Role};
use super::schema::{Schema, Table};
use morhub_schemas::Kind;
use morhub_system_adapters::SurveyedColumn as Column;
use morhub_system_adapters::mapping::DefaultValue;

/// A table with more rows than this is no short list of shops or kinds, of which any one will do.
const FEW_ROWS: usize = 20;
const UUID_CHARS: usize = 36;
/// Last words of names by which an application finds a row, whether or not an index keeps them unique.
const HANDLES: &[&str] = &["username", "nicename", "slug", "uuid", "guid"];
/// Last words of columns that take only some values.
const CODED: &[&str] = &["type", "kind", "status"];

#[derive(Clone, Debug, PartialEq)]
pub enum Fill {
    Text(String),
    Number(i64),
    Flag(bool),
    Now,
    /// An expression over the record.
    Write(String),
    Sql(String),
}

pub type Fills<'a> = Vec<(&'a Column, Fill)>;

/// Whether a field or a join gives a column its value.
#[derive(Clone, Copy, PartialEq)]
pub enum Given {
    Always,
    Sometimes,
    Never,
}

#[derive(Default)]
pub struct Filling<'a> {
    pub fills: Fills<'a>,
    /// The application may count such a column up by itself, and its next insert would fail on a number that morhub took.
    pub serials: Vec<&'a Column>,
    pub unfillable: Vec<&'a Column>,
    /// Fills that a person should know of, each with what there is to know.
    pub guesses: Vec<(&'a Column, String)>,
}

/// For a new row of a table. `mapped` has the system's tables that are types.
pub fn of<'a>(
    schema: &Schema,
    mapped: &[&Table],
    table: &'a Table,
    given: impl Fn(&Column) -> Given,
) -> Filling<'a> {
    let mut filling = Filling::default();
    for column in &table.columns {
        let given = given(column);
        let customary = (given != Given::Always).then(|| customary(table, column)).flatten();
        if let Some(fill) = customary {
            filling.fills.push((column, fill));
        } else if column.required && given != Given::Always {
            filling.add_required(schema, mapped, table, column, given);
        }
    }
    filling
}

impl<'a> Filling<'a> {
    fn add_required(
        &mut self,
        schema: &Schema,
        mapped: &[&Table],
        table: &Table,
        column: &'a Column,
        given: Given,
    ) {
        let name = table.meaning(column);
        let is_distinct = table.key == [column.name.as_str()]
            || column.unique
            || (table.key.contains(&column.name) && column.parent.is_none());
        let (fill, guess) = match &column.parent {
            None if is_distinct && matches!(column.kind, Kind::Integer | Kind::Decimal) => {
                return self.serials.push(column);
            }
            // A secret that is made from the record's ID could be guessed.
            None if is_distinct => (distinct(column).filter(|_| !names::is_secret(&name)), None),
            None if column.is_text && names::is_secret(&name) => {
                let guess =
                    "\"!\", which is no password's hash. Change that if passwords are kept as they are typed";
                (Some(Fill::Text("!".to_owned())), names::is_password(&name).then(|| guess.to_owned()))
            }
            None => (neutral(column, &name, given), None),
            Some(_) if is_distinct || given != Given::Never => (None, None),
            Some(parent) => {
                let key = usual_parent(schema, mapped, column, &name);
                let guess =
                    key.map(|key| format!("{key}. Change that if they belong to another row of {parent}"));
                (key.map(|key| constant(column, key)), guess)
            }
        };
        self.guesses.extend(guess.map(|guess| (column, guess)));
        match fill {
            Some(fill) => self.fills.push((column, fill)),
            None => self.unfillable.extend((given == Given::Never).then_some(column)),
        }
    }
}

/// What the application would put into a column, even where the database does not ask for it.
fn customary(table: &Table, column: &Column) -> Option<Fill> {
    let default = match &column.default {
        DefaultValue::Computed => return None,
        other => other.constant().map(|value| value.into_text()),
    };
    let is_handle = column.is_text && HANDLES.contains(&names::last_word(&table.meaning(column)));
    match roles::of(column, &table.name) {
        _ if column.is_generated => None,
        Role::CreatedAt | Role::ChangedAt => Some(Fill::Now),
        Role::Version if default.is_none() => Some(Fill::Number(0)),
        Role::DeletedFlag if default.is_none() => Some(flag(column, false)),
        _ if roles::is_active(column) => {
            let is_on_by_default = default.is_some_and(|default| ["1", "true"].contains(&default.as_str()));
            (!is_on_by_default && commonest(column) != Some("0")).then(|| flag(column, true))
        }
        _ if is_handle && !column.nullable && default.is_none_or(|text| text.is_empty()) => distinct(column),
        _ => None,
    }
}

pub fn flag(column: &Column, value: bool) -> Fill {
    if column.kind == Kind::Boolean { Fill::Flag(value) } else { Fill::Number(value.into()) }
}

/// A value that no other row has.
fn distinct(column: &Column) -> Option<Fill> {
    let expression = match column.max_chars.filter(|chars| *chars < UUID_CHARS) {
        Some(chars) => format!("id[-{}:]", chars.min(12)),
        None => "id".to_owned(),
    };
    (column.kind == Kind::String || column.declared == "binary(16)").then_some(Fill::Write(expression))
}

/// A value that says as little as its column allows.
fn neutral(column: &Column, name: &str, given: Given) -> Option<Fill> {
    let usual =
        || commonest(column).filter(|_| !names::grants_rights(name)).map(|value| constant(column, value));
    let is_coded = CODED.contains(&names::last_word(name)) && given == Given::Never;
    Some(match column.kind {
        Kind::Integer | Kind::String if is_coded && let Some(usual) = usual() => usual,
        Kind::Integer | Kind::Decimal | Kind::Float => Fill::Number(0),
        Kind::Boolean => Fill::Flag(false),
        // Today would pass for a true value there.
        Kind::Date | Kind::Timestamp
            if given == Given::Sometimes || name == "birth_date" || roles::is_private(name) =>
        {
            Fill::Text("1970-01-01 00:00:00".to_owned())
        }
        Kind::Date | Kind::Timestamp => Fill::Now,
        Kind::Json => Fill::Text("{}".to_owned()),
        Kind::String if column.declared == "uuid" => return distinct(column),
        Kind::String if !column.is_text => return usual(),
        Kind::Bytes if !["blob", "bytea", "binary"].iter().any(|word| column.declared.contains(word)) => {
            return None;
        }
        _ => Fill::Text(String::new()),
    })
}

/// The key of the row that a required reference may point at, where that makes a new row nobody else's.
fn usual_parent<'a>(
    schema: &'a Schema,
    mapped: &[&Table],
    column: &'a Column,
    name: &str,
) -> Option<&'a str> {
    let parent = schema.parent(column)?;
    let is_personal = names::family(&parent.noun).is_some()
        || parent.part().is_some()
        || names::PLACES.contains(&parent.noun.as_str())
        || mapped.iter().any(|table| table.table == parent.table);
    if is_personal
        || parent.sampled() > FEW_ROWS
        || names::grants_rights(name)
        || names::grants_rights(&parent.name)
    {
        return None;
    }
    commonest(column).or_else(|| parent.key_column()?.sample.first()?.as_deref())
}

/// Of several that are equally common, the first.
fn commonest(column: &Column) -> Option<&str> {
    let values = || column.sample.iter().flatten();
    values().rev().max_by_key(|value| values().filter(|other| other == value).count()).map(String::as_str)
}

fn constant(column: &Column, value: &str) -> Fill {
    let number = value.parse().ok().filter(|_| column.kind == Kind::Integer);
    number.map_or_else(|| Fill::Text(value.to_owned()), Fill::Number)
}

/// What an update must set, since the application would and the database does not.
pub fn on_write(table: &Table) -> Fills<'_> {
    let setting = |column: &Column| match roles::of(column, &table.name) {
        _ if column.is_maintained || table.key.contains(&column.name) => None,
        Role::ChangedAt => Some(Fill::Now),
        Role::Version if column.sample.contains(&None) => {
            Some(Fill::Sql(format!("coalesce({}, 0) + 1", column.quoted)))
        }
        // Where rows are unique by it, each version is a row of its own.
        Role::Version if table.unique.iter().flatten().any(|name| *name == column.name) => None,
        Role::Version => Some(Fill::Sql(format!("{} + 1", column.quoted))),
        _ => None,
    };
    table.columns.iter().filter_map(|column| Some((column, setting(column)?))).collect()
}

/// What a soft delete sets, if the table has such. Of a flag and a time, the application may go by either.
pub fn on_delete(table: &Table) -> Fills<'_> {
    let time = table.with_role(Role::DeletedAt).next().map(|column| (column, Fill::Now));
    let mark = table.with_role(Role::DeletedFlag).next().map(|column| (column, flag(column, true)));
    time.into_iter().chain(mark).filter(|(column, _)| !column.is_generated).collect()
}
