//! Writes the rows that belong to a record, and that point at its holder.

use super::Writer;
use super::draft::{Draft, Sharing, cells_of};
use crate::Result;
use crate::connector::{Cause, rows_by_id};
use crate::joins::{Extent, joined_rows};
use crate::mapping::joins::{Join, Slot};
use crate::mapping::{Cell, Cells, Native, Row, native_id};

impl Writer<'_> {
    /// `holders` are the drafts whose holder has just been written.
    pub(super) fn write_on(&mut self, join: &Join, holders: &[usize]) -> Result<()> {
        let joins = self.joins;
        self.refuse_shared(join, holders);
        let relinked = self.read_relinked(join, holders)?;
        let links = |writer: &mut Self, chosen: Vec<usize>| {
            let link = |at: usize| {
                let holder = relinked.iter().find(|(other, _)| *other == at).map(|(_, row)| row.clone());
                let holder = holder.unwrap_or_else(|| writer.drafts[at].parts[join.holder].rows[0].clone());
                Some((at, writer.link_to(at, join, &holder)?))
            };
            Vec::from_iter(chosen.into_iter().filter_map(link))
        };
        let restored = links(self, self.choose(holders, |draft| !draft.parts[join.part].saved.is_empty()));
        if join.pairs.is_some() {
            self.restore_other_rows(join, &restored, 0)?;
        }
        self.find_again(join, &relinked)?;

        let is_made = |draft: &Draft| {
            let has_no_row = join.is_always_made && draft.parts[join.part].rows.is_empty();
            draft.parts[join.holder].is_new && (has_no_row || join.pairs.is_some())
        };
        let chosen = self.choose(holders, |draft| draft.has_changes(joins, join.part) || is_made(draft));
        let linked = links(self, chosen);
        if let Some(pairs) = &join.pairs {
            return self.write_pairs(join, pairs, &linked);
        }
        for (at, link) in &linked {
            for (column, cell) in link {
                if self.drafts[*at].parts[join.part].rows.is_empty() {
                    self.drafts[*at].set(joins, join.part, Slot::Column(*column), cell.clone());
                }
            }
        }
        let chosen = self.delete_cleared_rows(join, Vec::from_iter(linked.iter().map(|(at, _)| *at)))?;
        self.restore_first_rows(join, &chosen)?;
        self.write_part(join.part, &chosen)?;
        self.restore_other_rows(join, &restored, 1)
    }

    /// A copy of the holder would lack the rows that point at the original.
    fn refuse_shared(&mut self, join: &Join, holders: &[usize]) {
        let [holder, own] = [join.holder, join.part].map(|part| &self.joins.parts[part].name);
        let may_have_rows = |draft: &Draft| join.pairs.is_some() || !draft.parts[join.part].rows.is_empty();
        for at in self.choose(holders, |draft| {
            draft.parts[join.holder].sharing == Sharing::Copied && may_have_rows(draft)
        }) {
            let message = format!(
                "other records share its row of {holder}, which cannot be copied with its rows of {own}; give it one of its own"
            );
            self.drafts[at].refuse(Cause::Other, message);
        }
    }

    /// The holders that are new, or whose link may have changed, as they are now.
    fn read_relinked(&mut self, join: &Join, holders: &[usize]) -> Result<Vec<(usize, Row)>> {
        let relinked = self.choose(holders, |draft| {
            let holder = &draft.parts[join.holder];
            holder.is_new || cells_of(&holder.values).any(|(column, _)| join.holder_columns.contains(&column))
        });
        let ids = Vec::from_iter(
            relinked.iter().map(|at| native_id(&self.drafts[*at].parts[join.holder].key).unwrap_or_default()),
        );
        let mut rows = rows_by_id(self.db, &self.joins.parts[join.holder], &ids)?;
        let mut found = Vec::new();
        for (at, id) in relinked.into_iter().zip(ids) {
            match rows.remove(&id) {
                Some(row) => found.push((at, row)),
                None => self.drafts[at]
                    .refuse(Cause::Other, "a trigger removed the row or changed its key".to_owned()),
            }
        }
        Ok(found)
    }

    /// The application's triggers may have given a new holder rows, and its foreign keys may have made an old one's follow.
    fn find_again(&mut self, join: &Join, relinked: &[(usize, Row)]) -> Result<()> {
        let table = &self.joins.parts[join.part];
        let holders = Vec::from_iter(relinked.iter().map(|(_, row)| Some(row)));
        for ((at, _), rows) in
            relinked.iter().zip(joined_rows(self.db, self.joins, join, &holders, Extent::Mapped)?)
        {
            let draft = &mut self.drafts[*at];
            if rows.len() < draft.parts[join.part].rows.len() {
                draft.refuse(
                    Cause::Other,
                    format!(
                        "its rows of {} would be left behind; give them a foreign key with ON UPDATE CASCADE",
                        table.name
                    ),
                );
            }
            for row in &rows {
                self.locked.add(table, row);
            }
            draft.parts[join.part].rows = rows;
        }
        Ok(())
    }

    /// The cells with which a new row points at its holder.
    fn link_to(&mut self, at: usize, join: &Join, holder: &Row) -> Option<Cells> {
        if let Some(column) = join.holder_columns.iter().find(|column| holder[**column] == Native::Null) {
            let [table, own] = [join.holder, join.part].map(|part| &self.joins.parts[part]);
            let message =
                format!("{} is NULL, so no row of {} can point at it", table.columns[*column].name, own.name);
            self.drafts[at].refuse(Cause::Other, message);
            return None;
        }
        let values = join.holder_columns.iter().map(|column| Cell::Value(holder[*column].clone()));
        Some(join.columns.iter().copied().zip(values).collect())
    }
}
