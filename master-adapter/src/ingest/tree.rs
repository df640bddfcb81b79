//! Keeps the trees of `owner` references to the rules in [`crate::rules::tree`].

use crate::Result;
use crate::ingest::intake::Intake;
use crate::query::trees;
use crate::rules::claim::Claims;
use crate::rules::deletion;
use crate::rules::record::Record;
use crate::rules::tree::{TreeChange, Upwards, downwards, move_back, upwards, went_with_former_owner};
use crate::rules::violations::Cycle;
use morhub_schemas::RecordId;
use std::collections::{HashSet, VecDeque};

/// Whether `id` is `ancestor`, or somewhere under it.
pub fn is_under(intake: &Intake, id: RecordId, ancestor: RecordId) -> Result<bool> {
    let mut next = Some(id);
    let mut seen = HashSet::new();
    while let Some(id) = next.filter(|id| *id != ancestor && seen.insert(*id)) {
        let record = intake.store.records().get(id)?;
        next = record.owner(intake.rules(&record.type_name));
    }
    Ok(next == Some(ancestor))
}

/// Whether claims would put their record under itself.
pub fn cycle(intake: &Intake, record: &Record, claims: &Claims) -> Result<Cycle> {
    let claim = intake.rules(&record.type_name).declared.owner().and_then(|name| claims.get(name));
    let is_made = match claim.and_then(|claim| RecordId::in_value(&claim.value)) {
        // Nothing is under a record that has yet to be made.
        Some(owner) if record.version.number == 0 => owner == record.id,
        Some(owner) => is_under(intake, owner, record.id)?,
        None => false,
    };
    Ok(if is_made { Cycle::Made } else { Cycle::None })
}

/// Brings the trees in line with one change, and then with each change that this takes. A queue keeps a deep tree
/// from needing a deep stack.
pub fn follow(intake: &mut Intake, change: TreeChange) -> Result<()> {
    let mut queue = VecDeque::from([change]);
    while let Some(change) = queue.pop_front() {
        let id = change.record;
        queue.extend(follow_upwards(intake, change)?);
        queue.extend(bring_back_if_moved(intake, id)?);
        queue.extend(follow_downwards(intake, id)?);
    }
    Ok(())
}

fn follow_upwards(intake: &mut Intake, change: TreeChange) -> Result<Option<TreeChange>> {
    let TreeChange { record: id, former_owner, may_be_under_itself } = change;
    let record = intake.store.records().get(id)?;
    let rules = intake.rules(&record.type_name);
    let Some((name, owner)) = rules.declared.owner().zip(record.owner(rules)) else { return Ok(None) };
    // An undo has put an older owner in front, which has moved under the record since.
    if may_be_under_itself && is_under(intake, owner, id)? {
        let back = move_back(&record, owner, former_owner, intake.world.now());
        return intake.amend_one(intake.draft_of(record), [(name.clone(), back)].into());
    }
    let owner = intake.store.records().get(owner)?;
    let (claims, changed) = match upwards(&record, &owner) {
        Upwards::Nothing => return Ok(None),
        Upwards::BringOwnerBack => (deletion::bring_back(&owner), owner),
        Upwards::GoWithOwner => (deletion::delete_with_owner(&record, &owner), record),
    };
    intake.amend_one(intake.draft_of(changed), claims)
}

fn bring_back_if_moved(intake: &mut Intake, id: RecordId) -> Result<Option<TreeChange>> {
    let record = intake.store.records().get(id)?;
    let rules = intake.rules(&record.type_name);
    if !went_with_former_owner(&record, rules) {
        return Ok(None);
    }
    if let Some(owner) = record.owner(rules)
        && !intake.store.records().get(owner)?.is_alive()
    {
        return Ok(None);
    }
    let claims = deletion::bring_back(&record);
    intake.amend_one(intake.draft_of(record), claims)
}

fn follow_downwards(intake: &mut Intake, id: RecordId) -> Result<Vec<TreeChange>> {
    let owner = intake.store.records().get(id)?;
    let mut changes = Vec::new();
    if owner.merged_into.is_some() {
        return Ok(changes);
    }
    for child in trees::owned_by(intake.store, id)? {
        let child = intake.store.records().get(child)?;
        if let Some(claims) = downwards(&owner, &child) {
            changes.extend(intake.amend_one(intake.draft_of(child), claims)?);
        }
    }
    Ok(changes)
}
