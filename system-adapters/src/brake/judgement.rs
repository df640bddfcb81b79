//! Judging a system's holds together: which tables went back in time, and which losses may go on now. Pure.

use super::Urgency;
use super::suspicion::REVERTS_PER_OTHER_CHANGE;
use crate::mapping::{Field, Table};
use crate::state::{Hold, Loss, Scans, Scope, State, Suspicion, TableState};
use morhub_schemas::Timestamp;
use morhub_schemas::config::Brake;
use std::collections::BTreeMap;

/// How long an application may take between the statements of one change to a record with joins.
const HALFWAY_MILLIS: i64 = 1000;

impl TableState {
    /// The hold of this kind, if anything waits in it.
    pub(super) fn waiting(&self, loss: &Loss) -> Option<&Hold> {
        self.holds.values().find(|hold| hold.count > 0 && hold.loss == *loss)
    }

    pub(super) fn unanswered(&self, loss: &Loss) -> Option<&Hold> {
        self.waiting(loss).filter(|hold| hold.answer().is_none())
    }

    /// Whether the changes that no trigger logged mostly make the table as it once was.
    fn has_unlogged_rollback(&self) -> bool {
        let holds = [self.unanswered(&Loss::Unlogged), self.unanswered(&Loss::Row)];
        let old: i64 = holds.iter().flatten().map(|hold| hold.evidence.old).sum();
        let new: i64 = holds.iter().flatten().map(|hold| hold.evidence.new).sum();
        old > new || (self.has_returned_rows() && self.unanswered(&Loss::Row).is_some())
    }

    /// Whether many rows have gone back to former values at once. An application does take edits back, so reverts count
    /// only if they far outnumber the other changes. Then either one commit's must pass both limits, or edits and rows
    /// from other systems must both have been lost, together more than the limit in rows.
    pub(super) fn has_mass_revert(&self, brake: Brake) -> bool {
        let Some(reverts) = self.unanswered(&Loss::Reverted) else { return false };
        let is_mostly_reverts = reverts.is_asking()
            || reverts.evidence.old >= REVERTS_PER_OTHER_CHANGE as i64 * reverts.evidence.new;
        let foreign = |hold: &Hold| hold.evidence.foreign.min(hold.count);
        let lost_edits = foreign(reverts).min(reverts.made_together());
        let lost_rows = self.unanswered(&Loss::Row).map_or(0, foreign);
        let undoes_others = lost_edits > 0 && lost_rows > 0 && lost_edits + lost_rows > brake.rows;
        is_mostly_reverts && (undoes_others || brake.is_exceeded(reverts.made_together(), self.rows))
    }

    /// How many of its linked rows are not missing.
    pub(super) fn rows_present(&self) -> i64 {
        self.rows - self.waiting(&Loss::Row).map_or(0, |hold| hold.count)
    }

    /// Whether its rows are being written anew, as far as has been seen.
    pub fn has_rewritten_rows(&self) -> bool {
        matches!(&self.suspicion, Suspicion::Open(signs) if signs.rewritten > 0)
    }

    /// Whether even the changes that are common in daily use must wait, since a rollback may have made them.
    pub fn is_suspected(&self) -> bool {
        matches!(&self.suspicion, Suspicion::Open(signs) if signs.has_reverts() || signs.is_refill(self.rows_present()))
    }

    /// Whether deleted rows that have come back wait to be judged.
    pub fn has_waiting_returns(&self) -> bool {
        self.waiting(&Loss::Returned).is_some()
    }

    /// Whether it is under suspicion, and part of it has yet to be scanned or filled.
    pub(super) fn awaits_signs(
        &self,
        scans: &BTreeMap<String, Scans>,
        now: Timestamp,
        urgency: Urgency,
    ) -> bool {
        if !matches!(self.suspicion, Suspicion::Open(_)) {
            return false;
        }
        let is_incomplete = |loss| self.unanswered(&loss).is_some_and(|hold| hold.is_incomplete(scans));
        let is_filling = self.owed.is_some()
            || is_incomplete(Loss::Row)
            || self.unanswered(&Loss::Row).is_some_and(|hold| hold.is_returning(now, urgency));
        is_incomplete(Loss::Reverted)
            || is_incomplete(Loss::Returned)
            || (self.has_rewritten_rows() && is_filling)
    }

    /// Whether changes wait that may be a rollback.
    pub fn may_have_gone_back(&self) -> bool {
        let has_old_values = |loss| self.waiting(&loss).is_some_and(|hold| hold.evidence.old > 0);
        self.lapse.is_some() || has_old_values(Loss::Unlogged) || has_old_values(Loss::Reverted)
    }

