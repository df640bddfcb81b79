//! Makes the state tables in a SQL database, and reads and writes their rows.

use super::encoding::{escape, unescape};
use super::pieces::{self, PIECE};
use super::select::{Bound, after};
use super::{Dialect, Param, Statement, joined};
use crate::Result;
use crate::connector::{Entries, Entry, Put, StateTable, Which};
use crate::mapping::{Class, Column, Native};
use morhub_schemas::wire::MESSAGE_BYTES;

/// The most entries in one statement, where each needs its own parameters.
const MAX_TUPLES: usize = 64;

fn text_column() -> Column {
    Column { class: Class::Text, sql_type: "text".into(), ..Column::default() }
}

/// The tables that may have an entry for each of the application's rows. On a server they are kept as journals.
pub const JOURNALS: [StateTable; 3] = [StateTable::Shadows, StateTable::Matches, StateTable::Marks];

pub fn is_journal<D: Dialect>(table: StateTable) -> bool {
    !D::EXCLUSIVE && JOURNALS.contains(&table)
}

pub fn create<D: Dialect>(table: StateTable) -> Vec<String> {
    let name = table.name();
    let types = D::TYPES;
    let columns = format!(
        "name {} NOT NULL PRIMARY KEY, tag {} NOT NULL, body {} NOT NULL",
        types.name, types.tag, types.text
    );
    let mut statements = vec![format!("CREATE TABLE {name} ({columns}) {}", types.options)];
    if table.is_indexed() && !is_journal::<D>(table) {
        statements.push(format!("CREATE INDEX {name}_by_tag ON {name} (tag, name)"));
    }
    statements.extend(D::tuning(table));
    statements
}

/// An entry as its table holds it.
pub struct StoredRow {
    pub name: String,
    pub tag: String,
    /// It is bytes only in SQLite. On a server, packed bodies are inside a journal's segments, which are text.
    pub body: Native,
}

impl StoredRow {
    fn of<D: Dialect>(db: &mut D, Entry { name, tag, body }: Entry) -> Result<Self> {
        let body = match String::from_utf8(body) {
            Ok(text) => Native::Text(escape(db, text)?),
            Err(not_text) => {
                debug_assert!(D::EXCLUSIVE, "a server's column of text would not keep these bytes");
                Native::Bytes(not_text.into_bytes())
            }
        };
        Ok(Self { name: escape(db, name)?, tag: escape(db, tag)?, body })
    }

    fn values(self) -> (Native, Native, Native) {
        (Native::Text(self.name), Native::Text(self.tag), self.body)
    }
}

/// The state tables as they are stored, with one entry in each row.
pub struct StoredRows<'a, D>(pub &'a mut D);

impl<D: Dialect> Entries for StoredRows<'_, D> {
    fn read_entries(&mut self, table: StateTable, which: Which) -> Result<Vec<Entry>> {
        let db = &mut *self.0;
        let select = format!("SELECT name, tag, body FROM {}", table.name());
        let statements = match which {
            Which::Named(names) => for_each_list(db, &select, "name", names.iter().cloned())?,
            Which::Tagged(tags) => for_each_list(db, &select, "tag", tags.iter().cloned())?,
            Which::AfterName(name, limit) => vec![page(db, &select, &[("name", name)], limit)?],
            Which::AfterTag(tag, name, limit) => {
                vec![page(db, &select, &[("tag", tag), ("name", name)], limit)?]
            }
        };
        let mut entries = Vec::new();
        for statement in statements {
            for row in db.query(statement)? {
                let [name, tag, body] = Native::columns(row);
                let [name, tag] = [name, tag].map(|text| unescape(db, text.into_text()));
                let body = match body {
                    Native::Bytes(packed) if D::EXCLUSIVE => packed,
                    text => {
                        let text = unescape(db, text.into_text());
                        pieces::assemble(db, table, &name, text)?.into_bytes()
                    }
                };
                entries.push(Entry { name, tag, body });
            }
        }
        Ok(entries)
    }

    fn write_entries(&mut self, table: StateTable, put: Put, entries: Vec<Entry>) -> Result<()> {
        let db = &mut *self.0;
        if entries.is_empty() {
            return Ok(());
        }
        let mut rows =
            entries.into_iter().map(|entry| StoredRow::of(db, entry)).collect::<Result<Vec<_>>>()?;
        pieces::forget(db, table, |name| rows.iter().any(|row| row.name == name))?;
        let pieces = pieces::cut(db, table, &mut rows);
        write_rows(db, table, Put::Either, pieces)?;
        write_rows(db, table, put, rows)
    }

    fn remove_entries(&mut self, table: StateTable, names: Vec<String>) -> Result<()> {
        let db = &mut *self.0;
        if names.is_empty() {
            return Ok(());
        }
        pieces::forget(db, table, |entry| names.iter().any(|name| name == entry))?;
        for statement in for_each_list(db, &format!("DELETE FROM {}", table.name()), "name", names)? {
            db.run_soon(statement)?;
        }
        Ok(())
    }

    fn trim_entries(&mut self, table: StateTable, last: &str) -> Result<()> {
        let db = &mut *self.0;
        pieces::forget(db, table, |entry| entry <= last)?;
        db.run_soon(Statement::with(
            format!("DELETE FROM {} WHERE name <= {}", table.name(), D::mark(1)),
            &[last],
        ))
    }

    fn max_name_bytes(&self) -> Option<usize> {
        D::MAX_NAME_BYTES
    }
}

