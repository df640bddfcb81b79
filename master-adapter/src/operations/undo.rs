//! Withdraws one system's edits in a window of time. What the other claims make of each record then goes to every
//! system, like any other change.

use crate::ingest::following;
use crate::ingest::intake::Intake;
use crate::operations::shortfall;
use crate::query::trees;
use crate::rules::claim::Rules;
use crate::rules::record::{Entry, Record};
use crate::rules::undo::{Below, PartHistory, Past, reverse};
use crate::rules::withdrawal::covers;
use crate::store::Store;
use crate::{Error, Result};
use morhub_schemas::config::Config;
use morhub_schemas::wire::{AdapterCommand, MAX_AHEAD_MILLIS, Window};
use morhub_schemas::{DELETED, NativeId, Offset, RecordId, Timestamp, Value, json, slot};
use serde::Serialize;
use std::collections::BTreeSet;

/// One value that an undo changes. The property `deleted` stands for the record as a whole.
#[derive(Serialize, schemars::JsonSchema)]
pub struct Reversal {
    #[serde(rename = "type")]
    pub type_name: String,
    pub id: RecordId,
    /// Its row in the system whose edits are withdrawn.
    pub native_id: Option<NativeId>,
    pub property: String,
    pub from: Value,
    pub to: Value,
}

/// The records that may have a claim in the window, oldest first.
fn touched_in(store: &Store, window: &Window) -> Result<BTreeSet<RecordId>> {
    let mut records = BTreeSet::new();
    let mut after = store.log().offset_before(window.since.plus(-MAX_AHEAD_MILLIS))?;
    loop {
        let notices = store.log().notices(after, 1000)?;
        let Some(last) = notices.last() else { return Ok(records) };
        after = last.position.number;
        let wanted = notices
            .iter()
            .filter(|notice| window.type_name.as_ref().is_none_or(|only| *only == notice.type_name));
        records.extend(wanted.map(|notice| notice.record));
    }
}

fn below(store: &Store, config: &Config, id: RecordId, window: &Window) -> Result<Below> {
    for id in trees::with_descendants(store, id)?.into_iter().skip(1) {
        let record = store.records().get(id)?;
        let name = Rules::of(config, &record.type_name).declared.owner();
        let placing = name.and_then(|name| Some((record.first, name, record.winner(name)?)));
        if record.is_alive() && placing.is_some_and(|placing| !covers(window, &record.type_name, &placing)) {
            return Ok(Below::SomethingThatStays);
        }
    }
    Ok(Below::NothingThatStays)
}

fn past(store: &Store, config: &Config, record: &Record, window: &Window) -> Result<Past> {
    let mut parts = Vec::new();
    for part in &record.parts {
        for id in part.ids() {
            if let Some(merged) = store.records().find(id)? {
                parts.push(PartHistory { part: part.id, entries: store.log().entries(&merged)? });
            }
        }
    }
    Ok(Past { entries: store.log().entries(record)?, parts, below: below(store, config, record.id, window)? })
}

/// Visits each record in the window as it is and as an undo would leave it, with its history so far.
pub(crate) fn each_undone<E: From<Error>>(
    store: &Store,
    config: &Config,
    window: &Window,
    mut visit: impl FnMut(&Record, &Record, &[Entry]) -> Result<(), E>,
) -> Result<(), E> {
    store.read(|| {
        for id in touched_in(store, window)? {
            let before = store.records().get(id)?;
            if before.merged_into.is_some() {
                continue;
            }
            let mut after = before.clone();
            let past = past(store, config, &before, window)?;
            let rules = Rules::of(config, &before.type_name);
            reverse(&mut after, rules, &past, window, Offset(i64::MAX), window.until);
            visit(&before, &after, &past.entries)?;
        }
        Ok(())
    })
}

/// Why edits from this time on cannot be withdrawn. Where the log has been thinned out, the values from before an edit
/// are gone, and withdrawing it would leave blanks.
pub fn undo_refusal(store: &Store, since: Timestamp) -> Result<Option<String>> {
    if store.log().offset_before(since)? >= store.log().horizon()? {
        return Ok(None);
    }
    Ok(Some(format!("the history from {since} is past `retain` and no longer whole; give a later --since")))
}

/// What an undo would change.
pub fn each_reversal<E: From<Error>>(
    store: &Store,
    config: &Config,
    window: &Window,
    mut visit: impl FnMut(Reversal) -> Result<(), E>,
) -> Result<(), E> {
    each_undone(store, config, window, |before, after, _| {
        if after.version.number == before.version.number {
            return Ok(());
        }
        let declared = Rules::of(config, &before.type_name).declared;
        let mut changed = Vec::from_iter(after.version.changed.iter().map(|name| slot::field(name)));
        changed.dedup();
        let values = changed
            .into_iter()
            .map(|name| (before.whole(declared, name), after.whole(declared, name), name.to_owned()));
        let [was, is] = [before, after].map(|record| Value::Bool(record.version.deleted));
        for (from, to, property) in values.chain((was != is).then(|| (was, is, DELETED.to_owned()))) {
            let native_id = before.links.rows_in(&window.system).first().cloned();
            let type_name = before.type_name.clone();
            visit(Reversal { type_name, id: before.id, native_id, property, from, to })?;
        }
        Ok(())
    })
}

/// The reply counts the records that it has changed, and has its [`crate::operations::shortfall::Shortfall`].
pub fn undo(intake: &mut Intake, window: &Window) -> Result<Value> {
    let shortfall = shortfall::shortfall(intake.store, intake.config, window)?;
    let mut changed = 0;
    for id in touched_in(intake.store, window)? {
        let draft = intake.draft(id)?;
        let past = past(intake.store, intake.config, &draft.record, window)?;
        let version = draft.record.version.number;
        intake.save(None, draft, |record, rules, offset, now| {
            reverse(record, rules, &past, window, offset, now).unwrap_or_default()
        })?;
        let has_changed = |record: &Record| record.version.number != version && record.merged_into.is_none();
        if has_changed(&intake.store.records().get(id)?) {
            changed += 1;
        }
        following::mend_references(intake, id)?;
    }
    if intake.config.has_adapter(&window.system) {
        intake.tell(window.system.clone(), AdapterCommand::PutBack(window.clone()))?;
    }
    Ok(json!({ "records": changed, "shortfall": shortfall }))
}
