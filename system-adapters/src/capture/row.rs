//! Captures one row that exists: where it stands with the hub, and then what its fields say.

use super::compare::{self, Findings, LOOP, MatchKeys, Readings, Referent, RowTimestamp, Sighting};
use super::course::{self, Birth, Course, Facts, Link};
use super::identity::Present;
use super::{Occasion, direct, forgotten, parents, returns};
use crate::Result;
use crate::brake::{self, Sign};
use crate::mapping::fidelity::Outcome;
use crate::mapping::{Row, RowValues, Table};
use crate::state::{Loss, Mark, Shadow, Standing};
use crate::transaction::{Transaction, holds};
use morhub_schemas::{Amount, Control, NativeId, Problem, ProblemKind, RecordId, Request, slot};
use morhub_xref::MatchKey;

/// A row that has been read back, with the properties that do not show exactly what was written.
pub struct Inexact {
    pub id: NativeId,
    pub row: Row,
    pub properties: Vec<(String, Outcome)>,
}

/// The row that is being captured.
#[derive(Clone, Copy)]
pub(super) struct Subject<'s> {
    pub table: &'s Table,
    pub id: &'s NativeId,
    pub row: &'s Row,
    pub mark: &'s Mark,
    pub birth: Option<Birth>,
}

pub(super) fn capture_row(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    (id, row, values): Present,
    mark: &Mark,
) -> Result<Option<Inexact>> {
    let found = tx.shadows.get(&table.entry_name(id));
    let has_shadow = found.is_some();
    let known = &tx.state.tables[&table.type_name];
    let birth = match found.map(|shadow| shadow.standing()) {
        Some(Standing::Returned { was_erased, .. }) => {
            let Some(birth) = returns::rebirth(occasion, table, known, was_erased) else { return Ok(None) };
            Some(birth)
        }
        _ => course::birth(found, mark, known),
    };
    let subject = Subject { table, id, row, mark, birth };
    let link = Link::of(table, birth, found);
    let keys = match_keys(table, link, row, &values);
    // A row may be its own parent, so this comes before its shadow is taken.
    let known_shadow = if birth.is_none() { found } else { None };
    let readings = parents::readings(tx, table, values, |field| {
        known_shadow.is_none_or(|shadow| !compare::is_untouched(table, field, row, shadow, mark))
    });
    let facts = Facts {
        birth,
        has_shadow,
        meets_where: table.includes(row),
        is_soft_deleted: table.is_soft_deleted(row),
        has_parent_in_question: readings.iter().any(|(_, reading)| reading.referent == Referent::InQuestion),
        is_looping: occasion.is_looping(),
        must_be_staged: table.map.mode.publishes() && !occasion.may_claim(table),
    };

    let (shadow, derived) = tx.take_shadow(table, id);
    let mut shadow = shadow.unwrap_or_default();
    let mut inexact = None;
    let shadow = match facts.course() {
        Course::Ignore => None,
        Course::ReportLoop => {
            let native_id = Some(id.clone());
            let problem = Problem::new(ProblemKind::Loop, native_id, None, LOOP.into());
            tx.report(table, id, vec![problem]);
            None
        }
        Course::UndoInsert => {
            direct::undo_insert(tx, table, id, row)?;
            None
        }
        Course::Leave => {
            if shadow.is_open() && occasion.may_claim(table) {
                send_last_changes(tx, subject, &readings, &mut shadow);
            }
            read_back_last_writes(row, &readings, &mut shadow);
            Some(leave(tx, table, id, shadow))
        }
        Course::Compare => {
            inexact = compare_row(tx, occasion, subject, link, keys, readings, &mut shadow);
            Some(shadow)
        }
    };
    tx.store_shadow(table, id, derived, shadow);
    Ok(inexact)
}

fn match_keys(table: &Table, link: Link, row: &Row, values: &RowValues) -> Vec<MatchKey> {
    if link == Link::None { table.local_keys(&table.read(row)) } else { values.match_keys() }
}

fn send_last_changes(tx: &mut Transaction, subject: Subject, readings: &Readings, shadow: &mut Shadow) {
    let Subject { table, id, mark, .. } = subject;
    let counted = compare::count_last_changes(readings, mark, shadow, tx.now);
    if !counted.is_empty() {
        let mut request = Request::about(&table.type_name, id);
        add_tallies(tx, &mut request, shadow, &counted);
        tx.send(&request);
    }
}

