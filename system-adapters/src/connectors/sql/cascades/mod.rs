//! What a delete takes with it. Foreign keys are followed beforehand, and triggers are watched at work.

mod references;
mod trial;

pub use references::count_along;

use super::{Dialect, Sql, read};
use crate::Result;
use crate::connector::{Cascades, Count, Depth, Toll, Write, Written};
use crate::mapping::{Losses, Reference, Table};
use morhub_schemas::NativeId;
use references::{Reached, add_cascades_from, follow_references};
use std::collections::{HashMap, HashSet};
use trial::{delete_on_trial, is_soft};

impl<D: Dialect> Cascades for Sql<D> {
    fn foresee(&mut self, table: &Table, ids: &[NativeId], depth: Depth) -> Result<HashMap<NativeId, Toll>> {
        let mut tolls = HashMap::<NativeId, Toll>::new();
        for Reached { chain, counts } in follow_references(&mut self.db, table, ids, depth)? {
            for (id, count) in counts {
                tolls.entry(id).or_default().add(&chain[chain.len() - 1].table, count);
            }
        }
        let unwatched = unwatched_toll(&mut self.db, table, &table.aftermath.of_delete)?;
        if !unwatched.is_empty() {
            for id in ids {
                tolls.entry(id.clone()).or_default().merge(unwatched.clone());
            }
        }
        Ok(tolls)
    }

    fn foresee_soft(&mut self, table: &Table) -> Result<Toll> {
        unwatched_toll(&mut self.db, table, &table.aftermath.of_update)
    }

    fn lock_out_children(&mut self, table: &Table, ids: &[NativeId]) -> Result<HashSet<NativeId>> {
        let mut contested = HashSet::new();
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

    fn delete(&mut self, table: &Table, deletes: &[Write]) -> Result<(Vec<Written>, Toll)> {
        let losses = if is_soft(deletes) { &table.aftermath.of_update } else { &table.aftermath.of_delete };
        let files = self.db.table_files()?;
        let (written, mut toll) = if losses.is_untriable {
            (self.writer().write_all(table, deletes)?, Toll::default())
        } else {
            delete_on_trial(&mut self.writer(), table, losses, deletes)?
        };
        if !files.is_empty() {
            let kept = HashSet::<_>::from_iter(self.db.table_files()?.into_iter().map(|file| file.number));
            for file in files.iter().filter(|file| !kept.contains(&file.number)) {
                toll.add(&file.table, Count::Unknown);
            }
        }
        Ok((written, toll))
    }
}

/// What triggers may remove that no trial can be relied on for.
fn unwatched_toll<D: Dialect>(db: &mut D, table: &Table, losses: &Losses) -> Result<Toll> {
    let mut targets = losses.unwatched.clone();
    if losses.is_untriable {
        targets.extend(losses.removes_from.iter().cloned());
    }
    let mut toll = Toll::default();
    for target in &targets {
        let is_index = table.aftermath.search_indexes.contains(target);
        toll.add(target, if is_index { Count::Rows(1) } else { Count::Unknown });
    }
    add_cascades_from(db, targets, &mut toll)?;
    Ok(toll)
}
