//! The keys of the rows that have been written. Whatever the database did otherwise than asked is refused here.

use super::prepared::Prepared;
use super::{Keys, refusal};
use crate::connector::Cause;
use crate::connectors::sql::meter::Gauge;
use crate::connectors::sql::{Dialect, Done, Verb, read};
use crate::mapping::{Row, Table, native_id};
use crate::{Error, Result};
use foldhash::{HashMap, HashSet};
use std::borrow::Cow;

const UNTOLD_KEY: &str = "; MySQL does not tell a key that a trigger or other columns make, so give one with `insert` in \
    the map, and have any trigger keep a key that is given";

/// The keys as far as the statement that has done the `writes` tells them.
pub fn told(db: &impl Dialect, table: &Table, writes: &[Prepared], done: &Done) -> Keys {
    let first = &writes[0];
    let is_returned = db.can_return(first.verb);
    let rows_hit = if is_returned { done.rows.len() } else { done.found as usize };
    if rows_hit != writes.len() {
        return refusal(Cause::Other, "the write did not hit exactly one row; a trigger may be ignoring it");
    }
    if !first.makes_key(table) {
        let ids = HashSet::from_iter(writes.iter().map(|write| native_id(write.key)));
        if !done.rows.iter().all(|row| ids.contains(&table.id_of(row))) {
            return refusal(Cause::Other, "a trigger changed the row's key");
        }
        return Ok(writes.iter().map(|write| write.key.to_vec()).collect());
    }
    if is_returned {
        return Ok(done.rows.iter().map(|row| row[..table.key_len].to_vec()).collect());
    }
    let key = |write: &Prepared| {
        let part = |at: usize| {
            let given = write.columns.iter().position(|column| *column == at).map(|cell| &write.values[cell]);
            let number = if table.columns[at].is_numbered { done.number.as_ref() } else { None };
            given.or(write.key.get(at)).or(number).cloned().unwrap_or_default()
        };
        (0..table.key_len).map(part).collect()
    };
    Ok(writes.iter().map(key).collect())
}

/// Looks for the rows under the new `keys` that writes like `first` have made, and returns those keys as stored.
/// `returned` is what their statements have returned.
pub fn confirmed(
    db: &mut impl Dialect,
    gauge: &mut Gauge,
    table: &Table,
    first: &Prepared,
    keys: Vec<Row>,
    returned: &[Row],
) -> Result<Keys> {
    if !first.makes_key(table) {
        return Ok(Ok(keys));
    }
    let is_insert = first.verb == Verb::Insert;
    let is_returned = db.can_return(first.verb);
    let untold = if is_insert && !is_returned { UNTOLD_KEY } else { "" };
    let Some(ids) = keys.iter().map(|key| native_id(key)).collect::<Option<Vec<_>>>() else {
        let names = table.key_names().join(", ");
        return Ok(refusal(Cause::Missing, format!("its key ({names}) would be NULL{untold}")));
    };
    let rows = if first.returns_row(table) {
        Ok(Cow::Borrowed(returned))
    } else if is_insert {
        read::rows(db, gauge, table, &table.key_places(), &ids, "").map(Cow::Owned)
    } else {
        read::keys(db, table, &ids, "").map(Cow::Owned)
    };
    let rows = match rows {
        Err(Error::Unavailable(cause)) if table.map.filter.is_some() => {
            return Ok(refusal(Cause::Other, format!("the map's `where` would fail for the row ({cause})")));
        }
        rows => rows?,
    };
    let stored = |row: &Row| row[..table.key_len].to_vec();
    let mut found = HashMap::from_iter(rows.iter().filter_map(|row| Some((table.id_of(row)?, row))));
    let stored_keys = match (&rows[..], &ids[..]) {
        // A key that the database has not told may be stored in another spelling than it was given in.
        ([row], [_]) if !is_returned && !found.is_empty() => Some(vec![stored(row)]),
        // A row counts once: if a new row has been removed, the next one may have got its key.
        _ => ids.iter().map(|id| found.remove(id).map(stored)).collect(),
    };
    Ok(match stored_keys {
        None => refusal(Cause::Other, format!("a trigger removed the row or changed its key{untold}")),
        Some(_) if is_insert && !rows.iter().all(|row| table.includes(row)) => {
            refusal(Cause::Missing, "the new row would not meet the map's `where`")
        }
        Some(_) if is_insert && rows.iter().any(|row| table.is_soft_deleted(row)) => {
            refusal(Cause::Missing, "the new row would hold the values of `on_delete`")
        }
        Some(_) if is_returned => Ok(keys),
        Some(stored_keys) => Ok(stored_keys),
    })
}
