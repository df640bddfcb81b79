//! The log: appending to it, reading it, and thinning out its oldest part.

use super::database::{Insert, Row, cells};
use super::{Store, numbers, packed};
use crate::rules::record::{Entry, Record};
use crate::rules::revision::Audience;
use crate::{Error, Result};
use morhub_schemas::{Event, Offset, Position, RecordId, RequestResult, Timestamp, World, to_json};

const APPEND: Insert = Insert {
    table: "log",
    sql: "INSERT INTO log VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)",
    key_columns: 0,
};

/// A log entry without its body: word that a record is worth another look.
pub(crate) struct Notice {
    pub position: Position<Offset>,
    /// By the master's clock.
    pub time: Timestamp,
    pub record: RecordId,
    pub type_name: String,
    pub audience: Audience,
    /// What came of the request, and for which system.
    pub result: Option<(String, RequestResult)>,
}

fn position(row: Row) -> Result<Position<Offset>> {
    Ok(Position { number: Offset(row.integer(0)?), stamp: row.integer(1)?.cast_unsigned() })
}

/// Every entry has one, so it is kept short.
fn spell(audience: &Audience) -> String {
    match audience {
        Audience::All => "*".to_owned(),
        Audience::AllBut(system) => ["-", system].concat(),
        Audience::Only(system) => ["+", system].concat(),
        Audience::Nobody => String::new(),
    }
}

/// The reverse of [`spell`]. Format 1 has JSON.
fn audience(text: &str) -> Result<Audience> {
    Ok(match text.split_at_checked(1) {
        None => Audience::Nobody,
        Some(("*", _)) => Audience::All,
        Some(("-", system)) => Audience::AllBut(system.to_owned()),
        Some(("+", system)) => Audience::Only(system.to_owned()),
        Some(_) => serde_json::from_str(text)?,
    })
}

#[derive(Clone, Copy)]
pub struct Log<'a> {
    pub(super) store: &'a Store,
}

