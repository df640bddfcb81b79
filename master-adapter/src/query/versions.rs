//! Rebuilds a record's past from the log: its history, and its versions as they were.

use crate::Result;
use crate::rules::claim::Rules;
use crate::rules::history::{HistoryLine, lines};
use crate::rules::milestones;
use crate::rules::record::{Entry, Published, Record};
use crate::store::Store;
use morhub_schemas::config::Config;
use morhub_schemas::{Offset, RecordId, Timestamp, Udm};
use std::collections::{BTreeMap, btree_map};

pub fn history(store: &Store, config: &Config, id: RecordId) -> Result<Vec<HistoryLine>> {
    store.read(|| {
        let record = store.records().get(id)?;
        Ok(lines(Rules::of(config, &record.type_name), &record, store.log().entries(&record)?))
    })
}

/// The claims in a record's last few log entries, with those that are its values. Tells whether that is all.
pub fn recent_history(
    store: &Store,
    config: &Config,
    id: RecordId,
    entries: usize,
) -> Result<(Vec<HistoryLine>, bool)> {
    store.read(|| {
        let record = store.records().get(id)?;
        let mut found = store.log().chain(record.last).take(entries).collect::<Result<BTreeMap<_, _>>>()?;
        let is_whole = found.values().next().is_none_or(|oldest| oldest.previous == Offset::default());
        let mut older = BTreeMap::<Offset, Entry>::new();
        for (name, (claim, at)) in record.winners.iter().filter(|(_, (_, at))| !found.contains_key(at)) {
            let entry = Entry {
                won: BTreeMap::new(),
                lost: BTreeMap::new(),
                published: None,
                ..store.log().entry(*at)?
            };
            older.entry(*at).or_insert(entry).won.insert(name.clone(), claim.clone());
        }
        found.extend(older);
        Ok((lines(Rules::of(config, &record.type_name), &record, found.into_values().collect()), is_whole))
    })
}

/// A record as it was at a time by the master's clock, if a version from then is kept.
pub fn udm_at(store: &Store, id: RecordId, time: Timestamp) -> Result<Option<Udm>> {
    store.read(|| {
        let found = last_version(store, &store.records().get(id)?, |_, entry, _| entry.at <= time)?;
        Ok(found.map(|record| record.udm()))
    })
}

/// The record as it was in the newest version that passes `test`. All older ones must pass it too.
pub(crate) fn last_version(
    store: &Store,
    record: &Record,
    test: impl Fn(Offset, &Entry, &Published) -> bool,
) -> Result<Option<Record>> {
    let list_if_too_new = |offset| -> Result<_> {
        let Some(entry) = store.log().entry_of(record.id, offset)? else { return Ok(None) };
        let too_new = entry.published.as_ref().filter(|published| !test(offset, &entry, published));
        Ok(too_new.map(|published| published.milestones.clone()))
    };
    let start = milestones::oldest_too_new(record.milestones.clone(), list_if_too_new)?;
    for link in store.log().chain(start.unwrap_or(record.offset)) {
        let (offset, entry) = link?;
        if entry.published.as_ref().is_some_and(|published| test(offset, &entry, published)) {
            return rebuild(store, record, offset, entry);
        }
    }
    Ok(None)
}

/// The record as it was in the version that an entry made, if it made one.
pub(crate) fn rebuild(store: &Store, now: &Record, offset: Offset, entry: Entry) -> Result<Option<Record>> {
    let Entry { won, published: Some(published), .. } = entry else { return Ok(None) };
    let mut record = Record::new(now.id, &now.type_name);
    record.winners = won.into_iter().map(|(property, claim)| (property, (claim, offset))).collect();
    let mut holders = BTreeMap::new();
    for (property, at) in published.holders {
        let holder = match holders.entry(at) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(unknown) => unknown.insert(store.log().entry(at)?),
        };
        record.winners.extend(holder.won.remove(&property).map(|claim| (property, (claim, at))));
    }
    record.version = published.version;
    record.links = published.links;
    record.offset = offset;
    Ok(Some(record))
}
