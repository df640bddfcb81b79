//! Transactions and savepoints in MySQL and MariaDB.

use super::{MySql, fulltext, locks};
use crate::connector::Blocker;
use crate::connectors::sql::{Execute, Fault, Transact};
use crate::{Error, Result};

impl MySql {
    /// Runs a command on the innermost savepoint, which also shows that the transaction is still there. Some refusals
    /// take all of it with them, such as a lock that was not had under innodb_rollback_on_timeout.
    fn on_savepoint(&mut self, command: &str) -> Result<()> {
        match self.script(&format!("{command} SAVEPOINT morhub{}", self.depth)) {
            Err(Fault::Refused(_)) => Err(Error::Busy),
            Err(Fault::Error(error)) => Err(error),
            Ok(()) => Ok(()),
        }
    }
}

impl Transact for MySql {
    fn begin(&mut self) -> Result<()> {
        let lock = "SELECT GET_LOCK(CONCAT('morhub ', LEFT(SHA2(DATABASE(), 256), 40)), 1)";
        self.is_alone = self.is_alone || self.query_truth(lock)?;
        if !self.is_alone {
            return Err(Error::Busy);
        }
        self.depth = 0;
        self.has_touched_fulltext = false;
        Ok(self.script("START TRANSACTION")?)
    }

    fn begin_snapshot(&mut self) -> Result<()> {
        self.script("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        Ok(self.script("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")?)
    }

    fn open_savepoint(&mut self) -> Result<()> {
        if self.has_fulltext && !self.has_touched_fulltext {
            fulltext::touch(self)?;
            self.has_touched_fulltext = true;
        }
        self.depth += 1;
        Ok(self.script(&format!("SAVEPOINT morhub{}", self.depth))?)
    }

    fn release_savepoint(&mut self) -> Result<()> {
        self.on_savepoint("RELEASE")?;
        self.depth -= 1;
        Ok(())
    }

    fn undo_savepoint(&mut self) -> Result<()> {
        self.on_savepoint("ROLLBACK TO")?;
        self.release_savepoint()
    }

    /// Writing rows again would use up AUTO_INCREMENT numbers. But a FULLTEXT index is left to the savepoint.
    fn undoes_refused_statements(&self) -> bool {
        !self.has_fulltext
    }

    fn blocker(&mut self, tables: &[String]) -> Result<Blocker> {
        locks::blocker(self, tables)
    }
}
