//! Where each system stands.

use super::Store;
use super::database::cells;
use crate::Result;
use morhub_schemas::wire::Health;
use morhub_schemas::{Offset, Position, Sequence, to_json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a system's adapter last said of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SystemState {
    /// How far it has read its feed.
    pub since: Offset,
    pub health: Health,
}

impl SystemState {
    /// An adapter stores no progress through entries that were not for it, so it may start a little behind.
    pub(crate) fn advance(&mut self, since: Offset, replaying: bool) {
        self.since = if replaying { since } else { self.since.max(since) };
    }
}

impl Store {
    /// The last parcel applied.
    pub(crate) fn ack(&self, system: &str) -> Result<Position<Sequence>> {
        let ack = self.one("SELECT sequence, stamp FROM acks WHERE system = ?1", cells![system], |row| {
            Ok(Position { number: Sequence(row.integer(0)?), stamp: row.integer(1)?.cast_unsigned() })
        })?;
        Ok(ack.unwrap_or_default())
    }

    pub(crate) fn put_ack(&self, system: &str, ack: Position<Sequence>) -> Result<()> {
        let sql = "INSERT INTO acks VALUES (?1, ?2, ?3)
            ON CONFLICT (system) DO UPDATE SET sequence = excluded.sequence, stamp = excluded.stamp";
        self.db.execute(sql, cells![system, ack.number.0, ack.stamp.cast_signed()])
    }

    pub fn system_states(&self) -> Result<BTreeMap<String, SystemState>> {
        let states = self
            .all("SELECT name, state FROM systems", &[], |row| Ok((row.text(0)?.to_owned(), row.json(1)?)))?;
        Ok(states.into_iter().collect())
    }

    pub(crate) fn put_system_states(&self, states: &BTreeMap<String, SystemState>) -> Result<()> {
        let sql = "INSERT INTO systems VALUES (?1, ?2)
            ON CONFLICT (name) DO UPDATE SET state = excluded.state WHERE systems.state <> excluded.state";
        states.iter().try_for_each(|(name, state)| self.db.execute(sql, cells![name, &to_json(state)]))
    }
}
