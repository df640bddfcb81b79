//! The promises that the applications' rows must keep once the hub has come to rest.

use super::super::database::{Database, Session};
use super::super::row::{Origin, Row};
use super::super::schema::{Column, SYSTEMS};
use super::super::state_tables::StateTables;
use super::Oracle;
use super::edits::{Edit, Fact, Slot, may_be_alive, may_be_deleted, possible_winners};
use super::identities::Twins;
use super::quantities::possible_totals;
use crate::simulation::require;
use morhub_system_adapters::mapping::Native;
use std::collections::BTreeSet;

type Verdict = Result<(), String>;

pub fn check(oracle: &Oracle, databases: &[Database], state_tables: &[StateTables]) {
    let identities = &oracle.identities;
    for kin in BTreeSet::from_iter(identities.inserts.keys().map(|origin| identities.kin_of(*origin))) {
        let judge = |origins: &[Origin]| Record { oracle, databases, state_tables, origins }.judge();
        let records = BTreeSet::from_iter(kin.iter().map(|origin| identities.record_of(*origin)));
        // Twins that were deleted at once may have been matched without any row showing it.
        if let Err(fault) = records.iter().try_for_each(|origins| judge(origins)) {
            require!(records.len() > 1 && judge(&kin).is_ok(), "{fault}");
        }
    }
    for twins in &identities.twins {
        let is_matched = identities.record_of(twins.first).contains(&twins.second);
        require!(
            is_matched || may_be_apart(oracle, twins),
            "#{} is not matched with #{}",
            twins.second,
            twins.first
        );
    }
}

fn may_be_apart(oracle: &Oracle, twins: &Twins) -> bool {
    let kin = oracle.identities.kin_of(twins.first);
    let keys = oracle.edits.of(&kin).filter(|edit| edit.slot == Slot::Column(Column::Email));
    twins.is_raced
        || keys.count() > 2
        || oracle.identities.is_erased(&kin)
        || oracle.edits.of(&kin).any(|edit| edit.fact == Fact::Deleted)
}

/// All that stems from some inserts, taken as one record.
struct Record<'a> {
    oracle: &'a Oracle,
    databases: &'a [Database],
    state_tables: &'a [StateTables],
    origins: &'a [Origin],
}

