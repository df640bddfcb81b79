//! What a delete takes with it. Foreign keys are followed beforehand, and triggers are watched at work.

mod references;
mod trial;

pub use references::count_along;

use super::{Dialect, Sql, read};
use crate::Result;
use crate::connector::{Cascades, Count, Dependents, Depth, Write, Written};
use crate::joins::on_main;
use crate::mapping::{Losses, Reference, Table};
use foldhash::{HashMap, HashSet};
use morhub_schemas::NativeId;
use references::{Reached, add_cascades_from, follow_references};
use trial::{delete_on_trial, is_soft};

impl<D: Dialect> Cascades for Sql<D> {
    fn foresee(
        &mut self,
        table: &Table,
        ids: &[NativeId],
        depth: Depth,
    ) -> Result<HashMap<NativeId, Dependents>> {
        let mut dependents_by_row = HashMap::<NativeId, Dependents>::default();
        for Reached { chain, counts } in follow_references(&mut self.db, table, ids, depth)? {
            for (id, count) in counts {
                dependents_by_row.entry(id).or_default().add(&chain[chain.len() - 1].table, count);
            }
        }
        let unwatched = unwatched_dependents(&mut self.db, table, &table.aftermath.of_delete)?;
        if !unwatched.is_empty() {
            for id in ids {
                dependents_by_row.entry(id.clone()).or_default().merge(unwatched.clone());
            }
        }
        Ok(dependents_by_row)
    }

    fn foresee_soft(&mut self, table: &Table) -> Result<Dependents> {
        unwatched_dependents(&mut self.db, table, &table.aftermath.of_update)
    }

    fn lock_out_children(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashSet<NativeId>> {
        let mut contested = HashSet::default();
        if D::EXCLUSIVE || table.referrers.is_empty() {
            return Ok(contested);
        }
        if let Some(lock) = D::LOCK_FOR_DELETE {
            let rows = read::keys(&mut self.db, table, ids, lock)?;
            let locked = HashSet::<_>::from_iter(rows.iter().filter_map(|row| table.id_of(row)));
            return Ok(ids.iter().filter(|id| !locked.contains(id)).cloned().collect());
        }
        // A new child locks only the index entry that it refers to. So each row is locked through those indexes too,
        // and so is each row that a cascade would remove, since nothing shows afterwards what it took along.
        let mut chains = Vec::new();
        for reference in table.referrers.iter().filter(|reference| !reference.hidden) {
            if reference.to != table.key_names() {
                let columns = reference.to.clone();
                let to = reference.to.clone();
                chains.push(vec![Reference {
                    table: table.name.clone(),
                    columns,
                    to,
                    ..Reference::default()
                }]);
            }
        }
        for Reached { chain, .. } in follow_references(&mut self.db, table, ids, Depth::Descendants)? {
            if chain[chain.len() - 1].removes {
                chains.push(chain);
            }
        }
        for chain in chains {
            let present = count_along(&mut self.db, table, &chain, ids, "")?;
            // MySQL, unlike MariaDB, lets nobody lock a table that they may only read.
            let Ok(locked) = count_along(&mut self.db, table, &chain, ids, D::LOCK) else { continue };
            contested.extend(
                present.into_iter().filter(|(id, count)| locked.get(id) < Some(count)).map(|(id, _)| id),
            );
        }
        Ok(contested)
    }

    fn delete(&mut self, table: &Table, deletes: &[Write]) -> Result<(Vec<Written>, Dependents)> {
        if let Some(joins) = &table.joins {
            return self
                .delete(joins.main(), &Vec::from_iter(deletes.iter().map(|write| on_main(joins, write))));
        }
        let losses = if is_soft(deletes) { &table.aftermath.of_update } else { &table.aftermath.of_delete };
        let files = self.db.table_files()?;
        let (written, mut dependents) = if losses.is_untriable {
            (self.writer().write_all(table, deletes)?, Dependents::default())
        } else {
            delete_on_trial(&mut self.writer(), table, losses, deletes)?
        };
        if !files.is_empty() {
            let kept = HashSet::<_>::from_iter(self.db.table_files()?.into_iter().map(|file| file.number));
            for file in files.iter().filter(|file| !kept.contains(&file.number)) {
                dependents.add(&file.table, Count::Unknown);
            }
        }
        Ok((written, dependents))
    }
}

/// What triggers may remove that no trial can be relied on for.
fn unwatched_dependents<D: Dialect>(db: &mut D, table: &Table, losses: &Losses) -> Result<Dependents> {
    let mut targets = losses.unwatched.clone();
    if losses.is_untriable {
        targets.extend(losses.removes_from.iter().cloned());
    }
    let mut dependents = Dependents::default();
    for target in &targets {
        let is_index = table.aftermath.search_indexes.contains(target);
        dependents.add(target, if is_index { Count::Rows(1) } else { Count::Unknown });
    }
    add_cascades_from(db, targets, &mut dependents)?;
    Ok(dependents)
}
