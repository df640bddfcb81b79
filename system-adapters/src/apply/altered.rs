//! Finds the writes that an application took without keeping. What a column holds after a write stands for the value
//! written only if it is that value as the column would have it.

use super::{Apply, Task};
use crate::Result;
use crate::capture::Inexact;
use crate::mapping::fidelity::{Outcome, shows_record};
use crate::mapping::{Field, Row, Table};
use crate::state::FieldShadow;
use crate::transaction::Transaction;
use foldhash::HashMap;
use morhub_schemas::wire::FeedRecord;
use morhub_schemas::{Control, Digest, NativeId, ProblemKind, Request, excerpt};

/// What is wrong with a field that has been written from a record, if anything.
fn alteration(
    table: &Table,
    field: &Field,
    known: &FieldShadow,
    record: &FeedRecord,
    row: &Row,
    outcome: Outcome,
) -> Option<String> {
    let value = record.value(&field.property);
    // It was given something else than the record's value, such as that of a soft delete.
    if known.agreed != Digest::of(value) {
        return None;
    }
    let is_kept = match &known.points_at {
        Some(parent) => field.reads.iter().all(|at| row[*at].id_part().as_ref() == Some(&parent.0)),
        None => shows_record(table, field, record, row, outcome),
    };
    if is_kept {
        return None;
    }
    let held = field
        .reads
        .iter()
        .map(|at| format!("{} = {}", table.columns[*at].name, excerpt(&row[*at].to_value())));
    Some(format!(
        "{} took the write of {}, but holds {}; let it accept the value and retry this problem, or change the value",
        table.name,
        excerpt(value),
        Vec::from_iter(held).join(", ")
    ))
}

/// Makes a problem of each write for these tasks that has not been kept.
pub(super) fn report_alterations(
    tx: &mut Transaction,
    apply: &mut Apply,
    table: &Table,
    tasks: &[&mut Task],
) {
    let inexact = apply.capture.take_inexact();
    if inexact.is_empty() {
        return;
    }
    let records = HashMap::<_, _>::from_iter(tasks.iter().map(|task| (task.record.id, &task.record)));
    for Inexact { id, row, properties } in inexact {
        let Some(shadow) = tx.shadows.get(&table.entry_name(&id)) else { continue };
        let Some(record) = shadow.record.and_then(|record| records.get(&record)) else { continue };
        let mut troubles = Vec::new();
        for field in &table.fields {
            let Some((_, outcome)) = properties.iter().find(|(name, _)| *name == field.property) else {
                continue;
            };
            let known = &shadow.fields[&field.property];
            if let Some(message) = alteration(table, field, known, record, &row, *outcome) {
                troubles.push((field, message));
            }
        }
        if !troubles.is_empty() {
            tx.change_shadow(table, &id, |shadow| {
                for (field, message) in troubles {
                    shadow.field(&field.property).note_trouble(ProblemKind::Altered, message);
                }
            });
        }
    }
}

/// Has a value that was not kept written again.
pub fn retry_write(tx: &mut Transaction, table: &Table, id: &NativeId, property: &str) -> Result<()> {
    tx.shadows.load(tx.db, [table.entry_name(id)])?;
    tx.change_shadow(table, id, |shadow| {
        let known = shadow.field(property);
        if matches!(known.trouble(), Some((ProblemKind::Altered, _))) {
            known.agreed = Digest::default();
            known.points_at = None;
            if let Some(members) = &mut known.members {
                members.written = None;
            }
        }
    });
    tx.send(&Request::about(&table.type_name, id).with(Control::Resend));
    Ok(())
}
