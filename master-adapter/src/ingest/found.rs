//! Finds the record for a row that a first scan has found. Its ID may have had a link before: the system was
//! uninstalled meanwhile, or the row has come back with an old dump and must not bring its record back by itself.

use crate::Result;
use crate::ingest::doubles::may_be_stored_as;
use crate::ingest::identity::Identified;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::splittable::keys_made_by;
use crate::ingest::{identity, load, resync, unwatched};
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::record::Record;
use crate::rules::withdrawal::{Stated, standing};
use morhub_schemas::config::{Field, Map, Source};
use morhub_schemas::{Digest, NativeId, Origin, Problem, ProblemKind, Request, Value, slot};
use morhub_xref::{Former, Found, FoundRow, Resemblance};
use std::collections::BTreeSet;

/// The properties that a map reads from a row.
pub fn read_fields(map: &Map) -> impl Iterator<Item = &String> {
    let is_read = |field: &Field| {
        field.mode.publishes() && !matches!(field.source, Source::Computed { read: None, .. })
    };
    map.fields.iter().filter(move |(_, field)| is_read(field)).map(|(name, _)| name)
}

/// A hash of all the values that a map reads from a row.
pub fn row_hash<'a>(map: &Map, value_of: impl Fn(&str) -> &'a Value) -> String {
    let mut values = Vec::from_iter(read_fields(map).map(|name| (name, value_of(name))));
    values.retain(|(_, value)| !value.is_null());
    values.sort_by_key(|(name, _)| *name);
    Digest::wide(&("row", values))
}

/// Whether a row shows just what the row with its ID `had` at the uninstall, however little that is.
fn is_unchanged(had: &Claims, claims: &Claims) -> bool {
    let is_same =
        |(name, claim): (&String, &Claim)| had.get(name).is_some_and(|had| had.value == claim.value);
    !claims.is_empty() && claims.iter().all(is_same)
}

/// Whether a row's value is one that its record has had, allowing for a column that rounds.
fn has_had(rules: Rules, past: &[Stated], name: &str, claim: &Claim) -> bool {
    let mut olds = past.iter().filter(|(_, other, _)| *other == name).map(|(.., old)| &old.value);
    let kind = rules.declared.property(name).map(|property| &property.kind);
    olds.any(|old| *old == claim.value || kind.is_some_and(|kind| may_be_stored_as(kind, old, &claim.value)))
}

pub fn identify_found(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    claims: &mut Claims,
) -> Result<Identified> {
    let last = match &request.native_id {
        Some(row) => intake.store.links().former(system, &request.type_name, row)?,
        None => None,
    };
    let former = last.map(|id| intake.store.records().survivor(id)).transpose()?.flatten();
    let former_id = former.as_ref().map(|former| former.id);
    let had = match last {
        Some(id) => intake
            .store
            .systems()
            .left_at(system)?
            .map(|left| unwatched::values_when_left(intake, system, request, claims, id, left))
            .transpose()?,
        None => None,
    };
    let identified = choose_found(intake, system, request, former, had.as_ref(), claims)?;
    let draft = &identified.draft;
    // A row that makes a new record, as most do in a first load, has nothing to be compared with.
    if draft.record.is_alive()
        && let Some(left) = intake.store.systems().left_at(system)?
    {
        let had = match had {
            Some(had) if former_id == Some(draft.record.id) => had,
            _ if draft.record.first <= left => {
                unwatched::values_when_left(intake, system, request, claims, draft.record.id, left)?
            }
            // The record is newer than the uninstall, so the row joins it as at any first scan.
            _ => return Ok(identified),
        };
        unwatched::question_changes(intake, system, request, &draft.record, &had, claims)?;
    }
    Ok(identified)
}

/// `had` is what the row with this ID held when its system was uninstalled, if it has been.
fn choose_found(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    former: Option<Record>,
    had: Option<&Claims>,
    claims: &mut Claims,
) -> Result<Identified> {
    let Some((former, row)) = former.zip(request.native_id.as_ref()) else {
        return identify_afresh(intake, system, request, claims);
    };
    match describe(intake, system, request, &former, had, claims)?.decide() {
        Found::Relink => {
            // A merged row shows the other side's values too, which must not become its own.
            if !former.parts.is_empty() && had.is_none() {
                resync::drop_claims_of(intake, &former, claims)?;
            }
            Ok(relink(intake, former, system, row, claims).into())
        }
        Found::Afresh => identify_afresh(intake, system, request, claims),
        Found::AfreshInDoubt => {
            let Identified { draft, .. } = identify_afresh(intake, system, request, claims)?;
            Ok(Identified { draft, duplicate: Some(doubt_row(row, &former)) })
        }
    }
}

