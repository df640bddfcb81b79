//! The promises that each of morhub's writes to an application must keep.

use super::super::row::{Origin, Row, Write};
use super::super::schema::Column;
use super::Oracle;
use super::edits::{Edit, Fact, Slot, Standing};
use super::slips::Slip;
use crate::simulation::require;

pub fn check(oracle: &mut Oracle, system: usize, write: &Write) {
    let row = write.row();
    if let Some(parent) = write.cascade_from {
        let is_approved = oracle.approved_cascades.contains(&(system, parent));
        require!(is_approved, "morhub {write}, which nobody has approved");
        oracle.note_change(system, row, write);
        return;
    }
    let insert = oracle.identities.inserts.get_mut(&row.origin);
    require!(insert.is_some(), "morhub {write}, which no application has committed");
    insert.unwrap().held_by.insert(system);
    for (slot, fact) in oracle.changes(write) {
        let kin = oracle.identities.kin_of(row.origin);
        if !oracle.identities.is_erased(&kin) && !oracle.may_have_swapped_rows(&kin) {
            check_cause(oracle, write, slot, &fact);
            check_brake(oracle, write, slot, &fact);
        }
        if fact == Fact::Alive {
            oracle.edits.note_revival(system, row);
        }
        oracle.edits.note_look(system, row, slot);
    }
}

/// Each value stems from an edit of the same record, and is no older than the one that it replaces.
fn check_cause(oracle: &mut Oracle, write: &Write, slot: Slot, fact: &Fact) {
    let row = write.row();
    let kin = oracle.identities.kin_of(row.origin);
    if let Fact::Customer(parent) = fact {
        let parents = oracle.identities.kin_of(*parent);
        let is_cause = |edit: &Edit| matches!(edit.fact, Fact::Customer(meant) if parents.contains(&meant));
        require!(oracle.edits.of(&kin).any(is_cause), "morhub {write}, but no edit refers to #{parent}");
    }
    // A total is no edit's value, and a reference is blank while its parent is missing.
    if matches!(slot, Slot::Quantity | Slot::Column(Column::Customer)) || *fact == Fact::Alive {
        return;
    }
    let edits = Vec::from_iter(oracle.edits.of(&kin).filter(|edit| edit.slot == slot));
    let causes = Vec::from_iter(edits.iter().filter(|edit| edit.fact == *fact));
    require!(
        !causes.is_empty() || *fact == Fact::Blank,
        "morhub {write}, but no edit gave {slot:?} {fact:?}"
    );
    if let Some(replaced) = write.old.as_ref().and_then(|old| owed_edit_in(&edits, old, slot)) {
        let is_newer = causes.iter().any(|cause| cause.latest >= replaced.time);
        require!(is_newer, "morhub {write}, over the newer {replaced:?}");
    }
    // A value that only the twin has had shows that the two have been matched.
    if let ([cause], Fact::Cells(_)) = (&causes[..], fact)
        && slot != Slot::Column(Column::Email)
        && cause.origin != row.origin
    {
        oracle.identities.join(row.origin, cause.origin);
    }
}

/// The edit whose value a row shows, if there is only one such and it must count.
fn owed_edit_in<'a>(edits: &[&'a Edit], row: &Row, slot: Slot) -> Option<&'a Edit> {
    let shown = slot.in_row(row);
    match Vec::from_iter(edits.iter().filter(|edit| edit.fact == shown))[..] {
        [edit] if edit.standing == Standing::Owed && matches!(shown, Fact::Cells(_)) => Some(edit),
        _ => None,
    }
}

/// No part of a mass loss spreads before it is approved.
fn check_brake(oracle: &Oracle, write: &Write, slot: Slot, fact: &Fact) {
    if write.old.is_none() || !matches!(fact, Fact::Blank | Fact::Deleted) {
        return;
    }
    let origin = write.row().origin;
    for slip in oracle.slips.iter().filter(|slip| slip.slot == slot) {
        let untouched =
            Vec::from_iter(slip.origins.iter().filter(|origin| is_untouched(oracle, slip, **origin)));
        let is_held = untouched.contains(&&origin) && slip.must_be_held(untouched.len());
        require!(
            !is_held,
            "morhub {write}, which is one of {} losses that the brake must hold",
            untouched.len()
        );
    }
}

/// Whether nothing but the slip has been done to a record that could delete it, or change the slip's slot.
fn is_untouched(oracle: &Oracle, slip: &Slip, origin: Origin) -> bool {
    let kin = oracle.identities.kin_of(origin);
    let is_of_note = |edit: &&Edit| {
        let is_recent = Some(edit.time) > oracle.last_rest;
        edit.slot == Slot::Existence
            || (edit.slot == slip.slot && (is_recent || edit.standing == Standing::Withdrawn))
    };
    let is_undone = |edit: &Edit| edit.standing == Standing::Withdrawn;
    kin.len() == 1
        && !oracle.identities.is_erased(&kin)
        && oracle.edits.of(&kin).filter(is_of_note).count() == 1
        && !oracle.edits.of(&kin).any(is_undone)
}
