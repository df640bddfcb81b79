//! Goes through the holds that are due, and hands their losses to capture with a verdict.

use super::judgement::{due, is_held};
use super::{Urgency, Verdict, answers, evidence, rollbacks};
use crate::Result;
use crate::connector::{StateTable, Which, has_staged_requests};
use crate::mapping::Table;
use crate::state::{Evidence, Held, HoldAnswer, Loss, Scope, Shadow, Suspicion, held_name};
use crate::transaction::Transaction;
use morhub_schemas::config::Brake;
use morhub_schemas::{NativeId, Timestamp};

/// How many shadows or entries are read at a time to measure a hold.
const PAGE: usize = 1000;

/// Some losses of one kind in one table, and what is to become of them.
pub struct Release<'r> {
    pub table: &'r Table,
    pub loss: &'r Loss,
    pub verdict: Verdict,
    /// Each with the name of its entry.
    pub held: &'r [(String, Held)],
}

/// Sends or puts back the losses of a release, which takes them off the list.
type CarryOut<'c> = &'c mut dyn FnMut(&mut Transaction, Release) -> Result<()>;

/// How far the release of one hold has come in a transaction.
enum Walk {
    Ended,
    Unfinished,
}

/// Acts on up to a batch of what waits.
pub fn release_losses(tx: &mut Transaction, urgency: Urgency, carry_out: CarryOut) -> Result<()> {
    answers::mend_restored_tables(tx);
    let mut room = tx.row_limit();
    let mut walked = Vec::new();
    // Releasing one hold can fill another, so they are judged afresh each time.
    while room > 0 && !tx.late.has_uncounted_losses() {
        rollbacks::judge_suspicions(tx, urgency)?;
        measure_holds(tx)?;
        let mut due = due(&tx.state, tx.tables, tx.now, urgency).into_iter();
        let Some((table, loss)) = due.find(|(table, loss)| !walked.contains(&(table.rank, loss.clone())))
        else {
            break;
        };
        walked.push((table.rank, loss.clone()));
        let is_unanswered_staged_request =
            matches!(loss, Loss::Staged(_)) && tx.state.hold(table, &loss).verdict.is_none();
        if is_unanswered_staged_request && has_staged_requests(tx.db)? {
            continue;
        }
        if let Walk::Unfinished = release(tx, table, &loss, &mut room, carry_out)? {
            break;
        }
    }
    measure_holds(tx)?;
    trip_holds(tx, urgency);
    Ok(())
}

/// Decides which holds are listed as problems.
fn trip_holds(tx: &mut Transaction, urgency: Urgency) {
    for table in tx.tables {
        let known = &tx.state.tables[&table.type_name];
        let mut judged = Vec::new();
        for (name, hold) in &known.holds {
            if hold.verdict.is_some() || !hold.is_incomplete(&tx.state.soft.scans) {
                judged.push((name.clone(), is_held(table, known, hold, tx.now, urgency)));
            }
        }
        let known = tx.state.of(table);
        for (name, tripped) in judged {
            known.holds.entry(name).or_default().tripped = tripped;
        }
        let is_settled =
            [Loss::Row, Loss::Reverted, Loss::Returned].iter().all(|loss| known.waiting(loss).is_none());
        if is_settled && known.suspicion == Suspicion::Confirmed {
            known.suspicion = Suspicion::None;
        }
        if known.owed.is_none()
            && known
                .holds
                .values()
                .all(|hold| hold.count == 0 || (hold.tripped && !known.has_returned_rows()))
        {
            known.lapse = None;
        }
    }
}

