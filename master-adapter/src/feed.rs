//! Answers a system's ask from the log.

use crate::Result;
use crate::record::Record;
use crate::settling::Round;
use crate::store::Store;
use morhub_schemas::wire::{Ask, Feed, FeedRecord, MESSAGE_BYTES, Winner};
use morhub_schemas::{Timestamp, size_of_value};
use std::collections::{BTreeMap, HashMap};

/// The feed for `ask`, unless there is no news for it yet. It covers at most `limit` log entries.
pub fn answer(
    store: &Store,
    ask: &Ask,
    round: Option<&Round>,
    clock: Timestamp,
    limit: usize,
) -> Result<Option<Feed>> {
    let probe = round.map_or(0, |round| round.probe);
    let mut feed = Feed {
        hub: store.hub(),
        ticket: ask.ticket,
        clock,
        ack: store.ack(&ask.system)?,
        reached: None,
        at_head: false,
        records: Vec::new(),
        probe,
        thorough: round.is_some_and(Round::is_first),
        orders: Vec::new(),
    };
    if ask.hub.is_some_and(|hub| hub != store.hub()) || !store.knows(ask.since)? {
        return Ok(Some(feed));
    }
    feed.reached = Some(ask.since);
    feed.orders = store.orders(&ask.system, ask.obeyed)?;
    if let Some(wants) = &ask.wants {
        fill(store, ask, wants, limit, &mut feed)?;
    }
    let news = feed.reached != Some(ask.since)
        || feed.ack != ask.ack
        || !feed.orders.is_empty()
        || (probe != 0 && probe != ask.probe_heard);
    Ok((news || ask.at_once).then_some(feed))
}

fn fill(
    store: &Store,
    ask: &Ask,
    wants: &BTreeMap<String, Vec<String>>,
    limit: usize,
    feed: &mut Feed,
) -> Result<()> {
    let (mut places, mut bytes) = (HashMap::new(), 0);
    for notice in store.notices(ask.since.number, limit)? {
        feed.reached = Some(notice.position);
        let Some(properties) = wants.get(&notice.type_name) else { continue };
        if notice.audience.is_some_and(|system| system != ask.system) {
            continue;
        }
        let place = *places.entry(notice.record).or_insert(feed.records.len());
        if place == feed.records.len() {
            let record = view(store.record(notice.record)?, &ask.system, properties);
            bytes += record.properties.values().map(|winner| size_of_value(&winner.value)).sum::<usize>();
            feed.records.push(record);
        }
        feed.records[place]
            .results
            .extend(notice.result.filter(|(system, _)| *system == ask.system).map(|(_, result)| result));
        if bytes >= MESSAGE_BYTES {
            break;
        }
    }
    feed.at_head = feed.reached == Some(store.head()?);
    Ok(())
}

fn view(mut record: Record, system: &str, wanted: &[String]) -> FeedRecord {
    let withheld = record.spared.iter().chain(&record.left).any(|other| other == system);
    let gone = record.gone();
    let winners = wanted.iter().filter_map(|property| record.winners.remove_entry(property));
    let properties = winners.map(|(name, (claim, _))| {
        (name, Winner { time: claim.edited(), hops: claim.hops, value: claim.value })
    });
    let parked = record.parked.into_iter().filter(|parked| parked.claim.system == system && !parked.beaten);
    FeedRecord {
        withheld,
        results: Vec::new(),
        restored: record.restored,
        properties: properties.collect(),
        type_name: record.type_name,
        id: record.id,
        deleted: record.version.deleted,
        gone,
        parked: parked.map(|parked| parked.property).collect(),
        links: record.links.rows_in(system).to_vec(),
    }
}