    pub fn has_gone_back(&self, brake: Brake) -> bool {
        self.suspicion == Suspicion::Confirmed || self.has_unlogged_rollback() || self.has_mass_revert(brake)
    }
}

/// Whether a hold is for a person to answer.
fn needs_answer(table: &Table, known: &TableState, hold: &Hold, now: Timestamp, urgency: Urgency) -> bool {
    let Some(brake) = table.map.brake else { return false };
    if hold.count == 0 || hold.answer().is_some() {
        return false;
    }
    let rows = hold.rows_to_measure(known.rows, known.rows_at_rest);
    (hold.loss.shares_rollback_answer() && known.has_gone_back(brake))
        || hold.must_stay(brake, rows, now, urgency)
}

/// Decides which of a table's holds are listed as problems, and ends a suspicion or a lapse for which no loss waits any more.
pub(super) fn judge_holds(state: &mut State, table: &Table, now: Timestamp, urgency: Urgency) {
    let known = &state.tables[&table.type_name];
    let mut judged = Vec::new();
    for hold in known.holds.values().filter(|hold| !hold.is_incomplete(&state.soft.scans)) {
        judged.push((hold.loss.clone(), needs_answer(table, known, hold, now, urgency)));
    }
    for (loss, needs_answer) in judged {
        let hold = state.hold(table, &loss);
        if needs_answer { hold.ask() } else { hold.stop_asking() }
    }

    let known = state.of(table);
    let is_settled = known.holds.values().all(|hold| hold.count == 0 || !hold.loss.awaits_suspicion());
    if is_settled && known.suspicion == Suspicion::Confirmed {
        known.suspicion = Suspicion::None;
    }
    let needs_lapse = |hold: &Hold| hold.count > 0 && (!hold.is_asking() || known.has_returned_rows());
    if known.owed.is_none() && !known.holds.values().any(needs_lapse) {
        known.lapse = None;
    }
}

fn is_child_of(child: &Table, parent: &Table) -> bool {
    child.refers_to(parent) || parent.referrers.iter().any(|reference| reference.table == child.name)
}

/// The other tables that can be reached from `start` by steps for which `is_step` holds.
fn reachable<'t>(
    tables: &'t [Table],
    start: &'t Table,
    is_step: fn(&Table, &Table) -> bool,
) -> Vec<&'t Table> {
    let mut found = vec![start];
    let mut next = 0;
    while let Some(from) = found.get(next).copied() {
        next += 1;
        for to in tables {
            if is_step(from, to) && found.iter().all(|other| other.rank != to.rank) {
                found.push(to);
            }
        }
    }
    found.split_off(1)
}

/// The tables to which a delete in this one can cascade.
pub(super) fn descendants<'t>(tables: &'t [Table], table: &'t Table) -> Vec<&'t Table> {
    reachable(tables, table, |from, to| is_child_of(to, from))
}

/// The tables whose deletes may be part of one cascade with this one's.
pub(super) fn relatives<'t>(tables: &'t [Table], table: &'t Table) -> Vec<&'t Table> {
    reachable(tables, table, |from, to| is_child_of(to, from) || is_child_of(from, to))
}

/// Whether a hold must wait, whatever the holds of other tables do.
fn must_wait(state: &State, table: &Table, hold: &Hold, now: Timestamp, urgency: Urgency) -> bool {
    let known = &state.tables[&table.type_name];
    let scans = &state.soft.scans;
    match hold.answer() {
        // An answer that names its losses need not wait for a scan to find more.
        Some(answer) => answer.scope == Scope::All && hold.is_incomplete(scans),
        None => {
            hold.is_incomplete(scans)
                || (hold.loss.awaits_suspicion() && known.awaits_signs(scans, now, urgency))
                || needs_answer(table, known, hold, now, urgency)
                || (urgency == Urgency::Routine && may_be_halfway(table, hold, now))
        }
    }
}

/// Whether a few joined values have only just gone. Applications delete a record's joined rows before its main row, and
/// replace a joined row by deleting it first, without a transaction.
fn may_be_halfway(table: &Table, hold: &Hold, now: Timestamp) -> bool {
    let is_lost = |field: &&Field| match &hold.loss {
        Loss::Null(property) => field.property == *property,
        Loss::MatchKey => table.is_in_match_key(field),
        _ => false,
    };
    table.joins.is_some()
        && table.fields.iter().filter(is_lost).any(|field| table.reads_joined(field))
        && table.map.brake.is_some_and(|brake| hold.count <= brake.rows)
        && !now.is_due(hold.changed, HALFWAY_MILLIS)
}

