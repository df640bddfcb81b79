//! Captures one row that exists: where it stands with the hub, and then what its fields say.

use super::course::{self, Course, Facts};
use super::fields::{Birth, LOOP, Reading, Sighting, moved};
use super::identity::Present;
use super::parents::{self, Referent};
use super::{Occasion, forgotten, returns};
use crate::brake::{self, Sign};
use crate::mapping::{Row, Table};
use crate::state::{Loss, Mark, Shadow, Standing};
use crate::transaction::{Transaction, saved};
use crate::{Result, guarded_delete};
use morhub_schemas::{
    Amount, Control, Digest, NativeId, Problem, ProblemKind, RecordId, Request, Value, claim_time, config,
    excerpt,
};

/// A row that has been read back, with the properties that do not show exactly what was written.
pub struct Inexact {
    pub id: NativeId,
    pub row: Row,
    pub properties: Vec<String>,
}

/// A row as it was read.
struct Sight<'s> {
    row: &'s Row,
    values: Vec<Result<Value, String>>,
    meanings: Vec<(Digest, Option<Digest>)>,
    referents: Vec<Referent>,
    mark: &'s Mark,
}

pub(super) fn capture_row(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    (id, row, values): Present,
    mark: &Mark,
) -> Result<Option<Inexact>> {
    // A row may be its own parent, so this comes before its shadow is taken.
    parents::follow_merges(tx, table, id, &values);
    let meanings = parents::meanings(tx, table, &values);
    let referents = parents::referents(tx, table, &values);
    let sight = Sight { meanings, referents, row, values, mark };
    let (found, derived) = tx.take_shadow(table, id);
    let birth = if let Some(Shadow { standing: Standing::Returned { was_erased, .. }, .. }) = &found {
        let Some(birth) = returns::rebirth(tx, occasion, table, *was_erased) else {
            tx.store_shadow(table, id, derived, found);
            return Ok(None);
        };
        Some(birth)
    } else {
        course::birth(found.as_ref(), mark, tx.state.of(table))
    };
    let facts = Facts {
        birth,
        has_shadow: found.is_some(),
        meets_where: table.includes(row),
        is_soft_deleted: table.is_soft_deleted(row),
        has_parent_in_question: sight.referents.contains(&Referent::InQuestion),
        is_looping: occasion.is_looping(),
        must_be_staged: table.map.mode.publishes() && !occasion.may_claim(table),
    };
    let mut shadow = found.unwrap_or_default();
    let mut inexact = None;
    let shadow = match facts.course() {
        Course::Ignore => None,
        Course::ReportLoop => {
            let native_id = Some(id.clone());
            let problem =
                Problem { kind: ProblemKind::Loop, native_id, property: None, message: LOOP.into() };
            tx.report(table, id, vec![problem]);
            None
        }
        Course::UndoInsert => {
            undo_insert(tx, table, id, row)?;
            None
        }
        Course::Leave => {
            count_last_changes(tx, occasion, table, id, &sight, &mut shadow);
            Some(leave(tx, table, id, shadow))
        }
        Course::Compare => {
            inexact = compare_row(tx, occasion, table, id, sight, &mut shadow, birth);
            Some(shadow)
        }
    };
    tx.store_shadow(table, id, derived, shadow);
    Ok(inexact)
}

/// A sale counts even if the row leaves with it.
fn count_last_changes(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    id: &NativeId,
    sight: &Sight,
    shadow: &mut Shadow,
) {
    if !shadow.is_open() || !occasion.may_claim(table) {
        return;
    }
    let mut request = Request::about(&table.type_name, id);
    for (field, value) in table.fields.iter().zip(&sight.values) {
        let Some(known) = shadow.fields.get_mut(&field.property) else { continue };
        if !field.claims || !field.declared.sum || known.mapping != field.fingerprint || known.written {
            continue;
        }
        let Some(after) = value.as_ref().ok().and_then(Amount::of) else { continue };
        let Some(counter) = &mut known.counter else { continue };
        if let Some(before) = counter.shown.replace(after.clone()).filter(|before| *before != after) {
            known.time = claim_time(sight.mark.updated, known.time, tx.now);
            counter.add(&(after - &before), known.time);
            request.tallies.insert(field.property.clone(), counter.told(tx.world));
        }
    }
    if !request.tallies.is_empty() {
        tx.send(&request);
    }
}

