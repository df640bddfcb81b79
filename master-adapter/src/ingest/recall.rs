//! Keeps what an adapter knew of its rows while its system is uninstalled, and hands that back for the maps with
//! `where`, whose first scans do not find every row.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::store::Flag;
use morhub_schemas::Request;
use morhub_schemas::inventory::KeptShadow;
use morhub_schemas::wire::AdapterCommand;

/// The rows in one order.
const PAGE: usize = 100;

/// Stores a shadow in its record, even in a deleted or erased one, so that the row cannot bring that back.
pub fn keep_shadow(intake: &Intake, system: &str, kept_shadow: KeptShadow) -> Result<()> {
    let Some(mut record) = intake.store.records().find(kept_shadow.record)? else { return Ok(()) };
    let kept = record.kept_shadows.entry(system.to_owned()).or_default();
    kept.retain(|other| other.id != kept_shadow.id);
    kept.push(kept_shadow);
    record.strip_kept_shadows();
    intake.store.records().put(record)
}

pub fn recall_shadows(intake: &mut Intake, system: &str) -> Result<()> {
    for type_name in intake.config.types.keys() {
        if intake.config.map(system, type_name).is_none_or(|map| map.filter.is_none()) {
            continue;
        }
        let mut page = Vec::new();
        intake.store.records().each(type_name, |mut record| -> Result<()> {
            page.extend(record.kept_shadows.remove(system).unwrap_or_default());
            if page.len() < PAGE {
                return Ok(());
            }
            intake
                .tell(system.to_owned(), AdapterCommand::Recall(type_name.clone(), std::mem::take(&mut page)))
        })?;
        if !page.is_empty() {
            intake.tell(system.to_owned(), AdapterCommand::Recall(type_name.clone(), page))?;
        }
    }
    Ok(())
}

/// An adapter has recognised a row outside `where` by a shadow that was handed back. So that row has not gone, and the
/// database is no new one.
pub fn note_recalled(intake: &mut Intake, system: &str, request: &Request) -> Result<()> {
    let Some((id, row)) = request.record.zip(request.native_id.as_ref()) else { return Ok(()) };
    intake.store.systems().set_flag(system, Flag::HasRowOutside)?;
    // An unmerge may have given the row to another record meanwhile.
    let id = intake.store.links().former(system, &request.type_name, row)?.unwrap_or(id);
    let Some(record) = intake.store.records().survivor(id)? else { return Ok(()) };
    let mut draft = intake.draft_of(record);
    let Some(absence) = draft.record.absences.get_mut(system) else { return Ok(()) };
    absence.rows.retain(|other| other != row);
    if absence.rows.is_empty() {
        draft.record.absences.remove(system);
        draft.record.left.push(system.to_owned());
    }
    intake.put(draft)
}
