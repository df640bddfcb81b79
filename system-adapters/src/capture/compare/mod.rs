//! Finds the claims in one row, by comparing each field with its shadow. Pure.
//!
//! [`field`] has the rule for an ordinary field, and [`dating`] gives each edit its time. [`quantity`], [`set`], [`groups`]
//! and [`soft_delete`] add what is particular to those. [`losses`] tells which changes must wait for the brake.

mod dating;
mod field;
mod findings;
mod groups;
mod losses;
mod quantity;
mod set;
mod soft_delete;
#[cfg(test)]
mod tests;

pub use dating::RowTimestamp;
pub use findings::Findings;
pub use losses::blanking;
pub use quantity::count_last_changes;
pub use set::{MemberRow, MemberRows};

use super::Occasion;
use super::course::Birth;
use crate::mapping::{Field, Row, Table};
use crate::state::{FieldShadow, Mark, Meanings, Shadow, Source, State, TableState, Unaccounted};
use morhub_schemas::{Digest, RecordId, Timestamp, Value};

pub const LOOP: &str = "the applications' triggers keep answering each other in a loop, so this change was not passed on; \
                        mend a trigger, then edit the row";

/// What a field's columns hold.
pub struct Reading {
    /// An error says why they cannot be read as the property's type.
    pub value: Result<Value, String>,
    /// The digest of what the value stands for. For a reference that is its parent's record, and not the parent's ID.
    pub meaning: Digest,
    pub referent: Referent,
    /// For a reference to a row that has a shadow.
    pub parent: Option<Meanings>,
    /// The same for a set of references.
    pub member_rows: MemberRows,
    /// It is a set that lacks some of the members that it had.
    pub loses_members: bool,
}

impl Reading {
    /// Whether it stands for the same as the field's shadow does. A parent that has got a record, or another one by a
    /// merge, is still the same parent.
    pub fn is_as(&self, known: &FieldShadow) -> bool {
        known.agreed == self.meaning || self.parent.as_ref().is_some_and(|parent| parent.include(known))
    }
}

/// In the order of the table's fields.
pub type Readings<'t> = Vec<(&'t Field, Reading)>;

/// Whether comparing a field of a row that the master knows would find nothing and change nothing, whatever value its
/// columns stand for. A reference, a quantity and a member of a group also depend on other rows or fields.
pub fn is_untouched(table: &Table, field: &Field, row: &Row, shadow: &Shadow, mark: &Mark) -> bool {
    let stands_alone = field.target().is_none()
        && !field.declared.sum
        && field.declared.group.is_none()
        && field.modified.is_none();
    let is_as_it_was = |known: &FieldShadow| {
        known.mapping == field.fingerprint
            && !known.has_open_matter()
            && known.seen == field.seen(row)
            && known.home == field.home(row)
    };
    stands_alone && !mark.names(table, field) && shadow.fields.get(&field.property).is_some_and(is_as_it_was)
}

/// What a field refers to.
#[derive(Clone, Copy, PartialEq)]
pub enum Referent {
    Nothing,
    /// A row, with its record if that is known.
    Row(Option<RecordId>),
    /// A row that may be another than the master takes it for.
    InQuestion,
}

/// Whether a row still has the match keys by which the master knows it.
#[derive(Clone, Copy, PartialEq)]
pub enum MatchKeys {
    Kept,
    Replaced,
}

/// A row as it has just been read, and all that bears on what its changes count as.
pub struct Sighting<'t, 's> {
    pub table: &'t Table,
    pub row: &'s Row,
    pub mark: &'s Mark,
    /// `None` for a row that the master knows already.
    pub birth: Option<Birth>,
    pub timestamp: RowTimestamp,
    pub match_keys: MatchKeys,
    pub occasion: &'s Occasion,
    pub state: &'s State,
    pub now: Timestamp,
}

impl<'t> Sighting<'t, '_> {
    /// Brings a row's shadow up to date, and returns what has to be said of it. Only a field that
    /// [`is_untouched`] may lack a reading.
    pub fn compare(&self, shadow: &mut Shadow, readings: Readings<'t>) -> Findings<'t> {
        let mut findings = Findings::default();
        let deletion = soft_delete::find(self, shadow);
        if deletion.is_none() {
            soft_delete::note_revival(shadow);
        }
        let members = groups::members(&readings);
        for (field, reading) in readings {
            let known = shadow.field(&field.property);
            if reading.is_as(known) {
                known.agreed = reading.meaning;
            }
            if let Some(deletion) = deletion
                && soft_delete::must_put_off(self, field, known, &reading, deletion)
            {
                soft_delete::put_off(self, field, known, deletion);
            } else if let Some(set) = self.table.set_field(field) {
                set::compare(self, set, known, reading, &mut findings);
            } else if field.declared.sum {
                quantity::compare(self, field, known, reading, &mut findings);
            } else {
                known.counter = None;
                known.members = None;
                let has_other_row = self.follow_home(field, known);
                field::compare(self, field, known, reading, &mut findings);
                if has_other_row {
                    let found = self.now.max(known.time).plus(1);
                    let unaccounted =
                        Unaccounted { source: Source::OtherRow, found, is_withheld: false, asked: None };
                    known.unaccounted = Some(Box::new(unaccounted));
                }
            }
        }
        groups::complete(shadow, &members, &mut findings.claims);
        soft_delete::compare(self, shadow, &mut findings);
        findings
    }

    /// Notes which joined rows hold a field now. Tells whether it has changed because those are others, which may be old.
    fn follow_home(&self, field: &Field, known: &mut FieldShadow) -> bool {
        let home = field.home(self.row);
        let former = std::mem::replace(&mut known.home, home);
        let is_moved = former.zip(home).is_some_and(|(former, home)| former != home);
        let is_new_row = self.mark.has_rewritten(self.table, field) || self.mark.inserted().is_some();
        let is_changed = known.mapping == field.fingerprint && known.seen != field.seen(self.row);
        is_moved && is_changed && !is_new_row && !known.awaits_read_back()
    }

    fn table_state(&self) -> &TableState {
        &self.state.tables[&self.table.type_name]
    }

    /// Whether the application may edit the row. If not, its edits are put back.
    fn may_claim(&self) -> bool {
        self.occasion.may_claim(self.table)
    }

    /// Whether the table may have gone back in time, by the signs in other rows or by this row's own timestamp.
    fn is_suspected(&self) -> bool {
        matches!(self.timestamp, RowTimestamp::WentBack(_)) || self.table_state().is_suspected()
    }
}
