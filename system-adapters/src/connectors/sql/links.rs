//! The queries that follow the links between joined tables.

use super::cascades::count_along;
use super::meter::Gauge;
use super::{Dialect, Sql, Statement, read, select};
use crate::Result;
use crate::connector::{Count, Links};
use crate::mapping::{Native, Reference, Row, Table};
use foldhash::HashMap;
use morhub_schemas::NativeId;

impl<D: Dialect> Links for Sql<D> {
    fn rows_among(
        &mut self,
        table: &Table,
        by: &[usize],
        ids: &[NativeId],
        column: usize,
        values: &[String],
    ) -> Result<Vec<Row>> {
        let described = &table.columns[column];
        let values = Vec::from_iter(values.iter().flat_map(|value| D::candidates(described, value.clone())));
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let end = |db: &D, statement: &mut Statement| {
            format!(
                "AND {}",
                D::one_of(statement, &select::column(db, table, column), described, values.clone())
            )
        };
        read::rows_ending(&mut self.db, &mut self.gauge, table, by, ids, &end)
    }

    fn page_of_rows(
        &mut self,
        table: &Table,
        by: &[usize],
        ids: &[NativeId],
        after: Option<&[Native]>,
        limit: usize,
    ) -> Result<Vec<Row>> {
        let key = table.key_places();
        let end =
            |db: &D, statement: &mut Statement| read::end_of_page(db, statement, table, &key, after, limit);
        read::rows_ending(&mut self.db, &mut Gauge::unlimited(), table, by, ids, &end)
    }

    fn count_referrers(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashMap<NativeId, u64>> {
        let counts = count_along(&mut self.db, table, std::slice::from_ref(reference), ids, "")?;
        let number = |count| if let Count::Rows(rows) = count { rows } else { u64::MAX };
        Ok(counts.into_iter().map(|(id, count)| (id, number(count))).collect())
    }
}
