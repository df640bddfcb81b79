//! What follows from a merge or an unmerge for the records that refer to it: their references move, and those that
//! become equal on a match key by that are one, for as long as they stay equal.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::merging::{self, Joined};
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::derived::{reference_keys, referrers_key};
use crate::rules::sets;
use crate::rules::withdrawal::standing;
use crate::store::Subject;
use morhub_schemas::config::{By, Type};
use morhub_schemas::{MASTER, Origin, Problem, ProblemKind, RecordId, Value, slot};
use morhub_xref::{Cause, Leaving, MatchKey, Split, plan_joins};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// For each match key that records have gained: those records, each with the key that it had instead.
type Gains = BTreeMap<MatchKey, BTreeMap<RecordId, MatchKey>>;

fn refers_to(declared: &Type, name: &str, target: &str) -> bool {
    let property = declared.properties.get(slot::property(name));
    property.is_some_and(|property| property.kind.targets().iter().any(|other| other == target))
}

/// Moves the references to records that have been joined to others, and joins what that makes equal, and so on.
pub fn follow_joins(intake: &mut Intake, mut joins: Vec<Joined>) -> Result<()> {
    while let Some(target) = joins.first().map(|joined| joined.type_name.clone()) {
        let mut moves = HashMap::new();
        for joined in joins.extract_if(.., |joined| joined.type_name == target) {
            let whole = intake.store.records().survivor(joined.whole)?.map_or(joined.whole, |whole| whole.id);
            moves.insert(joined.part, whole);
        }
        let referrers = referrers(intake, moves.keys().copied())?;
        rekey(intake, &target, &referrers, &moves)?;
        let gains = repoint(intake, &target, &referrers, |claim| {
            let part = RecordId::in_value(&claim.value)?;
            let whole = *moves.get(&part)?;
            Some(Claim { value: whole.into(), meant: claim.meant.or(Some(part)), ..claim.clone() })
        })?;
        for (key, gainers) in gains {
            joins.extend(join_equals(intake, &key, &gainers)?);
        }
    }
    Ok(())
}

/// Joins the records with a key that `gainers` have just got, or else asks a person.
fn join_equals(
    intake: &mut Intake,
    key: &MatchKey,
    gainers: &BTreeMap<RecordId, MatchKey>,
) -> Result<Vec<Joined>> {
    let mut equals = Vec::new();
    for id in intake.store.lookups().find(&key.0, None)? {
        if intake.store.records().get(id)?.is_alive() {
            equals.push(id);
        }
    }
    let mut joins = Vec::new();
    let Some(plan) = plan_joins(key, equals, gainers) else { return Ok(joins) };
    for id in plan.parts {
        if !plan.is_ambiguous
            && let Ok(joined) = merging::join(intake, plan.equals[0], id, Cause::MatchKey)?
        {
            joins.push(joined);
        } else {
            doubt(intake, id, &plan.equals)?;
        }
    }
    Ok(joins)
}

fn doubt(intake: &Intake, id: RecordId, equals: &[RecordId]) -> Result<()> {
    let record = intake.store.records().get(id)?;
    let Some((system, row)) = record.links.all().into_iter().next() else { return Ok(()) };
    let others = Vec::from_iter(equals.iter().filter(|other| **other != id).take(5).map(RecordId::to_string));
    let message = format!(
        "a merge has given the row the match key of {}; `merge` those that are the same, or discard this problem",
        others.join(" and ")
    );
    let problem = Problem::new(ProblemKind::Duplicate, Some(row), None, message);
    intake.store.problems().set(&system, &record.type_name, Subject::Matching(id), &[problem])
}

