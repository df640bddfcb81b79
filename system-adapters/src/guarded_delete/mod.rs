//! Deletes rows only if nothing else goes with them, or nothing but what a person has approved.
//!
//! A child may be one whose move to another parent has not arrived yet, or one that no other system has. So no delete
//! is left to cascade by itself, whether through a foreign key or through the application's triggers.

mod joined;

pub use joined::delete_joined;

use crate::Result;
use crate::connector::{Count, Dependents, Depth, Refusal, Savepoint, Write, names_table};
use crate::mapping::{Row, Table, native_id};
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::NativeId;

/// A row to delete.
pub struct Target<'t> {
    pub id: &'t NativeId,
    /// The delete, or the update that is a soft delete.
    pub write: Write,
    /// What a person has let go with it.
    pub approved: Option<&'t Dependents>,
}

pub enum Obstacle {
    Children(Dependents),
    Refused(Refusal),
}

impl Target<'_> {
    fn allows(&self, dependents: &Dependents) -> bool {
        self.approved.map_or(dependents.is_empty(), |approved| dependents.are_within(approved))
    }
}

fn is_approved_for_good(table: &Table, other: &str) -> bool {
    table.map.cascade.iter().any(|name| names_table(name, other))
}

/// Leaves out what may go with one row of a table without a question.
fn excuse(dependents: &mut Dependents, table: &Table) {
    dependents.excuse(|other, count| {
        let is_index = table.aftermath.search_indexes.iter().any(|index| index == other);
        is_approved_for_good(table, other) || (is_index && count <= Count::Rows(1))
    });
}

/// The places of the rows that nothing has stopped so far.
fn unhindered(obstacles: &[Option<Obstacle>]) -> Vec<usize> {
    (0..obstacles.len()).filter(|at| obstacles[*at].is_none()).collect()
}

/// Deletes a row that the application should not have inserted, unless other rows refer to it or would go with it.
/// Tells whether it did.
pub fn delete_alone(tx: &mut Transaction, table: &Table, id: &NativeId, row: &Row) -> Result<bool> {
    let write = Write::Delete(row[..table.key_len].to_vec());
    Ok(delete_guarded(tx, table, &[Target { id, write, approved: None }])?[0].is_none())
}

/// Tells for each row what kept it from being marked as deleted. The row stays, so only what the application's
/// triggers remove counts, and not what refers to it.
pub fn soft_delete_guarded(
    tx: &mut Transaction,
    table: &Table,
    targets: &[Target],
) -> Result<Vec<Option<Obstacle>>> {
    let mut obstacles = Vec::from_iter(targets.iter().map(|_| None));
    let Some(db) = tx.db.cascades() else {
        write_unwatched(tx, table, targets, &mut obstacles)?;
        return Ok(obstacles);
    };
    let mut foreseen = db.foresee_soft(table)?;
    excuse(&mut foreseen, table);
    for (target, obstacle) in targets.iter().zip(&mut obstacles) {
        if !target.allows(&foreseen) {
            *obstacle = Some(Obstacle::Children(Dependents::default()));
        }
    }
    try_deletes(tx, table, targets, &mut obstacles)?;
    for obstacle in &mut obstacles {
        if let Some(Obstacle::Children(dependents)) = obstacle {
            dependents.merge(foreseen.clone());
        }
    }
    Ok(obstacles)
}

/// A system that is not a database cannot try a write.
fn write_unwatched(
    tx: &mut Transaction,
    table: &Table,
    targets: &[Target],
    obstacles: &mut [Option<Obstacle>],
) -> Result<()> {
    let free = unhindered(obstacles);
    let writes = Vec::from_iter(free.iter().map(|at| targets[*at].write.clone()));
    for (at, written) in free.into_iter().zip(tx.db.write(table, &writes)?) {
        obstacles[at] = written.err().map(Obstacle::Refused);
    }
    Ok(())
}

