//! The marks of a transaction: the rows that have yet to be read.

use super::Transaction;
use crate::mapping::Table;
use crate::state::{Mark, Shadow};
use morhub_schemas::{NativeId, RecordId};

impl<'a> Transaction<'a> {
    /// Whether the log says that a row's ID has lost the row that it had.
    pub fn has_ended(&self, name: &str) -> bool {
        self.marks.get(name).is_some_and(|mark| mark.ended().is_some())
    }

    /// Whether an ID may mean another row than when it was last read, by what the log has said since. It may have meant
    /// none.
    pub fn may_have_changed_hands(&self, name: &str) -> bool {
        self.marks.get(name).is_some_and(|mark| mark.ended().is_some() || mark.inserted().is_some())
            && self.shadows.get(name).is_none_or(|shadow| !shadow.is_own_insert())
    }

    /// Whether an ID is sure to mean a row of this record. Its shadow is loaded.
    pub fn is_row_of(&self, table: &Table, id: &NativeId, record: RecordId) -> bool {
        let name = table.entry_name(id);
        let Some(shadow) = self.shadows.get(&name) else { return false };
        shadow.record == Some(record)
            && !shadow.is_in_question()
            && shadow.missing_since().is_none()
            && !self.may_have_changed_hands(&name)
    }

    /// A row that the adapter has written is locked, so nothing can have overtaken it.
    pub fn is_late(&self, name: &str) -> bool {
        self.late.contains(name) && !self.shadows.get(name).is_some_and(Shadow::is_unread)
    }

    /// Whether an ID is late and has lost or got a row, so that what was read of it may not fit its shadow and its mark. A
    /// mere edit does not count, or a row that is edited without pause would keep others waiting.
    pub fn is_in_flux(&self, name: &str) -> bool {
        let is_settling = || self.marks.get(name).is_some_and(|mark| mark.settling().is_some());
        self.is_late(name)
            && (self.late.has_changed_hands(name) || self.may_have_changed_hands(name) || is_settling())
    }

    /// Notes in the state what the next transaction will find to read.
    pub(super) fn note_marks_left(&mut self) {
        self.state.has_marks = !self.marks.is_known_empty();
        let waits = || self.marks.loaded().map(|(_, mark)| mark.settling());
        self.state.soft.is_settling = waits().any(|settling| settling.is_some());
        let first =
            waits().min_by_key(|settling| settling.map(|settling| settling.since.plus(settling.rest)));
        self.state.soft.first_to_settle = first.flatten().filter(|_| self.marks.is_complete());
    }

    /// Has a row read at the next capture. Its mark, if it has one, is loaded.
    pub fn mark_for_reading(&mut self, table: &Table, id: &NativeId) {
        self.change_mark(table, id, |_| {});
    }

    /// Changes a loaded mark, making it first if need be.
    pub fn change_mark(&mut self, table: &Table, id: &NativeId, change: impl FnOnce(&mut Mark)) {
        let name = table.entry_name(id);
        let mut mark = self.marks.take(&name).unwrap_or_default();
        change(&mut mark);
        mark.enqueue(table, self.now);
        self.marks.put(&name, mark);
    }
}
