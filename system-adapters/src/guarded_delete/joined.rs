//! Deletes a record with the joined rows that belong to it, all or none. Each table's rows are guarded like any others.

use super::{Obstacle, Target, delete_guarded};
use crate::Result;
use crate::connector::{Refusal, Savepoint, Write};
use crate::joins::{self, Extent, Gathered};
use crate::mapping::Row;
use crate::mapping::joins::{Direction, Join, Joins, MAIN};
use crate::transaction::Transaction;
use foldhash::{HashMap, HashSet};
use morhub_schemas::{Control, Dependents, NativeId, Problem, ProblemKind, Request, Value};

/// Tells for each record what kept it, or else gives a whole copy of it. Its main row is locked. The deletes cannot be cut
/// short, so the transaction has no deadline from here on.
pub fn delete_joined(
    tx: &mut Transaction,
    joins: &Joins,
    targets: &[Target],
    extent: Extent,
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
    let mut records = Gathered::all(tx.db, joins, rows, extent)?;
    Gathered::keep_lockable(tx.db, joins, &mut records, extent)?;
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
        let mut attempt = Attempt { joins, obstacles: HashMap::default(), needed: Vec::new() };
        attempt.delete_part(
            tx,
            MAIN,
            &Vec::from_iter(doomed.iter().map(|record| (*record, record.rows.main()))),
        )?;
        if attempt.obstacles.is_empty() {
            savepoint.release(tx.db)?;
            if extent == Extent::All {
                attempt.report_needed(tx);
            }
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
    /// The rows that have stayed for a table which has no records: their parts and IDs, and that table.
    needed: Vec<(usize, NativeId, String)>,
}

/// A row of one part, with its record.
type PartRow<'d> = (Doomed<'d>, &'d Row);

/// The rows of a join that these holders have.
fn rows_under<'d>(join: &Join, holders: &[PartRow<'d>]) -> Vec<PartRow<'d>> {
    let under = |(record, holder): &PartRow<'d>| {
        let (record, link) = (*record, join.link_from(holder));
        record.rows.0[join.part]
            .iter()
            .filter(move |row| join.link_in(row) == link)
            .map(move |row| (record, row))
    };
    holders.iter().flat_map(under).collect()
}

impl Attempt<'_> {
    /// Deletes the rows that point at some of a part's, then these, and then those that nothing points at any more.
    fn delete_part(&mut self, tx: &mut Transaction, part: usize, doomed: &[PartRow]) -> Result<()> {
        let own = |direction| {
            self.joins.starting_from(part).filter(move |join| join.is_own() && join.direction == direction)
        };
        let [pointing, pointed_at] =
            [Direction::On, Direction::Via].map(|direction| Vec::from_iter(own(direction)));
        for join in pointing {
            self.delete_part(tx, join.part, &rows_under(join, doomed))?;
        }
        self.delete_rows(tx, part, doomed)?;
        for join in pointed_at {
            let unused = self.unused(tx, join, rows_under(join, doomed))?;
            self.delete_part(tx, join.part, &unused)?;
        }
        Ok(())
    }

    /// An erasure says what it has not reached.
    fn report_needed(&self, tx: &mut Transaction) {
        for (part, id, other) in &self.needed {
            let message = format!(
                "row {id} of {} belonged to an erased record, and has stayed since {other} refers to it; empty or delete it \
                 there, and discard this problem",
                self.joins.parts[*part].name
            );
            let request = Request { type_name: self.joins.main().type_name.clone(), ..Request::default() };
            tx.send(&request.with(Control::Notice(Problem::new(ProblemKind::Erase, None, None, message))));
        }
    }

    /// Two joins, or two records, may have had the same row. So only those that are still there are deleted.
    fn delete_rows(&mut self, tx: &mut Transaction, part: usize, doomed: &[PartRow]) -> Result<()> {
        let table = &self.joins.parts[part];
        let mut rows: Vec<(&Doomed, NativeId, &Row)> = Vec::new();
        for (record, row) in doomed.iter().filter(|(record, _)| !self.obstacles.contains_key(&record.at)) {
            rows.extend(table.id_of(row).map(|id| (record, id, *row)));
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

    /// Those rows of a `via` join that nothing else points at.
    fn unused<'d>(
        &mut self,
        tx: &mut Transaction,
        join: &Join,
        mut rows: Vec<PartRow<'d>>,
    ) -> Result<Vec<PartRow<'d>>> {
        let joins = self.joins;
        let table = &joins.parts[join.part];
        let others = joins.outside_referrers(join).filter(|reference| !reference.is_left_to_database());
        for (at, reference) in join.sharers.iter().chain(others).enumerate() {
            let ids = Vec::from_iter(rows.iter().filter_map(|(_, row)| table.id_of(row)));
            let used = HashSet::from_iter(tx.db.referred_to(table, reference, &ids)?);
            rows.retain(|(_, row)| table.id_of(row).is_some_and(|id| !used.contains(&id)));
            if at >= join.sharers.len() {
                self.needed.extend(used.into_iter().map(|id| (join.part, id, reference.table.clone())));
            }
        }
        Ok(rows)
    }
}
