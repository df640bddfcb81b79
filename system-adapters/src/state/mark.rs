//! What the change log has said of a row that has yet to be read.

mod packed;

use super::EntryBody;
use crate::Result;
use crate::connector::{Change, IdHabits, StateTable, Together};
use crate::mapping::{Field, Table};
use morhub_schemas::{Digest, NativeId, Timestamp, is_default, millis};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What the log has said of one ID since its row was last read. Times are by the application's clock.
///
/// | The ID's row was | `ended` | `inserted` | `rewritten` |
/// |---|---|---|---|
/// | updated | | | |
/// | inserted, or replaced with no delete logged | | set | |
/// | deleted | set | | |
/// | deleted, and later another was inserted | set | set | |
/// | deleted and inserted by one statement or transaction | set | set | true |
///
/// In the last two cases, capture decides whether it is still the same row. It then clears `ended`, and sets `conclusion`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Mark {
    /// The table's place among the system's, parents first.
    rank: usize,
    /// When it was made, by which a backlog is taken in order.
    #[serde(with = "millis")]
    since: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    ended: Option<Timestamp>,
    /// The statement or transaction that deleted it.
    #[serde(default, skip_serializing_if = "is_default")]
    ended_in: Option<Together>,
    /// That statement or transaction has also put a row in its place.
    #[serde(default, skip_serializing_if = "is_default")]
    rewritten: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    conclusion: Conclusion,
    #[serde(default, skip_serializing_if = "is_default")]
    end_evidence: EndEvidence,
    /// The transaction that moved a row onto this ID while it was in use, and the stand-in ID of the row that had it.
    /// A deferred key allows that until the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    crowded: Option<(Together, NativeId)>,
    /// An update was logged without its columns, which its trigger could not read.
    #[serde(default, skip_serializing_if = "is_default")]
    is_vague: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    commit: Option<i64>,
    #[serde(default, skip_serializing_if = "is_default")]
    commit_began: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    inserted: Option<Timestamp>,
    /// When anything was last changed, and when each column was.
    #[serde(default, skip_serializing_if = "is_default")]
    updated: Option<Timestamp>,
    columns: BTreeMap<String, Timestamp>,
    /// Those whose last change was that a joined row was inserted, as when a table is refilled from a backup.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    rewritten_columns: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    overwritten: Option<Timestamp>,
    /// What references to the rows stand for that have left an ID which this row refers to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    moved_parents: Vec<Digest>,
    /// By property: the question about a reference that was left behind, to which a person has said yes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    approved: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    settling: Option<Settling>,
}

/// The longest that a new row waits for its joined rows.
pub const MAX_SETTLING_MILLIS: i64 = 5000;

/// A new row's wait for its joined rows. Times are by the master's clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settling {
    pub since: Timestamp,
    /// For how many milliseconds since then it need not be read. It is 0 once the log has said more of it.
    pub rest: i64,
}

impl Settling {
    pub fn is_resting(self, now: Timestamp) -> bool {
        !now.is_due(self.since, self.rest)
    }
}

/// What capture has made of a row under an ID whose delete was logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Conclusion {
    #[default]
    None,
    /// It has decided whether that is the same row.
    Refilled,
    /// The delete may have been logged by another table, so a person is asked.
    InDoubt,
}

/// How it is known that a row has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum EndEvidence {
    #[default]
    Logged,
    /// Only in that another row has the ID.
    Unlogged,
}

/// What a mark says.
impl Mark {
    /// How much of a mark's tag tells its stage and table.
    pub const STAGE_LEN: usize = 5;
    /// Begins the tag of a mark whose ID may mean another row now.
    pub const REUSED: char = 'a';

    /// When the row that has the shadow was deleted.
    pub fn ended(&self) -> Option<Timestamp> {
        self.ended
    }

    /// The same, if a trigger logged that.
    pub fn logged_end(&self) -> Option<Timestamp> {
        if self.end_evidence == EndEvidence::Logged { self.ended } else { None }
    }

    /// The same, unless the row was only written anew.
    pub fn lasting_end(&self) -> Option<Timestamp> {
        if self.rewritten { None } else { self.ended }
    }

    /// When a whole row was last put here.
    pub fn inserted(&self) -> Option<Timestamp> {
        self.inserted
    }

    pub fn updated(&self) -> Option<Timestamp> {
        self.updated
    }

    /// When a change to this column was last logged.
    pub fn time_of(&self, column: &str) -> Option<Timestamp> {
        self.columns.get(column).copied()
    }

    /// The same for any of the table's columns at these places.
    pub fn logged(&self, table: &Table, places: impl IntoIterator<Item = usize>) -> Option<Timestamp> {
        places.into_iter().filter_map(|at| self.time_of(&table.columns[at].name)).max()
    }

