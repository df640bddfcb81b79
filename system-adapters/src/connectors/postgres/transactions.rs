//! Transactions and savepoints in PostgreSQL.

use super::pipeline::Pipeline;
use super::{Postgres, locks};
use crate::Result;
use crate::connector::Blocker;
use crate::connectors::sql::Transact;
use crate::mapping::Table;
use std::time::Duration;

const VACUUM_AFTER: usize = 20_000;

/// The entries that have left the change log since it was last vacuumed. Every look at the log wades through them.
#[derive(Default)]
pub struct DeadEntries {
    count: usize,
    is_log_empty: bool,
}

impl DeadEntries {
    /// So many entries were `taken`, of at most `limit`.
    pub fn note(&mut self, taken: usize, limit: usize) {
        self.count += taken;
        self.is_log_empty = taken < limit;
    }
}

impl Transact for Postgres {
    /// A deferred constraint would fail the commit, and all other rows with it. The lock keeps out a second copy
    /// of this adapter.
    fn begin(&mut self) -> Result<()> {
        Ok(self.open(
            "BEGIN ISOLATION LEVEL READ COMMITTED",
            "SET CONSTRAINTS ALL IMMEDIATE;
            SELECT pg_advisory_xact_lock(hashtext('morhub adapter'), hashtext(current_schema()))",
        )?)
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        Ok(self.open("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "")?)
    }

    fn commit(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) {
            let outcome = self.send("COMMIT");
            // A transaction in which a waiting statement has failed must still be rolled back.
            self.in_transaction = self.pipeline.has_failed();
            outcome?;
        }
        if self.dead_entries.count >= VACUUM_AFTER && self.dead_entries.is_log_empty {
            self.dead_entries.count = 0;
            self.reclaim_room("morhub_log");
        }
        Ok(())
    }

    fn reclaim_room(&mut self, table: &str) {
        // If this fails, autovacuum gets to them.
        self.send(&format!("VACUUM (SKIP_LOCKED, TRUNCATE false) {table}")).ok();
    }

    fn roll_back(&mut self) -> Result<()> {
        if std::mem::take(&mut self.in_transaction) {
            self.pipeline = Pipeline::default();
            self.send("ROLLBACK")?;
        }
        Ok(())
    }

    fn before_write(&mut self, unlogged: Option<&Table>, time_limit: Option<Duration>) -> Result<()> {
        let type_name = unlogged.map_or("", |table| &table.type_name);
        let limit =
            time_limit.map_or(i64::MAX, |limit| limit.as_millis() as i64).min(self.server.write_millis);
        self.send_soon(format!(
            "SAVEPOINT morhub; SET LOCAL morhub.writing = '{type_name}'; SET LOCAL statement_timeout = {limit}"
        ))
    }

    fn after_write(&mut self) -> Result<()> {
        self.send_soon("RELEASE SAVEPOINT morhub; SET LOCAL statement_timeout = 0".to_owned())
    }

    fn blocker(&mut self, tables: &[String]) -> Result<Blocker> {
        locks::blocker(self, tables)
    }

    fn is_building_index(&mut self) -> Result<bool> {
        locks::is_building_index(self)
    }
}
