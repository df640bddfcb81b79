//! Following the links between the tables of a map that has joins. Each call is about one table.

use crate::Result;
use crate::mapping::{Native, Reference, Row, Table};
use foldhash::HashMap;
use morhub_schemas::NativeId;

/// The most IDs that [`Links::page_of_rows`] is given, if they are of one column, and if they are of more.
pub const PAGED_IDS: usize = 128;
pub const PAGED_COMPOSITE_IDS: usize = 32;

/// A connector that has this has [`super::Savepoints`] and [`super::Cascades`] too.
pub trait Links {
    /// Like [`super::Rows::rows`], but only the rows whose `column` is one of `values`. It may return a few others.
    fn rows_among(
        &mut self,
        table: &Table,
        by: &[usize],
        ids: &[NativeId],
        column: usize,
        values: &[String],
    ) -> Result<Vec<Row>>;

    /// Like [`super::Rows::rows`], but only the first `limit` whose keys sort after `after`, in that order.
    fn page_of_rows(
        &mut self,
        table: &Table,
        by: &[usize],
        ids: &[NativeId],
        after: Option<&[Native]>,
        limit: usize,
    ) -> Result<Vec<Row>>;

    /// How many rows point at each of `ids` through `reference`, if any do.
    fn count_referrers(
        &mut self,
        table: &Table,
        reference: &Reference,
        ids: &[NativeId],
    ) -> Result<HashMap<NativeId, u64>>;
}