    /// Whether a change to any column that a field reads was logged.
    pub fn names(&self, table: &Table, field: &Field) -> bool {
        self.logged(table, field.reads.iter().copied()).is_some()
    }

    /// Whether a field reads a joined row that was put under a main row which stayed.
    pub fn has_rewritten(&self, table: &Table, field: &Field) -> bool {
        field.reads.iter().any(|at| self.rewritten_columns.contains(&table.columns[*at].name))
    }

    pub fn has_rewritten_columns(&self) -> bool {
        !self.rewritten_columns.is_empty()
    }

    /// When the first change to a column was made that a later one has replaced.
    pub fn overwritten(&self) -> Option<Timestamp> {
        self.overwritten
    }

    /// Tells the statement or transaction that last changed it from others.
    pub fn commit(&self) -> Option<i64> {
        self.commit
    }

    /// When that one first updated it.
    pub fn commit_began(&self) -> Option<Timestamp> {
        self.commit_began
    }

    /// Whether any column may have been updated.
    pub fn is_vague(&self) -> bool {
        self.is_vague
    }

    /// Whether a trigger has seen the row that has the shadow change in place.
    pub fn is_update(&self) -> bool {
        self.updated.is_some() && self.inserted.is_none()
    }

    /// Whether one statement or transaction deleted its row and put another in its place.
    pub fn is_rewritten(&self) -> bool {
        self.rewritten
    }

    pub fn is_rewritten_by_statement(&self) -> bool {
        self.rewritten && matches!(self.ended_in, Some(Together::Statement(..)))
    }

    /// Whether one statement replaced its row.
    pub fn is_replace(&self, habits: IdHabits) -> bool {
        let is_bare_insert = self.inserted.is_some() && !self.was_deleted();
        self.is_rewritten_by_statement() || (is_bare_insert && habits.logs_replace_as_insert)
    }

    /// Whether its row came after a delete that is beyond doubt.
    pub fn was_deleted(&self) -> bool {
        self.conclusion == Conclusion::Refilled
    }

    pub fn is_delete_in_doubt(&self) -> bool {
        self.conclusion == Conclusion::InDoubt
    }

    /// Whether the row that a reference stands for has left the ID which this row names.
    pub fn has_moved_parent(&self, meaning: Digest) -> bool {
        self.moved_parents.contains(&meaning)
    }

    pub fn settling(&self) -> Option<Settling> {
        self.settling
    }

    /// The question about a reference to which a person has said yes.
    pub fn approved(&self, property: &str) -> Option<&str> {
        self.approved.get(property).map(String::as_str)
    }
}

/// What the log's entries do to a mark.
impl Mark {
    pub fn note_update(&mut self, change: &Change) {
        self.is_vague |= change.columns.trim_matches(Change::SEPARATOR).is_empty();
        self.note_columns(change, change.columns.split_terminator(Change::SEPARATOR));
    }

    /// A change to a joined table may have reached these columns. The entries of different tables are not folded in order.
    pub fn note_joined_change(&mut self, change: &Change, columns: &[&str]) {
        let newest = Vec::from_iter(
            columns.iter().copied().filter(|column| self.time_of(column) <= Some(change.time)),
        );
        for column in &newest {
            if change.old.is_none() && self.inserted.is_none() {
                self.rewritten_columns.insert((*column).to_owned());
            } else {
                self.rewritten_columns.remove(*column);
            }
        }
        if !newest.is_empty() {
            self.note_columns(change, newest.into_iter());
        }
    }

