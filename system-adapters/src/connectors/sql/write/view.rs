//! What an index would see to in a table: after a write to a view, one row has the key, or none after a delete.

use super::prepared::Prepared;
use crate::connector::{Cause, Refusal};
use crate::connectors::sql::meter::Gauge;
use crate::connectors::sql::{Dialect, Verb, read};
use crate::mapping::{Native, Row, Table, native_id};
use crate::{Error, Result};

/// Refuses an insert under a key that is in use. A trigger might overwrite that row, or give the new one another key.
pub fn refusal_before(db: &mut impl Dialect, table: &Table, write: &Prepared) -> Result<Option<Refusal>> {
    if table.view.is_none() || write.verb != Verb::Insert {
        return Ok(None);
    }
    let given = |at: usize| Some(write.values[write.columns.iter().position(|other| *other == at)?].clone());
    let Some(key) = (0..table.key_len).map(given).collect::<Option<Row>>() else { return Ok(None) };
    judge_count(db, table, &key, |rows| {
        (rows > 0).then_some((Cause::Unique, "the view has a row with that key already"))
    })
}

/// `keys` are those that the statement has told. A row that left the view would count as deleted, and one that stayed
/// after its delete as new.
pub fn refusal_after(
    db: &mut impl Dialect,
    table: &Table,
    verb: Verb,
    keys: &[Row],
) -> Result<Option<Refusal>> {
    let (Some(_), [key]) = (&table.view, keys) else { return Ok(None) };
    judge_count(db, table, key, |rows| match (rows, verb) {
        (1.., Verb::Delete) => Some((Cause::Other, "the row would still be in the view")),
        (0, Verb::Insert | Verb::Update) => {
            Some((Cause::Other, "the view would not show the row under its key"))
        }
        (2.., _) => Some((Cause::Other, "several rows of the view would have the row's key")),
        _ => None,
    })
}

/// Asks `judge` about the number of rows that have the key. One with a NULL in it is refused as in any table.
fn judge_count(
    db: &mut impl Dialect,
    table: &Table,
    key: &[Native],
    judge: impl Fn(usize) -> Option<(Cause, &'static str)>,
) -> Result<Option<Refusal>> {
    let Some(id) = native_id(key) else { return Ok(None) };
    match read::rows(db, &mut Gauge::unlimited(), table, &table.key_places(), &[id], "") {
        Ok(rows) => Ok(judge(rows.len()).map(|(cause, message)| Refusal { cause, message: message.into() })),
        Err(Error::Unavailable(cause)) => Ok(Some(Refusal {
            cause: Cause::Other,
            message: format!("the view would fail for the row ({cause})"),
        })),
        Err(error) => Err(error),
    }
}
