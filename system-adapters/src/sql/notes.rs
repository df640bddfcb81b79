//! The adapter's shelves as tables in the application's database.

use super::encoding::{escape, unescape};
use super::pieces::{self, PIECE};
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

/// The first notes that sort after some values of some columns.
fn page<D: Dialect>(db: &mut D, select: &str, order: &[(&str, &str)], limit: usize) -> Result<Statement> {
    let (mut statement, column) = (Statement::default(), text_column());
    let mut parts = Vec::new();
    for (name, value) in order {
        parts.push((name.to_string(), &column, Native::Text(escape(db, value.to_string())?)));
    }
    let mut test = after::<D>(&mut statement, &parts);
    if db.pieces().is_some() {
        test += &format!(" AND {} < {}", order[0].0, D::bind(&mut statement, PIECE.to_owned()));
    }
    let order = joined(order.iter().map(|(name, _)| name.to_string()), ", ");
    statement.sql = format!("{select} WHERE {test} ORDER BY {order} LIMIT {}", limit.min(i32::MAX as usize));
    Ok(statement)
}

pub fn read<D: Dialect>(db: &mut D, shelf: Shelf, which: Which) -> Result<Vec<Note>> {
    let select = format!("SELECT name, tag, body FROM {}", shelf.table());
    let statements = match which {
        Which::Named(names) => for_each_list(db, &select, "name", names.iter().cloned())?,
        Which::Tagged(tags) => for_each_list(db, &select, "tag", tags.iter().cloned())?,
        Which::AfterName(name, limit) => vec![page(db, &select, &[("name", name)], limit)?],
        Which::AfterTag(tag, name, limit) => vec![page(db, &select, &[("tag", tag), ("name", name)], limit)?],
    };
    let mut notes = Vec::new();
    for statement in statements {
        for row in db.query(statement)? {
            let [name, tag, body] = Native::columns(row).map(|text| unescape(db, text.into_text()));
            let mut note = Note { name, tag, body };
            pieces::assemble(db, shelf, &mut note)?;
            notes.push(note);
        }
    }
    Ok(notes)
}

pub fn remove<D: Dialect>(db: &mut D, shelf: Shelf, names: Vec<String>) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    pieces::forget(db, shelf, |note| names.iter().any(|name| name == note))?;
    for statement in for_each_list(db, &format!("DELETE FROM {}", shelf.table()), "name", names)? {
        db.query(statement)?;
    }
    Ok(())
}

pub fn write<D: Dialect>(db: &mut D, shelf: Shelf, put: Put, mut notes: Vec<Note>) -> Result<()> {
    if notes.is_empty() {
        return Ok(());
    }
    for note in &mut notes {
        for text in [&mut note.name, &mut note.tag, &mut note.body] {
            *text = escape(db, std::mem::take(text))?;
        }
    }
    pieces::forget(db, shelf, |name| notes.iter().any(|note| note.name == name))?;
    let pieces = pieces::cut(db, shelf, &mut notes);
    write_rows(db, shelf, Put::Either, pieces)?;
    write_rows(db, shelf, put, notes)
}

fn write_rows<D: Dialect>(db: &mut D, shelf: Shelf, put: Put, mut notes: Vec<Note>) -> Result<()> {
    let table = shelf.table();
    let max_bytes = db.pieces().map_or(MESSAGE_BYTES, |pieces| pieces.max_bytes.min(MESSAGE_BYTES));
    while !notes.is_empty() {
        let mut statement = Statement::default();
        let source = if D::ARRAYS {
            arrays(&mut statement, std::mem::take(&mut notes))
        } else {
            tuples::<D>(&mut statement, &mut notes, max_bytes)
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
fn tuples<D: Dialect>(statement: &mut Statement, notes: &mut Vec<Note>, max_bytes: usize) -> String {
    let mut count = 1 << notes.len().min(MAX_TUPLES).ilog2();
    while count > 1
        && notes[..count].iter().map(|note| note.name.len() + note.body.len()).sum::<usize>() > max_bytes
    {
        count /= 2;
    }
    let tuple = |Note { name, tag, body }| {
        format!("({})", [name, tag, body].map(|text| D::bind(statement, text)).join(", "))
    };
    format!("VALUES {}", joined(notes.drain(..count).map(tuple), ", "))
}

pub fn trim<D: Dialect>(db: &mut D, shelf: Shelf, last: &str) -> Result<()> {
    pieces::forget(db, shelf, |note| note <= last)?;
    db.query(Statement::with(format!("DELETE FROM {} WHERE name <= {}", shelf.table(), D::mark(1)), &[last]))
        .map(drop)
}
