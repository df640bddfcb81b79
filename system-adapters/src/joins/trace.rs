//! Follows links back from joined rows to the records that have them, a page at a time. One row of a lookup may be part
//! of any number of records.

use super::links;
use crate::Result;
use crate::connector::{Connector, PAGED_COMPOSITE_IDS, PAGED_IDS};
use crate::mapping::Row;
use crate::mapping::joins::{Join, Joins, MAIN};
use morhub_schemas::NativeId;
use std::collections::BTreeMap;

const PAGE: usize = 1000;

/// The numbers that the caller has given to the rows from which something was reached.
pub type Sources = Vec<usize>;

pub struct Trace<'j> {
    joins: &'j Joins,
    /// The last is next, so that no more than a page of each table waits.
    open: Vec<Search<'j>>,
}

/// A search for the holders that have some links.
struct Search<'j> {
    join: &'j Join,
    links: BTreeMap<NativeId, Sources>,
    /// The key of the last holder so far.
    after: Option<Row>,
}

impl<'j> Trace<'j> {
    /// It starts from rows of `join`, each given as its link and a number.
    pub fn new(joins: &'j Joins, join: &'j Join, rows: impl Iterator<Item = (NativeId, usize)>) -> Self {
        let mut trace = Self { joins, open: Vec::new() };
        trace.add_searches(join, rows);
        trace
    }

    /// More of the records' IDs, or `None` at the end. A record may come more than once.
    pub fn next_page(&mut self, db: &mut dyn Connector) -> Result<Option<Vec<(NativeId, Sources)>>> {
        while let Some(search) = self.open.pop() {
            let join = search.join;
            let holder = &self.joins.parts[join.holder].without_filter();
            let ids = Vec::from_iter(search.links.keys().cloned());
            let rows =
                links(db).page_of_rows(holder, &join.holder_columns, &ids, search.after.as_deref(), PAGE)?;
            let sources = |row: &Row| search.links.get(&join.link_from(row)?).cloned();
            let reached = Vec::from_iter(rows.iter().filter_map(|row| Some((row, sources(row)?))));
            if rows.len() == PAGE {
                self.open.push(Search { after: Some(rows[PAGE - 1][..holder.key_len].to_vec()), ..search });
            }
            if join.holder == MAIN {
                let records =
                    reached.into_iter().filter_map(|(row, sources)| Some((holder.id_of(row)?, sources)));
                return Ok(Some(records.collect()));
            }
            let above = self.joins.join_of(join.holder);
            let linked =
                reached.into_iter().filter_map(|(row, sources)| Some((above.link_in(row)?, sources)));
            self.add_searches(
                above,
                linked.flat_map(|(link, sources)| {
                    sources.into_iter().map(move |source| (link.clone(), source))
                }),
            );
        }
        Ok(None)
    }

    fn add_searches(&mut self, join: &'j Join, rows: impl Iterator<Item = (NativeId, usize)>) {
        let mut all = BTreeMap::<NativeId, Sources>::new();
        for (link, source) in rows {
            all.entry(link).or_default().push(source);
        }
        let most = if join.columns.len() == 1 { PAGED_IDS } else { PAGED_COMPOSITE_IDS };
        let mut all = all.into_iter().peekable();
        while all.peek().is_some() {
            self.open.push(Search { join, links: all.by_ref().take(most).collect(), after: None });
        }
    }
}
