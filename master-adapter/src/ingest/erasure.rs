//! Removes every value that a record has had. What stays is its ID, and hashes of its match keys and native IDs, by
//! which old data about it is known when that comes again.

use crate::Result;
use crate::ingest::found::row_hash;
use crate::ingest::intake::{Draft, Intake};
use crate::ingest::mismatch::Mismatch;
use crate::ingest::{following, load, merging, placement, reservation};
use crate::query::trees;
use crate::rules::claim::{Claim, Claims, Rules};
use crate::rules::deletion;
use crate::rules::record::Record;
use crate::rules::withdrawal::{Stated, standing, stated};
use crate::store::{ListedProblem, Store};
use morhub_schemas::config::Config;
use morhub_schemas::wire::Erasure;
use morhub_schemas::{Kind, MASTER, Reason, RecordId, Timestamp, Value, World, text_of};
use morhub_xref::{Split, match_keys};
use std::collections::BTreeSet;

/// Erases a record, with all that it owns and all that was merged into it. Returns the ID of the whole.
pub fn erase(intake: &mut Intake, id: RecordId) -> Result<RecordId> {
    let whole = intake.store.records().survivor(id)?.map_or_else(|| intake.store.records().get(id), Ok)?;
    load::note_equal_records(intake, &whole)?;
    for id in trees::with_descendants(intake.store, whole.id)?.into_iter().rev() {
        wipe_with_parts(intake, id, None)?;
    }
    Ok(whole.id)
}

/// Repeats an erasure that this store may be too old to have. What went with the record has erasures of its own,
/// so whatever else it is merged with here has been split from it since, and stays.
pub fn erase_again(intake: &mut Intake, erasure: &Erasure) -> Result<()> {
    let id = erasure.record;
    let Some(record) = intake.store.records().find(id)? else {
        let draft = intake.draft_of(Record::new(id, &erasure.type_name));
        intake.store.erasures().owe_scrub()?;
        return entomb(intake, draft, erasure.keys.clone(), erasure.time);
    };
    if record.erased.is_some() {
        return Ok(());
    }
    placement::set_apart(intake, id)?;
    // Only a deleted record cannot be split, and goes as a whole.
    let whole = intake.store.records().survivor(id)?.unwrap_or(record);
    for part in &whole.parts {
        merging::unmerge(intake, whole.id, Split::Record(part.id))?.ok();
    }
    wipe_with_parts(intake, whole.id, Some(erasure))
}

/// Puts the erasures from before adapters kept a note of them into the feeds once more.
pub fn announce_erasures(intake: &mut Intake) -> Result<()> {
    for erasure in intake.store.erasures().take_unannounced()? {
        intake.announce(erasure.record, erasure.type_name)?;
    }
    Ok(())
}

fn wipe_with_parts(intake: &mut Intake, id: RecordId, earlier: Option<&Erasure>) -> Result<()> {
    let parts = intake.store.records().get(id)?.parts;
    parts.iter().flat_map(|part| part.ids()).chain([id]).try_for_each(|id| wipe(intake, id, earlier))
}

/// `earlier` is the erasure that this repeats. Its time stays, so that whoever has signed up since is still new.
fn wipe(intake: &mut Intake, id: RecordId, earlier: Option<&Erasure>) -> Result<()> {
    intake.note_erasure()?;
    let mut draft = intake.draft(id)?;
    let rules = intake.rules(&draft.record.type_name);
    let (mut keys, telling) = traces(intake, rules, &draft.record)?;
    intake.store.problems().each(|problem| -> Result<()> {
        let is_about_it = is_about(intake, &problem, &draft.record, &telling)?;
        if is_about_it { intake.store.problems().discard(problem.id) } else { Ok(()) }
    })?;
    draft
        .record
        .reservations
        .iter()
        .try_for_each(|held| reservation::turn_away(intake, &draft.record, held, Reason::Erased))?;
    former_wholes(intake, &draft.record)?
        .into_iter()
        .try_for_each(|whole| scrub(intake, whole, &draft.record))?;
    intake.store.log().blank_entries(id)?;
    intake.store.results().forget_reasons(id)?;

    // An adapter closes its own links, once it has deleted the rows.
    for (system, row) in
        draft.record.links.all().into_iter().filter(|(system, _)| !intake.config.has_adapter(system))
    {
        intake.store.links().close(&system, &row, &mut draft.record)?;
    }
    let mut time = deletion::after_edits(&draft.record, intake.world.now());
    if let Some(earlier) = earlier {
        time = earlier.time;
        keys.extend(earlier.keys.iter().cloned());
    }
    entomb(intake, draft, Vec::from_iter(keys), time)?;
    following::exclude_everywhere(intake, id)
}

