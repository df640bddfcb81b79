//! Reading an application's rows by their IDs.

use crate::connector::{Connector, Savepoint};
use crate::mapping::{Native, Row, Table};
use crate::transaction::Transaction;
use crate::{Error, Result};
use foldhash::HashMap;
use morhub_schemas::{NativeId, excerpt};

/// How many rows of one table are named for which its `where` fails.
const MAX_UNFILTERED: usize = 10;
/// What the names of a row's entries may have besides its type and ID.
const NAME_MARGIN: usize = 40;

/// Reads the rows of a table that have these values.
type Query<'r> = &'r dyn Fn(&mut dyn Connector, &Table, &[NativeId]) -> Result<Vec<Row>>;

/// Leaves out the stand-ins among loaded shadows: the key's type may not even be able to spell them.
pub fn readable(tx: &Transaction, table: &Table, ids: &[NativeId]) -> Vec<NativeId> {
    ids.iter()
        .filter(|id| tx.shadows.get(&table.entry_name(id)).is_none_or(|shadow| !shadow.is_displaced()))
        .cloned()
        .collect()
}

/// Whether the state tables can hold entries for a row with this ID.
pub fn fits_state_tables(tx: &Transaction, table: &Table, id: &NativeId) -> bool {
    tx.db.max_name_bytes().is_none_or(|most| table.type_name.len() + id.0.len() + NAME_MARGIN <= most)
}

pub fn read(tx: &mut Transaction, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
    let key = table.key_places();
    read_by_id(tx, table, ids, &|db, table, ids| db.rows(table, &key, ids))
}

/// Locks and reads those of the rows that nobody else has locked.
pub fn try_lock(tx: &mut Transaction, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Row>> {
    read_by_id(tx, table, ids, &|db, table, ids| {
        db.locks().expect("a connector that is not exclusive has locks").lock_rows(table, ids)
    })
}

/// The rows in which the columns `by` spell one of `ids`.
pub fn read_by(tx: &mut Transaction, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>> {
    read_filtered(tx, table, ids, &|db, table, ids| db.rows(table, by, ids))
}

fn read_by_id(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
    query: Query,
) -> Result<HashMap<NativeId, Row>> {
    let ids = readable(tx, table, ids);
    let unfiltered = &mut tx.state.of(table).unfiltered;
    if !unfiltered.is_empty() {
        unfiltered.retain(|id, _| !ids.contains(id));
    }
    let mut rows = HashMap::<NativeId, Row>::default();
    for row in read_filtered(tx, table, &ids, query)? {
        let Some(id) = table.id_of(&row) else { continue };
        // Only a column of SQLite's that has no type can hold both 1 and '1'.
        if rows.get(&id).is_some_and(|other| other[..table.key_len] != row[..table.key_len]) {
            return Err(Error::Stop(format!(
                "two rows of {} have the key {}, as values of different types; give one of them another key",
                table.name,
                excerpt(&id.0.into())
            )));
        }
        rows.insert(id, row);
    }
    Ok(rows)
}

/// A map's `where` may fail for one row, as when it divides by zero. That row is found by halving.
fn read_filtered(tx: &mut Transaction, table: &Table, ids: &[NativeId], query: Query) -> Result<Vec<Row>> {
    if table.map.filter.is_none() || ids.is_empty() {
        return query(tx.db, table, ids);
    }
    let Some(savepoint) = Savepoint::open(tx.db)? else { return query(tx.db, table, ids) };
    let cause = match query(tx.db, table, ids) {
        Ok(rows) => {
            savepoint.release(tx.db)?;
            return Ok(rows);
        }
        Err(Error::Unavailable(cause)) => cause,
        Err(error) => return Err(error),
    };
    savepoint.undo(tx.db).map_err(|_| Error::Unavailable(cause.clone()))?;
    if ids.len() > 1 {
        let (first, second) = ids.split_at(ids.len() / 2);
        return Ok(
            [read_filtered(tx, table, first, query)?, read_filtered(tx, table, second, query)?].concat()
        );
    }
    let mut rows = query(tx.db, &table.without_filter(), ids)?;
    for row in &mut rows {
        let Some(id) = table.id_of(row) else { continue };
        tx.shadows.load(tx.db, [table.entry_name(&id)])?;
        let was_inside =
            tx.shadows.get(&table.entry_name(&id)).is_some_and(|shadow| shadow.standing().has_link());
        row.push(Native::Integer(was_inside.into()));
        let named = &mut tx.state.of(table).unfiltered;
        // Where rows are read by another column, the failure may have been another row's.
        if named.len() < MAX_UNFILTERED && id == ids[0] {
            named.insert(id, cause.clone());
        }
    }
    Ok(rows)
}
