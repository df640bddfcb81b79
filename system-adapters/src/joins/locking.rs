//! Locks the rows that belong to a record. Nothing can keep an application from adding one, so a write checks that it
//! changes only rows that were locked, and so were examined.

use super::{Extent, Gathered};
use crate::Result;
use crate::connector::Connector;
use crate::mapping::joins::{Join, Joins};
use crate::mapping::{Row, Table};
use foldhash::{HashMap, HashSet};
use morhub_schemas::NativeId;
use std::collections::BTreeSet;

/// The joined rows that the open transaction has locked or made, by their parts' entry names.
#[derive(Default)]
pub struct LockedRows(HashSet<String>);

impl LockedRows {
    pub(super) fn add(&mut self, table: &Table, row: &Row) {
        self.0.extend(table.id_of(row).map(|id| table.entry_name(&id)));
    }

    pub(super) fn has(&self, table: &Table, row: &Row) -> bool {
        table.id_of(row).is_some_and(|id| self.0.contains(&table.entry_name(&id)))
    }
}

/// See [`crate::connector::Locks::lock_rows`]. A record counts as locked only with all its rows that fields may write.
pub fn lock_rows(
    db: &mut dyn Connector,
    table: &Table,
    joins: &Joins,
    ids: &[NativeId],
    locked: &mut LockedRows,
) -> Result<Vec<Row>> {
    let main = try_lock(db, joins.main(), ids)?;
    let mut records = Gathered::all(db, joins, main, Extent::Mapped)?;
    Gathered::keep_lockable(db, joins, &mut records, Extent::Mapped)?;
    for join in joins.list.iter().filter(|join| join.is_own()) {
        for row in records.iter().flat_map(|record| record.to_lock(join, Extent::Mapped)) {
            locked.add(&joins.parts[join.part], row);
        }
    }
    Ok(records.iter().map(|record| record.row(table, joins)).collect())
}

impl Gathered {
    /// Locks the records' own joined rows, and drops each record that has one which is locked by another, or has changed
    /// since it was gathered.
    pub fn keep_lockable(
        db: &mut dyn Connector,
        joins: &Joins,
        records: &mut Vec<Self>,
        extent: Extent,
    ) -> Result<()> {
        if db.is_exclusive() {
            return Ok(());
        }
        for join in joins.list.iter().filter(|join| join.is_own()) {
            let table = &joins.parts[join.part];
            let rows = records.iter().flat_map(|record| record.to_lock(join, extent));
            let ids = Vec::from_iter(BTreeSet::from_iter(rows.filter_map(|row| table.id_of(row))));
            let locked = HashMap::from_iter(
                try_lock(db, table, &ids)?.into_iter().map(|row| (table.id_of(&row), row)),
            );
            let is_locked = |row: &Row| locked.get(&table.id_of(row)) == Some(row);
            records.retain(|record| record.to_lock(join, extent).iter().all(is_locked));
        }
        Ok(())
    }

    fn to_lock(&self, join: &Join, extent: Extent) -> &[Row] {
        let rows = &self.0[join.part];
        if extent != Extent::Mapped || join.pairs.is_some() || join.members.is_some() {
            rows
        } else {
            &rows[..rows.len().min(1)]
        }
    }
}

fn try_lock(db: &mut dyn Connector, table: &Table, ids: &[NativeId]) -> Result<Vec<Row>> {
    db.locks().expect("a connector that is not exclusive has locks").lock_rows(table, ids)
}