/// Deals with the next entries of a hold that is due.
fn release(
    tx: &mut Transaction,
    table: &Table,
    loss: &Loss,
    room: &mut usize,
    carry_out: CarryOut,
) -> Result<Walk> {
    let hold = tx.state.hold(table, loss).clone();
    let (verdict, scope) = match hold.verdict {
        Some(HoldAnswer::Approve) => (Verdict::Approved, hold.scope),
        Some(HoldAnswer::PutBack) => (Verdict::PutBack, hold.scope),
        None => (Verdict::Pass, hold.scanned_up_to.map_or(Scope::All, Scope::UpTo)),
    };
    let entries = evidence::held_entries(tx, table, loss, hold.cursor.as_deref(), *room)?;
    if entries.is_empty() && hold.cursor.is_none() {
        // The list has come back from a backup that the count has not.
        tx.state.hold(table, loss).clear();
        return Ok(Walk::Ended);
    }
    let is_last_page = entries.len() < *room;
    *room -= entries.len();
    let last = entries.last().map(|(name, _)| name.clone());
    tx.shadows.load(tx.db, entries.iter().map(|(_, held)| table.entry_name(&held.row)))?;
    let mut covered = Vec::new();
    for (name, held) in entries {
        let made = tx.shadows.get(&table.entry_name(&held.row)).and_then(|shadow| shadow.time_of(loss));
        let is_discarded =
            verdict == Verdict::PutBack && made.is_some_and(|made| made <= hold.discarded_until);
        if is_discarded || is_covered(tx, table, &held, scope, tx.tables.len())? {
            covered.push((name, held));
        }
    }
    let shadows = covered.iter().filter_map(|(_, held)| tx.shadows.get(&table.entry_name(&held.row)));
    let made = shadows.filter_map(|shadow| shadow.time_of(loss)).min().unwrap_or(tx.now);

    debug_assert!(!tx.late.has_uncounted_losses(), "whole loss: part of a commit has not been counted");
    carry_out(tx, Release { table, loss, verdict, held: &covered })?;

    let now = tx.now;
    let released = covered.iter().filter(|(name, _)| tx.held.get(name).is_none()).count();
    let is_any_late = covered.iter().any(|(_, held)| tx.is_late(&table.entry_name(&held.row)));
    let hold = tx.state.hold(table, loss);
    if verdict == Verdict::Pass && released > 0 {
        hold.note_passed(released as i64, made, now);
    } else if verdict != Verdict::Pass && scope != Scope::Children {
        hold.forget_passed();
    }
    if hold.count == 0 {
        return Ok(Walk::Ended);
    } else if is_any_late {
        return Ok(Walk::Unfinished);
    } else if !is_last_page {
        hold.cursor = last;
        return Ok(Walk::Unfinished);
    } else if std::mem::take(&mut hold.is_reordered) {
        hold.cursor = None;
        return Ok(Walk::Unfinished);
    }
    end_walk(tx, table, loss);
    Ok(Walk::Ended)
}

/// What is left of a hold after a walk over its entries is judged anew.
fn end_walk(tx: &mut Transaction, table: &Table, loss: &Loss) {
    let hold = tx.state.hold(table, loss);
    hold.cursor = None;
    if hold.verdict.take().is_some() {
        hold.is_leftover = matches!(hold.scope, Scope::UpTo(_)) && !loss.may_be_rollback();
        hold.tripped = false;
        // A rollback's signs must not count against ordinary deletes that waited with it.
        if hold.scope != Scope::Children && !loss.may_be_rollback() {
            hold.evidence = Evidence::default();
        }
        hold.scope = Scope::All;
        hold.discarded_until = Timestamp::NEVER;
    } else if hold.scanned_up_to.take().is_some() {
        hold.awaits.clear();
        tx.await_scan(table, table, Some(loss));
    }
}

