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
        self.refuse_left_behind(join, &relinked)?;
        self.find_again(join, &relinked)?;
        self.note_found(join, &relinked);
        if join.pairs.is_some() && !restored.is_empty() {
            self.restore_other_rows(join, &restored, 0)?;
            self.find_again(join, &relinked)?;
        }

        let is_made = |draft: &Draft| {
            let has_no_row = join.is_always_made && draft.parts[join.part].rows.is_empty();
            draft.parts[join.holder].is_new && (has_no_row || join.pairs.is_some())
        };
        let chosen = self.choose(holders, |draft| draft.has_changes(joins, join.part) || is_made(draft));
        let linked = links(self, chosen);
        if let Some(pairs) = &join.pairs {
            return self.write_pairs(join, pairs, &linked);
        }
        if let Some(column) = join.members {
            return self.write_members(join, column, &linked);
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

    /// Only a foreign key makes rows follow a holder whose link has changed.
    fn refuse_left_behind(&mut self, join: &Join, relinked: &[(usize, Row)]) -> Result<()> {
        let former = |(at, now): &(usize, Row)| {
            let holder = &self.drafts[*at].parts[join.holder];
            holder.rows.first().filter(|was| !holder.is_new && join.link_from(was) != join.link_from(now))
        };
        let holders = Vec::from_iter(relinked.iter().map(former));
        let left = joined_rows(self.db, self.joins, join, &holders, Extent::Owned)?;
        for ((at, _), _) in relinked.iter().zip(left).filter(|(_, rows)| !rows.is_empty()) {
            let table = &self.joins.parts[join.part].name;
            let message = format!(
                "its rows of {table} would be left behind; give them a foreign key with ON UPDATE CASCADE"
            );
            self.drafts[*at].refuse(Cause::Other, message);
        }
        Ok(())
    }

    /// The application's triggers may have given a new holder rows, and its foreign keys may have made an old one's follow.
    fn find_again(&mut self, join: &Join, relinked: &[(usize, Row)]) -> Result<()> {
        let table = &self.joins.parts[join.part];
        let holders = Vec::from_iter(relinked.iter().map(|(_, row)| Some(row)));
        for ((at, _), rows) in
            relinked.iter().zip(joined_rows(self.db, self.joins, join, &holders, Extent::Owned)?)
        {
            for row in &rows {
                self.locked.add(table, row);
            }
            self.drafts[*at].parts[join.part].rows = rows;
        }
        Ok(())
    }

    /// Notes the rows that a new holder has under a number which it was given. They are a deleted row's, unless a trigger
    /// has made them. A counter gives out no number twice.
    fn note_found(&mut self, join: &Join, relinked: &[(usize, Row)]) {
        let table = &self.joins.parts[join.holder];
        for (at, row) in relinked {
            let draft = &mut self.drafts[*at];
            let holder = &draft.parts[join.holder];
            let cells = holder.cells(table);
            let is_given = |column: &usize| {
                cells.iter().any(|(other, cell)| other == column && matches!(cell, Cell::Value(_)))
            };
            let is_counted = |column: &usize| {
                table.columns[*column].is_numbered || table.columns[*column].sequence.is_some()
            };
            let is_seeded = table.aftermath.has_triggers && join.holder_columns.iter().any(is_counted);
            if holder.is_new
                && !join.holder_columns.iter().all(is_given)
                && !is_seeded
                && !draft.parts[join.part].rows.is_empty()
            {
                draft.found.extend(join.link_from(row).map(|link| (join.part, link)));
            }
        }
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