/// Tells for each row what kept it from being deleted.
pub fn delete_guarded(
    tx: &mut Transaction,
    table: &Table,
    targets: &[Target],
) -> Result<Vec<Option<Obstacle>>> {
    let mut obstacles = Vec::from_iter(targets.iter().map(|_| None));
    stop_at_children(tx, table, targets, &mut obstacles, Depth::Children)?;
    let free = unhindered(&obstacles);
    let Some(db) = tx.db.cascades() else {
        write_unwatched(tx, table, targets, &mut obstacles)?;
        return Ok(obstacles);
    };
    // Only once the rows can get no more children is a count of those final.
    let contested =
        db.lock_out_children(table, &Vec::from_iter(free.iter().map(|at| targets[*at].id.clone())))?;
    for at in free.into_iter().filter(|at| contested.contains(targets[*at].id)) {
        obstacles[at] = Some(Obstacle::Refused(Refusal::locked()));
    }
    stop_at_children(tx, table, targets, &mut obstacles, Depth::Descendants)?;
    try_deletes(tx, table, targets, &mut obstacles)?;
    Ok(obstacles)
}

/// What is known to stand against each delete, less what needs no question.
pub fn foresee(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
    depth: Depth,
) -> Result<HashMap<NativeId, Dependents>> {
    let mut dependents_by_row = match tx.db.cascades() {
        Some(db) => db.foresee(table, ids, depth)?,
        None => count_mapped_children(tx, table, ids)?,
    };
    for dependents in dependents_by_row.values_mut() {
        excuse(dependents, table);
    }
    Ok(dependents_by_row)
}

/// In a system that is not a database, only the map tells what refers to what.
fn count_mapped_children(
    tx: &mut Transaction,
    table: &Table,
    ids: &[NativeId],
) -> Result<HashMap<NativeId, Dependents>> {
    let mut dependents_by_row = HashMap::<NativeId, Dependents>::default();
    for reference in &table.referrers {
        let parents = Vec::from_iter(tx.db.referred_to(table, reference, ids)?);
        if parents.is_empty() {
            continue;
        }
        for child in tx.tables.iter().filter(|child| child.name == reference.table) {
            let by = Vec::from_iter(reference.columns.iter().filter_map(|name| child.place_of(name)));
            for row in tx.db.rows(child, &by, &parents)? {
                let Some(parent) = native_id(&Vec::from_iter(by.iter().map(|at| row[*at].clone()))) else {
                    continue;
                };
                if child.rank != table.rank || child.id_of(&row).as_ref() != Some(&parent) {
                    dependents_by_row.entry(parent).or_default().add(&child.name, Count::Rows(1));
                }
            }
        }
    }
    Ok(dependents_by_row)
}

fn stop_at_children(
    tx: &mut Transaction,
    table: &Table,
    targets: &[Target],
    obstacles: &mut [Option<Obstacle>],
    depth: Depth,
) -> Result<()> {
    let free = unhindered(obstacles);
    let mut dependents_by_row =
        foresee(tx, table, &Vec::from_iter(free.iter().map(|at| targets[*at].id.clone())), depth)?;
    for at in free {
        if let Some(dependents) = dependents_by_row.remove(targets[at].id)
            && !targets[at].allows(&dependents)
        {
            obstacles[at] = Some(Obstacle::Children(dependents));
        }
    }
    Ok(())
}

/// Deletes many rows at once. If other rows went too, that is undone and done again in halves, until it is pinned
/// on single rows.
fn try_deletes(
    tx: &mut Transaction,
    table: &Table,
    targets: &[Target],
    obstacles: &mut [Option<Obstacle>],
) -> Result<()> {
    let free = unhindered(obstacles);
    // Each row may take one row of a search index along, or of the table beneath a view. A sum over several rows would
    // not show that.
    let is_indexed = table.aftermath.search_indexes.iter().any(|index| !is_approved_for_good(table, index));
    let group_len = if is_indexed || table.view.is_some() { 1 } else { free.len().max(1) };
    let mut groups = Vec::from_iter(free.chunks(group_len).rev());
    while let Some(group) = groups.pop() {
        let savepoint = Savepoint::open(tx.db)?.expect("a connector that has cascades has savepoints");
        let deletes = Vec::from_iter(group.iter().map(|at| targets[*at].write.clone()));
        let db = tx.db.cascades().expect("only a database's deletes are tried");
        let (written, mut dependents) = db.delete(table, &deletes)?;
        excuse(&mut dependents, table);
        if dependents.is_empty() || matches!(group, [only] if targets[*only].allows(&dependents)) {
            savepoint.release(tx.db)?;
            for (at, written) in group.iter().zip(written) {
                obstacles[*at] = written.err().map(Obstacle::Refused);
            }
            continue;
        }
        savepoint.undo(tx.db)?;
        if let [only] = group {
            obstacles[*only] = Some(Obstacle::Children(dependents));
        } else {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([second, first]);
        }
    }
    Ok(())
}
