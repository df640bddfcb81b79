//! Finding the rows of the creates in doubt among those that reads bring.

use super::comparison::{Comparison, is_read};
use super::doubt::{Candidate, Doubt, Fit};
use crate::Result;
use crate::connector::Deed;
use crate::connectors::mirror::{Local, document};
use crate::connectors::rest::history::lag::Moment;
use crate::connectors::rest::history::{self, columns, rereads};
use crate::connectors::rest::report::Report;
use crate::mapping::Table;
use crate::mapping::fidelity::may_show_sent;
use morhub_schemas::{NativeId, RecordId, Timestamp, Value};
use std::collections::HashMap;

/// What the creates in doubt make of a row.
#[derive(PartialEq)]
pub enum Recognition {
    /// One of them has made the row, which is in the copy now.
    Created,
    /// One of them may have made the row. It is kept out of the copy, where it would become a record of its own.
    Withheld,
    Foreign,
}

/// A row that a read has shown.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub id: &'a NativeId,
    pub row: &'a Value,
    /// The row that the copy has under the same key.
    pub known: Option<&'a Value>,
}

pub struct BestFit {
    pub fit: Fit,
    record: RecordId,
    doubt: Doubt,
}

#[derive(Default)]
pub struct Recogniser {
    /// By row: the record whose create in doubt has last kept it out of the copy. That spares each listing from
    /// comparing every such row with every create again.
    withheld: HashMap<String, RecordId>,
}

impl Recogniser {
    pub fn recognise(
        &mut self,
        table: &Table,
        found: Found,
        local: &mut Local,
        report: &mut Report,
    ) -> Result<Recognition> {
        if self.is_still_withheld(table, found, local)? {
            return Ok(Recognition::Withheld);
        }
        let Some(BestFit { fit, record, mut doubt }) = best_fit(table, found, local)? else {
            if found.known.is_none() {
                note_rival(table, found, local, report)?;
            }
            return Ok(Recognition::Foreign);
        };
        if fit == Fit::Likely {
            let distance = Comparison::of(table, &doubt.values, found.row).distance();
            doubt.candidate = Some(Candidate { row: found.row.clone(), distance });
            super::store(record, &doubt, local)?;
            self.withheld.insert(table.entry_name(found.id), record);
            return Ok(Recognition::Withheld);
        }
        // The row that has been withheld for this create must now get into the copy.
        if doubt.candidate.is_some() {
            report.ask_for_listing(table);
        }
        self.accept(table, found, BestFit { fit, record, doubt }, local, report)?;
        Ok(Recognition::Created)
    }

    /// Decides the doubts that a whole listing, which `began` then, can decide.
    pub fn end_listing(
        &mut self,
        table: &Table,
        began: Moment,
        local: &mut Local,
        report: &mut Report,
    ) -> Result<()> {
        for (record, mut doubt) in super::of_table(table, local)? {
            if !doubt.is_decided_by(began, Timestamp::now()) {
                continue;
            }
            // Two creates may have been answered with one key, and the other have taken the row.
            if let Some(Candidate { row, .. }) = doubt.candidate.take()
                && let Some(id) = doubt.lead.as_ref().map(|lead| lead.id.clone())
                && local.document(table, &id)?.is_none()
            {
                let found = Found { id: &id, row: &row, known: None };
                self.accept(table, found, BestFit { fit: Fit::Likely, record, doubt }, local, report)?;
            } else {
                // Without its candidate, the doubt may have to wait for a later listing.
                doubt.sought = doubt.is_decided_by(began, Timestamp::now());
                super::store(record, &doubt, local)?;
            }
        }
        Ok(())
    }

    fn is_still_withheld(&mut self, table: &Table, found: Found, local: &mut Local) -> Result<bool> {
        let name = table.entry_name(found.id);
        let Some(record) = self.withheld.get(&name) else { return Ok(false) };
        let candidate = super::of_record(*record, local)?.and_then(|doubt| doubt.candidate);
        if candidate.is_some_and(|candidate| candidate.row == *found.row) {
            return Ok(true);
        }
        self.withheld.remove(&name);
        Ok(false)
    }

    /// Ends a doubt with the row that its create has made.
    fn accept(
        &mut self,
        table: &Table,
        found: Found,
        best: BestFit,
        local: &mut Local,
        report: &mut Report,
    ) -> Result<()> {
        let Found { id, row, .. } = found;
        let mut written = Vec::new();
        let mut awaited = Vec::new();
        let mut as_sent = row.clone();
        for (column, sent) in best.doubt.values {
            match fate(table, &column, &sent, row, best.fit) {
                Fate::Kept => written.push(column),
                Fate::Unknown => {}
                Fate::WriteAgain => tracing::warn!(
                    "the new row {} of {} has another {column} than was sent, so that is written again; if a person \
                     had changed it already, `history` has their value",
                    id.0,
                    table.name
                ),
                Fate::Awaited => {
                    document::place(&mut as_sent, &column, sent);
                    awaited.push(column.clone());
                    written.push(column);
                }
            }
        }
        report.add_write(table, id, Deed::Insert(best.record), written);
        super::forget(best.record, local)?;
        self.withheld.remove(&table.entry_name(id));
        history::note_created(table, id, &as_sent, local)?;
        if awaited.is_empty() {
            return Ok(());
        }
        history::note_write(table, id, local, |recent, _| {
            recent.note_update(&columns(table, row), &columns(table, &as_sent), &awaited, best.doubt.sent);
        })?;
        rereads::restart(table, id, local, report)
    }
}

