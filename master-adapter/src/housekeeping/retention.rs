//! Thins out the log's oldest part. Of each record it keeps the last version there, so that reading the log from
//! its start still gives every record, and then every later change.

use crate::Result;
use crate::rules::record::Entry;
use crate::store::Store;
use morhub_schemas::{DELETED, Offset, Timestamp};
use std::collections::{BTreeMap, BTreeSet};

const BATCH: usize = 500;

#[derive(PartialEq)]
pub enum Trimmed {
    None,
    Some,
}

/// Moves the horizon over a batch of the entries that are older than `before` and not past `limit`.
pub fn trim(store: &Store, before: Timestamp, limit: Offset) -> Result<Trimmed> {
    let horizon = store.log().horizon()?;
    let due = |count| -> Result<Vec<_>> {
        let notices = store.log().notices(horizon, count)?.into_iter();
        Ok(notices.take_while(|notice| notice.time < before && notice.position.number <= limit).collect())
    };
    if due(1)?.is_empty() {
        return Ok(Trimmed::None);
    }
    store.write(|| {
        let notices = due(BATCH)?;
        let mut newest = BTreeMap::new();
        let horizon = notices.last().map_or(horizon, |notice| notice.position.number);
        for notice in notices {
            let offset = notice.position.number;
            if store.log().entry(offset)?.is_history() {
                newest.insert(notice.record, offset);
            } else if offset != horizon {
                // The last stays, since it may be the end of the log.
                store.log().rewrite(offset, None)?;
            }
        }
        for last in newest.into_values() {
            for (offset, entry) in thin(store.log().chain(last).collect::<Result<_>>()?) {
                store.log().rewrite(offset, entry.as_ref())?;
            }
        }
        store.log().put_horizon(horizon)?;
        Ok(Trimmed::Some)
    })
}

/// What is left of each entry of a chain, which is given newest first: the last version, and the claims that it
/// or a later one is made of.
fn thin(mut chain: Vec<(Offset, Entry)>) -> Vec<(Offset, Option<Entry>)> {
    let mut needed = BTreeSet::new();
    let mut newest_seen = BTreeSet::new();
    let mut withdrawn = BTreeSet::new();
    let version = chain.iter().position(|(_, entry)| entry.published.is_some());
    for (at, (offset, entry)) in chain.iter_mut().enumerate() {
        let is_version = Some(at) == version;
        if !is_version {
            entry.published = None;
        }
        needed.extend(entry.published.iter().flat_map(|published| published.holders.clone()));
        withdrawn.extend(std::mem::take(&mut entry.withdrawn));
        entry.won.retain(|name, _| name != DELETED || !withdrawn.contains(&(*offset, name.clone())));
        entry.won.retain(|name, _| {
            newest_seen.insert(name.clone()) || is_version || needed.contains(&(name.clone(), *offset))
        });
        // The changes before it are gone, so it stands for the total that it made.
        entry.won.values_mut().for_each(|claim| claim.add = None);
        entry.lost = BTreeMap::new();
        entry.restated = false;
    }
    let mut previous = Offset::default();
    let relink = |(at, (offset, entry)): (usize, (Offset, Entry))| {
        // A later entry may name the newest as its predecessor.
        let stays = at == 0 || entry.is_history();
        (offset, stays.then(|| Entry { previous: std::mem::replace(&mut previous, offset), ..entry }))
    };
    chain.into_iter().enumerate().rev().map(relink).collect()
}
