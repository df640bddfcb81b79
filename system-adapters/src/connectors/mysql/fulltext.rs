//! Keeps savepoints safe in a database with FULLTEXT indexes.
//!
//! MariaDB 10.11 tells such an index only of the savepoints that were made after the transaction first changed one.
//! Rolling back to an earlier savepoint leaves the rows out of the index, and changing them again crashes the server.
//! So one of morhub's own tables gets such an index, and is touched before a transaction's first savepoint.

use super::MySql;
use crate::Result;
use crate::connector::StateTable;
use crate::connectors::sql::Execute;
use crate::mapping::Native;

pub const INDEXED_TABLES: &str = "SELECT DISTINCT table_name FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND index_type = 'FULLTEXT' ORDER BY 1";
/// It is empty in ordinary use.
const TABLE: StateTable = StateTable::Held;

/// Finds out whether the precaution is needed, and gives the statement that makes morhub's index if that is missing.
pub fn plan(db: &mut MySql) -> Result<Option<String>> {
    let tables = Vec::from_iter(db.query(INDEXED_TABLES)?.into_iter().flatten().map(Native::into_text));
    db.has_fulltext = db.server.is_mariadb && tables.iter().any(|table| table != TABLE.name());
    if db.has_fulltext && tables.iter().all(|table| table != TABLE.name()) {
        return Ok(Some(format!("CREATE FULLTEXT INDEX morhub_savepoints ON {} (body)", TABLE.name())));
    }
    Ok(None)
}

pub fn touch(db: &mut MySql) -> Result<()> {
    db.script(&format!("INSERT INTO {} (name, tag, body) VALUES ('', '', '')", TABLE.name()))?;
    Ok(db.script(&format!("DELETE FROM {} WHERE name = ''", TABLE.name()))?)
}
