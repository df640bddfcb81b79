//! Deletes a record with the joined rows that belong to it, all or none. Each table's rows are guarded like any others.

use super::{Obstacle, Target, delete_guarded};
use crate::Result;
use crate::connector::{Refusal, Savepoint, Write};
use crate::joins::{self, Extent, Gathered};
use crate::mapping::joins::{Direction, Join, Joins, MAIN};
use crate::mapping::{Reference, Row};
use crate::transaction::Transaction;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Dependents, NativeId, Value};

/// Tells for each record what kept it, or else gives a whole copy of it. Its main row is locked. The deletes cannot be cut
/// short, so the transaction has no deadline from here on.
pub fn delete_joined(
    tx: &mut Transaction,
    joins: &Joins,
    targets: &[Target],
) -> Result<Vec<Result<Value, Obstacle>>> {
    if let Some(meter) = tx.db.meter() {
        meter.set_deadline(None);
    }
    let main = &joins.main().without_filter();
    let rows = tx.db.rows(
        main,
        &main.key_places(),
        &Vec::from_iter(targets.iter().map(|target| target.id.clone())),
    )?;
    let mut records = Gathered::all(tx.db, joins, rows, Extent::Owned)?;
    Gathered::keep_lockable(tx.db, joins, &mut records, Extent::Owned)?;
    let wholes = joins::wholes(tx.db, joins, &records)?;
    let mut found = HashMap::from_iter(
        records.iter().zip(wholes).map(|(rows, whole)| (main.id_of(rows.main()), (rows, whole))),
    );

    let mut outcomes = Vec::new();
    let mut doomed = Vec::new();
    for (at, target) in targets.iter().enumerate() {
        match found.remove(&Some(target.id.clone())) {
            Some((rows, whole)) => {
                doomed.push(Doomed { at, rows, approved: target.approved });
                outcomes.push(Ok(whole));
            }
            None => outcomes.push(Err(Obstacle::Refused(Refusal::locked()))),
        }
    }
    while !doomed.is_empty() {
        let savepoint = Savepoint::open(tx.db)?.expect("a connector that has links has savepoints");
        let mut attempt = Attempt { joins, obstacles: HashMap::default() };
        attempt.delete_part(tx, MAIN, &doomed)?;
        if attempt.obstacles.is_empty() {
            savepoint.release(tx.db)?;
            break;
        }
        savepoint.undo(tx.db)?;
        doomed.retain(|record| !attempt.obstacles.contains_key(&record.at));
        for (at, obstacle) in attempt.obstacles {
            outcomes[at] = Err(obstacle);
        }
    }
    Ok(outcomes)
}

#[derive(Clone, Copy)]
struct Doomed<'d> {
    /// Its place among the targets.
    at: usize,
    rows: &'d Gathered,
    approved: Option<&'d Dependents>,
}

struct Attempt<'a> {
    joins: &'a Joins,
    /// By the records' places.
    obstacles: HashMap<usize, Obstacle>,
}

impl Attempt<'_> {
    /// Deletes the rows that point at a part's, then its own, and then those that nothing points at any more.
    fn delete_part(&mut self, tx: &mut Transaction, part: usize, doomed: &[Doomed]) -> Result<()> {
        let own = |direction| {
            self.joins.starting_from(part).filter(move |join| join.is_own() && join.direction == direction)
        };
        let [pointing, pointed_at] =
            [Direction::On, Direction::Via].map(|direction| Vec::from_iter(own(direction)));
        for join in pointing {
            self.delete_part(tx, join.part, doomed)?;
        }
        self.delete_rows(tx, part, doomed)?;
        for join in pointed_at {
            let unused = self.unused(tx, join, doomed)?;
            self.delete_part(tx, join.part, &unused)?;
        }
        Ok(())
    }

    /// Two joins, or two records, may have had the same row. So only those that are still there are deleted.
    fn delete_rows(&mut self, tx: &mut Transaction, part: usize, doomed: &[Doomed]) -> Result<()> {
        let table = &self.joins.parts[part];
        let mut rows: Vec<(&Doomed, NativeId, &Row)> = Vec::new();
        for record in doomed.iter().filter(|record| !self.obstacles.contains_key(&record.at)) {
            rows.extend(record.rows.0[part].iter().filter_map(|row| Some((record, table.id_of(row)?, row))));
        }
        if part != MAIN {
            let ids = Vec::from_iter(rows.iter().map(|(_, id, _)| id.clone()));
            let present = tx.db.rows(table, &table.key_places(), &ids)?;
            let mut present = HashSet::from_iter(present.iter().filter_map(|row| table.id_of(row)));
            rows.retain(|(_, id, _)| present.remove(id));
        }
        let targets = rows.iter().map(|(record, id, row)| Target {
            id,
            write: Write::Delete(row[..table.key_len].to_vec()),
            approved: record.approved,
        });
        for ((record, ..), obstacle) in rows.iter().zip(delete_guarded(tx, table, &Vec::from_iter(targets))?)
        {
            if let Some(obstacle) = obstacle {
                self.obstacles.entry(record.at).or_insert(obstacle);
            }
        }
        Ok(())
    }

    /// The records whose row of a `via` join nothing else points at.
    fn unused<'d>(
        &self,
        tx: &mut Transaction,
        join: &Join,
        doomed: &[Doomed<'d>],
    ) -> Result<Vec<Doomed<'d>>> {
        let table = &self.joins.parts[join.part];
        let id_of = |record: &Doomed| table.id_of(record.rows.0[join.part].first()?);
        let ids = Vec::from_iter(doomed.iter().filter_map(id_of));
        let is_own_part = |reference: &&Reference| {
            let mut below = self
                .joins
                .starting_from(join.part)
                .filter(|own| own.is_own() && own.direction == Direction::On);
            below.any(|own| self.joins.parts[own.part].name == reference.table)
        };
        let mut used = HashSet::default();
        for reference in
            join.sharers.iter().chain(table.referrers.iter().filter(|reference| !is_own_part(reference)))
        {
            used.extend(tx.db.referred_to(table, reference, &ids)?);
        }
        Ok(doomed
            .iter()
            .filter(|record| id_of(record).is_some_and(|id| !used.contains(&id)))
            .copied()
            .collect())
    }
}
