//! Transactions, savepoints, and the application's locks.

use super::Execute;
use crate::Result;
use crate::connector::Blocker;
use crate::mapping::Table;
use std::time::Duration;

pub trait Transact: Execute {
    /// A transaction keeps every other writer out.
    const EXCLUSIVE: bool = false;

    fn begin(&mut self) -> Result<()>;

    /// Begins a transaction that only reads, and sees one snapshot.
    fn begin_snapshot(&mut self) -> Result<()> {
        Ok(self.script("BEGIN")?)
    }

    fn commit(&mut self) -> Result<()> {
        Ok(self.script("COMMIT")?)
    }

    fn roll_back(&mut self) -> Result<()> {
        Ok(self.script("ROLLBACK")?)
    }

    /// Lets new rows of one of morhub's tables take the room of deleted ones, where the server is slow to allow that. No
    /// transaction is open.
    fn reclaim_room(&mut self, _table: &str) {}

    fn open_savepoint(&mut self) -> Result<()> {
        Ok(self.script("SAVEPOINT morhub")?)
    }

    /// Closes the newest savepoint, and keeps what was done in it.
    fn release_savepoint(&mut self) -> Result<()> {
        Ok(self.script("RELEASE SAVEPOINT morhub")?)
    }

    /// Rolls back to the newest savepoint, and closes it.
    fn undo_savepoint(&mut self) -> Result<()> {
        self.script("ROLLBACK TO SAVEPOINT morhub")?;
        self.release_savepoint()
    }

    /// Opens the savepoint of a write. The table `unlogged` need not log the write itself, since its rows are read back.
    /// Where one statement writes many rows, it is refused once it has taken `time_limit`.
    fn before_write(&mut self, _unlogged: Option<&Table>, _time_limit: Option<Duration>) -> Result<()> {
        self.open_savepoint()
    }

    /// Closes the savepoint of a write that is kept.
    fn after_write(&mut self) -> Result<()> {
        self.release_savepoint()
    }

    /// Whether a refused statement leaves nothing behind, so that those before it in its savepoint can stay.
    fn undoes_refused_statements(&self) -> bool {
        false
    }

    /// Whether an application may be using the database at the same time.
    fn is_shared(&self) -> bool {
        true
    }

    /// See [`crate::connector::Locks::must_give_way`].
    fn must_give_way(&mut self) -> Result<bool> {
        Ok(false)
    }

    /// Who keeps one of these tables, or one of morhub's, locked.
    fn blocker(&mut self, _tables: &[String]) -> Result<Blocker> {
        Ok(Blocker::default())
    }

    /// See [`crate::connector::Locks::is_building_index`].
    fn is_building_index(&mut self) -> Result<bool> {
        Ok(false)
    }
}
