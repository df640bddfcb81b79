//! The outbox: requests stay here, in change batches, until the master's ack covers them.

use crate::connector::{Connector, Entry, Put, StateTable, Which};
use crate::{Error, Result};
use foldhash::HashSet;
use morhub_schemas::json::Embedded;
use morhub_schemas::wire::MESSAGE_BYTES;
use morhub_schemas::{Position, Request, Sequence, World, to_json};

/// The requests of one transaction.
#[derive(Default)]
pub struct Outbox {
    requests: Vec<String>,
    /// How many of them make claims.
    claiming: usize,
    /// Record IDs and match keys of which the master is about to learn something that bears on an insert:
    /// that the record was deleted here, or that a row with the key is here already.
    pub insert_fences: Vec<String>,
}

fn name(sequence: Sequence) -> String {
    format!("{:020}", sequence.0)
}

impl Outbox {
    /// Adds a request, and returns its number. `last` ends the change batches made before this transaction.
    pub fn push(&mut self, request: &Request, last: Position<Sequence>) -> Sequence {
        self.requests.push(to_json(request));
        self.claiming += usize::from(request.deleted || !request.changes.is_empty());
        self.newest(last)
    }

    pub fn newest(&self, last: Position<Sequence>) -> Sequence {
        Sequence(last.number.0 + self.requests.len() as i64)
    }

    /// Stores the requests as change batches of at most `batch`, and moves `last` on.
    pub fn flush(
        self,
        db: &mut dyn Connector,
        world: &mut dyn World,
        batch: usize,
        last: &mut Position<Sequence>,
    ) -> Result<()> {
        let mut change_batches = Vec::new();
        let mut rest = &self.requests[..];
        while !rest.is_empty() {
            let mut bytes = 0;
            let fits = |request: &&String| {
                bytes += request.len();
                bytes == request.len() || bytes <= MESSAGE_BYTES
            };
            let (change_batch, later) = rest.split_at(rest.iter().take(batch).take_while(fits).count());
            *last = Position {
                number: Sequence(last.number.0 + change_batch.len() as i64),
                stamp: world.nonce(),
            };
            change_batches.push(Entry {
                name: name(last.number),
                tag: to_json(&(last.stamp, self.claiming > batch / 2)),
                body: format!("[{}]", change_batch.join(",")).into_bytes(),
            });
            rest = later;
        }
        if !change_batches.is_empty() {
            db.write_entries(StateTable::Outbox, Put::Either, change_batches)?;
        }
        if !self.insert_fences.is_empty() {
            db.write_entries(
                StateTable::InsertFences,
                Put::Either,
                vec![Entry {
                    name: name(last.number),
                    body: to_json(&self.insert_fences).into_bytes(),
                    ..Entry::default()
                }],
            )?;
        }
        Ok(())
    }

    /// The insert fences of all requests past `ack`.
    pub fn insert_fences_past(&self, db: &mut dyn Connector, ack: Sequence) -> Result<HashSet<String>> {
        let mut insert_fences = HashSet::from_iter(self.insert_fences.iter().cloned());
        for entry in db.read_entries(StateTable::InsertFences, Which::AfterName(&name(ack), usize::MAX))? {
            insert_fences.extend(serde_json::from_slice::<Vec<String>>(&entry.body)?);
        }
        Ok(insert_fences)
    }
}

/// A change batch as the outbox keeps it.
pub struct Stored {
    pub sequence: Position<Sequence>,
    pub bulk: bool,
    pub requests: Embedded,
}

/// The next change batches after `sent`.
pub fn change_batches(db: &mut dyn Connector, sent: Sequence, limit: usize) -> Result<Vec<Stored>> {
    let change_batch = |entry: Entry| {
        let (number, (stamp, bulk)) =
            (Sequence(entry.name.parse().unwrap_or_default()), serde_json::from_str(&entry.tag)?);
        Ok(Stored {
            sequence: Position { number, stamp },
            bulk,
            requests: Embedded(String::from_utf8(entry.body).map_err(Error::damaged)?),
        })
    };
    db.read_entries(StateTable::Outbox, Which::AfterName(&name(sent), limit))?
        .into_iter()
        .map(change_batch)
        .collect()
}

/// Whether a position is the end of a change batch that is here.
pub fn holds(db: &mut dyn Connector, position: Position<Sequence>) -> Result<bool> {
    let has_stamp = |entry: &Entry| {
        serde_json::from_str(&entry.tag).is_ok_and(|(stamp, _): (u64, bool)| stamp == position.stamp)
    };
    Ok(db.read_entries(StateTable::Outbox, Which::Named(&[name(position.number)]))?.iter().any(has_stamp))
}

/// Drops the change batches up to a number.
pub fn acknowledge(db: &mut dyn Connector, ack: Sequence) -> Result<()> {
    db.trim_entries(StateTable::Outbox, &name(ack))?;
    db.trim_entries(StateTable::InsertFences, &name(ack))
}
