//! Writes the rows that belong to a record, and that its holder points at. One that other records point at too is copied.

use super::Writer;
use super::draft::{Draft, Sharing};
use crate::Result;
use crate::joins::links;
use crate::mapping::Cell;
use crate::mapping::joins::{Join, Slot};
use foldhash::HashMap;
use morhub_schemas::NativeId;
use std::collections::BTreeSet;

impl Writer<'_> {
    /// `holders` are the drafts whose holder is about to be written.
    pub(super) fn write_via(&mut self, join: &Join, holders: &[usize]) -> Result<()> {
        let joins = self.joins;
        let link = join.holder_columns[0];
        let is_required = joins.parts[join.holder].columns[link].is_required();
        let is_needed = |draft: &Draft| {
            let holder = &draft.parts[join.holder];
            holder.rows.is_empty() && !holder.gives(link) && (is_required || join.is_always_made)
        };
        let chosen = self.choose(holders, |draft| draft.has_changes(joins, join.part) || is_needed(draft));
        self.copy_shared(join, &chosen)?;
        self.restore_first_rows(join, &chosen)?;
        self.write_part(join.part, &chosen)?;
        for at in self.choose(&chosen, |draft| draft.parts[join.part].is_new) {
            let key = Cell::Value(self.drafts[at].parts[join.part].key[0].clone());
            self.drafts[at].set(joins, join.holder, Slot::Column(link), key);
        }
        Ok(())
    }

    fn copy_shared(&mut self, join: &Join, chosen: &[usize]) -> Result<()> {
        let table = &self.joins.parts[join.part];
        let id_of = |at: &usize| Some((*at, table.id_of(self.drafts[*at].parts[join.part].rows.first()?)?));
        let present = Vec::from_iter(chosen.iter().filter_map(id_of));
        let counts = self.count_sharers(
            join,
            &Vec::from_iter(BTreeSet::from_iter(present.iter().map(|(_, id)| id.clone()))),
        )?;
        let mut copied = Vec::new();
        for (at, id) in present {
            let draft = &mut self.drafts[at];
            let leaving = self.leaving.entry((join.holder, &table.name, id.clone())).or_default();
            draft.parts[join.part].sharing = if draft.parts[join.holder].sharing != Sharing::None {
                Sharing::Copied
            } else if counts.get(&id) > Some(&(*leaving + 1)) {
                // The last to be left changes the row itself, so the others must really have gone.
                *leaving += 1;
                draft.has_traces = true;
                Sharing::Copied
            } else if counts.get(&id) > Some(&1) {
                Sharing::Left
            } else {
                Sharing::None
            };
            if draft.parts[join.part].sharing == Sharing::Copied {
                copied.push((at, id));
            }
        }
        let wholes = self.db.whole_rows(table, &Vec::from_iter(copied.iter().map(|(_, id)| id.clone())))?;
        for (at, whole) in copied.iter().filter_map(|(at, id)| Some((at, wholes.get(id)?))) {
            let mut base = table.saved_cells(whole);
            base.retain(|(column, _)| *column >= table.key_len && !join.unique.contains(column));
            self.drafts[*at].parts[join.part].base = base;
        }
        Ok(())
    }

    /// How many records' rows point at each of a join's rows. A table that morhub may not read could have any number.
    fn count_sharers(&mut self, join: &Join, ids: &[NativeId]) -> Result<HashMap<NativeId, u64>> {
        let mut totals = HashMap::<NativeId, u64>::default();
        for reference in &join.sharers {
            let counts = if reference.hidden {
                ids.iter().map(|id| (id.clone(), u64::MAX)).collect()
            } else {
                links(self.db).count_referrers(&self.joins.parts[join.part], reference, ids)?
            };
            for (id, count) in counts {
                let total = totals.entry(id).or_default();
                *total = total.saturating_add(count);
            }
        }
        Ok(totals)
    }
}
