//! Entries that are too large for one statement. Such an entry's body is cut into pieces, which are rows of the same
//! state table that sort after all entries, and the entry itself only says how many there are.

use super::entries::StoredRow;
use super::{Dialect, Statement};
use crate::Result;
use crate::connector::StateTable;
use crate::mapping::Native;
use foldhash::HashMap;

/// Begins the name of each piece, and is its tag.
pub const PIECE: &str = "\u{10ffff}";
/// With a number, the body of an entry that is in pieces. No JSON begins so.
const IN_PIECES: &str = "in pieces: ";

pub struct Pieces {
    /// The largest body that one statement can take.
    pub max_bytes: usize,
    /// By the name of a state table, whether it may have pieces. Most never have, and are asked only once.
    in_use: HashMap<&'static str, bool>,
}

impl Pieces {
    pub fn new(max_bytes: usize) -> Self {
        Self { max_bytes, in_use: HashMap::default() }
    }
}

fn piece_name(entry: &str, number: usize) -> String {
    format!("{PIECE}{entry} {number:04}")
}

/// Cuts up the bodies that are too large, and returns their pieces.
pub fn cut<D: Dialect>(db: &mut D, table: StateTable, entries: &mut [StoredRow]) -> Vec<StoredRow> {
    let mut all = Vec::new();
    let Some(pieces) = db.pieces() else { return all };
    for entry in entries.iter_mut().filter(|entry| entry.body.size() > pieces.max_bytes) {
        let Native::Text(whole) = &entry.body else { continue };
        let mut rest = whole.as_str();
        let mut count = 0;
        while !rest.is_empty() {
            let (body, after) = rest.split_at(rest.floor_char_boundary(pieces.max_bytes));
            all.push(StoredRow {
                name: piece_name(&entry.name, count),
                tag: PIECE.to_owned(),
                body: Native::Text(body.to_owned()),
            });
            rest = after;
            count += 1;
        }
        entry.body = Native::Text(format!("{IN_PIECES}{count}"));
        pieces.in_use.insert(table.name(), true);
    }
    all
}

/// The whole body of the entry `name`, whose row has `body`.
pub fn assemble<D: Dialect>(db: &mut D, table: StateTable, name: &str, mut body: String) -> Result<String> {
    let Some(count) = body.strip_prefix(IN_PIECES).and_then(|count| count.parse().ok()) else {
        return Ok(body);
    };
    let sql = format!("SELECT body FROM {} WHERE name = {}", table.name(), D::mark(1));
    body.clear();
    for number in 0..count {
        let rows = db.query(Statement::with(&sql, &[&piece_name(name, number)]))?;
        body.extend(rows.into_iter().flatten().map(Native::into_text));
    }
    if let Some(pieces) = db.pieces() {
        pieces.in_use.insert(table.name(), true);
    }
    Ok(body)
}

/// Removes the pieces of the entries that are being replaced or removed, which `is_going` tells by their names.
pub fn forget<D: Dialect>(db: &mut D, table: StateTable, is_going: impl Fn(&str) -> bool) -> Result<()> {
    let table = table.name();
    if db.pieces().is_none_or(|pieces| pieces.in_use.get(table) == Some(&false)) {
        return Ok(());
    }
    let rows =
        db.query(Statement::with(format!("SELECT name FROM {table} WHERE name > {}", D::mark(1)), &[PIECE]))?;
    if let Some(pieces) = db.pieces() {
        // Once in use it stays so, since a rollback may bring pieces back.
        pieces.in_use.entry(table).or_insert(!rows.is_empty());
    }
    for name in rows.into_iter().flatten().map(Native::into_text) {
        let entry = name.strip_prefix(PIECE).and_then(|rest| rest.rsplit_once(' '));
        if entry.is_some_and(|(entry, _)| is_going(entry)) {
            db.query(Statement::with(format!("DELETE FROM {table} WHERE name = {}", D::mark(1)), &[&name]))?;
        }
    }
    Ok(())
}
