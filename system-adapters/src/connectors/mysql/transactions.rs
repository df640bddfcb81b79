//! Transactions and savepoints in MySQL and MariaDB.

use super::{MySql, fulltext, locks};
use crate::connector::Blocker;
use crate::connectors::sql::{Execute, Fault, Transact};
use crate::{Error, Result};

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
        // The next savepoint at its depth replaces one that is not released. Only a FULLTEXT index is confused by that.
        if self.has_fulltext {
            self.script(&format!("RELEASE SAVEPOINT morhub{}", self.depth))?;
        }
        self.depth -= 1;
        Ok(())
    }

    fn undo_savepoint(&mut self) -> Result<()> {
        match self.script(&format!("ROLLBACK TO SAVEPOINT morhub{}", self.depth)) {
            // With innodb_rollback_on_timeout, a lock that was not had takes the whole transaction with it.
            Err(Fault::Refused(_)) => Err(Error::Busy),
            Err(Fault::Error(error)) => Err(error),
            Ok(()) => self.release_savepoint(),
        }
    }

    fn blocker(&mut self, tables: &[String]) -> Result<Blocker> {
        locks::blocker(self, tables)
    }
}
