//! The log: appending to it, and reading it as feeds, histories and published versions.

use super::{Store, json, limit, record_id};
use crate::claim::Rules;
use crate::history::{HistoryLine, ledger};
use crate::record::{Entry, Record};
use crate::{Error, Result};
use morhub_schemas::config::Config;
use morhub_schemas::{Event, Offset, Position, RecordId, RequestResult, Udm, to_json};
use rusqlite::Row;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, btree_map};

/// A log entry without its body: word that a record is worth another look.
pub(crate) struct Notice {
    pub position: Position<Offset>,
    pub record: RecordId,
    pub type_name: String,
    pub audience: Audience,
    /// What came of the request, and for which system.
    pub result: Option<(String, RequestResult)>,
}

/// The systems that need to hear of an entry.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Audience {
    All,
    AllBut(String),
    Only(String),
}

fn position(row: &Row) -> Result<Position<Offset>> {
    Ok(Position { number: Offset(row.get(0)?), stamp: row.get::<_, i64>(1)?.cast_unsigned() })
}

impl Store {
    /// The end of the log.
    pub fn head(&self) -> Result<Position<Offset>> {
        Ok(self
            .one("SELECT number, stamp FROM log ORDER BY number DESC LIMIT 1", [], position)?
            .unwrap_or_default())
    }

    /// Whether a position is in this log, and not in one that a restore has replaced.
    pub(crate) fn knows(&self, since: Position<Offset>) -> Result<bool> {
        let found = self.one("SELECT number, stamp FROM log WHERE number = ?", [since.number.0], position)?;
        Ok(found.unwrap_or_default() == since)
    }

    pub(crate) fn append(&self, notice: &Notice, entry: &Entry) -> Result<()> {
        let Notice { position: Position { number, stamp }, record, type_name, audience, result } = notice;
        self.execute(
            "INSERT INTO log VALUES (?, ?, ?, ?, ?, ?, ?)",
            (
                number.0,
                stamp.cast_signed(),
                record.bytes(),
                type_name,
                to_json(audience),
                to_json(result),
                to_json(entry),
            ),
        )
    }

    pub(crate) fn notices(&self, after: Offset, at_most: usize) -> Result<Vec<Notice>> {
        let sql = "SELECT number, stamp, record, type, audience, result FROM log WHERE number > ? ORDER BY number LIMIT ?";
        self.all(sql, (after.0, limit(Some(at_most))), |row| {
            let (position, record) = (position(row)?, record_id(row, 2)?);
            Ok(Notice {
                position,
                record,
                type_name: row.get(3)?,
                audience: json(row, 4)?,
                result: json(row, 5)?,
            })
        })
    }

    fn entry(&self, offset: Offset) -> Result<Entry> {
        let entry = self.one("SELECT entry FROM log WHERE number = ?", [offset.0], |row| json(row, 0))?;
        entry.ok_or_else(|| Error::Damaged(format!("log entry {offset} is missing")))
    }

    /// A record's history, oldest first.
    pub(crate) fn entries(&self, record: &Record) -> Result<Vec<Entry>> {
        let (mut entries, mut next) = (Vec::new(), record.last);
        while next != Offset::default() {
            let entry = self.entry(next)?;
            next = entry.previous;
            entries.push(entry);
        }
        entries.reverse();
        Ok(entries)
    }

    pub fn history(&self, config: &Config, id: RecordId) -> Result<Vec<HistoryLine>> {
        let record = self.record(id)?;
        Ok(ledger(Rules::of(config, &record.type_name), &record, self.entries(&record)?))
    }

    /// Visits the versions that the next `at_most` entries made, as they were then, until `visit` has had
    /// enough. Returns the offset reached.
    pub fn versions(
        &self,
        after: Offset,
        at_most: usize,
        mut visit: impl FnMut(Event, Udm) -> bool,
    ) -> Result<Offset> {
        self.read(|| {
            let mut reached = after;
            for notice in self.notices(after, at_most)? {
                reached = notice.position.number;
                if !matches!(notice.audience, Audience::Only(_))
                    && let Some((event, udm)) = self.version(&notice)?
                    && !visit(event, udm)
                {
                    break;
                }
            }
            Ok(reached)
        })
    }

    fn version(&self, notice: &Notice) -> Result<Option<(Event, Udm)>> {
        let offset = notice.position.number;
        let Entry { won, published: Some(published), .. } = self.entry(offset)? else { return Ok(None) };
        let mut record = Record::new(notice.record, &notice.type_name);
        record.winners = won.into_iter().map(|(property, claim)| (property, (claim, offset))).collect();
        let mut holders = BTreeMap::new();
        for (property, at) in published.holders {
            let holder = match holders.entry(at) {
                btree_map::Entry::Occupied(known) => known.into_mut(),
                btree_map::Entry::Vacant(unknown) => unknown.insert(self.entry(at)?),
            };
            record.winners.extend(holder.won.remove(&property).map(|claim| (property, (claim, at))));
        }
        (record.version, record.links, record.offset) = (published.version, published.links, offset);
        Ok(Some((published.event, record.udm())))
    }

    /// How far the log has been published on the UDM topic.
    pub fn topic_cursor(&self) -> Result<Offset> {
        Ok(self.one("SELECT topic FROM hub", [], |row| Ok(Offset(row.get(0)?)))?.unwrap_or_default())
    }

    pub fn put_topic_cursor(&self, cursor: Offset) -> Result<()> {
        self.execute("UPDATE hub SET topic = ?", [cursor.0])
    }
}
