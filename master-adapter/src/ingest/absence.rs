//! The rows that a system had when it was uninstalled, and lacks when it is installed again. Nothing saw them go, so
//! a person says whether their records are deleted, or they are put back.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::rules::claim::{Claim, Claims};
use crate::rules::deletion;
use crate::store::Flag;
use morhub_schemas::{DELETED, Origin, RecordId, Value};

/// Lists the rows that the first scans of a system that is installed again have not found. If they have found none
/// of its former rows, it is a new database, and gets all of them.
pub fn judge_absences(intake: &mut Intake, system: &str) -> Result<()> {
    let mut has_former_rows = intake.store.systems().has_flag(system, Flag::HasRowOutside)?;
    for type_name in intake.config.types.keys() {
        intake.store.records().each(type_name, |record| -> Result<()> {
            has_former_rows |= record.absences.contains_key(system) && record.absence_in(system).is_none();
            Ok(())
        })?;
    }
    for type_name in intake.config.types.keys() {
        let map = intake.config.map(system, type_name);
        let may_delete = has_former_rows && map.is_some_and(|map| map.mode.publishes());
        intake.store.records().each(type_name, |record| -> Result<()> {
            let is_absent = record.absence_in(system).is_some();
            let is_left_out = !has_former_rows && record.left.iter().any(|left| left == system);
            let has_traces = record.absences.contains_key(system)
                || record.inventories.contains_key(system)
                || record.kept_shadows.contains_key(system);
            if !has_traces && !is_left_out {
                return Ok(());
            }
            let mut draft = intake.draft_of(record);
            draft.record.inventories.remove(system);
            draft.record.kept_shadows.remove(system);
            if is_absent && may_delete {
                draft.record.absences.entry(system.to_owned()).or_default().is_missed = true;
                intake.put(draft)
            } else if is_absent || is_left_out {
                draft.record.forget(system);
                intake.revise(system, draft, Claims::new())
            } else {
                draft.record.absences.remove(system);
                intake.put(draft)
            }
        })?;
    }
    intake.store.systems().clear_flag(system, Flag::HasRowOutside)?;
    intake.store.systems().clear_flag(system, Flag::HasAbsences)
}

/// Deletes the record of a row that has gone.
pub fn pass_delete_on(intake: &mut Intake, system: &str, id: RecordId) -> Result<()> {
    let mut draft = intake.draft(id)?;
    draft.record.absences.remove(system);
    let time = deletion::after_edits(&draft.record, intake.world.now());
    // The answer does not cover an edit that is still on its way, which this makes a conflict.
    let unseen_since = Some(draft.record.edited);
    let delete = Claim { unseen_since, ..Claim::new(system, Value::Bool(true), time, Origin::Edit) };
    intake.revise(system, draft, [(DELETED.to_owned(), delete)].into())
}

/// Lets the system have a row of the record again.
pub fn put_row_back(intake: &mut Intake, system: &str, id: RecordId) -> Result<()> {
    let mut draft = intake.draft(id)?;
    draft.record.absences.remove(system);
    intake.revise(system, draft, Claims::new())
}