impl Record<'_> {
    fn edits(&self) -> impl Iterator<Item = &Edit> + Clone {
        self.oracle.edits.of(self.origins)
    }

    fn rows_in(&self, system: usize) -> impl Iterator<Item = &Row> {
        self.databases[system].committed_rows().filter(|row| self.origins.contains(&row.origin))
    }

    fn live_rows_in(&self, system: usize) -> impl Iterator<Item = &Row> {
        self.rows_in(system).filter(|row| !row.is_soft_deleted())
    }

    fn has_children(&self, system: usize, row: &Row) -> bool {
        !self.databases[system].children(Session::Morhub, row.place).is_empty()
    }

    fn judge(&self) -> Verdict {
        let verdict = if self.oracle.identities.is_erased(self.origins) {
            self.judge_erased()
        } else if self.oracle.may_have_swapped_rows(self.origins) {
            self.judge_deleted().or_else(|_| self.judge_alive())
        } else {
            match (may_be_alive(self.edits()), may_be_deleted(self.edits())) {
                (true, true) => self.judge_deleted().or_else(|_| self.judge_alive()),
                (true, false) => self.judge_alive(),
                (false, _) => self.judge_deleted(),
            }
        };
        verdict.map_err(|fault| format!("the record of #{:?} {fault}", self.origins))
    }

    /// No row is left, unless others refer to it.
    fn judge_deleted(&self) -> Verdict {
        for (system, name) in SYSTEMS.iter().enumerate() {
            for row in self.live_rows_in(system) {
                let is_soft = self.databases[system].layout.has_soft_deletes(row.place.table);
                if is_soft || !self.has_children(system, row) {
                    return Err(format!("is deleted, but {name} has {row:?}"));
                }
            }
        }
        Ok(())
    }

    /// Not even a soft-deleted row is left, nor any of its values in morhub's own tables.
    fn judge_erased(&self) -> Verdict {
        for (system, name) in SYSTEMS.iter().enumerate() {
            if let Some(row) = self.rows_in(system).find(|row| !self.has_children(system, row)) {
                return Err(format!("is erased, but {name} has {row:?}"));
            }
            if self.rows_in(system).next().is_some() {
                continue;
            }
            // A twin that signs up later has the same match key.
            for edit in self.edits().filter(|edit| edit.slot != Slot::Column(Column::Email)) {
                let Fact::Cells(cells) = &edit.fact else { continue };
                for cell in cells {
                    if let Native::Text(text) = cell
                        && let Some(table) = self.state_tables[system].find(text)
                    {
                        return Err(format!("is erased, but {table} in {name} has {text}"));
                    }
                }
            }
        }
        Ok(())
    }

    /// Every system has a row for it, and all rows show the newest edits.
    fn judge_alive(&self) -> Verdict {
        let mut rows = Vec::new();
        for (system, name) in SYSTEMS.iter().enumerate() {
            let count = self.live_rows_in(system).count();
            if !(1..=self.origins.len()).contains(&count) {
                return Err(format!("has {count} rows in {name}"));
            }
            rows.extend(self.live_rows_in(system));
        }
        for slot in self.oracle.slots(rows[0].place.table) {
            let shown = Vec::from_iter(rows.iter().map(|row| self.by_record(slot.in_row(row))));
            let winners = possible_winners(self.edits(), slot);
            if winners.iter().any(|fact| self.may_lack_parent(fact)) {
                continue;
            }
            if shown.iter().any(|fact| *fact != shown[0]) {
                return Err(format!("shows {shown:?} as its {slot:?}"));
            }
            if self.oracle.may_have_swapped_rows(self.origins) {
                continue;
            }
            if slot == Slot::Quantity {
                self.judge_total(rows[0].cells[Column::Stock].integer())?;
            } else if !winners.iter().any(|winner| self.may_be_same(winner, &shown[0])) {
                return Err(format!("has {:?} as its {slot:?}, and not one of {winners:?}", shown[0]));
            }
        }
        Ok(())
    }

    /// Makes references to rows of one record equal.
    fn by_record(&self, fact: Fact) -> Fact {
        match fact {
            Fact::Customer(origin) => Fact::Customer(self.oracle.identities.record_of(origin)[0]),
            other => other,
        }
    }

    /// Twins may have been matched without any row showing it, and references to them are then equal.
    fn may_be_same(&self, one: &Fact, other: &Fact) -> bool {
        match (one, other) {
            (Fact::Customer(one), Fact::Customer(other)) => {
                let identities = &self.oracle.identities;
                identities.record_of(*one).contains(other)
                    || (identities.kin_of(*one).contains(other) && !self.are_seen_apart(*one, *other))
            }
            _ => one == other,
        }
    }

    /// Whether a system has a row for each of two origins, with different notes. Rows of one record would agree.
    fn are_seen_apart(&self, one: Origin, other: Origin) -> bool {
        self.databases.iter().any(|db| {
            let note_of = |origin| {
                let row = db.committed_rows().find(|row| row.origin == origin && !row.is_soft_deleted())?;
                Some(&row.cells[Column::Note])
            };
            note_of(one).zip(note_of(other)).is_some_and(|(one, other)| one != other)
        })
    }

    /// A reference to a deleted record is not written.
    fn may_lack_parent(&self, fact: &Fact) -> bool {
        let Fact::Customer(origin) = fact else { return false };
        let identities = &self.oracle.identities;
        if self.oracle.may_have_swapped_rows(&identities.kin_of(*origin)) {
            return true;
        }
        let records = [identities.record_of(*origin), identities.kin_of(*origin)];
        records
            .iter()
            .any(|origins| identities.is_erased(origins) || may_be_deleted(self.oracle.edits.of(origins)))
    }

    /// A merge or a match keeps one of two totals, so only a record from one insert has a known sum.
    fn judge_total(&self, total: Option<i64>) -> Verdict {
        let [origin] = self.origins else { return Ok(()) };
        let possible = possible_totals(self.oracle.deltas.iter().filter(|delta| delta.origin == *origin));
        if possible.contains(&total.unwrap_or(0)) {
            return Ok(());
        }
        Err(format!("has a total of {total:?}, and not {possible:?}"))
    }
}
