//! Takes up what has come of writes to a remote system since the transactions that made them, so that none comes
//! back as an edit, is made twice, or fails unnoticed.

use super::{Capture, Occasion, identity};
use crate::Result;
use crate::connector::{Deed, News, Notice, Unfinished};
use crate::mapping::{Field, Native, Table};
use crate::state::{COUNT_AGAIN, Former, Owed, Shadow, Standing};
use crate::transaction::{Transaction, rows, saved};
use morhub_schemas::{
    Amount, Control, Digest, NativeId, Problem, ProblemKind, Request, Value, excerpt, text_of,
};

fn reads_any(table: &Table, field: &Field, columns: &[String]) -> bool {
    field.reads.iter().any(|at| columns.contains(&table.columns[*at].name))
}

fn ignored(table: &Table, field: &Field) -> String {
    format!(
        "{} accepted a write of `{}`, but still shows the old value; let it accept the value and retry this problem, \
         or raise the system's `read_lag` if it is only slow",
        table.name, field.property
    )
}

fn late(table: &Table, field: &Field, value: &Value) -> String {
    format!(
        "`{}` has gone back to {} in {}, which morhub had sent in a write that got no reply and may have landed only \
         now; retry this problem to write the newer value again, or set this one in another system if it is meant",
        field.property,
        excerpt(value),
        table.name
    )
}

pub fn review(tx: &mut Transaction, capture: &mut Capture) -> Result<()> {
    let Some(remote) = tx.db.remote() else { return Ok(()) };
    let review = remote.review(tx.tables)?;
    // Every row is dealt with before any is captured, since capturing one may look at the others.
    let mut written = Vec::new();
    for Unfinished { type_name, id, deed, columns } in review.unfinished {
        let Some(table) = tx.table(&type_name) else { continue };
        take_up(tx, table, &id, deed, &columns)?;
        written.push((table, id));
    }
    for Notice { type_name, id, news } in &review.notices {
        let Some(table) = tx.table(type_name) else { continue };
        heed(tx, table, id, news)?;
        if matches!(news, News::Reworded(_) | News::Ignored(_) | News::Late(..)) {
            written.push((table, id.clone()));
        }
    }
    for (table, id) in &written {
        tx.mark_for_reading(table, id);
    }
    if !written.is_empty() {
        capture.capture_reactions(tx, 0)?;
    }
    for Notice { type_name, id, news } in &review.notices {
        let Some(table) = tx.table(type_name) else { continue };
        match news {
            News::Ignored(columns) => blame(tx, table, id, columns, |field| ignored(table, field))?,
            News::Late(column, value) if table.quantity_in(column).is_none() => {
                blame(tx, table, id, std::slice::from_ref(column), |field| late(table, field, value))?
            }
            // Only now, so that it is not taken for an answer to those writes.
            News::Edited | News::Overtaken(..) | News::LikeErased(_) => tx.mark_for_reading(table, id),
            _ => {}
        }
    }
    for table in tx.tables {
        if review.regained.contains(&table.type_name) {
            // Rows may have been made meanwhile that are those of records which wait to be inserted.
            tx.state.owe(table, Owed::Blocking);
        } else if review.to_fetch.contains(&table.type_name) {
            tx.state.scans_of(table).want();
        }
    }
    capture.has_unconfirmed_writes = review.is_unsettled;
    Ok(())
}

fn load_row(tx: &mut Transaction, table: &Table, id: &NativeId) -> Result<()> {
    tx.shadows.load(tx.db, [table.entry_name(id)])?;
    tx.marks.load(tx.db, [table.entry_name(id)])
}

fn take_up(tx: &mut Transaction, table: &Table, id: &NativeId, deed: Deed, columns: &[String]) -> Result<()> {
    load_row(tx, table, id)?;
    let about = Request::about(&table.type_name, id);
    match deed {
        Deed::Delete(whole) => {
            saved::save(tx, table, [(id, &whole)].into_iter())?;
            if let Some(record) = tx.remove_shadow(table, id).and_then(|shadow| shadow.record) {
                let former = Former(id.clone(), Some(saved::name(table, id, &whole)));
                tx.formers.put(&record.to_string(), former);
            }
            tx.send(&about.with(Control::Unlink));
            return Ok(());
        }
        Deed::Insert(record) => {
            identity::retire(tx, &Occasion::Edit, table, &[(id.clone(), tx.now)])?;
            let shadow = Shadow::of_own_insert(table, record);
            tx.store_shadow(table, id, Default::default(), Some(shadow));
        }
        // The record may have gone back to what the row had, so that nothing else would bring it again.
        Deed::Update => {
            tx.send(&about.with(Control::Resend));
        }
    }
    let Some(row) = rows::read(tx, table, std::slice::from_ref(id))?.remove(id) else { return Ok(()) };
    // Each field stands for what it shows. Where that is not the master's value, the feed has it written again.
    tx.change_shadow(table, id, |shadow| {
        shadow.soft_deleted = table.is_soft_deleted(&row);
        for (field, value) in table.fields.iter().zip(table.read(&row)) {
            if reads_any(table, field, columns) {
                let value = value.unwrap_or_default();
                let is_reference = field.target().is_some() && !value.is_null();
                let known = shadow.field(&field.property);
                known.note_written();
                known.members = None;
                known.agreed = Digest::of(&value);
                known.points_at = is_reference.then(|| NativeId(text_of(&value)));
            }
        }
    });
    Ok(())
}