/// Whether a table's deletes may be part of one cascade with deletes that wait, or whose answer is being carried out.
fn waits_for_relatives(
    state: &State,
    tables: &[Table],
    table: &Table,
    now: Timestamp,
    urgency: Urgency,
) -> bool {
    relatives(tables, table).into_iter().any(|relative| {
        let deletes = state.tables[&relative.type_name].waiting(&Loss::Row);
        deletes.is_some_and(|hold| hold.answer().is_some() || must_wait(state, relative, hold, now, urgency))
    })
}

/// The order in which holds are released.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// They can tell whose answer they share only while their parents still wait.
    Children,
    /// A change that turns out to be no rollback may yet be a blanking, and must be counted before those are judged.
    PossibleRollbacks,
    Others,
}

fn turn_of(hold: &Hold) -> Turn {
    if hold.answer().is_some_and(|answer| answer.scope == Scope::Children) {
        Turn::Children
    } else if hold.loss.is_suspect_change() {
        Turn::PossibleRollbacks
    } else {
        Turn::Others
    }
}

/// The holds to release now, in the order in which to do that.
pub fn due<'t>(
    state: &State,
    tables: &'t [Table],
    now: Timestamp,
    urgency: Urgency,
) -> Vec<(&'t Table, Loss)> {
    let mut due = Vec::new();
    for table in tables.iter().rev() {
        for hold in state.tables[&table.type_name].holds.values() {
            if hold.count == 0 || must_wait(state, table, hold, now, urgency) {
                continue;
            }
            let may_be_cascade = hold.loss == Loss::Row && hold.answer().is_none();
            if !(may_be_cascade && waits_for_relatives(state, tables, table, now, urgency)) {
                due.push((table, hold));
            }
        }
    }
    due.sort_by_key(|(_, hold)| turn_of(hold));
    due.into_iter().map(|(table, hold)| (table, hold.loss.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::super::Sign;
    use super::*;
    use crate::mapping::Reference;
    use crate::mapping::example::people;
    use crate::state::{Answer, Choice};

    const NOW: Timestamp = Timestamp(1);

    /// People and their orders, with a hundred rows each.
    fn shop() -> ([Table; 2], State) {
        let orders = Table { type_name: "order".into(), name: "orders".into(), rank: 1, ..people() };
        let referrers = vec![Reference { table: orders.name.clone(), ..Reference::default() }];
        let tables = [Table { referrers, ..people() }, orders];
        let mut state = State::default();
        for table in &tables {
            state.of(table).rows = 100;
            state.of(table).rows_at_rest = 100;
        }
        (tables, state)
    }

    #[test]
    fn deletes_wait_with_those_of_related_tables_and_children_go_first() {
        let approval = Some(Answer::new(Choice::Approve, Scope::UpTo(99)));
        let inherited = Some(Answer::new(Choice::Approve, Scope::Children));
        for (case, holds, expected) in [
            ("a few of each", [(3, None), (3, None)], "orders people"),
            ("many people", [(50, None), (3, None)], ""),
            ("many orders", [(3, None), (50, None)], ""),
            ("the people are approved", [(50, approval), (3, None)], "people"),
            ("their orders share that", [(50, approval), (50, inherited)], "orders people"),
        ] {
            let (tables, mut state) = shop();
            for (table, (count, answer)) in tables.iter().zip(holds) {
                let hold = state.hold(table, &Loss::Row);
                hold.add(count, NOW);
                if let Some(answer) = answer {
                    hold.take_answer(answer);
                }
            }
            let due = due(&state, &tables, NOW, Urgency::Awaited);
            assert_eq!(
                Vec::from_iter(due.iter().map(|(table, _)| table.name.as_str())).join(" "),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn a_table_has_gone_back_if_old_values_prevail() {
        use Sign::{Foreign, New, Old, OldOverForeign};
        for (case, changes, expected) in [
            ("one old value that no trigger logged", vec![(Loss::Unlogged, Old, 1)], true),
            ("as many new ones", vec![(Loss::Unlogged, Old, 5), (Loss::Unlogged, New, 5)], false),
            ("a few reverts", vec![(Loss::Reverted, Old, 15)], false),
            ("many reverts", vec![(Loss::Reverted, Old, 30)], true),
            ("among many edits", vec![(Loss::Reverted, Old, 30), (Loss::Reverted, New, 10)], false),
            ("others' edits are lost", vec![(Loss::Reverted, OldOverForeign, 15)], false),
            ("and their rows", vec![(Loss::Reverted, OldOverForeign, 6), (Loss::Row, Foreign, 6)], true),
        ] {
            let ([table, _], mut state) = shop();
            for (loss, sign, count) in changes {
                let hold = state.hold(&table, &loss);
                for _ in 0..count {
                    hold.add(1, NOW);
                    hold.evidence.add(None, sign);
                }
            }
            assert_eq!(state.of(&table).has_gone_back(table.map.brake.unwrap()), expected, "{case}");
        }
    }
}