/// Whether a verdict is about an entry. `depth` ends the search where tables refer to each other in a circle.
fn is_covered(tx: &mut Transaction, table: &Table, held: &Held, scope: Scope, depth: usize) -> Result<bool> {
    match scope {
        Scope::All => return Ok(true),
        Scope::UpTo(newest) => return Ok(held.number <= newest),
        Scope::UnloggedUpTo(newest) => return Ok(held.is_unlogged && held.number <= newest),
        Scope::Children if depth == 0 => return Ok(false),
        Scope::Children => {}
    }
    let verdict = tx.state.hold(table, &Loss::Row).verdict;
    for (parent, id) in parent_rows(tx, table, &held.row)? {
        let hold = tx.state.hold(parent, &Loss::Row);
        let parent_verdict = hold.verdict;
        let parent_scope = hold.scope;
        let name = held_name(parent, &Loss::Row, &id.0);
        tx.held.load(tx.db, [name.clone()])?;
        if let Some(entry) = tx.held.get(&name).cloned()
            && parent_verdict == verdict
            && is_covered(tx, parent, &entry, parent_scope, depth - 1)?
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The rows that a row referred to when it was last read.
fn parent_rows<'a>(
    tx: &mut Transaction<'a>,
    table: &Table,
    id: &NativeId,
) -> Result<Vec<(&'a Table, NativeId)>> {
    tx.shadows.load(tx.db, [table.entry_name(id)])?;
    let Some(shadow) = tx.shadows.get(&table.entry_name(id)) else { return Ok(Vec::new()) };
    let parents = table.fields.iter().filter_map(|field| {
        let parent = tx.table(field.target()?)?;
        Some((parent, shadow.fields.get(&field.property)?.points_at.clone()?))
    });
    Ok(parents.collect())
}

/// Looks up what it takes to judge many blankings or new match keys.
fn measure_holds(tx: &mut Transaction) -> Result<()> {
    for table in tx.tables {
        let Some(brake) = table.map.brake else { continue };
        let mut unmeasured = Vec::new();
        for hold in tx.state.tables[&table.type_name].holds.values() {
            let is_settled = hold.tripped || hold.verdict.is_some() || hold.evidence.measured.is_some();
            if !is_settled && hold.made_together() > brake.rows && !hold.is_incomplete(&tx.state.soft.scans) {
                unmeasured.push((hold.loss.clone(), hold.made_together()));
            }
        }
        for (loss, together) in unmeasured {
            let measured = match loss.property() {
                Some(property) => count_filled(tx, table, property, brake, together)?,
                None if loss == Loss::MatchKey => count_swapped(tx, table)?,
                None => continue,
            };
            tx.state.hold(table, &loss).evidence.measured = Some(measured);
        }
    }
    Ok(())
}

/// How many rows had a value for a property. It stops once `blanked` is too small a share of those to be held.
fn count_filled(
    tx: &mut Transaction,
    table: &Table,
    property: &str,
    brake: Brake,
    blanked: i64,
) -> Result<i64> {
    tx.shadows.flush(tx.db)?;
    let mut filled = 0;
    let mut after = table.entry_name(&NativeId::default());
    while blanked as f64 > brake.share * filled as f64 {
        let mut stored = tx.db.read_entries(StateTable::Shadows, Which::AfterName(&after, PAGE))?;
        stored.retain(|entry| table.id_in(&entry.name).is_some());
        for entry in &stored {
            let shadow: Shadow = serde_json::from_str(&entry.body)?;
            let has_value = shadow.fields.get(property).is_some_and(|known| !known.is_blank());
            filled += i64::from(has_value && shadow.standing.has_link());
        }
        match stored.pop() {
            Some(last) => after = last.name,
            None => break,
        }
    }
    Ok(filled)
}

/// How many of the rows with a new match key have handed their old one to another row.
fn count_swapped(tx: &mut Transaction, table: &Table) -> Result<i64> {
    let mut swapped = 0;
    let mut after = None;
    loop {
        let entries = evidence::held_entries(tx, table, &Loss::MatchKey, after.as_deref(), PAGE)?;
        let Some((last, _)) = entries.last() else { return Ok(swapped) };
        after = Some(last.clone());
        let names = Vec::from_iter(entries.iter().map(|(_, held)| table.entry_name(&held.row)));
        tx.shadows.load(tx.db, names.iter().cloned())?;
        let shadows = names.iter().filter_map(|name| tx.shadows.get(name));
        let former_keys = Vec::from_iter(shadows.map(|shadow| shadow.former_keys.clone()));
        let taken = tx.rows_matching(table, former_keys.iter().flatten())?;
        let is_swapped =
            |keys: &&Vec<_>| keys.iter().all(|key: &morhub_xref::MatchKey| taken.contains_key(&key.0));
        swapped += former_keys.iter().filter(is_swapped).count() as i64;
    }
}
