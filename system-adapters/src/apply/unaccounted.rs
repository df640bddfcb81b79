//! Asks a person before a value is overwritten that is [`Unaccounted`]. Pure.

use crate::mapping::fidelity::{Outcome, shows_record};
use crate::mapping::{Field, Row, Table};
use crate::state::{FieldShadow, Source, Unaccounted};
use morhub_schemas::wire::{FeedRecord, Winner};
use morhub_schemas::{Amount, Digest, ProblemKind, Timestamp, Value, excerpt};

fn question(source: Source, field: &Field, shown: &Value, winner: &Winner) -> (ProblemKind, String) {
    let (kind, doubt) = match source {
        Source::ForgottenWrite => (
            ProblemKind::Rollback,
            "The adapter's state has been put back or moved, so morhub cannot tell its own earlier write from an edit",
        ),
        Source::OtherRow => (
            ProblemKind::Replaced,
            "Its join picks another row now than when the record's value was set, which may have been meant for the former",
        ),
    };
    let approval = if field.declared.sum { "count the difference" } else { "pass the row's value on" };
    let message = format!(
        "the row has `{}` = {}, and the record {}. {doubt}; approve this problem to {approval}, or discard it to write the \
         record's value",
        field.property,
        excerpt(shown),
        excerpt(&winner.value),
    );
    (kind, message)
}

impl Unaccounted {
    /// Whether the record's value must not simply be written over it. `edited` is the time of the field's last edit.
    fn stands_against(&self, field: &Field, edited: Timestamp, winner: &Winner) -> bool {
        match self.source {
            Source::ForgottenWrite => {
                field.declared.sum || (edited < self.found && (self.is_withheld || winner.time < self.found))
            }
            Source::OtherRow => winner.time < self.found,
        }
    }
}

/// What a person must be asked before the record's value is written to a field, if anything.
pub(super) fn question_before_write(
    table: &Table,
    row: &Row,
    field: &Field,
    known: &mut FieldShadow,
    record: &FeedRecord,
) -> Option<(ProblemKind, String)> {
    let winner = record.properties.get(&field.property)?;
    if !known.unaccounted.as_ref()?.stands_against(field, known.time, winner) {
        return None;
    }
    // The column may only have rounded what morhub wrote.
    if field.target().is_none() && shows_record(table, field, record, row, Outcome::Unknown) {
        return None;
    }
    let shown = table.value_of(field, row);
    let (kind, message) = question(known.unaccounted.as_ref()?.source, field, &shown, winner);
    let excess = Amount::or_zero(&shown) - &Amount::or_zero(&winner.value);
    known.unaccounted.as_mut()?.asked = Some((Digest::of(&message), excess));
    Some((kind, message))
}