/// Replaces a record with the little that stays of an erased one.
fn entomb(intake: &mut Intake, mut draft: Draft, keys: Vec<String>, time: Timestamp) -> Result<()> {
    let Record {
        id,
        type_name,
        links,
        first,
        last_at,
        mut version,
        erased,
        split_from,
        matched_in,
        placement,
        kept_shadows,
        ..
    } = draft.record.clone();
    version.is_due = true;
    // A restore needs to know of a split, or it would leave the person in the other record.
    draft.record = Record {
        links,
        first,
        last_at,
        version,
        split_from,
        matched_in,
        placement,
        kept_shadows,
        ..Record::new(id, &type_name)
    };
    intake
        .save(None, draft, |record, rules, offset, now| {
            let mut entry = record.revise(rules, deletion::delete(time), offset, now);
            // A native ID may itself be personal. The record loses each as its row is deleted, but the log would not.
            if let Some(published) = &mut entry.published {
                published.links = Default::default();
            }
            record.erased = Some(erased.into_iter().flatten().chain(keys).collect());
            record.strip_kept_shadows();
            entry
        })
        .map(drop)
}

/// The records that it has been split out of, and those that they have been split out of in turn.
fn former_wholes(intake: &Intake, part: &Record) -> Result<BTreeSet<RecordId>> {
    let mut wholes = BTreeSet::new();
    let mut next = part.split_from.clone();
    while let Some(id) = next.pop() {
        if id != part.id && wholes.insert(id) {
            next.extend(intake.store.records().get(id)?.split_from);
        }
    }
    Ok(wholes)
}

/// Empties the claims that `part` has left in the history of a record that it was split out of.
fn scrub(intake: &Intake, whole: RecordId, part: &Record) -> Result<()> {
    let entries = intake.store.log().entries(&intake.store.records().get(whole)?)?;
    let own = intake.store.log().entries(part)?;
    let kept = standing(&entries);
    let own = Vec::from_iter(stated(&own));
    let declared = intake.rules(&part.type_name).declared;
    // One scan or statement gives many rows the same time. Only a total is another value each time it is restated.
    let has = |claims: &[Stated], name: &String, claim: &Claim| {
        claims.iter().any(|(_, other, like)| {
            *other == name
                && (&like.system, like.time) == (&claim.system, claim.time)
                && (like.value == claim.value || declared.is_sum(name))
        })
    };
    // A row that was only matched took just its system's newest claims along. Those tell the system where
    // format 1 has not noted it.
    let mut matched_in = BTreeSet::from_iter(&part.matched_in);
    for (name, claim) in entries.iter().flat_map(|entry| entry.won.iter().chain(&entry.lost)) {
        if claim.via.is_none() && claim.system != MASTER && has(&own, name, claim) && !has(&kept, name, claim)
        {
            matched_in.insert(&claim.system);
        }
    }
    for mut entry in entries.clone() {
        let claims = entry.won.iter_mut().chain(&mut entry.lost);
        let left = claims.filter(|(name, claim)| {
            let is_its =
                claim.via == Some(part.id) || matched_in.contains(&claim.system) || has(&own, name, claim);
            is_its && !has(&kept, name, claim)
        });
        let mut has_changed = false;
        for (_, claim) in left {
            claim.erase();
            has_changed = true;
        }
        if has_changed {
            intake.store.log().rewrite(entry.offset, Some(&entry))?;
        }
    }
    Ok(())
}