/// Moves those references to `whole` that were meant for the part which has been split out of it.
pub fn follow_split(intake: &mut Intake, target: &str, whole: RecordId, leaving: &Leaving) -> Result<()> {
    let part = leaving.part.id;
    let moves = |claim: &Claim| {
        RecordId::in_value(&claim.value) == Some(whole) && leaving.takes(&claim.system, claim.meant)
    };
    let mut families = Vec::new();
    for id in joined_by_reference(intake, target, &moves)? {
        families.push(take_apart(intake, id)?);
    }
    repoint(intake, target, &referrers(intake, [whole])?, |claim| {
        let meant = claim.meant.filter(|meant| *meant != part);
        moves(claim).then(|| Claim { value: part.into(), meant, ..claim.clone() })
    })?;
    let mut joins = Vec::new();
    for family in families {
        joins.extend(join_still_equal(intake, &family)?);
    }
    follow_joins(intake, joins)
}

/// The records that were joined by their match keys, and of which some part has a reference that `moves`.
fn joined_by_reference(
    intake: &Intake,
    target: &str,
    moves: &dyn Fn(&Claim) -> bool,
) -> Result<Vec<RecordId>> {
    let mut found = Vec::new();
    for (type_name, declared) in &intake.config.types {
        if !declared.matches.iter().flatten().any(|name| refers_to(declared, name, target)) {
            continue;
        }
        intake.store.records().each(type_name, |record| -> Result<()> {
            if record.is_alive() && record.parts.iter().any(|part| part.cause == Cause::MatchKey) {
                let entries = intake.store.log().entries(&record)?;
                if standing(&entries).iter().any(|(_, _, claim)| moves(claim)) {
                    found.push(record.id);
                }
            }
            Ok(())
        })?;
    }
    Ok(found)
}

/// Splits out all that was joined to a record by a match key. Returns the record and those.
fn take_apart(intake: &mut Intake, id: RecordId) -> Result<Vec<RecordId>> {
    let mut family = vec![id];
    let mut done = 0;
    while let Some(&whole) = family.get(done) {
        for part in intake.store.records().get(whole)?.parts {
            let is_still_in = intake.store.records().get(part.id)?.merged_into == Some(whole);
            if part.cause == Cause::MatchKey && is_still_in {
                family.extend(merging::unmerge(intake, whole, Split::Record(part.id))?);
            }
        }
        done += 1;
    }
    Ok(family)
}

fn join_still_equal(intake: &mut Intake, family: &[RecordId]) -> Result<Vec<Joined>> {
    let mut holders = BTreeMap::new();
    let mut joins = Vec::new();
    for &id in family {
        let record = intake.store.records().get(id)?;
        for key in record.match_keys(intake.rules(&record.type_name)) {
            let first = *holders.entry(key).or_insert(id);
            if first != id {
                joins.extend(merging::join(intake, first, id, Cause::MatchKey)?);
            }
        }
    }
    Ok(joins)
}

/// Replaces the references to a type for which `moved` gives another claim. That has the old one's rank, and
/// so wins by being the later.
fn repoint(
    intake: &mut Intake,
    target: &str,
    referrers: &BTreeSet<RecordId>,
    moved: impl Fn(&Claim) -> Option<Claim>,
) -> Result<Gains> {
    let mut gains = Gains::new();
    for &id in referrers {
        let record = intake.store.records().get(id)?;
        let rules = intake.rules(&record.type_name);
        let references = record.values().filter(|(name, _)| refers_to(rules.declared, name, target));
        let moves = references.filter_map(|(name, claim)| Some(sets::repointed(name, claim, moved(claim)?)));
        let claims = Claims::from_iter(moves.flatten());
        if claims.is_empty() {
            continue;
        }
        intake.amend(intake.draft(id)?, claims)?;
        let keys = intake.store.records().get(id)?.match_keys(rules);
        for (old, new) in record.match_keys(rules).into_iter().zip(keys) {
            if old != new {
                gains.entry(new).or_default().insert(id, old);
            }
        }
    }
    Ok(gains)
}

