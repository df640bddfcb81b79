//! Which kinds of loss one changed field may be, for the brake to judge.

use super::{MatchKeys, Sighting};
use crate::brake::Sign;
use crate::mapping::Field;
use crate::state::{FieldShadow, Loss, Undone};
use morhub_schemas::{Digest, Sequence, Value, is_blank};

/// A field whose columns now stand for another value than its shadow does.
pub(super) struct FieldChange<'c> {
    pub sighting: &'c Sighting<'c, 'c>,
    pub field: &'c Field,
    pub known: &'c FieldShadow,
    pub value: &'c Value,
    pub seen: Digest,
    /// A trigger has logged an update of its columns.
    pub is_logged: bool,
    /// The kind of loss that it has been waiting as.
    pub held: Option<&'c Loss>,
    /// See [`super::Reading::loses_members`].
    pub loses_members: bool,
}

/// The kind of loss that it is to give a property this value, if the property had one.
pub fn blanking(property: &str, value: &Value) -> Option<Loss> {
    if value.is_null() {
        Some(Loss::Null(property.to_owned()))
    } else if is_blank(value) {
        Some(Loss::Empty(property.to_owned()))
    } else {
        None
    }
}

impl FieldChange<'_> {
    /// How it loses what the field held, if it does.
    pub fn destruction(&self) -> Option<Loss> {
        let Sighting { table, match_keys, .. } = self.sighting;
        if self.loses_members {
            Some(Loss::Null(self.field.property.clone()))
        } else if self.known.is_blank() {
            None
        } else if is_blank(self.value) {
            blanking(&self.field.property, self.value)
        } else if *match_keys == MatchKeys::Replaced && table.is_in_match_key(self.field) {
            Some(Loss::MatchKey)
        } else {
            None
        }
    }

    /// The edit that it takes back, unless the field does that in daily use.
    pub fn undone(&self) -> Option<Undone> {
        if !self.is_former_value() || self.known.goes_back_and_forth() {
            return None;
        }
        Some(Undone::edit(self.known.time, self.replaces_foreign_value(), &self.field.property, self.seen))
    }

    /// The kind of loss as which it may be part of a rollback, and the sign that it gives for or against one. A change
    /// that is only a sign against one does not wait: see [`must_wait`].
    pub fn rollback(&self) -> Option<(Loss, Sign)> {
        let is_reloaded = self.sighting.table_state().is_reloaded();
        if self.held.is_some() && self.held == self.destruction().as_ref() {
            // It has been judged as no rollback already.
            None
        } else if self.is_logged {
            // The entry may be older than the dump that has been loaded since.
            let is_doubtful = is_reloaded && self.may_be_former_value() && self.replaces_foreign_value();
            if is_doubtful { Some((Loss::Unlogged, Sign::Old)) } else { None }
        } else if self.sighting.table.is_triggered() && (is_reloaded || !self.is_in_rewritten_row()) {
            Some((Loss::Unlogged, self.sign_of_unlogged_change()))
        } else {
            self.sign_of_revert().map(|sign| (Loss::Reverted, sign))
        }
    }

    /// For a change that a trigger should have logged.
    fn sign_of_unlogged_change(&self) -> Sign {
        if self.sighting.table_state().is_reloaded() {
            let is_edit_since = self.is_in_rewritten_row() && !self.may_be_former_value();
            return if is_edit_since { Sign::Nothing } else { Sign::Old };
        }
        // MySQL sets a reference to NULL without firing triggers when its parent is deleted.
        let may_be_cascade =
            self.sighting.table.blind && self.field.target().is_some() && self.value.is_null();
        if may_be_cascade {
            Sign::Nothing
        } else if self.may_be_former_value() {
            Sign::Old
        } else {
            Sign::New
        }
    }

    /// For a change in a polled table, or in a row that has been written anew, where no change has a log entry of its
    /// own. `None` for what the field does in daily use, unless its table is under suspicion.
    fn sign_of_revert(&self) -> Option<Sign> {
        let clears_own_value = !self.replaces_foreign_value() && is_blank(self.value);
        let is_habit = self.known.goes_back_and_forth() || clears_own_value;
        if !self.may_be_former_value() {
            if is_habit { None } else { Some(Sign::New) }
        } else if is_habit || !self.is_former_value() {
            let is_suspected = self.sighting.is_suspected() || self.held == Some(&Loss::Reverted);
            if is_suspected { Some(Sign::Habit) } else { None }
        } else if self.replaces_foreign_value() {
            Some(Sign::OldOverForeign)
        } else {
            Some(Sign::Old)
        }
    }

    fn is_in_rewritten_row(&self) -> bool {
        let Sighting { mark, table, .. } = self.sighting;
        mark.inserted().is_some()
            || mark.has_rewritten(table, self.field)
            || self.held == Some(&Loss::Reverted)
    }

    fn is_former_value(&self) -> bool {
        self.known.past.contains(&self.seen)
    }

    fn may_be_former_value(&self) -> bool {
        self.is_former_value() || self.known.has_forgotten_past()
    }

    /// Whether the value that it replaces had come from another system.
    fn replaces_foreign_value(&self) -> bool {
        self.known.claimed_in == Sequence::default() && !self.field.declared.sum
    }
}

/// A polled table's ordinary edits all come as [`Loss::Reverted`] with [`Sign::New`]. The brake only counts those, as
/// a weight against the reverts that wait, and they are sent at once.
pub(super) fn must_wait(loss: &Loss, sign: Sign) -> bool {
    !(*loss == Loss::Reverted && sign == Sign::New)
}
