//! Writes the rows that belong to a record, and that its holder points at. One that other rows point at too is copied.

use super::Writer;
use super::draft::{Draft, Sharing};
use crate::Result;
use crate::connector::Cause;
use crate::joins::links;
use crate::mapping::joins::{Join, Slot};
use crate::mapping::{Cell, Reference, native_id};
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
        let made = self.choose(&chosen, |draft| draft.parts[join.part].is_new);
        // A record whose own link dangles may well get a row under that ID.
        let is_unlinked = |draft: &Draft| {
            let former = draft.parts[join.holder].rows.first().and_then(|holder| join.link_from(holder));
            former != native_id(&draft.parts[join.part].key)
        };
        self.refuse_taken(join, &self.choose(&made, is_unlinked))?;
        for at in made {
            let key = Cell::Value(self.drafts[at].parts[join.part].key[0].clone());
            self.drafts[at].set(joins, join.holder, Slot::Column(link), key);
        }
        Ok(())
    }

    fn copy_shared(&mut self, join: &Join, chosen: &[usize]) -> Result<()> {
        let table = &self.joins.parts[join.part];
        let id_of = |at: &usize| Some((*at, table.id_of(self.drafts[*at].parts[join.part].rows.first()?)?));
        let present = Vec::from_iter(chosen.iter().filter_map(id_of));
        let joins = self.joins;
        let counts = self.count_referrers(
            join,
            join.sharers.iter().chain(joins.outside_referrers(join)),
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

    /// Without a foreign key, a link may have outlived its row. A new row under that ID would then show in another record.
    fn refuse_taken(&mut self, join: &Join, made: &[usize]) -> Result<()> {
        let table = &self.joins.parts[join.part];
        // SQLite enforces a foreign key only for the connections that ask.
        let is_enforced = |sharer: &Reference| {
            !self.db.is_exclusive() && table.referrers.iter().any(|declared| declared.is_from(sharer))
        };
        let unenforced = Vec::from_iter(join.sharers.iter().filter(|sharer| !is_enforced(sharer)));
        let id_of = |at: &usize| native_id(&self.drafts[*at].parts[join.part].key).unwrap_or_default();
        let ids = Vec::from_iter(made.iter().map(id_of));
        let counts = self.count_referrers(join, unenforced.into_iter(), &ids)?;
        for (at, id) in made.iter().zip(ids).filter(|(_, id)| counts.get(id) > Some(&0)) {
            let message = format!(
                "its new row of {} would get the ID {id}, at which another record still points; clear that link",
                table.name
            );
            self.drafts[*at].refuse(Cause::Other, message);
        }
        Ok(())
    }

    /// How many rows point at each of a join's rows. A table that morhub may not read could have any number.
    fn count_referrers<'r>(
        &mut self,
        join: &Join,
        references: impl Iterator<Item = &'r Reference>,
        ids: &[NativeId],
    ) -> Result<HashMap<NativeId, u64>> {
        let mut totals = HashMap::<NativeId, u64>::default();
        for reference in references.filter(|_| !ids.is_empty()) {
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