/// Gathers what is known of a row and of the record that last had its ID.
fn describe(
    intake: &Intake,
    system: &str,
    request: &Request,
    former: &Record,
    had: Option<&Claims>,
    claims: &Claims,
) -> Result<FoundRow> {
    let type_name = &request.type_name;
    let keys = intake.rules(type_name).match_keys(type_name, claims);
    let mut resemblance = resemblance(intake, former, had.unwrap_or(&Claims::new()), request, claims)?;
    // It may show the key of a record that it was merged with, which has been split off and erased since.
    if former.is_alive() && had.is_some_and(|had| had.values().any(|claim| claim.is_erased)) {
        let was_joined =
            |other: &Record| other.split_from.contains(&former.id) || former.split_from.contains(&other.id);
        let candidates = identity::candidates(intake, system, type_name, &keys)?;
        resemblance.shares_key |= candidates.iter().any(|other| other.erased.is_some() && was_joined(other));
    }
    // An adapter names the record of a new row itself where that has no match key.
    let is_keyless = request.record.is_some();
    let standing = if is_keyless && was_deleted_with(intake, system, former, claims) {
        Former::DeletedWithTheseValues
    } else if former.erased.is_some() {
        Former::Erased
    } else if !former.links.rows_in(system).is_empty() {
        Former::Taken { was_merged: !former.parts.is_empty() }
    } else if had.is_some_and(|had| is_unchanged(had, claims)) {
        Former::LeftWithTheseValues
    } else {
        Former::Free
    };
    let is_outmatched =
        !resemblance.shares_key && !identity::candidates(intake, system, type_name, &keys)?.is_empty();
    Ok(FoundRow { former: standing, resemblance, is_keyless, is_outmatched })
}

fn identify_afresh(
    intake: &mut Intake,
    system: &str,
    request: &Request,
    claims: &Claims,
) -> Result<Identified> {
    if request.record.is_some() {
        load::note_found(intake, system, &request.type_name)?;
    }
    identity::identify(intake, system, request, claims)
}

/// Whether a row is just what was deleted or erased under its ID.
fn was_deleted_with(intake: &Intake, system: &str, former: &Record, claims: &Claims) -> bool {
    let Some(map) = intake.config.map(system, &former.type_name) else { return false };
    if former.is_alive() || !former.links.rows_in(system).is_empty() {
        return false;
    }
    let found = row_hash(map, |name| claims.get(name).map_or(&Value::Null, |claim| &claim.value));
    match &former.erased {
        Some(hashes) => hashes.contains(&found),
        None => row_hash(map, |name| former.value(name)) == found,
    }
}

/// The record's whole history counts, since the row has missed the edits that were made while it had no link.
/// So does what the row has `shown`, which an undo or an unmerge may have taken from the record since.
fn resemblance(
    intake: &Intake,
    former: &Record,
    shown: &Claims,
    request: &Request,
    claims: &Claims,
) -> Result<Resemblance> {
    let rules = intake.rules(&former.type_name);
    let entries = intake.store.log().entries(former)?;
    let mut past = standing(&entries);
    let filled =
        BTreeSet::from_iter(past.iter().filter(|(.., old)| !old.value.is_null()).map(|(_, name, _)| *name));
    past.extend(shown.iter().map(|(name, claim)| (former.last, name, claim)));
    let mut had = keys_made_by(&former.type_name, rules, &past);
    had.extend(former.match_keys(rules));
    let keys = rules.match_keys(&former.type_name, claims);
    let mut resemblance =
        Resemblance { shares_key: keys.iter().any(|key| had.contains(key)), ..Resemblance::default() };
    for (name, claim) in claims {
        let is_in_key = !keys.is_empty() && rules.declared.matches.iter().flatten().any(|part| part == name);

        if is_in_key || claim.is_empty() || rules.declared.is_sum(name) || slot::is_member(name) {
            continue;
        }
        // Any row may have a default, so it tells only where the record has had a value of its own.
        let is_filler = request.placeholders.contains(name) && !filled.contains(name);
        if is_filler {
            continue;
        } else if has_had(rules, &past, name, claim) {
            resemblance.equal += 1;
        } else {
            resemblance.different += 1;
        }
    }
    Ok(resemblance)
}

fn relink(intake: &Intake, mut former: Record, system: &str, row: &NativeId, claims: &mut Claims) -> Draft {
    for part in &mut former.parts {
        part.regain(system, row);
    }
    if !former.is_alive() {
        for claim in claims.values_mut() {
            claim.origin = claim.origin.min(Origin::Baseline);
        }
    }
    intake.draft_of(former)
}

fn doubt_row(row: &NativeId, former: &Record) -> Problem {
    let remedy = if former.is_alive() {
        "`merge` the two if they are the same"
    } else {
        "that one is deleted, so delete the row if they are the same"
    };
    let message = format!(
        "the row has the ID and some of the values of the one that {} had here, but no match key of it, so it \
         became a record of its own; {remedy}, or discard this problem",
        former.id
    );
    Problem::new(ProblemKind::Duplicate, Some(row.clone()), None, message)
}
