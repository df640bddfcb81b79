//! Reads what [`crate::rules::plan`] needs to know of other records and links. It writes nothing.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::{references, tree};
use crate::rules::edit;
use crate::rules::plan::{Edit, Facts};
use crate::rules::record::Record;
use crate::rules::violations::{self, Referents};
use morhub_schemas::Request;

/// For an edit that cannot be rejected.
pub fn of_edit(intake: &Intake, record: &Record, edit: &Edit) -> Result<Facts> {
    let cycle = tree::cycle(intake, record, &edit.claims)?;
    let former = match edit.new_row {
        Some(row) if edit.request.found && record.version.deleted => {
            intake.store.links().former(edit.system, &record.type_name, row)?
        }
        _ => None,
    };
    Ok(Facts { referents: Referents { cycle, deleted: Vec::new() }, former })
}

/// For an edit that gets a Result, which is rejected if it refers to a record that must be alive and is not.
pub fn of_edit_with_result(intake: &Intake, record: &Record, edit: &Edit) -> Result<Facts> {
    let rules = intake.rules(&record.type_name);
    let mut facts = of_edit(intake, record, edit)?;
    for (name, claim) in &edit.claims {
        if let Some(id) = violations::must_be_alive(rules, name, claim)
            && !intake.store.records().get(id)?.is_alive()
        {
            facts.referents.deleted.push(id);
        }
    }
    Ok(facts)
}

/// The first of a request's expectations that the record does not meet.
pub fn unmet(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    record: &Record,
) -> Result<Option<String>> {
    let (expected, unknown) = references::claims(intake, system, request, &request.expect)?;
    Ok(edit::unmet(intake.rules(&request.type_name), record, &expected, &unknown))
}