pub(super) fn leave(tx: &mut Transaction, table: &Table, id: &NativeId, mut shadow: Shadow) -> Shadow {
    if shadow.standing != Standing::Left {
        tx.send(&Request::about(&table.type_name, id).with(Control::Leave));
        tx.outbox.insert_fences.extend(shadow.record.map(|record| record.to_string()));
    }
    shadow.standing = Standing::Left;
    shadow.drop_held_fields();
    shadow.drop_values();
    shadow
}

fn compare_row(
    tx: &mut Transaction,
    occasion: &Occasion,
    table: &Table,
    id: &NativeId,
    Sight { row, values, meanings, referents, mark }: Sight,
    shadow: &mut Shadow,
    birth: Option<Birth>,
) -> Option<Inexact> {
    let before = shadow.standing;
    let held_back = !shadow.is_open() || shadow.has_losses();
    let is_local = !table.map.mode.publishes() && matches!(birth, Some(Birth::Found | Birth::Created));
    let keys = if is_local { table.local_keys(&values) } else { table.match_keys(&values) };
    if birth == Some(Birth::Created) && !is_local {
        tx.outbox.insert_fences.extend(keys.iter().map(|key| key.0.clone()));
    }
    if matches!(birth, Some(Birth::Created | Birth::Inserted)) && !is_local {
        brake::note_newcomer(tx, table);
    }
    let mut former_keys = std::mem::replace(&mut shadow.keys, keys);
    if !shadow.former_keys.is_empty() {
        former_keys = std::mem::take(&mut shadow.former_keys);
    }
    let is_rekeyed = former_keys.iter().any(|key| !shadow.keys.contains(key));
    shadow.inserted = false;
    shadow.is_unwatched = false;
    shadow.unseen_since = None;
    shadow.question = None;
    shadow.claimant = None;
    shadow.standing = if is_local { Standing::Local } else { Standing::Linked };
    shadow.follow_renamed_properties(table, row);
    for (field, (meaning, stand_in)) in table.fields.iter().zip(&meanings) {
        let known = shadow.field(&field.property);
        if *stand_in == Some(known.agreed) {
            known.agreed = *meaning;
        }
    }
    // The master need not answer with the record of a row that can match none.
    if !is_local && shadow.record.is_none() && birth.is_some() && shadow.keys.is_empty() {
        shadow.record = Some(RecordId::new(tx.world));
    }
    let has_unaccounted = forgotten::mark_unaccounted(tx, table, (id, row, &values), shadow, birth, mark);
    let modified = moved(table, table.modified, row, &mut shadow.modified_digest);
    let is_backdated = modified.is_some_and(|time| time < std::mem::replace(&mut shadow.modified_time, time));
    let has_put_off_edits = shadow.fields.values().any(|known| known.put_off.is_some());
    let withdrawn = if has_put_off_edits { tx.state.undone.clone() } else { Vec::new() };
    let sighting = Sighting {
        table,
        row,
        mark,
        birth,
        modified,
        as_of: tx.state.tables[&table.type_name].as_of,
        floor: tx.state.floor,
        now: tx.now,
        looping: occasion.is_looping() && birth.is_none(),
        may_claim: occasion.may_claim(table),
        is_answer: occasion.hops() > 0,
        looked: tx.state.soft.scans[&table.type_name].looked,
        is_rekeyed: is_rekeyed && (occasion.hops() == 0 || held_back),
        is_reloaded: tx.state.tables[&table.type_name].is_reloaded(),
        is_suspected: is_backdated || tx.state.tables[&table.type_name].is_suspected(),
        undone: &withdrawn,
        verdict: &|loss| occasion.verdict(table, loss),
    };
    let readings = values.into_iter().zip(meanings).zip(referents);
    let readings = readings.map(|((value, (meaning, _)), referent)| Reading { value, meaning, referent });
    let findings = sighting.compare(shadow, readings.collect());
    let joins = !is_local && (birth.is_some() || before == Standing::Left);
    let mut request = Request {
        hops: if findings.has_put_off_edits { 0 } else { occasion.hops() },
        found: birth == Some(Birth::Found),
        overwritten: mark.overwritten,
        record: if joins { shadow.record } else { None },
        ..Request::about(&table.type_name, id)
    };
    for (property, since) in &findings.undated {
        request.unseen_since.insert((*property).to_owned(), *since);
    }
    if is_rekeyed && shadow.has_losses() {
        shadow.former_keys = former_keys;
    }
    for loss in findings.renewed.iter().filter(|loss| shadow.time_of(loss).is_some()) {
        tx.renumber_loss(table, id, loss);
    }
    let evidence = findings.evidence;
    let undone = findings.undone;
    let refilled = Vec::from_iter(findings.refilled.iter().map(|property| (*property).to_owned()));
    let inexact = Vec::from_iter(findings.inexact.iter().map(|property| (*property).to_owned()));
    let counted = Vec::from_iter(findings.counted.iter().map(|property| (*property).to_owned()));
    let overruled = Vec::from_iter(findings.overruled.iter().map(|property| (*property).to_owned()));
    for (property, value, dating) in findings.claims {
        request.claim(property, value, dating);
    }
    if request.found {
        for field in &table.fields {
            if request.changes.get(&field.property).is_some_and(|value| table.is_placeholder(field, value)) {
                request.placeholders.push(field.property.clone());
            }
        }
    }
    tell_brake(tx, table, mark, evidence, &refilled);
    if shadow.time_of(&Loss::Reverted).is_some() {
        if let Some(undone) = undone {
            brake::note_undone(tx, table, undone);
        }
        if is_backdated {
            brake::note_backdated(tx, table);
        }
    }
    for property in counted {
        let tally = shadow.field(&property).counter.get_or_insert_default().told(tx.world);
        request.tallies.insert(property, tally);
    }
    // What the feed brought while the row was held back has not been applied.
    let needs_feed =
        !is_local && (has_unaccounted || !overruled.is_empty() || (held_back && !shadow.has_losses()));
    request.control = if before == Standing::Left {
        Some(Control::Return)
    } else {
        (needs_feed && !joins).then_some(Control::Resend)
    };
    if joins || needs_feed || !request.changes.is_empty() || !request.tallies.is_empty() {
        let sequence = tx.send(&request);
        for property in request.changes.keys().chain(request.tallies.keys()) {
            shadow.field(property).pending = sequence;
        }
        if joins {
            shadow.born = sequence;
            shadow.first = sequence;
        }
    }
    if !overruled.is_empty() && table.map.capture == config::Capture::Staging {
        let written = table
            .fields
            .iter()
            .filter(|field| overruled.contains(&field.property))
            .flat_map(|field| &field.reads);
        let written =
            written.map(|at| format!("{} = {}", table.columns[*at].name, excerpt(&row[*at].to_value())));
        notice_direct(tx, table, id, &format!("changed ({})", Vec::from_iter(written).join(", ")));
    }
    if inexact.is_empty() {
        None
    } else {
        Some(Inexact { id: id.clone(), row: row.clone(), properties: inexact })
    }
}

