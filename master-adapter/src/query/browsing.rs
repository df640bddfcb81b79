//! What people look at: the latest changes, the pace of the log, and records page by page. Each is quick however
//! large the store is.

use crate::Result;
use crate::query::versions;
use crate::rules::claim::Rules;
use crate::rules::record::Record;
use crate::store::Store;
use morhub_schemas::config::Config;
use morhub_schemas::{Event, Offset, Position, RecordId, Timestamp, Udm};
use std::collections::BTreeSet;

/// How many entries of the log are looked at for a list of changes, and for its pace.
const SAMPLE: i64 = 300;
const MAX_RELATIVES: usize = 20;

/// A record, with its place in the order of making.
pub type Placed = (Offset, Udm);

pub struct Change {
    pub time: Timestamp,
    pub event: Event,
    /// Who caused it, if a claim did.
    pub system: Option<String>,
    /// The version that it made.
    pub udm: Udm,
}

fn placed(record: Record) -> Placed {
    (record.first, record.udm())
}

/// The latest versions, newest first.
pub fn latest_changes(store: &Store, at_most: usize) -> Result<Vec<Change>> {
    store.read(|| {
        let mut changes = Vec::new();
        for notice in store
            .log()
            .notices(Offset(store.log().head()?.number.0 - SAMPLE), SAMPLE as usize)?
            .into_iter()
            .rev()
        {
            let entry = store.log().entry(notice.position.number)?;
            let Some(event) = entry.published.as_ref().map(|published| published.event) else { continue };
            let system = if entry.restated {
                None
            } else {
                entry.won.values().next().map(|claim| claim.system.clone())
            };
            let version = versions::rebuild(
                store,
                &store.records().get(notice.record)?,
                notice.position.number,
                entry,
            )?;
            changes.extend(version.map(|record| Change {
                time: notice.time,
                event,
                system,
                udm: record.udm(),
            }));
            if changes.len() == at_most {
                break;
            }
        }
        Ok(changes)
    })
}

/// About how many entries the log got in each of `spans` spans of `millis` from `start`.
pub fn pace(store: &Store, start: Timestamp, millis: i64, spans: usize) -> Result<Vec<i64>> {
    store.read(|| {
        let first = store.log().offset_before(start)?.0 + 1;
        let last = store.log().head()?.number.0;
        let step = (last - first) / (SAMPLE * 2) + 1;
        let mut counts = vec![0; spans];
        for time in store.log().times(first, step, last)? {
            let span = usize::try_from(time.since(start) / millis).ok().and_then(|span| counts.get_mut(span));
            if let Some(count) = span {
                *count += step;
            }
        }
        Ok(counts)
    })
}

/// The records that were made last before a place, newest first.
pub fn newest_udms(
    store: &Store,
    type_name: Option<&str>,
    before: Offset,
    at_most: usize,
) -> Result<Vec<Placed>> {
    Ok(store.records().before(type_name, before, at_most)?.into_iter().map(placed).collect())
}

/// The next few records that were made after a place.
pub fn udms_after(store: &Store, after: Offset) -> Result<Vec<Placed>> {
    Ok(store.records().after(None, after)?.into_iter().map(placed).collect())
}

/// The records that the next few entries of the log are about, and where those end; `None` if `since` is not in it.
pub fn changed_since(
    store: &Store,
    since: Position<Offset>,
) -> Result<Option<(Vec<Placed>, Position<Offset>)>> {
    store.read(|| {
        if !store.log().knows(since)? {
            return Ok(None);
        }
        let notices = store.log().notices(since.number, SAMPLE as usize)?;
        let ids = BTreeSet::from_iter(notices.iter().map(|notice| notice.record));
        let records = ids.into_iter().map(|id| store.records().get(id).map(placed)).collect::<Result<_>>()?;
        Ok(Some((records, notices.last().map_or(since, |notice| notice.position))))
    })
}

/// A few of the other records that share a match key with this one.
pub fn match_candidates(store: &Store, config: &Config, id: RecordId) -> Result<Vec<Udm>> {
    let record = store.records().get(id)?;
    let mut ids = BTreeSet::new();
    for key in record.match_keys(Rules::of(config, &record.type_name)) {
        ids.extend(
            store.lookups().find(&key.0, Some(MAX_RELATIVES))?.into_iter().filter(|other| *other != id),
        );
    }
    living(store, ids)
}

/// A few of the records that this one owns.
pub fn some_owned(store: &Store, id: RecordId) -> Result<Vec<Udm>> {
    living(store, store.lookups().find(&crate::rules::derived::owned_key(id), Some(MAX_RELATIVES))?)
}

fn living(store: &Store, ids: impl IntoIterator<Item = RecordId>) -> Result<Vec<Udm>> {
    let records = ids.into_iter().map(|id| store.records().get(id)).collect::<Result<Vec<_>>>()?;
    Ok(records.iter().filter(|record| record.is_alive()).map(Record::udm).collect())
}
