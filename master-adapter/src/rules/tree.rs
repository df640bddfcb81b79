//! The rules of `owner` references: no cycles, and a record is alive only while its owner is. Pure.

use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::deletion;
use crate::rules::record::Record;
use morhub_schemas::{DELETED, MASTER, Origin, RecordId, Timestamp};

/// A record has moved, been deleted or come back, and the rest of its tree has yet to follow.
pub struct TreeChange {
    pub record: RecordId,
    /// The claim on its `owner` before that.
    pub former_owner: Option<Claim>,
    /// Finding out takes a walk up to the root, which must not be made for each record of a deep tree.
    pub may_be_under_itself: bool,
}

/// What a record and its owner need, so that the record does not live under a deleted one.
#[derive(Debug, PartialEq)]
pub enum Upwards {
    Nothing,
    /// A later edit brings back a deleted record, and a tree counts as one.
    BringOwnerBack,
    GoWithOwner,
}

pub fn upwards(record: &Record, owner: &Record) -> Upwards {
    if !record.is_alive() || !owner.version.deleted || owner.merged_into.is_some() {
        Upwards::Nothing
    } else if owner.erased.is_none() && record.edited > owner.gone() {
        Upwards::BringOwnerBack
    } else {
        Upwards::GoWithOwner
    }
}

/// The claims that make a child go with its owner, or come back with it.
pub fn downwards(owner: &Record, child: &Record) -> Option<Claims> {
    let went_with_it = child.winner(DELETED).is_some_and(|delete| delete.meant == Some(owner.id));
    match (owner.is_alive(), child.is_alive()) {
        (false, true) => Some(deletion::delete_with_owner(child, owner)),
        (true, false) if went_with_it => Some(deletion::bring_back(child)),
        _ => None,
    }
}

/// Whether a record was deleted with an owner which, as it turns out, it had left.
pub fn went_with_former_owner(record: &Record, rules: Rules) -> bool {
    let went_with = record.winner(DELETED).and_then(|delete| delete.meant);
    record.version.deleted
        && record.merged_into.is_none()
        && went_with.is_some()
        && went_with != record.owner(rules)
}

/// The claim that takes a record out of the cycle that it makes under `owner`: back to its former owner, or to none.
pub fn move_back(record: &Record, owner: RecordId, former: Option<Claim>, now: Timestamp) -> Claim {
    let former = former.filter(|former| RecordId::in_value(&former.value) != Some(owner));
    let (value, target) = former.map(|former| (former.value, former.target)).unwrap_or_default();
    Claim { target, ..Claim::new(MASTER, value, deletion::after_edits(record, now), Origin::Edit) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::claim::tests::config;
    use crate::rules::record::tests::play;
    use morhub_schemas::Offset;

    fn edited(time: i64) -> Record {
        play(&[("phone", time, "a")]).0
    }

    fn deleted(time: i64) -> Record {
        play(&[("phone", 1, "a"), (DELETED, time, "")]).0
    }

    #[test]
    fn the_later_of_an_edit_and_its_owners_delete_wins() {
        let erased = Record { erased: Some(Default::default()), ..deleted(20) };
        let merged = Record { merged_into: Some(RecordId::from_bytes([2; 16])), ..deleted(20) };
        for (record, owner, expected) in [
            (edited(10), edited(20), Upwards::Nothing),
            (edited(10), deleted(20), Upwards::GoWithOwner),
            (edited(30), deleted(20), Upwards::BringOwnerBack),
            (edited(30), erased, Upwards::GoWithOwner),
            (edited(10), merged, Upwards::Nothing),
            (deleted(30), deleted(20), Upwards::Nothing),
        ] {
            assert_eq!(upwards(&record, &owner), expected, "{record:?} {owner:?}");
        }
    }

    #[test]
    fn only_a_child_that_went_with_its_owner_comes_back_with_it() {
        let config = config();
        let mut child = edited(30);
        for (owner, is_alive) in [(deleted(20), false), (edited(40), true)] {
            let claims = downwards(&owner, &child).unwrap();
            child.revise(Rules::of(&config, "customer"), claims, Offset(9), Timestamp(1000));
            assert_eq!(child.is_alive(), is_alive);
        }
        assert_eq!(downwards(&edited(40), &deleted(20)), None);
    }
}
