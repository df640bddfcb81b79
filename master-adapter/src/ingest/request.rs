//! Carries out one of an adapter's requests.

use crate::Result;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::validation::OnCycle;
use crate::ingest::{erasure, found, identity, recall, references, resync, validation};
use crate::rules::action::{Action, Ending, action};
use crate::rules::claim::Claims;
use crate::rules::record::{Parked, Record};
use crate::rules::revision::{Awaits, Sender};
use crate::rules::{conflict, edit, ledger, quantity};
use crate::store::Subject;
use morhub_schemas::{
    Control, DELETED, Digest, NativeId, Problem, ProblemKind, RecordId, Request, RequestResult, Value,
};

/// A request whose references have been made canonical.
pub struct Edit<'a> {
    pub sender: Sender<'a>,
    pub request: &'a Request,
    /// The request's row, if that has yet to be linked.
    pub new_row: Option<&'a NativeId>,
    pub claims: Claims,
    /// Its references to rows that have no record yet.
    pub parked: Vec<Parked>,
}

pub fn apply(intake: &mut Intake, system: &str, request: &Request, on_cycle: &mut OnCycle) -> Result<()> {
    let type_name = request.type_name.as_str();
    let row = request.native_id.as_ref();
    let native_id = row.map(|row| row.0.as_str());
    let _span = tracing::debug_span!("master", system, r#type = type_name, row = native_id).entered();
    let linked = match row {
        Some(row) => intake.store.links().current(system, type_name, row)?,
        None => None,
    };
    match action(request, linked) {
        Action::Edit => take_edit(intake, system, request, linked, on_cycle),
        Action::End(row, id, ending) => end(intake, system, request, row, id, ending),
        Action::Rekey { record, from, to } => {
            rekey(intake, system, record, from, to)?;
            references::unpark(intake, system, type_name, to, record, on_cycle)
        }
        Action::SetProblems(problems) => {
            let subject = request.record.map(Subject::Writing).or(row.map(Subject::Reading));
            intake.store.problems().set(system, type_name, subject.unwrap_or(Subject::Table), problems)
        }
        Action::ListEvent(problem) => intake.store.problems().list_event(system, type_name, problem),
        Action::EraseAgain(erasure) => erasure::erase_again(intake, erasure),
        Action::NoteRecalled => recall::note_recalled(intake, system, request),
        Action::Resync => resync::resync(intake, system, type_name),
        Action::Restate(relayed) => resync::restate(intake, system, request, relayed, on_cycle),
        Action::Nothing => Ok(()),
    }
}

fn take_edit(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    linked: Option<RecordId>,
    on_cycle: &mut OnCycle,
) -> Result<()> {
    let (mut claims, parked) = references::claims(intake, system, request, &request.changes)?;
    let draft = match linked {
        Some(id) => intake.draft(id)?,
        None if request.found => found::identify_found(intake, system, request, &mut claims)?,
        None => identity::identify(intake, system, request, &claims)?,
    };
    let mut rejection = unmet(intake, system, request, &draft.record)?;
    if request.id.is_some() && rejection.is_none() && draft.record.version.number > 0 {
        rejection = validation::rejection(intake, &draft.record, request, &claims, &parked, None)?;
    }
    if rejection.is_some() {
        let awaits = match request.id.clone() {
            Some(id) => Awaits::ResultInFeed { id, rejection },
            None => Awaits::Record,
        };
        intake.save(Some(Sender { system, awaits }), draft, |record, rules, offset, now| {
            conflict::take_edits(record, rules, Claims::new(), offset, now)
        })?;
        return Ok(());
    }
    let sender = Sender { system, awaits: edit::awaits(request, linked, &draft.record) };
    let new_row = if linked.is_some() { None } else { request.native_id.as_ref() };
    enter(intake, Edit { sender, request, new_row, claims, parked }, draft, on_cycle)?;
    Ok(())
}

/// Gives a record an edit's claims, and its row if that is new.
pub fn enter(
    intake: &mut Intake,
    edit: Edit,
    mut draft: Draft,
    on_cycle: &mut OnCycle,
) -> Result<Option<RequestResult>> {
    let Edit { sender, request, new_row, mut claims, parked } = edit;
    let system = sender.system;
    let id = draft.record.id;
    let record = &mut draft.record;
    if new_row.is_some() {
        if intake.config.has_adapter(system) && request.control.is_none() {
            tell_of_uncounted(intake, record, request, &claims)?;
        }
        quantity::demote_first_values(record, intake.rules(&request.type_name), &mut claims);
    }
    quantity::count_tallies(record, system, request, &mut claims);
    if request.hops > 0 {
        tell_of_double_counts(intake, record, &claims)?;
    }
    if let Some(row) = &request.native_id {
        edit::note_part(record, system, row, &mut claims);
    }
    edit::park(record, system, &claims, parked);
    if let Some(row) = new_row {
        let is_spared =
            record.version.deleted && request.found && !found::was_kept(intake, system, row, record)?;
        intake.store.links().open(system, row, record)?;
        edit::note_new_row(record, system, row, request.record);
        if is_spared {
            record.spared.push(system.to_owned());
        }
    }
    validation::void_violations(intake, record, &mut claims, on_cycle)?;
    let result = intake.save(Some(sender), draft, |record, rules, offset, now| {
        if matches!(request.control, Some(Control::Restate(_))) {
            return record.revise(rules, claims, offset, now);
        }
        ledger::date_entries(record, rules, &mut claims, now);
        conflict::take_edits(record, rules, claims, offset, now)
    })?;
    if let Some(row) = new_row {
        references::unpark(intake, system, &request.type_name, row, id, on_cycle)?;
    }
    Ok(result)
}

/// The first of a request's expectations that the record does not meet.
pub fn unmet(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    record: &Record,
) -> Result<Option<String>> {
    let (expected, unknown) = references::claims(intake, system, request, &request.expect)?;
    Ok(edit::unmet(record, &expected, &unknown))
}

/// Closes a row's link. Only a system's last row of a record takes the record with it.
fn end(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    row: &NativeId,
    id: RecordId,
    ending: Ending,
) -> Result<()> {
    let mut draft = intake.draft(id)?;
    let record = &mut draft.record;
    intake.store.links().close(system, row, record)?;
    intake.store.problems().set(system, &record.type_name, Subject::Matching(id), &[])?;
    let mut claims = Claims::new();
    if record.links.rows_in(system).is_empty() {
        record.forget(system);
        match ending {
            Ending::Deleted => {
                claims.insert(DELETED.to_owned(), intake.claim(system, request, DELETED, Value::Bool(true)));
            }
            Ending::Left => record.left.push(system.to_owned()),
            Ending::Unlinked => {}
        }
    }
    intake.revise(system, draft, claims)
}

fn rekey(intake: &mut Intake, system: &str, id: RecordId, from: &NativeId, to: &NativeId) -> Result<()> {
    let mut draft = intake.draft(id)?;
    for part in &mut draft.record.parts {
        if part.rows.rows_in(system).contains(from) {
            part.rows.open(system, to);
        }
    }
    intake.store.links().close(system, from, &mut draft.record)?;
    intake.store.links().open(system, to, &mut draft.record)?;
    intake.revise(system, draft, Claims::new())
}

fn tell_of_uncounted(intake: &Intake, record: &Record, request: &Request, claims: &Claims) -> Result<()> {
    for (name, claim) in quantity::uncounted(record, intake.rules(&record.type_name), claims) {
        let message = format!(
            "the new row came with `{name}` = {} at {}, but its record had {} already, and a first value is not \
             added to that. So whatever was booked in the row before its first sync does not count: correct the \
             quantity, and discard this problem",
            claim.value,
            claim.time,
            record.value(name)
        );
        let native_id = request.native_id.clone();
        let property = Some(name.clone());
        let problem = Problem { kind: ProblemKind::Rule, native_id, property, message };
        intake.store.problems().list_event(&claim.system, &record.type_name, &problem)?;
    }
    Ok(())
}

/// It may be meant, so this is said once for each system and quantity.
fn tell_of_double_counts(intake: &Intake, record: &Record, claims: &Claims) -> Result<()> {
    for (name, claim) in claims.iter().filter(|(name, claim)| quantity::may_count_twice(record, name, claim))
    {
        let system = &claim.system;
        let type_name = &record.type_name;
        let message = format!(
            "`{name}` was changed by a trigger in answer to morhub's own write, first in record {}, and another \
             application changes it too. If both book the same sale, it counts twice: keep the trigger from firing \
             for morhub's writes, and correct the quantity. Then, or if they do not, discard this problem",
            record.id
        );
        let problem =
            Problem { kind: ProblemKind::Loop, native_id: None, property: Some(name.clone()), message };
        intake.store.problems().list_once(
            system,
            type_name,
            Digest::of(&(system, type_name, name)),
            problem,
        )?;
    }
    Ok(())
}
