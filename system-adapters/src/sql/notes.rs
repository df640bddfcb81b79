//! The adapter's shelves as tables in the application's database.

use super::read::after;
use super::{Dialect, Param, Statement, joined};
use crate::Result;
use crate::connector::{Note, Put, Shelf, Which};
use crate::mapping::{Class, Column};
use crate::native::Native;
use morhub_schemas::wire::MESSAGE_BYTES;

/// The most notes in one statement, where each needs its own parameters.
const MAX_TUPLES: usize = 64;

fn text_column() -> Column {
    Column { class: Class::Text, sql_type: "text".into(), ..Column::default() }
}

pub fn create<D: Dialect>(shelf: Shelf) -> Vec<String> {
    let (table, types) = (shelf.table(), D::TYPES);
    let columns = format!(
        "name {} NOT NULL PRIMARY KEY, tag {} NOT NULL, body {} NOT NULL",
        types.name, types.tag, types.text
    );
    let index = shelf.is_indexed().then(|| format!("CREATE INDEX {table}_by_tag ON {table} (tag, name)"));
    [format!("CREATE TABLE {table} ({columns}) {}", types.options)]
        .into_iter()
        .chain(index)
        .chain(D::tuning(shelf).map(str::to_owned))
        .collect()
}

/// One statement for each list of `values`: `start`, then the test that `column` is among them.
fn for_each_list<D: Dialect>(
    start: &str,
    column: &str,
    values: impl IntoIterator<Item = String>,
) -> Vec<Statement> {
    let statement = |list| {
        let mut statement = Statement::default();
        statement.sql = format!("{start} WHERE {}", D::one_of(&mut statement, column, &text_column(), list));
        statement
    };
    D::lists(values.into_iter().map(Native::Text).collect()).into_iter().map(statement).collect()
}

pub fn read<D: Dialect>(db: &mut D, shelf: Shelf, which: Which) -> Result<Vec<Note>> {
    let select = format!("SELECT name, tag, body FROM {}", shelf.table());
    let page = |order: &[(&str, &str)], limit: usize| {
        let (mut statement, column) = (Statement::default(), text_column());
        let parts =
            order.iter().map(|(name, value)| (name.to_string(), &column, Native::Text(value.to_string())));
        let test = after::<D>(&mut statement, &Vec::from_iter(parts));
        let order = joined(order.iter().map(|(name, _)| name.to_string()), ", ");
        statement.sql =
            format!("{select} WHERE {test} ORDER BY {order} LIMIT {}", limit.min(i32::MAX as usize));
        vec![statement]
    };
    let statements = match which {
        Which::Named(names) => for_each_list::<D>(&select, "name", names.iter().cloned()),
        Which::Tagged(tags) => for_each_list::<D>(&select, "tag", tags.iter().cloned()),
        Which::AfterName(name, limit) => page(&[("name", name)], limit),
        Which::AfterTag(tag, name, limit) => page(&[("tag", tag), ("name", name)], limit),
    };
    let mut notes = Vec::new();
    for statement in statements {
        notes.extend(db.query(statement)?.into_iter().map(|row| {
            let [name, tag, body] = Native::columns(row).map(Native::into_text);
            Note { name, tag, body }
        }));
    }
    Ok(notes)
}

pub fn remove<D: Dialect>(db: &mut D, shelf: Shelf, names: Vec<String>) -> Result<()> {
    let statements = for_each_list::<D>(&format!("DELETE FROM {}", shelf.table()), "name", names);
    statements.into_iter().try_for_each(|statement| db.query(statement).map(drop))
}

pub fn write<D: Dialect>(db: &mut D, shelf: Shelf, put: Put, mut notes: Vec<Note>) -> Result<()> {
    let table = shelf.table();
    while !notes.is_empty() {
        let mut statement = Statement::default();
        let source = if D::ARRAYS {
            arrays(&mut statement, std::mem::take(&mut notes))
        } else {
            tuples::<D>(&mut statement, &mut notes)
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
        db.query(statement)?;
    }
    Ok(())
}

fn arrays(statement: &mut Statement, notes: Vec<Note>) -> String {
    let rows = notes
        .into_iter()
        .map(|Note { name, tag, body }| (Native::Text(name), Native::Text(tag), Native::Text(body)));
    let (names, tags, bodies) = rows.collect();
    statement.params = [names, tags, bodies].map(Param::Many).into();
    "SELECT * FROM unnest($1, $2, $3)".to_owned()
}

/// Takes the first notes, as many as make a statement of modest size and of one of a few shapes.
fn tuples<D: Dialect>(statement: &mut Statement, notes: &mut Vec<Note>) -> String {
    let mut count = 1 << notes.len().min(MAX_TUPLES).ilog2();
    while count > 1 && notes[..count].iter().map(|note| note.body.len()).sum::<usize>() > MESSAGE_BYTES {
        count /= 2;
    }
    let tuple = |Note { name, tag, body }| {
        format!("({})", [name, tag, body].map(|text| D::bind(statement, text)).join(", "))
    };
    format!("VALUES {}", joined(notes.drain(..count).map(tuple), ", "))
}

pub fn trim<D: Dialect>(db: &mut D, shelf: Shelf, last: &str) -> Result<()> {
    db.query(Statement::with(format!("DELETE FROM {} WHERE name <= {}", shelf.table(), D::mark(1)), &[last]))
        .map(drop)
}