/// Moves the values that are kept by a record to its survivor, where they win or lose like any claim.
fn rekey(
    intake: &mut Intake,
    target: &str,
    referrers: &BTreeSet<RecordId>,
    moves: &HashMap<RecordId, RecordId>,
) -> Result<()> {
    let by_target = Some(By::Record(target.to_owned()));
    for &id in referrers {
        let record = intake.store.records().get(id)?;
        let declared = intake.rules(&record.type_name).declared;
        for (old, claim) in record.values().filter(|(_, claim)| !claim.value.is_null()) {
            if let (name, Some(key)) = slot::split(old)
                && declared.properties.get(name).is_some_and(|property| property.by == by_target)
                && let Some(whole) = key.parse().ok().and_then(|part: RecordId| moves.get(&part))
            {
                let ended = Claim { value: Value::Null, origin: Origin::Edit, ..claim.clone() };
                let new = slot::keyed(name, &whole.to_string());
                intake.amend(intake.draft(id)?, [(old.clone(), ended), (new, claim.clone())].into())?;
            }
        }
    }
    Ok(())
}

/// Takes an erased record out of every set, so that no row is left that links to it.
pub fn exclude_everywhere(intake: &mut Intake, member: RecordId) -> Result<()> {
    for id in referrers(intake, [member])? {
        let draft = intake.draft(id)?;
        let now = intake.world.now();
        let is_it = |(name, claim): &(&String, &Claim)| {
            slot::is_member(name) && RecordId::in_value(&claim.value) == Some(member)
        };
        let exclusion = |(name, claim): (&String, &Claim)| {
            (name.clone(), Claim::new(MASTER, Value::Null, now.max(claim.time.plus(1)), Origin::Edit))
        };
        let claims = Claims::from_iter(draft.record.values().filter(is_it).map(exclusion));
        // An edit would bring a deleted record back.
        if !claims.is_empty() && draft.record.is_alive() {
            intake.amend(draft, claims)?;
        }
    }
    Ok(())
}

/// The records that refer to any of these.
fn referrers(intake: &Intake, targets: impl IntoIterator<Item = RecordId>) -> Result<BTreeSet<RecordId>> {
    let mut referrers = BTreeSet::new();
    for target in targets {
        referrers.extend(intake.store.lookups().find(&referrers_key(target), None)?);
    }
    Ok(referrers)
}

/// Gives records the lookup keys of their references, once for each type. Only those of format 1 lack them.
pub fn index_references(intake: &Intake) -> Result<()> {
    let store = intake.store;
    for type_name in intake.config.types.keys() {
        let rules = intake.rules(type_name);
        if rules.has_references() && !store.lookups().has_references_of(type_name)? {
            store.records().each(type_name, |record| {
                store.lookups().reindex(&record, &BTreeSet::new(), &reference_keys(&record, rules))
            })?;
            store.lookups().note_references_of(type_name)?;
        }
    }
    Ok(())
}

/// Makes older references, which have come to the front again, follow the merges since.
pub fn follow_merges(intake: &Intake, rules: Rules, claims: &mut Claims) -> Result<()> {
    for (name, claim) in claims {
        let is_reference =
            rules.declared.property(name).is_some_and(|property| property.kind.target().is_some());
        if is_reference
            && let Some(id) = RecordId::in_value(&claim.value)
            && let Some(whole) = intake.store.records().survivor(id)?.filter(|whole| whole.id != id)
        {
            claim.value = whole.id.into();
            claim.meant = claim.meant.or(Some(id));
        }
    }
    Ok(())
}

/// Makes a record's own references follow the merges since they were claimed.
pub fn mend_references(intake: &mut Intake, id: RecordId) -> Result<()> {
    let draft = intake.draft(id)?;
    let mut claims =
        Claims::from_iter(draft.record.values().map(|(name, claim)| (name.clone(), claim.clone())));
    follow_merges(intake, intake.rules(&draft.record.type_name), &mut claims)?;
    claims.retain(|name, claim| draft.record.winner(name) != Some(claim));
    if claims.is_empty() { Ok(()) } else { intake.amend(draft, claims) }
}
