//! The commands that take a system out of the hub or bring it back, for a while or for good.

use crate::Result;
use crate::command::Reply;
use crate::ingest::intake::Intake;
use crate::ingest::recall;
use crate::rules::absence::Absence;
use crate::store::{Flag, Stage};
use morhub_schemas::{Value, json};

pub fn pause(intake: &mut Intake, name: &str, paused: bool) -> Result<Reply> {
    if matches!(intake.store.systems().stage(name)?, Stage::Leaving | Stage::Left) {
        return Ok(Err(format!("{name} is uninstalled; `morhub install {name}` brings it back")));
    }
    intake.store.systems().put_stage(name, if paused { Stage::Paused } else { Stage::Active })?;
    Ok(Ok(json!({ "name": name, "paused": paused })))
}

/// Has a system's adapter uninstall itself, unless that `is_done` already.
pub fn dismiss(intake: &mut Intake, system: &str, is_done: bool) -> Result<Reply> {
    if is_done {
        forget_system(intake, system)?;
    } else if intake.store.systems().stage(system)? != Stage::Left {
        intake.store.systems().put_stage(system, Stage::Leaving)?;
    }
    Ok(Ok(Value::Null))
}

pub fn install(intake: &mut Intake, system: &str) -> Result<Reply> {
    match intake.store.systems().stage(system)? {
        Stage::Leaving => {
            return Ok(Err(format!(
                "{system} is being uninstalled; let `morhub uninstall {system}` end first"
            )));
        }
        Stage::Left => {
            intake.store.systems().put_stage(system, Stage::Active)?;
            recall::recall_shadows(intake, system)?;
        }
        Stage::Active | Stage::Paused => {}
    }
    Ok(Ok(json!({ "system": system })))
}

/// Does for an adapter that has lost its own tables what a forced uninstall and an install would.
pub fn reinstall(intake: &mut Intake, system: &str) -> Result<()> {
    forget_system(intake, system)?;
    install(intake, system).map(drop)
}

/// Forgets a system's links, problems and place. Its claims stay, and each record remembers that it had a row there.
pub fn forget_system(intake: &mut Intake, system: &str) -> Result<()> {
    for type_name in intake.config.types.keys() {
        intake.store.records().each(type_name, |record| {
            let rows = record.links.rows_in(system).to_vec();
            if rows.is_empty() && !record.absence_in(system).is_some_and(|absence| absence.is_missed) {
                return Ok(());
            }
            let mut draft = intake.draft_of(record);
            let record = &mut draft.record;
            for part in &mut record.parts {
                part.await_rows(system);
            }
            rows.iter().try_for_each(|row| intake.store.links().close(system, row, record))?;
            let rows = if rows.is_empty() { record.absences[system].rows.clone() } else { rows };
            record.forget(system);
            record.rivals.retain(|rival| rival.claim.system != system);
            if record.is_alive() {
                record.absences.insert(system.to_owned(), Absence { rows, is_missed: false });
            }
            intake.put(draft)
        })?;
    }
    intake.store.problems().each(|problem| {
        if problem.system == system { intake.store.problems().discard(problem.id) } else { Ok(()) }
    })?;
    intake.store.systems().take_over(system)?;
    // Until its rows have been looked for, they are as it left them the first time.
    if !intake.store.systems().has_flag(system, Flag::HasAbsences)? {
        let edition = intake.config.has_adapter(system).then(|| intake.config.edition(system));
        intake.store.systems().note_leaving(system, edition.unwrap_or_default())?;
    }
    intake.store.systems().set_flag(system, Flag::HasAbsences)?;
    intake.store.commands().forget_adapter_commands(system, i64::MAX)?;
    intake.store.systems().put_ack(system, Default::default())?;
    intake.store.systems().put_stage(system, Stage::Left)
}
