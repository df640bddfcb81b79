//! A system that has been uninstalled since a backup can no longer tell the restored store what it had counted and
//! shown. The store that is replaced still knows.

use crate::Result;
use crate::ingest::intake::Intake;
use crate::ingest::{recall, unwatched};
use crate::rules::claim::Claims;
use crate::rules::record::Record;
use crate::rules::{inventory, quantity};
use crate::store::Store;
use morhub_schemas::inventory::{KeptShadow, ShownRow};
use morhub_schemas::{Amount, Problem, ProblemKind, RecordId, Request, Tally};

/// What one such system has left in one record.
pub struct Departure {
    system: String,
    type_name: String,
    record: RecordId,
    /// Each with its property.
    tallies: Vec<(String, Tally)>,
    /// Empty once the system is installed again.
    shown: ShownRow,
    kept_shadows: Vec<KeptShadow>,
}

fn tallies_of(record: &Record, system: &str) -> Vec<(String, Tally)> {
    let mut all = Vec::new();
    for (name, systems) in &record.tallies {
        all.extend(systems.get(system).into_iter().flatten().map(|tally| (name.clone(), tally.clone())));
    }
    all
}

pub fn departures_since(intake: &Intake, backup: &Store) -> Result<Vec<Departure>> {
    let mut departures = Vec::new();
    for system in intake.config.adapters() {
        if intake.store.systems().last_left_at(system)? <= backup.systems().last_left_at(system)? {
            continue;
        }
        let left = intake.store.systems().left_at(system)?;
        for type_name in intake.config.types.keys() {
            let rules = intake.rules(type_name);
            intake.store.records().each(type_name, |record| -> Result<()> {
                let mut shown = ShownRow::new();
                if let Some(left) = left
                    && record.absence_in(system).is_some()
                {
                    let (had, noted) = unwatched::values_at(intake, system, record.id, left)?;
                    shown
                        .extend(had.iter().map(|(name, claim)| {
                            (name.clone(), inventory::shown(rules, name, &claim.value))
                        }));
                    shown.extend(noted);
                }
                let tallies = tallies_of(&record, system);
                let kept_shadows = record.kept_shadows.get(system).cloned().unwrap_or_default();
                if !kept_shadows.is_empty()
                    || (record.is_alive() && !(tallies.is_empty() && shown.is_empty()))
                {
                    let system = system.clone();
                    let type_name = type_name.clone();
                    departures.push(Departure {
                        system,
                        type_name,
                        record: record.id,
                        tallies,
                        shown,
                        kept_shadows,
                    });
                }
                Ok(())
            })?;
        }
    }
    Ok(departures)
}

/// Counts the system's changes to quantities in the restored record. That must come before the uninstall is repeated,
/// as it did the first time.
pub fn count_departure(intake: &mut Intake, departure: &Departure) -> Result<()> {
    let Departure { system, record: id, .. } = departure;
    for (name, tally) in &departure.tallies {
        let Some(record) = intake.store.records().survivor(*id)? else { break };
        let is_counted = |(_, known): &(String, Tally)| known.id == tally.id && known.time >= tally.time;
        if record.is_alive() && !tallies_of(&record, system).iter().any(is_counted) {
            let request = Request { tallies: [(name.clone(), tally.clone())].into(), ..Request::default() };
            let mut draft = intake.draft_of(record);
            let mut claims = Claims::new();
            quantity::count_tallies(&mut draft.record, system, &request, &mut claims);
            intake.amend(draft, claims)?;
        }
    }
    Ok(())
}

/// Stores what the system's rows showed. That must come after the uninstall is repeated, which drops its problems.
pub fn note_departure(intake: &Intake, departure: Departure) -> Result<()> {
    let Some(mut record) = intake.store.records().find(departure.record)? else {
        let mut tallies = departure.tallies.iter();
        return tallies.try_for_each(|(name, tally)| tell_of_lost_tally(intake, &departure, name, tally));
    };
    if record.absence_in(&departure.system).is_some() {
        record.inventories.insert(departure.system.clone(), departure.shown);
        intake.store.records().put(record)?;
    }
    departure
        .kept_shadows
        .into_iter()
        .try_for_each(|kept_shadow| recall::keep_shadow(intake, &departure.system, kept_shadow))
}

fn tell_of_lost_tally(intake: &Intake, departure: &Departure, name: &str, tally: &Tally) -> Result<()> {
    if tally.sum == Amount::default() {
        return Ok(());
    }
    let message = format!(
        "record {} is newer than the backup that was restored, and this system has been uninstalled since it changed \
         `{name}` by {}, so that may no longer count: check the quantity, and discard this problem",
        departure.record, tally.sum
    );
    let problem = Problem::new(ProblemKind::Rule, None, Some(name.to_owned()), message);
    intake.store.problems().list_event(&departure.system, &departure.type_name, &problem)
}
