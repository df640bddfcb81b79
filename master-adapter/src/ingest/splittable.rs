//! Refuses an unmerge unless the history tells which values are each side's own. Otherwise it would empty real rows.

use crate::Result;
use crate::ingest::intake::Intake;
use morhub_xref::{Split, plan_unmerge};

use crate::rules::claim::{Claims, Rules};
use crate::rules::record::Record;
use crate::rules::withdrawal::{Stated, standing};
use morhub_schemas::{NativeId, Offset, Origin, RecordId};
use morhub_xref::{MatchKey, part_of_row};
use std::collections::BTreeSet;

/// Every match key that these claims have made, one after the other.
pub fn keys_made_by(type_name: &str, rules: Rules, claims: &[Stated]) -> BTreeSet<MatchKey> {
    let mut keys = BTreeSet::new();
    let mut values = Claims::new();
    for (_, name, claim) in claims {
        values.insert((*name).clone(), (*claim).clone());
        keys.extend(rules.match_keys(type_name, &values));
    }
    keys
}

/// Whether a system and some other have each brought what rows are matched by. A copy has brought nothing.
fn was_matched(type_name: &str, rules: Rules, system: &str, mut claims: Vec<Stated>) -> bool {
    claims.retain(|(_, _, claim)| claim.via.is_none() && claim.origin != Origin::MadeUp);
    let (own, others): (Vec<Stated>, Vec<Stated>) =
        claims.into_iter().partition(|(_, _, claim)| claim.system == system);
    if rules.declared.matches.is_empty() {
        return own.iter().any(|(_, name, claim)| {
            !claim.value.is_null()
                && others.iter().any(|(_, other, like)| other == name && like.value == claim.value)
        });
    }
    !keys_made_by(type_name, rules, &own).is_disjoint(&keys_made_by(type_name, rules, &others))
}

/// Whether a row is linked to the record, and did not come with a merge.
fn is_own_row(whole: &Record, system: &str, row: &NativeId) -> bool {
    whole.links.rows_in(system).contains(row) && part_of_row(&whole.parts, system, row).is_none()
}

pub fn why_not_split(intake: &Intake, whole: &Record, split: &Split) -> Result<Option<String>> {
    // `unmerge` has its own reasons to refuse these.
    let Ok(leaving) = plan_unmerge(whole.identity(), split, whole.id) else { return Ok(None) };
    if !whole.is_alive() {
        return Ok(None);
    }
    if let Split::Row(system, row) = split
        && is_own_row(whole, system, row)
        && let Some(reason) = why_not_own_row(intake, whole, system)?
    {
        return Ok(Some(format!("nothing was split, because {system}:{row} {reason}")));
    }
    if leaving.is_blurred {
        return Ok(Some(
            "nothing was split, because one of the two records is newer than the backup that the store was \
             restored from, and its own values are gone; correct this record, and enter the other as a new row"
                .into(),
        ));
    }
    if !whole.parts.is_empty() && merged_at(intake, leaving.id)? <= intake.store.log().horizon()? {
        return Ok(Some(
            "nothing was split, because the merge is older than what `retain` keeps, and the values that it \
             replaced are gone; correct this record, and enter the other as a new row"
                .into(),
        ));
    }
    Ok(None)
}

/// The offset of the entry by which `part` was merged: its last but for those of undos, which alone can follow.
fn merged_at(intake: &Intake, part: RecordId) -> Result<Offset> {
    let entries = intake.store.log().entries(&intake.store.records().get(part)?)?;
    Ok(entries.iter().rfind(|entry| entry.withdrawn.is_empty()).map(|entry| entry.offset).unwrap_or_default())
}

fn why_not_own_row(intake: &Intake, whole: &Record, system: &str) -> Result<Option<String>> {
    let own_rows = whole.links.rows_in(system).iter().filter(|row| is_own_row(whole, system, row));
    if own_rows.count() > 1 {
        return Ok(Some(format!(
            "is one of several rows in {system} whose values the history cannot tell apart, as after a restore \
             from before their merge; correct this record, and enter the other as a new row"
        )));
    }
    let entries = intake.store.log().entries(whole)?;
    let rules = intake.rules(&whole.type_name);
    let is_matched = was_matched(&whole.type_name, rules, system, standing(&entries));
    Ok(match whole.parts.first() {
        Some(part) if is_matched => Some(format!(
            "was matched with another row, and {0} was merged with both; to undo the merge, name {0}, and after \
             that the row can be split out",
            part.id
        )),
        None if !is_matched => Some(
            "and the other rows have only one set of values, so one side would be emptied: they are copies of one \
             row, or were matched before what `retain` keeps; enter the other record as a new row"
                .into(),
        ),
        _ => None,
    })
}