/// morhub's own write may be what takes a row out of the map's `where`. It must not count as an edit if the row returns.
fn read_back_last_writes(row: &Row, readings: &Readings, shadow: &mut Shadow) {
    for (field, reading) in readings {
        let Some(known) = shadow.fields.get_mut(&field.property) else { continue };
        if known.awaits_read_back() {
            known.note_read_back(field.seen(row));
            if let Some(counter) = &mut known.counter {
                counter.shown = reading.value.as_ref().ok().and_then(Amount::of);
            }
        }
    }
    shadow.note_tombstone_read_back();
}

fn add_tallies(tx: &mut Transaction, request: &mut Request, shadow: &mut Shadow, counted: &[&str]) {
    for property in counted {
        let tally = shadow.field(property).counter.get_or_insert_default().told(tx.world);
        request.tallies.insert((*property).to_owned(), tally);
    }
}

/// Closes the link of a row that no longer meets the map's `where`.
pub(super) fn leave(tx: &mut Transaction, table: &Table, id: &NativeId, mut shadow: Shadow) -> Shadow {
    if shadow.standing() != Standing::Left {
        tx.send(&Request::about(&table.type_name, id).with(Control::Leave));
        tx.outbox.insert_fences.extend(shadow.record.map(|record| record.to_string()));
    }
    shadow.note_left();
    shadow
}

/// Brings the shadow up to date, and tells the brake and the master what has changed.
fn compare_row(
    tx: &mut Transaction,
    occasion: &Occasion,
    subject: Subject,
    link: Link,
    keys: Vec<MatchKey>,
    readings: Readings,
    shadow: &mut Shadow,
) -> Option<Inexact> {
    let Subject { table, id, row, mark, birth } = subject;
    let was_held_back = !shadow.is_open() || shadow.has_losses();
    let lost_keys = shadow.replace_keys(keys);
    shadow.note_found(if link == Link::None { Standing::Local } else { Standing::Linked });
    shadow.begin_fields(table);
    shadow.follow_renamed_properties(table, row);
    if link == Link::New {
        note_new_row(tx, subject, shadow);
    }
    let has_unaccounted = forgotten::mark_unaccounted(tx, subject, &readings, shadow);

    // A key that morhub has just written itself is no loss.
    let is_own_write = occasion.is_reaction() && !was_held_back;
    let match_keys = if lost_keys.is_some() && !is_own_write { MatchKeys::Replaced } else { MatchKeys::Kept };
    let timestamp = RowTimestamp::follow(table, row, shadow);
    let sighting =
        Sighting { table, row, mark, birth, timestamp, match_keys, occasion, state: &tx.state, now: tx.now };
    let mut findings = sighting.compare(shadow, readings);

    if shadow.has_losses() {
        shadow.former_keys = lost_keys.unwrap_or_default();
    }
    tell_brake(tx, subject, shadow, timestamp, &findings);
    // What the feed brought while the row was held back has not been applied.
    let has_missed_feed = was_held_back && !shadow.has_losses();
    // A group's claim may include a member that has yet to be put back. The feed that is on its way then skips that
    // member, as it has a newer claim. And if the claim wins, the master sends no other unless it is asked.
    let claims_overruled =
        findings.claims.iter().any(|(property, ..)| shadow.fields[property].is_overruled());
    // A feed that crosses a claim on a set is passed over, and may have other systems' members.
    let needs_set = findings.has_missed_set || !findings.members.is_empty();
    let needs_record =
        needs_set || has_missed_feed || has_unaccounted || claims_overruled || !findings.overruled.is_empty();
    let mut request = request_for(occasion, subject, &mut findings);
    add_tallies(tx, &mut request, shadow, &findings.counted);
    match link {
        Link::Reopened => request.control = Some(Control::Return),
        Link::Kept if needs_record => request.control = Some(Control::Resend),
        Link::None | Link::New | Link::Kept => {}
    }
    send(tx, request, link, shadow);
    direct::notice_overruled(tx, subject, &findings.overruled);

    if findings.inexact.is_empty() {
        return None;
    }
    let properties = findings.inexact.iter().map(|(property, outcome)| ((*property).to_owned(), *outcome));
    Some(Inexact { id: id.clone(), row: row.clone(), properties: properties.collect() })
}