/// A row counts once for each kind of loss, with the strongest sign among its fields.
fn tell_brake(
    tx: &mut Transaction,
    table: &Table,
    mark: &Mark,
    mut evidence: Vec<(Loss, Sign)>,
    refilled: &[String],
) {
    evidence.sort_by_key(|(_, sign)| std::cmp::Reverse(*sign));
    for (at, (loss, sign)) in evidence.iter().enumerate() {
        if evidence[..at].iter().all(|(other, _)| other != loss) {
            // A table is filled again by many statements, but after one that emptied it.
            let commit = if *loss == Loss::Reverted && !mark.is_replace(tx.db.is_exclusive()) {
                None
            } else {
                mark.commit
            };
            brake::note_evidence(tx, table, loss, commit, *sign);
        }
    }
    for property in refilled {
        brake::note_refill(tx, table, property);
    }
}

/// Under staging, a row that the application inserts itself is saved and removed.
fn undo_insert(tx: &mut Transaction, table: &Table, id: &NativeId, row: &Row) -> Result<()> {
    let whole = tx.db.whole_rows(table, std::slice::from_ref(id))?;
    if guarded_delete::delete_alone(tx, table, id, row)? {
        saved::save(tx, table, whole.iter())?;
        notice_direct(tx, table, id, "inserted (morhub_saved has a copy)");
    } else {
        let message =
            "the row was inserted directly, and cannot be removed again; it is not synced".to_owned();
        tx.notice(
            table,
            Problem { kind: ProblemKind::Direct, native_id: Some(id.clone()), property: None, message },
        );
    }
    Ok(())
}

pub(super) fn notice_direct(tx: &mut Transaction, table: &Table, id: &NativeId, what: &str) {
    let message = format!(
        "at {} the row was {what} directly, and that is undone; write to morhub_staging instead",
        tx.now
    );
    tx.notice(
        table,
        Problem { kind: ProblemKind::Direct, native_id: Some(id.clone()), property: None, message },
    );
}
