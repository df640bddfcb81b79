//! Where each system stands.

use super::database::cells;
use super::{Store, Subject};
use crate::Result;
use morhub_schemas::wire::{Halt, Health};
use morhub_schemas::{Digest, Offset, Position, Sequence, to_json};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How a system's adapter stands, as far as the master knows.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SystemState {
    /// How far it has read its feed.
    pub since: Offset,
    /// What it last said of itself.
    pub health: Health,
    /// It has been heard from lately.
    pub heard: bool,
    /// Its configuration does not fit the master's, so nothing passes between them.
    pub at_odds: bool,
    /// It has said that it stands still.
    pub halted: bool,
    /// Where it was last synced.
    #[serde(default)]
    pub address: Option<String>,
    /// Where its adapter is connected instead, until that is approved.
    #[serde(default)]
    pub moved_to: Option<String>,
    /// Another copy of the store has synced it since this one did, and nobody has said which of the two is to go on.
    #[serde(default)]
    pub is_taken: bool,
    /// What its adapter waits for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

impl SystemState {
    /// Why it stands still until a `moved` problem is answered.
    pub fn dispute(&self) -> Option<Halt> {
        if self.moved_to.is_some() {
            Some(Halt::Moved)
        } else if self.is_taken {
            Some(Halt::Taken)
        } else {
            None
        }
    }
}

/// What the master has to remember of a system until its adapter is next heard.
#[derive(Clone, Copy)]
pub(crate) enum Flag {
    /// This store is to go on with it, whichever copy has synced it last.
    TakeOver,
    /// It has been uninstalled, and its rows have not been looked for since.
    HasAbsences,
    /// One of those rows has been found outside its map's `where`.
    HasRowOutside,
}

impl Flag {
    fn name(self, system: &str) -> String {
        match self {
            Self::TakeOver => format!("take over {system}"),
            Self::HasAbsences => format!("absences {system}"),
            Self::HasRowOutside => format!("row outside {system}"),
        }
    }
}

/// What the operator has decided about a system or a subscriber.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Active = 0,
    Paused = 1,
    /// Its adapter is to uninstall itself.
    Leaving = 2,
    /// It has, and stays out until it is installed again.
    Left = 3,
}

#[derive(Clone, Copy)]
pub struct Systems<'a> {
    pub(super) store: &'a Store,
}

impl Systems<'_> {
    /// The last change batch applied.
    pub(crate) fn ack(self, system: &str) -> Result<Position<Sequence>> {
        let ack =
            self.store.one("SELECT sequence, stamp FROM acks WHERE system = ?1", cells![system], |row| {
                Ok(Position { number: Sequence(row.integer(0)?), stamp: row.integer(1)?.cast_unsigned() })
            })?;
        Ok(ack.unwrap_or_default())
    }

    pub(crate) fn put_ack(self, system: &str, ack: Position<Sequence>) -> Result<()> {
        debug_assert!(
            self.store.in_transaction.get(),
            "the ack commits together with the change batch that it covers"
        );
        let sql = "INSERT INTO acks VALUES (?1, ?2, ?3)
            ON CONFLICT (system) DO UPDATE SET sequence = excluded.sequence, stamp = excluded.stamp";
        self.store.db.execute(sql, cells![system, ack.number.0, ack.stamp.cast_signed()])
    }

    pub fn is_paused(self, name: &str) -> Result<bool> {
        Ok(self.stage(name)? == Stage::Paused)
    }

    pub fn stage(self, name: &str) -> Result<Stage> {
        let number = self.store.numbers().get(&format!("stage {name}"))?;
        Ok([Stage::Paused, Stage::Leaving, Stage::Left]
            .into_iter()
            .find(|stage| *stage as i64 == number)
            .unwrap_or(Stage::Active))
    }

    pub(crate) fn put_stage(self, name: &str, stage: Stage) -> Result<()> {
        self.store.numbers().put(&format!("stage {name}"), stage as i64)
    }

    pub(crate) fn has_flag(self, system: &str, flag: Flag) -> Result<bool> {
        Ok(self.store.numbers().get(&flag.name(system))? == 1)
    }

    pub(crate) fn set_flag(self, system: &str, flag: Flag) -> Result<()> {
        self.store.write(|| self.store.numbers().put(&flag.name(system), 1))
    }

    pub(crate) fn clear_flag(self, system: &str, flag: Flag) -> Result<()> {
        self.store.write(|| self.store.numbers().put(&flag.name(system), 0))
    }

    /// Lets a system resync with this store, whichever copy has synced it last.
    pub(crate) fn take_over(self, system: &str) -> Result<()> {
        self.store.problems().set(system, "", Subject::OtherCopy, &[])?;
        self.set_flag(system, Flag::TakeOver)
    }

    /// Notes where the log ends, and what a system maps, as it is uninstalled.
    pub(crate) fn note_leaving(self, system: &str, edition: Digest) -> Result<()> {
        self.store.numbers().put(&format!("left at {system}"), self.store.log().head()?.number.0)?;
        self.store.numbers().put(&format!("left under {system}"), edition.number())
    }

    /// Where the log ended when a system was uninstalled, until its rows have been looked for again.
    pub(crate) fn left_at(self, system: &str) -> Result<Option<Offset>> {
        if !self.has_flag(system, Flag::HasAbsences)? {
            return Ok(None);
        }
        self.last_left_at(system).map(Some)
    }

    /// Where the log ended when a system was last uninstalled, however long ago; 0 if it never was.
    pub(crate) fn last_left_at(self, system: &str) -> Result<Offset> {
        Ok(Offset(self.store.numbers().get(&format!("left at {system}"))?))
    }

    pub(crate) fn has_left_under(self, system: &str, edition: Digest) -> Result<bool> {
        Ok(self.store.numbers().get(&format!("left under {system}"))? == edition.number())
    }

    /// Notes the approval of the `moved` problem that has this message, and of no other.
    pub(crate) fn approve_move(self, system: &str, message: &str) -> Result<()> {
        self.store.numbers().put(&format!("move {system}"), Digest::of(&message).number())
    }

    pub(crate) fn is_move_approved(self, system: &str, message: &str) -> Result<bool> {
        Ok(self.store.numbers().get(&format!("move {system}"))? == Digest::of(&message).number())
    }

    pub(crate) fn forget_move(self, system: &str) -> Result<()> {
        self.store.numbers().put(&format!("move {system}"), 0)
    }

    pub fn states(self) -> Result<BTreeMap<String, SystemState>> {
        let states = self
            .store
            .all("SELECT name, state FROM systems", &[], |row| Ok((row.text(0)?.to_owned(), row.json(1)?)))?;
        Ok(states.into_iter().collect())
    }

    pub(crate) fn put_states(self, states: &BTreeMap<String, SystemState>) -> Result<()> {
        let sql = "INSERT INTO systems VALUES (?1, ?2)
            ON CONFLICT (name) DO UPDATE SET state = excluded.state WHERE systems.state <> excluded.state";
        states.iter().try_for_each(|(name, state)| self.store.db.execute(sql, cells![name, &to_json(state)]))
    }
}