impl Log<'_> {
    /// The end of the log.
    pub fn head(self) -> Result<Position<Offset>> {
        self.position_at(Offset(i64::MAX))
    }

    /// The last position that is not past `offset`.
    pub(crate) fn position_at(self, offset: Offset) -> Result<Position<Offset>> {
        let sql = "SELECT number, stamp FROM log WHERE number <= ?1 ORDER BY number DESC LIMIT 1";
        Ok(self.store.one(sql, cells![offset], position)?.unwrap_or_default())
    }

    /// Whether a position is in this log, and not in one that a restore has replaced.
    pub(crate) fn knows(self, since: Position<Offset>) -> Result<bool> {
        let found = self.position_at(since.number)?;
        Ok(found == since || (found.number != since.number && since.number <= self.horizon()?))
    }

    /// A stamp for the entries of one transaction.
    pub(crate) fn new_stamp(self, world: &mut dyn World) -> u64 {
        let random = world.nonce();
        self.store.location.map_or(random, |location| location.mark(random))
    }

    /// Whether an entry was made on another host or under another path, by this store or by a copy of it.
    pub fn is_from_elsewhere(self, position: Position<Offset>) -> bool {
        self.store.location.is_some_and(|location| location.is_foreign(position.stamp))
    }

    /// Up to this offset, the log keeps only each record's last version.
    pub fn horizon(self) -> Result<Offset> {
        self.store.numbers().get(numbers::HORIZON).map(Offset)
    }

    pub(crate) fn put_horizon(self, horizon: Offset) -> Result<()> {
        self.store.numbers().put(numbers::HORIZON, horizon.0)
    }

    /// The offset after which the entries are from `time` or later.
    pub fn offset_before(self, time: Timestamp) -> Result<Offset> {
        let mut low = 0;
        let mut high = self.head()?.number.0;
        while low < high {
            let middle = (low + high) / 2;
            match self.notices(Offset(middle), 1)?.pop() {
                Some(next) if next.time < time => low = next.position.number.0,
                _ => high = middle,
            }
        }
        Ok(Offset(low))
    }

    pub(crate) fn append(self, notice: &Notice, entry: &Entry) -> Result<()> {
        let Notice { position: Position { number, stamp }, time, record, type_name, audience, result } =
            notice;
        debug_assert!(self.store.in_transaction.get(), "an entry commits together with its record");
        debug_assert!(entry.previous < *number, "a chain leads back in the log");
        let audience = spell(audience);
        let result = result.as_ref().map(to_json).unwrap_or_default();
        let entry = self.pack(entry);
        self.store.db.insert(
            &APPEND,
            cells![*number, stamp.cast_signed(), time.0, record, type_name, &audience, &result, "", &*entry],
        )
    }

    fn pack(self, entry: &Entry) -> Vec<u8> {
        packed::pack_entry(entry, &self.store.name_lists().for_writing())
    }

    /// Replaces an entry with one that stands for more, and so concerns every system; or removes it.
    pub(crate) fn rewrite(self, offset: Offset, entry: Option<&Entry>) -> Result<()> {
        match entry {
            Some(entry) => self.store.db.execute(
                "UPDATE log SET audience = ?2, result = '', entry = '', packed = ?3 WHERE number = ?1",
                cells![offset, &spell(&Audience::All), &*self.pack(entry)],
            ),
            None => self.store.db.execute("DELETE FROM log WHERE number = ?1", cells![offset]),
        }
    }

    /// Empties all of a record's entries. They keep their places, at which a system may stand.
    pub(crate) fn blank_entries(self, record: RecordId) -> Result<()> {
        let nobody = spell(&Audience::Nobody);
        let empty = self.pack(&Entry::default());
        self.store.db.execute(
            "UPDATE log SET audience = ?2, result = '', entry = '', packed = ?3 WHERE record = ?1",
            cells![&record, &nobody, &*empty],
        )
    }

    pub(crate) fn notices(self, after: Offset, at_most: usize) -> Result<Vec<Notice>> {
        // A limit that is a parameter makes SQLite prepare the statement again.
        let sql = format!(
            "SELECT number, stamp, time, record, type, audience, result FROM log
            WHERE number > ?1 ORDER BY number LIMIT {at_most}"
        );
        self.store.all(&sql, cells![after], |row| {
            Ok(Notice {
                position: position(row)?,
                time: Timestamp(row.integer(2)?),
                record: row.record(3)?,
                type_name: row.text(4)?.to_owned(),
                audience: audience(row.text(5)?)?,
                result: if row.text(6)?.is_empty() { None } else { row.json(6)? },
            })
        })
    }

    /// The offset and type of each entry up to `last`, and the event of the version that it has made, if any.
    pub(crate) fn events(self, after: Offset, last: Offset) -> Result<Vec<(Offset, String, Option<Event>)>> {
        let packed = self.store.packed_column()?;
        let sql = format!(
            "SELECT number, type, entry, {packed} FROM log WHERE number > ?1 AND number <= ?2 ORDER BY number"
        );
        self.store.all(&sql, cells![after, last], |row| {
            let event = match row.optional_bytes(3)? {
                Some(bytes) => packed::event_of(bytes)?,
                None => row.json::<Entry>(2)?.published.map(|published| published.event),
            };
            Ok((Offset(row.integer(0)?), row.text(1)?.to_owned(), event))
        })
    }

    /// The times of the entries at every `step`th offset.
    pub(crate) fn times(self, first: i64, step: i64, last: i64) -> Result<Vec<Timestamp>> {
        let sql = "WITH RECURSIVE n (at) AS (SELECT CAST(?1 AS bigint) UNION ALL SELECT at + ?2 FROM n WHERE at + ?2 <= ?3)
            SELECT coalesce((SELECT time FROM log WHERE number = at), 0) FROM n";
        self.store.all(sql, cells![first, step, last], |row| row.integer(0).map(Timestamp))
    }

    pub(crate) fn entry(self, offset: Offset) -> Result<Entry> {
        let sql = format!("SELECT entry, {} FROM log WHERE number = ?1", self.store.packed_column()?);
        let read = |row: Row| Ok((row.text(0)?.to_owned(), row.optional_bytes(1)?.map(<[u8]>::to_vec)));
        match self.store.one(&sql, cells![offset], read)? {
            Some((_, Some(bytes))) => {
                packed::unpack_entry(&bytes, &*self.store.name_lists().for_reading(&bytes)?, offset)
            }
            Some((json, None)) => Ok(Entry { offset, ..serde_json::from_str(&json)? }),
            None => Err(Error::Damaged(format!("log entry {offset} is missing"))),
        }
    }

    /// The same, if the log still has an entry of this record there.
    pub(crate) fn entry_of(self, record: RecordId, offset: Offset) -> Result<Option<Entry>> {
        let sql = "SELECT 1 FROM log WHERE number = ?1 AND record = ?2";
        self.store.one(sql, cells![offset, &record], |_| Ok(()))?.map(|()| self.entry(offset)).transpose()
    }

    /// A record's entries from `last` back to its first.
    pub(crate) fn chain(self, last: Offset) -> impl Iterator<Item = Result<(Offset, Entry)>> {
        let mut next = last;
        std::iter::from_fn(move || {
            let offset = std::mem::take(&mut next);
            if offset == Offset::default() {
                return None;
            }
            let entry = self.entry(offset);
            if let Ok(entry) = &entry {
                next = entry.previous;
            }
            Some(entry.map(|entry| (offset, entry)))
        })
    }

    /// A record's history, oldest first.
    pub(crate) fn entries(self, record: &Record) -> Result<Vec<Entry>> {
        let newest_first = self.chain(record.last).collect::<Result<Vec<_>>>()?;
        Ok(newest_first.into_iter().rev().map(|(_, entry)| entry).collect())
    }
}
