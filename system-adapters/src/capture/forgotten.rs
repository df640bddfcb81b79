//! Values that morhub may have written itself before its adapter's state was put back from a backup. See
//! [`crate::state::Forgotten`].

use super::compare::Readings;
use super::course::Birth;
use super::row::Subject;
use crate::Result;
use crate::mapping::{Field, Table};
use crate::state::{COUNT_AGAIN, Certainty, FieldShadow, Shadow, Source, Unaccounted};
use crate::transaction::Transaction;
use morhub_schemas::{Amount, Digest, NativeId, Problem, Value};

/// Lets a field stand for what it shows, without a claim.
fn withhold(known: &mut FieldShadow, seen: Digest, value: &Value) {
    known.advance(seen);
    known.agreed = Digest::of(value);
    if let Some(counter) = &mut known.counter {
        counter.shown = Amount::of(value);
    }
}

/// Marks the fields of a row that morhub may have written itself, before the row is compared with its shadow.
/// Tells whether there are any.
pub(super) fn mark_unaccounted(
    tx: &mut Transaction,
    Subject { table, id, row, mark, birth }: Subject,
    readings: &Readings,
    shadow: &mut Shadow,
) -> bool {
    let Some(forgotten) = tx.state.of(table).forgotten else { return false };
    let mut has_any = false;
    for (field, reading) in readings.iter().filter(|(field, _)| field.claims && !field.is_set()) {
        let Ok(value) = &reading.value else { continue };
        let known = shadow.field(&field.property);
        let seen = field.seen(row);
        let is_new = match birth {
            Some(birth) => birth == Birth::Found && !value.is_null(),
            None => known.mapping == field.fingerprint && known.seen != seen && !known.awaits_read_back(),
        };
        // Unless the state is known to be old, a change that a trigger has logged is an ordinary edit. Not so of a
        // quantity, whose difference from its shadow may also hold what morhub has written.
        let is_logged = mark.names(table, field);
        if !is_new || (is_logged && forgotten.certainty == Certainty::Suspected && known.counter.is_none()) {
            continue;
        }
        let before = known.counter.as_ref().and_then(|counter| counter.shown.clone());
        let change = before.zip(Amount::of(value));
        if field.writes.is_empty() {
            if forgotten.certainty == Certainty::Known
                && let Some((before, after)) = change
            {
                withhold(known, seen, value);
                tell_of_uncounted(tx, table, id, field, &before, &after);
            }
            continue;
        }
        let has_priority =
            !field.declared.priority.is_empty() && field.target().is_none() && !known.is_blank();
        let is_withheld = change.is_some() || has_priority;
        if is_withheld {
            withhold(known, seen, value);
        }
        known.unaccounted = Some(Box::new(Unaccounted {
            source: Source::ForgottenWrite,
            found: tx.now,
            is_withheld,
            asked: None,
        }));
        has_any = true;
    }
    has_any
}

fn tell_of_uncounted(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    field: &Field,
    before: &Amount,
    after: &Amount,
) {
    let message = format!(
        "`{}` has gone from {before} to {after} since the backup that the adapter's state is from. Some of that may \
             have been counted already, so none is now; {COUNT_AGAIN}",
        field.property
    );
    tx.notice_altered(table, id, message);
}

/// Takes a person's answer, unless the values have changed since they were shown.
pub fn decide_unaccounted(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    problem: &Problem,
    approved: bool,
) -> Result<()> {
    tx.shadows.load(tx.db, [table.entry_name(id)])?;
    tx.marks.load(tx.db, [table.entry_name(id)])?;
    let Some(property) = &problem.property else { return Ok(()) };
    tx.change_shadow(table, id, |shadow| {
        let known = shadow.field(property);
        let Some(Unaccounted { found, asked: Some((asked, excess)), .. }) =
            known.unaccounted.as_deref().cloned()
        else {
            return;
        };
        if asked != Digest::of(&problem.message) {
            return;
        }
        known.unaccounted = None;
        if !approved {
            // So the row is saved before it is written.
            known.overrule();
            return;
        }
        // The row now differs from its shadow, which is an edit.
        known.seen = Digest::default();
        known.agreed = Digest::default();
        known.time = known.time.max(found);
        if let Some(counter) = &mut known.counter {
            counter.shown = counter.shown.take().map(|shown| shown - &excess);
        }
    });
    tx.mark_for_reading(table, id);
    tx.signal_retry();
    Ok(())
}
