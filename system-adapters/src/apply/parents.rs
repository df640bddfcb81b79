//! Finds the rows that references are to point at, and makes sure afterwards that their IDs still meant those rows.

use super::{Apply, Rows, retry_entries};
use crate::capture;
use crate::mapping::{Field, Native};
use crate::state::Former;
use crate::transaction::{Transaction, rows};
use crate::{Error, Result};
use morhub_schemas::{NativeId, RecordId};
use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap};

#[derive(Default)]
pub(super) struct Parents {
    /// The ID and key of each one's row, read to be sure that it is still there.
    rows: HashMap<RecordId, (NativeId, Native)>,
    /// Those whose rows morhub has deleted.
    deleted: BTreeSet<RecordId>,
}

impl Parents {
    pub fn get(&self, record: &RecordId) -> Option<&(NativeId, Native)> {
        self.rows.get(record)
    }

    pub fn is_deleted(&self, record: &RecordId) -> bool {
        self.deleted.contains(record)
    }
}

/// The table's rank, the ID and the record of each parent that has been found since the last check.
#[derive(Default)]
pub(super) struct UsedParents(Vec<(usize, NativeId, RecordId)>);

/// `wanted` has records, each with a field that refers to it.
pub(super) fn find<'r>(
    tx: &mut Transaction,
    apply: &mut Apply,
    rows: &Rows,
    wanted: impl Iterator<Item = (&'r Field, RecordId)>,
) -> Result<Parents> {
    let wanted = wanted.filter_map(|(field, record)| Some((field.any_target()?, record)));
    let wanted = BTreeSet::from_iter(wanted);
    let mut parents = Parents::default();
    for table in tx.tables {
        let records = wanted.iter().filter(|(target, _)| *target == table.type_name);
        let mut links =
            Vec::from_iter(records.flat_map(|(_, record)| rows.of(*record).map(|id| (*record, id))));
        // An approval counts children, so it could take a new one along in place of one that the person knew of.
        tx.retry_entries.load(tx.db, links.iter().map(|(record, _)| record.to_string()))?;
        links.retain(|(record, id)| !retry_entries::is_delete_approved(tx, *record, id));
        let ids = Vec::from_iter(links.iter().map(|(_, id)| id.clone()));
        let found = if capture::may_have_changed_unseen(tx, table) && !ids.is_empty() {
            apply.capture.examine(tx, table, &ids)?
        } else {
            rows::read(tx, table, &ids)?
        };
        for (record, id) in links {
            if let Some(row) = found.get(&id)
                && tx.is_row_of(table, &id, record)
                && let Entry::Vacant(vacant) = parents.rows.entry(record)
            {
                apply.used_parents.0.push((table.rank, id.clone(), record));
                vacant.insert((id, row[0].clone()));
            }
        }
    }
    let rowless = Vec::from_iter(
        wanted.iter().map(|(_, record)| *record).filter(|record| parents.get(record).is_none()),
    );
    tx.formers.load(tx.db, rowless.iter().map(RecordId::to_string))?;
    let is_deleted =
        |record: &RecordId| tx.formers.get(&record.to_string()).is_some_and(Former::is_deleted_by_morhub);
    parents.deleted = rowless.into_iter().filter(is_deleted).collect();
    Ok(parents)
}

/// Parents are not locked, so the application may have given one's ID to another row before a reference to it was
/// written. Reading those writes back has drained the log, which shows that. The transaction is then run again.
/// Unlike [`Transaction::is_in_flux`], this counts an ID that has been read afresh since, as the write cannot wait.
pub(super) fn check_used(tx: &mut Transaction, apply: &mut Apply) -> Result<()> {
    let used = std::mem::take(&mut apply.used_parents.0);
    if !tx.late.has_vacated() {
        return Ok(());
    }
    for table in tx.tables {
        let vacated = used
            .iter()
            .filter(|(rank, id, _)| *rank == table.rank && tx.late.is_vacated(&table.entry_name(id)));
        let vacated = Vec::from_iter(vacated);
        if vacated.is_empty() {
            continue;
        }
        // An application may also save a row by deleting it and inserting it again.
        let ids = Vec::from_iter(BTreeSet::from_iter(vacated.iter().map(|(_, id, _)| id.clone())));
        let rows = apply.capture.examine(tx, table, &ids)?;
        if !vacated.iter().all(|(_, id, record)| rows.contains_key(id) && tx.is_row_of(table, id, *record)) {
            return Err(Error::Again);
        }
    }
    Ok(())
}
