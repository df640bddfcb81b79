//! The rows of a SQL database, as the adapter asks for them.

use super::cascades::count_along;
use super::returned::Returned;
use super::{Dialect, Sql, joined, read, select, views};
use crate::connector::{Refusal, Rows, Timestamps, Write, Written};
use crate::joins;
use crate::mapping::joins::Joins;
use crate::mapping::{Native, Reference, Row, Table};
use crate::{Error, Result};
use foldhash::{HashMap, HashSet};
use morhub_schemas::{NativeId, Value};

/// So many records with joins are written together, which the transaction's deadline does not cut short.
const JOINED_AT_ONCE: usize = 250;

impl<D: Dialect> Rows for Sql<D> {
    fn rows(&mut self, table: &Table, by: &[usize], ids: &[NativeId]) -> Result<Vec<Row>> {
        if let Some(joins) = &table.joins {
            return joins::rows(self, table, joins, by, ids);
        }
        if by == table.key_places()
            && let Some(rows) = self.returned.take(table, ids)
        {
            return Ok(rows);
        }
        let rows = read::rows(&mut self.db, &mut self.gauge, table, by, ids, "")?;
        if table.view.is_some() && views::has_twins(table, &rows) {
            // Binding the maps again suspends the view.
            self.twins_met += 1;
            self.schema = None;
            return Err(Error::Again);
        }
        Ok(rows)
    }

    fn keys(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Row>> {
        read::page(&mut self.db, table, &table.key_places(), after, limit)
    }

    fn count_keyless(&mut self, table: &Table) -> Result<i64> {
        let keyless = joined((0..table.key_len).map(|at| select::is_void(&self.db, table, at)), " OR ");
        let inside = table
            .map
            .filter
            .as_ref()
            .map(|filter| format!("AND ({}\n)", D::filter(filter)))
            .unwrap_or_default();
        let rows = self.db.query(format!(
            "SELECT count(*) FROM {} WHERE ({keyless}) {inside}",
            self.db.table(&table.name)
        ))?;
        Ok(rows.iter().flatten().find_map(Native::integer).unwrap_or(0))
    }

    fn whole_rows(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashMap<NativeId, Value>> {
        if let Some(joins) = &table.joins {
            return joins::whole_rows(self, joins, ids);
        }
        let start = format!(
            "SELECT {} FROM {} WHERE",
            select::list(&self.db, table, 0..table.columns.len()),
            self.db.table(&table.name)
        );
        let rows = read::by_ids(&mut self.db, &mut self.gauge, &start, table, &table.key_places(), ids, "")?;
        Ok(rows.iter().filter_map(|row| Some((table.id_of(row)?, table.whole(row)))).collect())
    }

    fn referred_to(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashSet<NativeId>> {
        if reference.hidden {
            return Ok(ids.iter().cloned().collect());
        }
        Ok(count_along(&mut self.db, table, std::slice::from_ref(reference), ids, "")?.into_keys().collect())
    }

    fn write(&mut self, table: &Table, writes: &[Write]) -> Result<Vec<Written>> {
        if let Some(joins) = &table.joins {
            return self.write_joined(joins, writes);
        }
        let mut writer = self.writer();
        let written = writer.write_all(table, writes)?;
        self.returned = Returned::of(table, writer.into_returned());
        Ok(written)
    }
}

impl<D: Dialect> Sql<D> {
    fn write_joined(&mut self, joins: &Joins, writes: &[Write]) -> Result<Vec<Written>> {
        let mut written = Vec::new();
        for writes in writes.chunks(JOINED_AT_ONCE) {
            if self.gauge.is_out_of_time() {
                written.extend(writes.iter().map(|_| Err(Refusal::out_of_time())));
                continue;
            }
            let deadline = self.gauge.suspend_deadline();
            written.extend(self.with_locked(|db, locked| joins::write(db, joins, writes, locked))?);
            self.gauge.resume_deadline(deadline);
        }
        Ok(written)
    }
}

impl<D: Dialect> Timestamps for Sql<D> {
    fn modified_after(&mut self, table: &Table, after: Option<&[Native]>, limit: usize) -> Result<Vec<Row>> {
        let Some(order) = timestamp_order(table) else { return Ok(Vec::new()) };
        read::page(&mut self.db, table, &order, after, limit)
    }

    fn last_modified(&mut self, table: &Table) -> Result<Option<Row>> {
        let Some(order) = timestamp_order(table) else { return Ok(None) };
        read::last(&mut self.db, table, &order)
    }
}

/// The places of the row's own timestamp and then of its key, if it has a timestamp.
fn timestamp_order(table: &Table) -> Option<Vec<usize>> {
    Some([vec![table.modified?], table.key_places()].concat())
}
