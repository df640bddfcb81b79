//! The rules of `owner` references: no cycles, and a record is alive only while its owner is.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::merging;
use crate::query::trees;
use crate::rules::claim::{Claim, Rules};
use crate::rules::record::Record;
use morhub_schemas::{DELETED, MASTER, Origin, RecordId, Timestamp, Value};
use std::collections::HashSet;

/// Whether `id` is `ancestor`, or somewhere under it.
pub fn is_under(intake: &Intake, id: RecordId, ancestor: RecordId) -> Result<bool> {
    let mut next = Some(id);
    let mut seen = HashSet::new();
    while let Some(id) = next.filter(|id| *id != ancestor && seen.insert(*id)) {
        next = intake
            .store
            .records()
            .with(id, |record| record.owner(Rules::of(intake.config, &record.type_name)))?;
    }
    Ok(next == Some(ancestor))
}

/// Why a claim on a record's `owner` is refused.
pub fn cycle_violation(
    intake: &Intake,
    record: &Record,
    name: &str,
    claim: &Claim,
) -> Result<Option<String>> {
    let is_move =
        Rules::of(intake.config, &record.type_name).declared.owner().is_some_and(|owner| owner == name);
    Ok(match RecordId::in_value(&claim.value).filter(|_| is_move) {
        Some(owner) if is_under(intake, owner, record.id)? => {
            Some(format!("`{name}` would put the record under itself"))
        }
        _ => None,
    })
}

/// Brings the trees in line with a record that has moved, been deleted or come back. `former` was its owner.
pub fn tend(intake: &mut Intake, id: RecordId, former: Option<Claim>) -> Result<()> {
    intake.untended.push((id, former));
    if intake.untended.len() > 1 {
        return Ok(());
    }
    // The list grows meanwhile, so that a deep tree needs no deep stack.
    let mut done = 0;
    while let Some((id, former)) = intake.untended.get(done).cloned() {
        tend_upwards(intake, id, former)?;
        spare_moved(intake, id)?;
        tend_downwards(intake, id)?;
        done += 1;
    }
    intake.untended.clear();
    Ok(())
}

fn tend_upwards(intake: &mut Intake, id: RecordId, former: Option<Claim>) -> Result<()> {
    let record = intake.store.records().get(id)?;
    let rules = Rules::of(intake.config, &record.type_name);
    let Some((name, owner)) = rules.declared.owner().zip(record.owner(rules)) else { return Ok(()) };
    // An undo has put an older owner in front, which has moved since.
    if is_under(intake, owner, id)? {
        let time = intake.world.now().max(record.edited.plus(1));
        let former = former.filter(|former| RecordId::in_value(&former.value) != Some(owner));
        let (value, target) = former.map(|former| (former.value, former.target)).unwrap_or_default();
        let back = Claim { target, ..Claim::new(MASTER, value, time, Origin::Edit) };
        return merging::amend(intake, intake.draft_of(record), [(name.clone(), back)].into());
    }
    let owner = intake.store.records().get(owner)?;
    match (record.is_alive() && owner.version.deleted && owner.merged_into.is_none(), owner.erased.is_none())
    {
        // A later edit brings back a deleted record, and a tree counts as one.
        (true, true) if record.edited > owner.gone() => set_deleted(intake, owner, None),
        (true, _) => set_deleted(intake, record, Some(&owner)),
        (false, _) => Ok(()),
    }
}

/// Brings back a record that went with an owner which, as it turns out, it had left.
fn spare_moved(intake: &mut Intake, id: RecordId) -> Result<()> {
    let record = intake.store.records().get(id)?;
    let owner = record.owner(Rules::of(intake.config, &record.type_name));
    let went_with = record.winner(DELETED).and_then(|delete| delete.meant).filter(|_| record.version.deleted);
    let has_left = went_with.is_some() && went_with != owner && record.merged_into.is_none();
    if has_left && owner.map_or(Ok(true), |owner| intake.store.records().with(owner, Record::is_alive))? {
        set_deleted(intake, record, None)?;
    }
    Ok(())
}

fn tend_downwards(intake: &mut Intake, id: RecordId) -> Result<()> {
    let owner = intake.store.records().get(id)?;
    for child in trees::owned_by(intake.store, id)?.into_iter().filter(|_| owner.merged_into.is_none()) {
        let child = intake.store.records().get(child)?;
        let went_with_it = child.winner(DELETED).is_some_and(|delete| delete.meant == Some(id));
        match (owner.is_alive(), child.is_alive()) {
            (false, true) => set_deleted(intake, child, Some(&owner))?,
            (true, false) if went_with_it => set_deleted(intake, child, None)?,
            _ => {}
        }
    }
    Ok(())
}

/// Deletes a record with its owner, or else brings it back.
fn set_deleted(intake: &mut Intake, record: Record, with: Option<&Record>) -> Result<()> {
    let time = record.edited.max(record.gone()).plus(1).max(with.map_or(Timestamp::NEVER, Record::gone));
    let claim = Claim {
        meant: with.map(|owner| owner.id),
        ..Claim::new(MASTER, Value::Bool(with.is_some()), time, Origin::Edit)
    };
    merging::amend(intake, intake.draft_of(record), [(DELETED.to_owned(), claim)].into())
}