/// What has become of one value of a create, in the row that is taken for the created one.
#[derive(Debug, PartialEq)]
enum Fate {
    Kept,
    /// The row does not show the column, or morhub cannot go by what it shows.
    Unknown,
    /// The row has another value. The engine is not told of the column, and so writes it again. That is safe only in
    /// a row that is surely the created one.
    WriteAgain,
    /// The row has another value, and may be someone else's. The column counts as a write that has yet to show, and
    /// becomes an `altered` problem if it never does.
    Awaited,
}

fn fate(table: &Table, column: &str, sent: &Value, row: &Value, fit: Fit) -> Fate {
    let found = document::pick(row, column);
    let is_key = table.place_of(column).is_some_and(|at| at < table.key_len);
    if may_show_sent(table, column, sent, found.unwrap_or(&Value::Null)) {
        Fate::Kept
    } else if found.is_none() || !is_read(table, column) || is_key {
        Fate::Unknown
    } else if fit == Fit::Marked {
        Fate::WriteAgain
    } else {
        Fate::Awaited
    }
}

/// Tells each create in doubt of a new row that fits none of them.
fn note_rival(table: &Table, found: Found, local: &mut Local, report: &mut Report) -> Result<()> {
    for (record, mut doubt) in super::of_table(table, local)? {
        let had_candidate = doubt.candidate.is_some();
        doubt.note_rival(found.id, &Comparison::of(table, &doubt.values, found.row));
        // The row that has been withheld for this create must now get into the copy.
        if had_candidate && doubt.candidate.is_none() {
            report.ask_for_listing(table);
        }
        super::store(record, &doubt, local)?;
    }
    Ok(())
}

/// The create in doubt that a row fits best.
pub fn best_fit(table: &Table, found: Found, local: &mut Local) -> Result<Option<BestFit>> {
    let mut best: Option<BestFit> = None;
    for (record, doubt) in super::of_table(table, local)? {
        if let Some(fit) = fit_of(table, &doubt, found, local)?
            && best.as_ref().is_none_or(|best| fit > best.fit)
        {
            best = Some(BestFit { fit, record, doubt });
        }
    }
    Ok(best)
}

/// How well a row fits one create.
pub fn fit_of(table: &Table, doubt: &Doubt, found: Found, local: &mut Local) -> Result<Option<Fit>> {
    let Found { id, row, known } = found;
    let compare = |row| Comparison::of(table, &doubt.values, row);
    let Some(known) = known else { return Ok(doubt.fit(id, &compare(row))) };
    let is_reused = doubt.has_replaced(id, &compare(row), &compare(known))
        && !may_be_upserted(table, doubt, id, known, local)?;
    Ok(is_reused.then_some(Fit::Named))
}

/// Whether a `known` row was the only one with some value that a create has sent. An API that upserts may have found it
/// by that, so its new values do not show that it was deleted and its key used again.
fn may_be_upserted(
    table: &Table,
    doubt: &Doubt,
    id: &NativeId,
    known: &Value,
    local: &mut Local,
) -> Result<bool> {
    let has = |row: &Value, column: &str, sent: &Value| {
        may_show_sent(table, column, sent, document::pick(row, column).unwrap_or(&Value::Null))
    };
    let mut shared = Vec::from_iter(&doubt.values);
    shared.retain(|(column, sent)| !sent.is_null() && !sent.is_boolean() && has(known, column, sent));
    local.each(&table.type_name, |other, row| {
        if other != *id {
            shared.retain(|(column, sent)| !has(&row, column, sent));
        }
        Ok(())
    })?;
    Ok(!shared.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mapping::example::people;
    use morhub_schemas::json;

    #[test]
    fn a_value_that_differs_is_written_again_only_in_a_marked_row() {
        for (column, row, fit, expected) in [
            ("city", json!({ "city": "OSLO " }), Fit::Named, Fate::Kept),
            ("city", json!({}), Fit::Marked, Fate::Unknown),
            ("id", json!({ "id": "7" }), Fit::Marked, Fate::Unknown),
            ("unmapped", json!({ "unmapped": "Lund" }), Fit::Marked, Fate::Unknown),
            ("city", json!({ "city": "Lund" }), Fit::Marked, Fate::WriteAgain),
            ("city", json!({ "city": "Lund" }), Fit::Named, Fate::Awaited),
            ("city", json!({ "city": null }), Fit::Likely, Fate::Awaited),
        ] {
            assert_eq!(fate(&people(), column, &json!("Oslo"), &row, fit), expected, "{row}");
        }
    }
}
