//! Carries out one of an adapter's requests: it reads the record and the facts, has [`plan`] decide, and writes.

use crate::Result;
use crate::ingest::identity::Identified;
use crate::ingest::intake::Intake;
use crate::ingest::{erasure, facts, found, identity, recall, references, resync, writing};
use crate::rules::action::{Action, action};
use crate::rules::plan::{self, Edit};
use crate::rules::violations::OnCycle;
use crate::store::Subject;
use morhub_schemas::{RecordId, Request};

pub fn apply(intake: &mut Intake, system: &str, request: &Request) -> Result<()> {
    let type_name = request.type_name.as_str();
    let row = request.native_id.as_ref();
    let native_id = row.map(|row| row.0.as_str());
    let _span = tracing::debug_span!("master", system, r#type = type_name, row = native_id).entered();
    let linked = match row {
        Some(row) => intake.store.links().current(system, type_name, row)?,
        None => None,
    };
    match action(request, linked) {
        Action::Edit => take_edit(intake, system, request, linked)?,
        Action::End(row, id, ending) => {
            let mut draft = intake.draft(id)?;
            let rules = intake.rules(type_name);
            let now = intake.world.now();
            let plan = plan::of_end(&mut draft.record, rules, system, request, row, ending, now);
            writing::write(intake, draft, plan, OnCycle::Defer)?;
        }
        Action::Rekey { record, from, to } => {
            let mut draft = intake.draft(record)?;
            let plan = plan::of_rekey(&mut draft.record, system, from, to);
            writing::write(intake, draft, plan, OnCycle::Defer)?;
        }
        Action::SetProblems(problems) => {
            let subject = request.record.map(Subject::Writing).or(row.map(Subject::Reading));
            intake.store.problems().set(system, type_name, subject.unwrap_or(Subject::Table), problems)?;
        }
        Action::ListEvent(problem) => intake.store.problems().list_event(system, type_name, problem)?,
        Action::EraseAgain(erasure) => erasure::erase_again(intake, erasure)?,
        Action::NoteRecalled => recall::note_recalled(intake, system, request)?,
        Action::Resync => resync::resync(intake, system, type_name)?,
        Action::Restate(relayed) => resync::restate(intake, system, request, relayed)?,
        Action::Nothing => {}
    }
    Ok(())
}

fn take_edit(intake: &mut Intake, system: &str, request: &Request, linked: Option<RecordId>) -> Result<()> {
    let (mut claims, parked) = references::claims(intake, system, request, &request.changes)?;
    let Identified { mut draft, duplicate } = match linked {
        Some(id) => intake.draft(id)?.into(),
        None if request.found => found::identify_found(intake, system, request, &mut claims)?,
        None => identity::identify(intake, system, request, &claims)?,
    };
    let new_row = if linked.is_some() { None } else { request.native_id.as_ref() };
    let edit = Edit { system, request, new_row, duplicate, claims, parked };
    let unmet = facts::unmet(intake, system, request, &draft.record)?;
    let facts = match request.id {
        Some(_) => facts::of_edit_with_result(intake, &draft.record, &edit)?,
        None => facts::of_edit(intake, &draft.record, &edit)?,
    };

    let plan = plan::of_adapter_edit(intake.config, &mut draft.record, edit, linked, unmet, &facts);

    writing::write(intake, draft, plan, OnCycle::Defer)?;
    Ok(())
}
