//! A system's first load of rows that have no match key. Nothing links those to the records that the hub has, so
//! where both are the same rows, as after starting over, each side would get a copy of the other's. While the load
//! lasts nothing is copied either way. At its end the two sides are compared, and a person is asked if most are equal.

use crate::Result;
use crate::ingest::doubles::{self, Comparison};
use crate::ingest::intake::Intake;
use crate::ingest::{erasure, following, merging};
use crate::rules::load::{Load, Phase};
use crate::rules::record::Record;
use crate::rules::rollout::Rollout;
use crate::store::{Stage, Store, Subject};
use morhub_schemas::config::Config;
use morhub_schemas::wire::AdapterCommand;
use morhub_schemas::{Offset, Problem, ProblemKind};
use morhub_xref::Cause;
use std::collections::BTreeSet;

/// A type, and all that refer to it directly or through others.
fn with_dependants(config: &Config, type_name: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::from([type_name.to_owned()]);
    loop {
        let before = found.len();
        for (name, declared) in &config.types {
            let mut targets = declared.properties.values().flat_map(|property| property.kind.targets());
            if targets.any(|target| found.contains(target)) {
                found.insert(name.clone());
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

/// Notes that a system has sent all that its first scans have found.
pub(crate) fn end_scans(store: &Store, system: &str, read: Offset) -> Result<()> {
    let Some(load) = store.loads().of(system)?.filter(|load| load.phase == Phase::Scanning) else {
        return Ok(());
    };
    store.write(|| {
        if load.withheld.is_empty() {
            return store.loads().remove(system);
        }
        store.loads().put(&Load { phase: Phase::Scanned, read: load.read.min(read), ..load })
    })
}

/// A load that can be judged now. `active` are the systems that are at work.
pub(crate) fn due_load(store: &Store, config: &Config, active: &[&String]) -> Result<Option<Load>> {
    let loads = store.loads().all()?;
    let is_due = |load: &&Load| {
        let is_awaited = |other: &Load| {
            other.phase == Phase::Scanning
                && active.contains(&&other.system)
                && !other.found.is_disjoint(&load.withheld)
        };
        match load.phase {
            Phase::Scanning => !config.has_adapter(&load.system),
            Phase::Scanned => !loads.iter().any(is_awaited),
            Phase::Held(_) => false,
        }
    };
    Ok(loads.iter().find(is_due).cloned())
}

/// Notes that a first scan has found a row without a match key, before that gets its record.
pub fn note_found(intake: &mut Intake, system: &str, type_name: &str) -> Result<()> {
    let is_noted = |load: &Load| {
        load.system == system && load.phase == Phase::Scanning && load.found.contains(type_name)
    };
    if intake.store.loads().all()?.iter().any(is_noted) {
        return Ok(());
    }
    let mut load = intake.store.loads().of(system)?.unwrap_or_default();
    ask_about(intake, &load, None)?;
    load.system = system.to_owned();
    load.phase = Phase::Scanning;
    load.found.insert(type_name.to_owned());
    // Of two systems that load at once, the second to begin is compared with the first.
    if intake.store.records().any_of_oldest(type_name, |record| !record.is_only_in(system))? {
        if load.withheld.is_empty() {
            load.since = intake.store.log().head()?.number;
            load.read =
                intake.store.systems().states()?.get(system).map_or(Offset::default(), |state| state.since);
        }
        load.withheld.extend(with_dependants(intake.config, type_name));
    }
    intake.store.loads().put(&load)
}

/// What comparing a load with the other records has shown.
pub enum Verdict {
    Distinct,
    /// Most of it is equal to the records as they were at this offset. The text is that of its problem.
    Doubles(Offset, String),
}

pub fn compare(store: &Store, config: &Config, load: &Load) -> Result<Verdict> {
    let (as_of, comparisons) = compare_load(store, config, load)?;
    if comparisons.iter().any(Comparison::is_suspect) {
        return Ok(Verdict::Doubles(as_of, doubles::describe(&load.system, &comparisons)));
    }
    Ok(Verdict::Distinct)
}

/// Holds a load that has ended, or lets it through.
pub fn conclude(intake: &mut Intake, mut load: Load, verdict: Verdict) -> Result<()> {
    let Verdict::Doubles(as_of, message) = verdict else { return release_load(intake, &load) };
    load.phase = Phase::Held(as_of);
    load.read = Offset::default();
    intake.store.loads().put(&load)?;
    ask_about(intake, &load, Some(message))
}

fn compare_load(store: &Store, config: &Config, load: &Load) -> Result<(Offset, Vec<Comparison>)> {
    let as_of = match load.phase {
        Phase::Held(as_of) => as_of,
        Phase::Scanning | Phase::Scanned => store.log().head()?.number,
    };
    Ok((as_of, doubles::compare(store, config, load, as_of)?))
}

/// Lists a load's one problem, or takes it off the list.
fn ask_about(intake: &Intake, load: &Load, message: Option<String>) -> Result<()> {
    let Some(type_name) = load.found.intersection(&load.withheld).next() else { return Ok(()) };
    let problem = message.map(|message| Problem::new(ProblemKind::Doubles, None, None, message));
    intake.store.problems().set(&load.system, type_name, Subject::Load, problem.as_slice())
}

/// Notes what a held load has that is equal to a record, before an erasure leaves nothing to compare.
pub fn note_equal_records(intake: &mut Intake, record: &Record) -> Result<()> {
    for load in intake.store.loads().all()?.iter() {
        if !matches!(load.phase, Phase::Held(_)) || !load.withheld.contains(&record.type_name) {
            continue;
        }
        let (_, comparisons) = compare_load(intake.store, intake.config, load)?;
        let mut load = load.clone();
        for pair in comparisons.iter().flat_map(|comparison| &comparison.pairs) {
            if pair.original == record.id {
                load.equals_of_erased.insert(pair.double);
            } else if pair.double == record.id {
                load.equals_of_erased.insert(pair.original);
            }
        }
        intake.store.loads().put(&load)?;
    }
    Ok(())
}

pub fn copy_doubles(intake: &mut Intake, system: &str) -> Result<()> {
    match intake.store.loads().of(system)? {
        Some(load) => release_load(intake, &load),
        None => Ok(()),
    }
}

/// Makes one record of each pair of equal rows, if a system's load is mostly such, and lets the rest through.
pub fn link_doubles(intake: &mut Intake, system: &str) -> Result<()> {
    let Some(load) = intake.store.loads().of(system)? else { return Ok(()) };
    let (_, comparisons) = compare_load(intake.store, intake.config, &load)?;
    let mut joins = Vec::new();
    if matches!(load.phase, Phase::Held(_)) || comparisons.iter().any(Comparison::is_suspect) {
        for pair in comparisons.iter().flat_map(|comparison| &comparison.pairs) {
            joins.extend(merging::join(intake, pair.original, pair.double, Cause::Load)?);
        }
    }
    following::follow_joins(intake, joins)?;
    release_load(intake, &load)?;
    for equal in &load.equals_of_erased {
        erasure::erase(intake, *equal)?;
    }
    // Another system's question may have been about the same pairs.
    for other in intake.store.loads().all()?.iter().filter(|other| matches!(other.phase, Phase::Held(_))) {
        let verdict = compare(intake.store, intake.config, other)?;
        conclude(intake, other.clone(), verdict)?;
    }
    Ok(())
}

/// Ends a load. Its system reads again the part of its feed in which something was withheld. The others' feeds go on,
/// and [`roll_out_next`] adds to them what they have missed.
fn release_load(intake: &mut Intake, load: &Load) -> Result<()> {
    ask_about(intake, load, None)?;
    intake.store.loads().remove(&load.system)?;
    if load.withheld.is_empty() {
        return Ok(());
    }
    intake.store.rollouts().add(&Rollout::of(load, intake.store.log().head()?.number))?;
    if intake.config.has_adapter(&load.system) && intake.store.systems().stage(&load.system)? != Stage::Left {
        let since = intake.store.log().position_at(load.read.min(load.since))?;
        intake.tell(load.system.clone(), AdapterCommand::Replay(since, None))?;
    }
    Ok(())
}

/// Looks at the next `batch` records for those that a load has withheld, and puts them into the feeds.
pub fn roll_out_next(intake: &mut Intake, batch: usize) -> Result<()> {
    let mut looked_at = 0;
    while looked_at < batch
        && let Some((number, rollout)) = intake.store.rollouts().all()?.into_iter().next()
    {
        let mut page = intake.store.records().after(None, rollout.after())?;
        page.truncate(batch - looked_at);
        looked_at += page.len();
        let (records, rest) = rollout.step(intake.config, page);
        for record in records {
            intake.announce(record.id, record.type_name)?;
        }
        intake.store.rollouts().replace(number, rest.as_ref())?;
    }
    Ok(())
}
