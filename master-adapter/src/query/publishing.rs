//! What to publish next to a reader of the UDM topic: a subscriber, the live topic, `tail` or the API.

use crate::Result;
use crate::query::versions;
use crate::rules::cursor::{Cursor, Fill};
use crate::rules::revision::Audience;
use crate::store::{Notice, Store, Subject};
use morhub_schemas::config::Subscriber;
use morhub_schemas::wire::MESSAGE_BYTES;
use morhub_schemas::{Digest, Event, Offset, Problem, ProblemKind, Udm, to_json};
use std::collections::HashSet;

/// The most log entries looked at in one go.
const BATCH: usize = 1000;
/// The same for [`pass_over`], which may stop at the first.
const PASSED_AT_ONCE: i64 = 250;

pub struct Publication {
    /// `TYPE.EVENT`.
    pub key: String,
    /// `RECORD:VERSION`.
    pub id: String,
    /// The UDM's JSON.
    pub body: String,
    pub replay: bool,
    /// Where it is in the log, or in the fill.
    place: Offset,
}

/// Collects publications until there are enough.
struct Batch<'a> {
    subscriber: &'a Subscriber,
    publications: Vec<Publication>,
    bytes: usize,
    at_most: usize,
}

impl Cursor {
    /// Moves just past one of the publications that it would get next.
    pub fn pass(&mut self, publication: &Publication) {
        match &mut self.fill {
            Some(fill) => fill.after = publication.place,
            None => self.since = publication.place,
        }
    }
}

impl Batch<'_> {
    /// Without an event, the version stands for all that came before it.
    fn add(&mut self, event: Option<Event>, udm: Udm, replay: bool, place: Offset) {
        let is_whole = event.is_none();
        if let Some(event) = event.or_else(|| self.subscriber.event_for(&udm))
            && let Some(udm) = self.subscriber.view(event, udm, is_whole)
        {
            let key = routing_key(&udm.type_name, event);
            let body = to_json(&udm);
            self.bytes += body.len();
            self.publications.push(Publication {
                key,
                id: format!("{}:{}", udm.id, udm.version),
                body,
                replay,
                place,
            });
        }
    }

    fn is_full(&self) -> bool {
        self.bytes >= MESSAGE_BYTES || self.publications.len() >= self.at_most
    }
}

/// The next publications for a reader, whose cursor moves past them. There may be none although it is behind.
pub fn publications(
    store: &Store,
    subscriber: &Subscriber,
    cursor: &mut Cursor,
    at_most: usize,
) -> Result<Vec<Publication>> {
    let mut batch = Batch { subscriber, publications: Vec::new(), bytes: 0, at_most };
    store.read(|| match cursor.fill.take() {
        Some(fill) => send_all(store, fill, &mut batch).map(|rest| cursor.fill = rest),
        None => follow(store, cursor, &mut batch),
    })?;
    Ok(batch.publications)
}

/// Moves a cursor past the next entries up to `last`, as long as they make no version, or one whose routing key is among
/// the `unheard`. That costs far less than making their documents.
pub fn pass_over(store: &Store, cursor: &mut Cursor, last: Offset, unheard: &HashSet<String>) -> Result<()> {
    // In these two cases a version's key is not that of its entry.
    if cursor.fill.is_some() || cursor.since < store.log().horizon()? {
        return Ok(());
    }
    while cursor.since < last {
        let page_end = last.min(Offset(cursor.since.0 + PASSED_AT_ONCE));
        for (offset, type_name, event) in store.log().events(cursor.since, page_end)? {
            if event.is_some_and(|event| !unheard.contains(&routing_key(&type_name, event))) {
                return Ok(());
            }
            cursor.since = offset;
        }
        cursor.since = page_end;
    }
    Ok(())
}

fn routing_key(type_name: &str, event: Event) -> String {
    format!("{type_name}.{event}")
}

/// Lists as a problem that a reader goes without a version which the broker cannot carry.
pub fn note_too_large(store: &Store, reader: &str, publication: &Publication) -> Result<()> {
    let message = format!(
        "the version {} is too large for the broker, and was not published; read it with `morhub get`, shorten \
         its largest values, and discard this problem",
        publication.id
    );
    let problem = Problem::new(ProblemKind::Refused, None, None, message);
    let type_name = publication.key.split('.').next().unwrap_or_default();
    let subject = Subject::Event(Digest::of(&publication.id));
    store.write(|| store.problems().set(reader, type_name, subject, &[problem]))
}

/// Returns what is left of the fill.
fn send_all(store: &Store, mut fill: Fill, batch: &mut Batch) -> Result<Option<Fill>> {
    let mut records = store.records().after(None, fill.after)?;
    records.retain(|record| record.first <= fill.as_of);
    let ended = records.is_empty();
    for record in records {
        if batch.is_full() {
            break;
        }
        fill.after = record.first;
        let then = if record.offset <= fill.as_of {
            Some(record)
        } else {
            versions::last_version(store, &record, |offset, _, _| offset <= fill.as_of)?
        };
        if let Some(then) = then.filter(|then| fill.again || then.is_alive()) {
            batch.add(None, then.udm(), fill.again, fill.after);
        }
    }
    Ok(if ended { None } else { Some(fill) })
}

fn follow(store: &Store, cursor: &mut Cursor, batch: &mut Batch) -> Result<()> {
    let horizon = store.log().horizon()?;
    for notice in store.log().notices(cursor.since, BATCH)? {
        if batch.is_full() {
            break;
        }
        cursor.since = notice.position.number;
        let (until, only) = &cursor.replay;
        let replay = cursor.since <= *until;
        let skipped = replay && only.as_ref().is_some_and(|only| *only != notice.type_name);
        if !skipped
            && !matches!(notice.audience, Audience::Only(_) | Audience::Nobody)
            && batch.subscriber.wants_type(&notice.type_name)
            && let Some((event, udm)) = version(store, &notice)?
        {
            batch.add((cursor.since > horizon).then_some(event), udm, replay, cursor.since);
        }
    }
    Ok(())
}

/// The version that an entry made. A record's newest has its links and sources as they are now, like `export`.
fn version(store: &Store, notice: &Notice) -> Result<Option<(Event, Udm)>> {
    let offset = notice.position.number;
    let entry = store.log().entry(offset)?;
    let Some(published) = &entry.published else { return Ok(None) };
    let event = published.event;
    let record = store.records().get(notice.record)?;
    if record.offset == offset {
        return Ok(Some((event, record.udm())));
    }
    Ok(versions::rebuild(store, &record, offset, entry)?.map(|then| (event, then.udm())))
}