    fn note_columns<'c>(&mut self, change: &Change, columns: impl Iterator<Item = &'c str>) {
        self.updated = Some(change.time);
        if self.commit != Some(commit_of(change)) {
            self.commit = Some(commit_of(change));
            self.commit_began = Some(change.time);
        }
        if let Some(settling) = &mut self.settling {
            settling.rest = 0;
        }
        for column in columns {
            if let Some(earlier) = self.columns.insert(column.to_owned(), change.time) {
                self.overwritten = Some(self.overwritten.map_or(earlier, |first| first.min(earlier)));
            }
        }
    }

    pub fn note_insert(&mut self, table: &Table, change: &Change) {
        let is_with_delete = change.together.is_some() && self.ended_in == change.together;
        // One transaction may well delete one customer and add another, which only a match key can tell.
        let is_one_statement = matches!(change.together, Some(Together::Statement(..)));
        self.rewritten = is_with_delete && (is_one_statement || table.declared.matches.is_empty());
        self.inserted = Some(change.time);
        self.commit_began = Some(change.time);
        self.commit = Some(commit_of(change));
        for changed in self.columns.values_mut() {
            *changed = change.time.max(*changed);
        }
    }

    /// The mark that takes its place after a delete.
    pub fn after_delete(self, change: &Change) -> Self {
        match self.lasting_end() {
            // The shadow's row went earlier, and this is the delete of another that had taken its ID.
            Some(ended) => Self { ended: Some(ended), ..Self::default() },
            None => Self { ended: Some(change.time), ended_in: change.together, ..Self::default() },
        }
    }

    /// A row has moved here, and had the mark `moved`.
    pub fn note_arrival(&mut self, moved: Self) {
        self.ended = None;
        self.inserted = moved.inserted;
        self.moved_parents.extend(moved.moved_parents);
        // An application's trigger on this very update may have been logged first.
        self.columns = moved.columns.into_iter().chain(std::mem::take(&mut self.columns)).collect();
    }

    /// Another row has moved onto its row's ID. It counts as deleted, unless it turns up again.
    pub fn stepping_aside(self, time: Timestamp) -> Self {
        Self { ended: Some(time), rewritten: false, ..self }
    }

    /// The row that had this ID has stepped aside to `stand_in`.
    pub fn note_crowded(&mut self, transaction: Together, stand_in: NativeId) {
        self.crowded = Some((transaction, stand_in));
    }

    /// The stand-in of the row that has stepped aside in this transaction, which is the first to leave the ID.
    pub fn take_stand_in(&mut self, together: Option<Together>) -> Option<NativeId> {
        let (transaction, stand_in) = self.crowded.take()?;
        if Some(transaction) == together { Some(stand_in) } else { None }
    }

    pub fn note_moved_parent(&mut self, meanings: impl IntoIterator<Item = Digest>) {
        self.moved_parents.extend(meanings);
    }
}

/// What capture, or a person, concludes.
impl Mark {
    /// Gives a new mark its place in the order of reading.
    pub fn enqueue(&mut self, table: &Table, now: Timestamp) {
        if self.since == Timestamp::NEVER {
            self.rank = table.rank;
            self.since = self.updated.or(self.inserted).or(self.ended).unwrap_or(now);
        }
    }

    /// For a mark that has been set aside, while the tables may have changed places.
    pub fn ranked_as(self, table: &Table) -> Self {
        Self { rank: table.rank, ..self }
    }

    /// The row that has the shadow has gone.
    pub fn end(&mut self, time: Timestamp) {
        self.ended = Some(time);
    }

    pub fn end_as(&mut self, time: Timestamp, end_evidence: EndEvidence) {
        self.ended = Some(time);
        self.end_evidence = end_evidence;
    }

    /// It has not gone after all.
    pub fn withdraw_end(&mut self) {
        self.ended = None;
    }

    /// It has gone, and the ID has no row.
    pub fn conclude_deleted(&mut self, ended: Timestamp) {
        self.ended = Some(ended);
        self.inserted = None;
    }

    /// The ID has a row again, which was `inserted` then unless the log knows better.
    pub fn conclude_refilled(&mut self, inserted: Timestamp) {
        self.ended = None;
        self.inserted.get_or_insert(inserted);
        if self.conclusion == Conclusion::None {
            self.conclusion = Conclusion::Refilled;
        }
    }

    pub fn conclude_in_doubt(&mut self, ended: Timestamp) {
        self.ended = None;
        self.inserted = Some(ended);
        self.conclusion = Conclusion::InDoubt;
    }

    /// Its row, which is new `since` then, is not to be read for `rest` milliseconds, unless the log says more of it.
    pub fn settle(&mut self, since: Timestamp, rest: i64) {
        self.settling = Some(Settling { since, rest });
    }

    pub fn approve(&mut self, property: String, question: String) {
        self.approved.insert(property, question);
    }
}

/// A number that tells the statement or transaction which made a change from others.
fn commit_of(change: &Change) -> i64 {
    match change.together {
        Some(Together::Statement(session, micros)) => micros ^ session,
        Some(Together::Transaction(number)) => number,
        // SQLite's clock stands still for the length of a statement.
        None => change.time.0,
    }
}

impl EntryBody for Mark {
    const TABLE: StateTable = StateTable::Marks;

    /// Marks are taken in this order: IDs that may mean another row now, so that no reference is
    /// misread; then rows, parents first; then deletes, children first.
    fn tag(&self) -> String {
        let since = self.since.0;
        match (self.ended, self.inserted) {
            (Some(_), Some(_)) => format!("{}{:04}{since:013}", Self::REUSED, self.rank),
            (None, _) => format!("b{:04}{since:013}", self.rank),
            (Some(_), None) => format!("c{:04}{since:013}", 9999 - self.rank),
        }
    }

    fn pack(&self) -> Option<Vec<u8>> {
        packed::pack(self)
    }

    fn unpack(body: &[u8]) -> Result<Option<Self>> {
        packed::unpack(body)
    }
}

#[cfg(test)]
mod tests;
