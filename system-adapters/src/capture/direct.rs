//! Under staging, the application may change a table only through the staging table. What it writes directly is undone,
//! and listed as a problem.

use super::row::Subject;
use crate::mapping::{Row, Table};
use crate::transaction::{Transaction, saved};
use crate::{Result, guarded_delete};
use morhub_schemas::{NativeId, Problem, ProblemKind, config, excerpt};

/// Saves and removes a row that the application has inserted itself.
pub(super) fn undo_insert(tx: &mut Transaction, table: &Table, id: &NativeId, row: &Row) -> Result<()> {
    let whole = tx.db.whole_rows(table, std::slice::from_ref(id))?;
    if guarded_delete::delete_alone(tx, table, id, row)? {
        saved::save(tx, table, whole.iter())?;
        notice_undone(tx, table, id, "inserted (morhub_saved has a copy)");
    } else {
        let message = "the row was inserted directly, and cannot be removed again; it is not synced";
        notice(tx, table, id, message.to_owned());
    }
    Ok(())
}

/// Tells of the properties whose edits are being put back.
pub(super) fn notice_overruled(tx: &mut Transaction, subject: Subject, overruled: &[&str]) {
    let Subject { table, id, row, .. } = subject;
    if overruled.is_empty() || table.map.capture != config::Capture::Staging {
        return;
    }
    let mut written = Vec::new();
    for field in table.fields.iter().filter(|field| overruled.contains(&field.property.as_str())) {
        for at in &field.reads {
            written.push(format!("{} = {}", table.columns[*at].name, excerpt(&row[*at].to_value())));
        }
    }
    notice_undone(tx, table, id, &format!("changed ({})", written.join(", ")));
}

/// Tells of a row that is being put back.
pub(super) fn notice_deleted(tx: &mut Transaction, table: &Table, id: &NativeId) {
    if table.map.capture == config::Capture::Staging {
        notice_undone(tx, table, id, "deleted");
    }
}

fn notice_undone(tx: &mut Transaction, table: &Table, id: &NativeId, what: &str) {
    let message = format!(
        "at {} the row was {what} directly, and that is undone; write to morhub_staging instead",
        tx.now
    );
    notice(tx, table, id, message);
}

fn notice(tx: &mut Transaction, table: &Table, id: &NativeId, message: String) {
    let problem = Problem::new(ProblemKind::Direct, Some(id.clone()), None, message);
    tx.notice(table, problem);
}