/// For a row that the master is about to hear of for the first time.
fn note_new_row(tx: &mut Transaction, subject: Subject, shadow: &mut Shadow) {
    if subject.birth == Some(Birth::ByApplication) {
        tx.outbox.insert_fences.extend(shadow.keys.iter().map(|key| key.0.clone()));
    }
    if subject.birth != Some(Birth::Found) {
        brake::note_newcomer(tx, subject.table);
    }
    // The master need not answer with the record of a row that can match none.
    if shadow.record.is_none() && shadow.keys.is_empty() {
        shadow.record = Some(RecordId::new(tx.world));
    }
}

/// Takes the claims out of the findings.
fn request_for(occasion: &Occasion, subject: Subject, findings: &mut Findings) -> Request {
    let Subject { table, id, mark, birth, .. } = subject;
    let mut request = Request {
        hops: if findings.put_off.is_empty() { occasion.hops() } else { 0 },
        found: birth == Some(Birth::Found),
        overwritten: mark.overwritten(),
        ..Request::about(&table.type_name, id)
    };
    for (property, value, dating) in findings.claims.drain(..) {
        request.claim(property, value, dating);
    }
    for (slot, member, dating) in findings.members.drain(..) {
        request.claim(&slot, member, dating);
    }
    for (property, since) in &findings.undated {
        request.unseen_since.insert((*property).to_owned(), *since);
    }
    if request.found {
        for field in &table.fields {
            if request.changes.get(&field.property).is_some_and(|value| table.is_placeholder(field, value)) {
                request.placeholders.push(field.property.clone());
            }
        }
    }
    request
}

/// Puts a request into the outbox unless it has nothing to say, and notes its number in the shadow.
fn send(tx: &mut Transaction, mut request: Request, link: Link, shadow: &mut Shadow) {
    let opens_link = matches!(link, Link::New | Link::Reopened);
    if opens_link {
        request.record = shadow.record;
    } else if request.control.is_none() && request.changes.is_empty() && request.tallies.is_empty() {
        return;
    }
    let sequence = tx.send(&request);
    for property in request.changes.keys().chain(request.tallies.keys()) {
        shadow.field(slot::field(property)).claimed_in = sequence;
    }
    if opens_link {
        shadow.born = sequence;
        shadow.first = sequence;
    }
}

fn tell_brake(
    tx: &mut Transaction,
    Subject { table, id, mark, .. }: Subject,
    shadow: &Shadow,
    timestamp: RowTimestamp,
    findings: &Findings,
) {
    for loss in findings.renewed.iter().filter(|loss| shadow.time_of(loss).is_some()) {
        holds::renumber_loss(tx, table, id, loss);
    }
    for (loss, sign) in strongest_signs(&findings.evidence) {
        // A table is filled again by many statements, but after one that emptied it.
        let is_refill = *loss == Loss::Reverted && !mark.is_replace(tx.db.id_habits());
        brake::note_evidence(tx, table, loss, if is_refill { None } else { mark.commit() }, sign);
    }
    for property in &findings.refilled {
        brake::note_refill(tx, table, property);
    }
    if shadow.time_of(&Loss::Reverted).is_some() {
        if let Some(undone) = findings.undone {
            brake::note_undone(tx, table, undone);
        }
        if matches!(timestamp, RowTimestamp::WentBack(_)) {
            brake::note_backdated(tx, table);
        }
    }
}

/// A row counts once for each kind of loss, with the strongest sign among its fields.
fn strongest_signs(evidence: &[(Loss, Sign)]) -> Vec<(&Loss, Sign)> {
    let mut strongest = Vec::<(&Loss, Sign)>::new();
    for (loss, sign) in evidence {
        match strongest.iter_mut().find(|(other, _)| *other == loss) {
            Some((_, other_sign)) => *other_sign = (*other_sign).max(*sign),
            None => strongest.push((loss, *sign)),
        }
    }
    strongest
}
