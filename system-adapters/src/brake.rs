//! The brake. Every delete and blanking first waits in its row's shadow. Once capture has seen all there is, they
//! go on together, or are held together if they are too many.

use crate::Result;
use crate::book::Page;
use crate::capture::Scans;
use crate::connector::{Shelf, Which};
use crate::mapping::Table;
use crate::state::{State, TableState};
use crate::work::Work;
use morhub_schemas::config::Brake;
use morhub_schemas::wire::Window;
use morhub_schemas::{DELETED, Digest, NativeId, Problem, ProblemKind, Timestamp};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

const WINDOW_MILLIS: i64 = 600_000;
/// Rows that are coming back one by one must have stopped for this long before the rest count as deleted.
const CALM_MILLIS: i64 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Loss {
    #[default]
    Row,
    /// A property set to NULL, or to empty text. One slip does one or the other, so they are counted apart.
    Null(String),
    Empty(String),
}

impl Loss {
    pub fn name(&self) -> String {
        Digest::of(self).to_string()
    }

    fn property(&self) -> Option<&String> {
        match self {
            Self::Row => None,
            Self::Null(property) | Self::Empty(property) => Some(property),
        }
    }
}

/// The losses of one kind in one table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    loss: Loss,
    /// How many wait, and when that last changed.
    count: i64,
    changed: Timestamp,
    /// How many were let through lately, by the time of the first of each few seconds.
    recent: Vec<(Timestamp, i64)>,
    tripped: bool,
    /// By type, the scan that will have seen all that was committed together with the first of them.
    awaits: BTreeMap<String, Option<u64>>,
    /// A person's word: let them through, or put them back.
    verdict: Option<bool>,
}

/// Lists a row that waits.
#[derive(Serialize, Deserialize)]
pub struct Held(NativeId);

impl Page for Held {
    const SHELF: Shelf = Shelf::Held;
}

impl Hold {
    fn is_incomplete(&self, scans: &BTreeMap<String, Scans>) -> bool {
        self.awaits.iter().any(|(name, number)| {
            scans.get(name).zip(*number).is_some_and(|(scans, number)| scans.owes(number))
        })
    }

    /// What is let through stops counting after a while, but not against a hold that it has helped to trip.
    fn recent(&self, now: Timestamp) -> impl Iterator<Item = &(Timestamp, i64)> {
        self.recent.iter().filter(move |(at, _)| self.tripped || !now.is_due(*at, WINDOW_MILLIS))
    }

    fn is_too_many(&self, brake: Brake, rows: i64, now: Timestamp) -> bool {
        let recent: i64 = self.recent(now).map(|(_, count)| count).sum();
        let (lost, of) = (self.count + recent, if self.loss == Loss::Row { rows + recent } else { rows });
        (lost > brake.rows && lost as f64 > brake.share * of as f64) || (self.count >= rows && rows >= 2)
    }

    /// `settling` says that someone waits for an answer now.
    fn must_stay(&self, brake: Option<Brake>, rows: i64, now: Timestamp, settling: bool) -> bool {
        let returning = self.tripped && !settling && !now.is_due(self.changed, CALM_MILLIS);
        self.count > 0
            && self.verdict.is_none()
            && brake.is_some_and(|brake| returning || self.is_too_many(brake, rows, now))
    }
}

/// The losses to act on now, children first, with whether to let them through. One table's deletes hold all tables',
/// since they may be one cascade.
pub fn due<'t>(
    state: &State,
    tables: &'t [Table],
    now: Timestamp,
    settling: bool,
) -> Vec<(&'t Table, Loss, bool)> {
    let mut holds = Vec::new();
    for table in tables.iter().rev() {
        let known = &state.tables[&table.type_name];
        let waiting = known.holds.values().filter(|hold| hold.count > 0);
        holds.extend(waiting.map(|hold| {
            (
                table,
                hold,
                hold.is_incomplete(&state.soft.scans)
                    || hold.must_stay(table.map.brake, known.rows, now, settling),
            )
        }));
    }
    let deletes_stay = holds.iter().any(|(_, hold, stays)| *stays && hold.loss == Loss::Row);
    holds.retain(|(_, hold, stays)| !(*stays || (deletes_stay && hold.loss == Loss::Row)));
    holds
        .into_iter()
        .map(|(table, hold, _)| (table, hold.loss.clone(), hold.verdict.unwrap_or(true)))
        .collect()
}

impl TableState {
    pub fn waiting_losses(&self) -> i64 {
        self.holds.values().map(|hold| hold.count).sum()
    }

    pub fn brake_problems(&self) -> impl Iterator<Item = Problem> {
        self.holds.values().filter(|hold| hold.tripped).map(|hold| {
            let (what, back) = match hold.loss.property() {
                None => ("been deleted".to_owned(), "rows"),
                Some(property) => (format!("had `{property}` blanked"), "values"),
            };
            let message = format!(
                "{} of the {} rows of {} have {what}, and the brake holds that; approve this problem to pass it on, or discard it to put the {back} back",
                hold.count, self.rows, self.table
            );
            Problem { kind: ProblemKind::Brake, native_id: None, property: hold.loss.property().cloned(), message }
        })
    }
}