/// One statement for each list of `values`: `start`, then the test that `column` is among them.
fn for_each_list<D: Dialect>(
    db: &mut D,
    start: &str,
    column: &str,
    values: impl IntoIterator<Item = String>,
) -> Result<Vec<Statement>> {
    let values =
        values.into_iter().map(|value| escape(db, value).map(Native::Text)).collect::<Result<_>>()?;
    let statement = |list| {
        let mut statement = Statement::default();
        statement.sql = format!("{start} WHERE {}", D::one_of(&mut statement, column, &text_column(), list));
        statement
    };
    Ok(D::lists(values).into_iter().map(statement).collect())
}

/// The first entries that sort after some values of some columns.
fn page<D: Dialect>(db: &mut D, select: &str, order: &[(&str, &str)], limit: usize) -> Result<Statement> {
    let mut statement = Statement::default();
    let column = text_column();
    let mut bounds = Vec::new();
    for (name, value) in order {
        let value = Native::Text(escape(db, value.to_string())?);
        bounds.push(Bound { expression: name.to_string(), column: &column, value });
    }
    let mut test = after::<D>(&mut statement, &bounds);
    if db.pieces().is_some() {
        test += &format!(" AND {} < {}", order[0].0, D::bind(&mut statement, PIECE.to_owned()));
    }
    let order = joined(order.iter().map(|(name, _)| name.to_string()), ", ");
    statement.sql = format!("{select} WHERE {test} ORDER BY {order} LIMIT {}", limit.min(i32::MAX as usize));
    Ok(statement)
}

fn write_rows<D: Dialect>(
    db: &mut D,
    table: StateTable,
    put: Put,
    mut entries: Vec<StoredRow>,
) -> Result<()> {
    let table = table.name();
    let max_bytes = db.pieces().map_or(MESSAGE_BYTES, |pieces| pieces.max_bytes.min(MESSAGE_BYTES));
    while !entries.is_empty() {
        let mut statement = Statement::default();
        let source = if D::ARRAYS {
            arrays(&mut statement, std::mem::take(&mut entries))
        } else {
            tuples::<D>(&mut statement, &mut entries, max_bytes)
        };
        statement.sql = match put {
            Put::New => format!("INSERT INTO {table} (name, tag, body) {source}"),
            Put::Old if D::ARRAYS => format!(
                "UPDATE {table} SET tag = n.tag, body = n.body FROM ({source}) n (name, tag, body) WHERE {table}.name = n.name"
            ),
            Put::Old | Put::Either => {
                format!("INSERT INTO {table} (name, tag, body) {source} {}", D::OR_REPLACE)
            }
        };
        db.run_soon(statement)?;
    }
    Ok(())
}

fn arrays(statement: &mut Statement, entries: Vec<StoredRow>) -> String {
    let (names, tags, bodies) = entries.into_iter().map(StoredRow::values).collect();
    statement.params = [names, tags, bodies].map(Param::Many).into();
    "SELECT * FROM unnest($1, $2, $3)".to_owned()
}

/// Takes the first entries, as many as make a statement of modest size and of one of a few shapes.
fn tuples<D: Dialect>(statement: &mut Statement, entries: &mut Vec<StoredRow>, max_bytes: usize) -> String {
    let mut count = 1 << entries.len().min(MAX_TUPLES).ilog2();
    while count > 1
        && entries[..count].iter().map(|entry| entry.name.len() + entry.body.size()).sum::<usize>()
            > max_bytes
    {
        count /= 2;
    }
    let tuple = |row: StoredRow| {
        let values: [Native; 3] = row.values().into();
        format!("({})", values.map(|value| D::bind(statement, value)).join(", "))
    };
    format!("VALUES {}", joined(entries.drain(..count).map(tuple), ", "))
}
