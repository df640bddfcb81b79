//! Where each system stands, and the commands that wait to be run.

use super::{Store, json};
use crate::{Command, Result};
use morhub_schemas::wire::{Health, Order};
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
    pub(crate) fn advance(&mut self, since: Offset) {
        self.since = self.since.max(since);
    }
}

impl Store {
    /// The last parcel applied.
    pub(crate) fn ack(&self, system: &str) -> Result<Position<Sequence>> {
        let ack = self.one("SELECT sequence, stamp FROM acks WHERE system = ?", [system], |row| {
            Ok(Position { number: Sequence(row.get(0)?), stamp: row.get::<_, i64>(1)?.cast_unsigned() })
        })?;
        Ok(ack.unwrap_or_default())
    }

    pub(crate) fn put_ack(&self, system: &str, ack: Position<Sequence>) -> Result<()> {
        self.execute("REPLACE INTO acks VALUES (?, ?, ?)", (system, ack.number.0, ack.stamp.cast_signed()))
    }

    pub fn system_states(&self) -> Result<BTreeMap<String, SystemState>> {
        let states =
            self.all("SELECT name, state FROM systems", [], |row| Ok((row.get(0)?, json(row, 1)?)))?;
        Ok(states.into_iter().collect())
    }

    pub(crate) fn put_system_states(&self, states: &BTreeMap<String, SystemState>) -> Result<()> {
        let sql =
            "INSERT INTO systems VALUES (?1, ?2) ON CONFLICT DO UPDATE SET state = ?2 WHERE state <> ?2";
        states.iter().try_for_each(|(name, state)| self.execute(sql, (name, to_json(state))))
    }

    /// Leaves commands for the master, in order, and returns the ID of the last.
    pub fn submit(&self, commands: &[Command]) -> Result<i64> {
        self.write(|| commands.iter().try_fold(0, |_, command| self.enqueue(command)))
    }

    pub(crate) fn enqueue(&self, command: &Command) -> Result<i64> {
        let system = if let Command::Tell(system, _) = command { Some(system) } else { None };
        self.execute("INSERT INTO commands (system, command) VALUES (?, ?)", (system, to_json(command)))?;
        Ok(self.connection.last_insert_rowid())
    }

    pub fn is_pending(&self, command: i64) -> Result<bool> {
        Ok(self.one("SELECT 1 FROM commands WHERE id = ?", [command], |_| Ok(()))?.is_some())
    }

    /// The commands that the master runs itself.
    pub(crate) fn commands(&self) -> Result<Vec<(i64, Command)>> {
        let sql = "SELECT id, command FROM commands WHERE system IS NULL ORDER BY id";
        self.all(sql, [], |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    pub(crate) fn finish_command(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM commands WHERE id = ?", [id])
    }

    pub(crate) fn orders(&self, system: &str, after: i64) -> Result<Vec<(i64, Order)>> {
        let sql = "SELECT id, command FROM commands WHERE system = ? AND id > ? ORDER BY id";
        let commands = self.all(sql, (system, after), |row| Ok((row.get(0)?, json(row, 1)?)))?;
        let order =
            |(id, command)| if let Command::Tell(_, order) = command { Some((id, order)) } else { None };
        Ok(commands.into_iter().filter_map(order).collect())
    }

    pub(crate) fn forget_orders(&self, system: &str, obeyed: i64) -> Result<()> {
        // Looking first spares an idle hub the write lock.
        if self
            .one("SELECT 1 FROM commands WHERE system = ? AND id <= ?", (system, obeyed), |_| Ok(()))?
            .is_some()
        {
            self.execute("DELETE FROM commands WHERE system = ? AND id <= ?", (system, obeyed))?;
        }
        Ok(())
    }
}