fn heed(tx: &mut Transaction, table: &Table, id: &NativeId, news: &News) -> Result<()> {
    load_row(tx, table, id)?;
    match news {
        News::Reworded(columns) => {
            take_for_own(tx, table, id, columns)?;
        }
        News::Ignored(columns) => heed_lost_write(tx, table, id, columns)?,
        News::Late(column, value) => heed_late_write(tx, table, id, column, value)?,
        News::Overtaken(column, sent) => heed_overtaken_write(tx, table, id, column, sent)?,
        News::LikeErased(record) => {
            identity::retire(tx, &Occasion::Edit, table, &[(id.clone(), tx.now)])?;
            let standing = Standing::Returned { since: tx.now, was_erased: true };
            let shadow = Shadow::new(Some(*record), standing);
            tx.store_shadow(table, id, Default::default(), Some(shadow));
        }
        News::Edited => {}
        News::HeldSince(since) => {
            let scans = tx.state.scans_of(table);
            scans.looked = scans.looked.min(*since);
        }
        News::Overwritten(column, value) => {
            let message = format!(
                "the application set {column} = {} just before morhub wrote to it, and {} showed that too late; \
                     set it again if it should stand, and discard this problem",
                excerpt(value),
                table.name
            );
            tx.notice_altered(table, id, message);
        }
        News::Hidden(message) => {
            let native_id = Some(id.clone());
            let problem = Problem::new(ProblemKind::Unreadable, native_id, None, message.clone());
            tx.report(table, id, vec![problem]);
        }
        News::Shown => {
            let problems = tx.shadows.get(&table.entry_name(id)).map(|shadow| shadow.problems(id));
            tx.report(table, id, problems.unwrap_or_default());
        }
    }
    Ok(())
}

/// Has what these columns show read as the outcome of a write, and not as an edit. Tells whether one of them is
/// that of a soft delete.
fn take_for_own(tx: &mut Transaction, table: &Table, id: &NativeId, columns: &[String]) -> Result<bool> {
    let row = rows::read(tx, table, std::slice::from_ref(id))?.remove(id);
    let is_tombstone = table.tombstone.iter().any(|(at, _)| columns.contains(&table.columns[*at].name));
    tx.change_shadow(table, id, |shadow| {
        for field in table.fields.iter().filter(|field| reads_any(table, field, columns)) {
            shadow.field(&field.property).note_written();
        }
        if is_tombstone && let Some(row) = &row {
            shadow.soft_deleted = table.is_soft_deleted(row);
        }
    });
    Ok(is_tombstone)
}

/// The columns lack what was last written to them. A soft delete among them must be applied again.
fn heed_lost_write(tx: &mut Transaction, table: &Table, id: &NativeId, columns: &[String]) -> Result<()> {
    if take_for_own(tx, table, id, columns)? {
        tx.send(&Request::about(&table.type_name, id).with(Control::Resend));
    }
    Ok(())
}

fn heed_late_write(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    column: &String,
    value: &Value,
) -> Result<()> {
    let columns = std::slice::from_ref(column);
    let Some(field) = table.quantity_in(column) else { return heed_lost_write(tx, table, id, columns) };
    // The next sale would clear a problem of the field, so this one stands by itself.
    let message = format!(
        "`{}` has gone back to {}, which morhub had sent in a write that got no reply. That is taken for the write \
             landing late, and the total is written again; {COUNT_AGAIN}",
        field.property,
        excerpt(value)
    );
    tx.notice_altered(table, id, message);
    take_up(tx, table, id, Deed::Update, columns)
}

fn heed_overtaken_write(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    column: &str,
    sent: &Value,
) -> Result<()> {
    let Some((field, at)) = table.quantity_in(column).zip(table.place_of(column)) else { return Ok(()) };
    let Some(mut row) = rows::read(tx, table, std::slice::from_ref(id))?.remove(id) else {
        return Ok(());
    };
    let found = Amount::of(&table.value_of(field, &row));
    row[at] = Native::from_value(sent);
    let Some((found, sent)) = found.zip(Amount::of(&table.value_of(field, &row))) else { return Ok(()) };
    let shadow = tx.shadows.get_mut(&table.entry_name(id));
    let counter = shadow.and_then(|shadow| shadow.field(&field.property).counter.as_mut());
    let Some(from) = counter.and_then(|counter| counter.guess_start(&sent, &found)) else {
        return Ok(());
    };
    let message = format!(
        "morhub wrote `{}` = {sent} and got no reply, and {} then showed {found}. Nothing tells whether the write \
             had happened, so the change has been counted from {from}, which is the nearer; {COUNT_AGAIN}",
        field.property, table.name
    );
    tx.notice_altered(table, id, message);
    Ok(())
}

/// The write is not made again, since the application's own user may have put the old value back.
fn blame(
    tx: &mut Transaction,
    table: &Table,
    id: &NativeId,
    columns: &[String],
    message: impl Fn(&Field) -> String,
) -> Result<()> {
    load_row(tx, table, id)?;
    tx.change_shadow(table, id, |shadow| {
        for field in table.fields.iter().filter(|field| reads_any(table, field, columns)) {
            shadow.field(&field.property).note_trouble(ProblemKind::Altered, message(field));
        }
    });
    Ok(())
}