impl Work<'_> {
    /// Whether a loss may go on (`true`), must be put back (`false`), or has to wait.
    pub fn verdict(&self, table: &Table, loss: &Loss) -> Option<bool> {
        let decided = self.releasing.as_ref().filter(|(rank, other, _)| *rank == table.rank && other == loss);
        decided.map(|(.., verdict)| *verdict).or(table.map.brake.is_none().then_some(true))
    }

    /// Notes that a row has begun or ceased to wait with a loss.
    pub fn count_loss(&mut self, table: &Table, id: &NativeId, loss: &Loss, waits: bool) {
        let name = format!("{}/{}/{id}", table.type_name, loss.name());
        if waits {
            self.held.put(&name, Held(id.clone()))
        } else {
            drop(self.held.take(&name))
        }
        let hold = self
            .state
            .of(table)
            .holds
            .entry(loss.name())
            .or_insert_with(|| Hold { loss: loss.clone(), ..Hold::default() });
        (hold.count, hold.changed) = (hold.count + if waits { 1 } else { -1 }, self.now);
        if hold.count == 0 {
            hold.awaits.clear();
        }
        // A poll, or a write that meets the row, finds one loss without the others. A cascade may span tables.
        for other in self.tables.iter().filter(|other| waits && !other.is_triggered()) {
            if other.rank == table.rank
                || (*loss == Loss::Row && (table.refers_to(other) || other.refers_to(table)))
            {
                self.await_scan(table, other, Some(loss));
            }
        }
    }

    /// Makes a table's waiting losses, or one kind of them, wait for a whole scan. Each does so once, or a steady
    /// trickle would never go on.
    pub fn await_scan(&mut self, table: &Table, scanned: &Table, only: Option<&Loss>) {
        let State { tables, soft, .. } = &mut self.state;
        let scans = soft.scans.entry(scanned.type_name.clone()).or_default();
        let holds = tables.get_mut(&table.type_name).into_iter().flat_map(|known| known.holds.values_mut());
        for hold in holds.filter(|hold| hold.count > 0 && only.is_none_or(|loss| *loss == hold.loss)) {
            scans.await_scan(hold.awaits.entry(scanned.type_name.clone()).or_default());
        }
    }

    pub fn decide_losses(&mut self, type_name: &str, property: Option<&String>, approved: bool) {
        let tables =
            self.state.tables.iter_mut().filter(|(name, _)| property.is_none() || *name == type_name);
        let holds = tables.flat_map(|(_, table)| table.holds.values_mut());
        holds
            .filter(|hold| hold.count > 0 && hold.loss.property() == property)
            .for_each(|hold| hold.verdict = Some(approved));
    }

    /// Puts back what has come to wait since the window began.
    pub fn put_back_losses(&mut self, window: &Window) {
        for (type_name, table) in &mut self.state.tables {
            let is_meant = |hold: &Hold| {
                window.concerns(type_name, hold.loss.property().map_or(DELETED, String::as_str))
            };
            let holds = table
                .holds
                .values_mut()
                .filter(|hold| hold.count > 0 && hold.changed >= window.since && is_meant(hold));
            holds.for_each(|hold| hold.verdict = Some(false));
        }
    }

    /// Acts on up to a batch of what waits, by looking at those rows again. Call it only when nothing is left to capture.
    pub fn release_losses(&mut self, settling: bool) -> Result<()> {
        let (now, mut room) = (self.now, self.batch);
        for (table, loss, verdict) in due(&self.state, self.tables, now, settling) {
            let ids = self.waiting_rows(&format!("{}/{}/", table.type_name, loss.name()), room)?;
            room -= ids.len();
            self.releasing = Some((table.rank, loss.clone(), verdict));
            self.examine(table, &ids)?;
            self.releasing = None;
            let hold = self.state.of(table).holds.entry(loss.name()).or_default();
            hold.recent = hold.recent(now).copied().collect();
            match hold.recent.last_mut() {
                _ if hold.verdict.is_some() => hold.recent.clear(),
                Some((at, count)) if !now.is_due(*at, CALM_MILLIS) => *count += ids.len() as i64,
                _ => hold.recent.push((now, ids.len() as i64)),
            }
        }
        for table in self.tables {
            let State { tables, soft, .. } = &mut self.state;
            let known = tables.entry(table.type_name.clone()).or_default();
            for hold in known.holds.values_mut().filter(|hold| !hold.is_incomplete(&soft.scans)) {
                hold.tripped = hold.must_stay(table.map.brake, known.rows, now, settling);
                hold.verdict = hold.verdict.filter(|_| hold.count > 0);
            }
        }
        Ok(())
    }

    fn waiting_rows(&mut self, prefix: &str, limit: usize) -> Result<Vec<NativeId>> {
        self.wrote |= !self.held.complete && self.held.flush(self.db)?;
        self.held.read(self.db, Which::AfterName(&prefix[..prefix.len() - 1], limit))?;
        let waiting = self.held.pages().filter(|(name, _)| name.starts_with(prefix));
        Ok(waiting.take(limit).map(|(_, Held(id))| id.clone()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn losses_must_pass_both_limits_or_be_all_there_is() {
        let brake = Brake { rows: 10, share: 0.2 };
        for (count, recent, rows, expected) in [
            (10, 0, 12, false),
            (11, 0, 50, true),
            (11, 0, 55, false),
            (1, 10, 40, true),
            (2, 0, 2, true),
            (1, 0, 1, false),
        ] {
            let hold = Hold { count, recent: vec![(Timestamp(0), recent)], ..Hold::default() };
            assert_eq!(hold.is_too_many(brake, rows, Timestamp(1)), expected, "{count} + {recent} of {rows}");
        }
    }

    #[test]
    fn time_does_not_lift_a_hold() {
        let hold = Hold { count: 1, recent: vec![(Timestamp(0), 10)], ..Hold::default() };
        let stays = |hold: &Hold| {
            hold.must_stay(Some(Brake { rows: 10, share: 0.2 }), 40, Timestamp(WINDOW_MILLIS), true)
        };
        assert!(!stays(&hold) && stays(&Hold { tripped: true, ..hold }));
    }
}