/// Every match key that a record has had, and the values that tell that a text is about it.
fn traces(intake: &Intake, rules: Rules, record: &Record) -> Result<(BTreeSet<String>, BTreeSet<String>)> {
    let mut keys = BTreeSet::new();
    let mut telling = BTreeSet::from([record.id.to_string()]);
    let mut values = Claims::new();
    let is_telling = |name: &String| {
        rules
            .declared
            .property(name)
            .is_some_and(|property| matches!(property.kind, Kind::Email | Kind::Phone))
            || rules.declared.matches.iter().any(|key| key[..] == [name.clone()])
    };
    for entry in intake.store.log().entries(record)? {
        let claims = entry.won.iter().chain(&entry.lost).filter(|(name, _)| is_telling(name));
        telling.extend(
            claims
                .map(|(_, claim)| text_of(&claim.value).trim().to_lowercase())
                .filter(|text| text.len() > 5),
        );
        values.extend(entry.won);
        let now = rules.match_keys(&record.type_name, &values);
        keys.extend(now.into_iter().map(|key| key.0));
    }
    // Without a match key, a row that comes back is known only by its ID and all of its values.
    if record.erased.is_none() && record.match_keys(rules).is_empty() {
        let maps = intake.config.systems.values().filter_map(|system| system.maps.get(&record.type_name));
        keys.extend(maps.map(|map| row_hash(map, |name| record.value(name))));
    }
    Ok((keys, telling))
}

fn is_about(
    intake: &Intake,
    problem: &ListedProblem,
    record: &Record,
    telling: &BTreeSet<String>,
) -> Result<bool> {
    // An adapter clears the problem of a row that it has yet to delete by itself.
    if problem.record == Some(record.id) {
        return Ok(record.erased.is_none());
    }
    let linked = match &problem.native_id {
        Some(row) if problem.type_name == record.type_name => {
            intake.store.links().last(&problem.system, &record.type_name, row)?
        }
        _ => None,
    };
    let body = intake.store.problems().document(problem.id)?.unwrap_or_default().0;
    let text = (String::from_utf8_lossy(&body) + problem.message.as_str()).to_lowercase();
    Ok(linked == Some(record.id) || (!body.is_empty() && telling.iter().any(|value| text.contains(value))))
}

/// Removes the records that `current` has erased from `store`, which is an older copy of that, or of the store from
/// before the hub started over.
pub fn erase_from_copy(
    store: &Store,
    current: &Store,
    erasures: &[Erasure],
    config: &Config,
    world: &mut dyn World,
) -> Result<()> {
    let has_erased = store.write(|| {
        let mut intake = Intake::new(store, config, world)?;
        following::index_references(&intake)?;
        for mismatch in Mismatch::since(store, current)? {
            if erasures.iter().any(|erasure| erasure.record == mismatch.part) {
                mismatch.repeat(&mut intake)?;
            }
        }
        for erasure in erasures {
            if store.records().find(erasure.record)?.is_some() {
                erase_again(&mut intake, erasure)?;
            }
            // From before starting over, the same person has another ID.
            for key in &erasure.keys {
                for id in store.lookups().find(key, None)? {
                    if current.records().find(id)?.is_none() && store.records().get(id)?.erased.is_none() {
                        erase(&mut intake, id)?;
                    }
                }
            }
        }
        Ok(intake.erasures() > 0)
    })?;
    if has_erased { store.purge() } else { Ok(()) }
}

/// Whether a row of any table has the e-mail address or phone number by which an erased record was matched.
pub fn is_of_erased(store: &Store, config: &Config, row: &Value) -> Result<bool> {
    let cells = row.as_object().into_iter().flat_map(|row| row.values()).filter(|cell| cell.is_string());
    for cell in cells {
        for (type_name, declared) in &config.types {
            let as_contact = |name: &str| {
                matches!(declared.property(name)?.kind, Kind::Email | Kind::Phone).then_some(cell)
            };
            for key in match_keys(type_name, declared, as_contact) {
                for id in store.lookups().find(&key.0, None)? {
                    if store.records().get(id)?.erased.is_some() {
                        return Ok(true);
                    }
                }
            }
        }
    }
    Ok(false)
}
