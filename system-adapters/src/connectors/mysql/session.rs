//! The settings of morhub's connection. None of the server's own may change what is read or written.

use super::MySql;
use crate::Result;
use crate::connectors::sql::{Execute, Statement};
use crate::mapping::Native;

/// The time zone is left alone, since the application's defaults and triggers depend on it.
/// - Under REPEATABLE READ, gap locks would block the application's inserts.
/// - InnoDB ends the smaller side of a deadlock, which would be the application's, so morhub does not wait for rows.
///   MySQL raises that wait to 1 s.
/// - A connection that hangs must not keep its locks for hours.
/// - A row that a limit cuts off would look deleted.
pub const SETTINGS: [&str; 3] = [
    "SET NAMES utf8mb4",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
    "SET autocommit = 1, wait_timeout = 60, lock_wait_timeout = 1, innodb_lock_wait_timeout = 0, \
     group_concat_max_len = 1000000, sql_select_limit = 18446744073709551615, sql_big_selects = 1, \
     sql_safe_updates = 0, sql_auto_is_null = 0, sql_quote_show_create = 1, completion_type = 0, \
     foreign_key_checks = 1, unique_checks = 1",
];

/// These change values, or are short for several modes that are listed beside them anyway.
const UNWANTED_MODES: [&str; 8] = [
    "PAD_CHAR_TO_FULL_LENGTH",
    "EMPTY_STRING_IS_NULL",
    "ORACLE",
    "MSSQL",
    "DB2",
    "POSTGRESQL",
    "MAXDB",
    "ANSI",
];
/// Without these, a value that does not fit is cut, and a key of 0 becomes another number.
const WANTED_MODES: [&str; 2] = ["STRICT_ALL_TABLES", "NO_AUTO_VALUE_ON_ZERO"];

/// What morhub must know of the server.
#[derive(Default)]
pub struct Server {
    pub is_mariadb: bool,
    /// From MySQL 9.6 on, a cascade is carried out like a statement, and not inside InnoDB.
    pub cascades_in_sql: bool,
    pub time_zone: String,
    pub max_packet: usize,
    /// MariaDB's limit on a statement, in seconds.
    pub write_time_limit: Option<String>,
}

/// The other modes stay, since a map's `where` is written for them.
fn sql_mode(given: &str) -> String {
    let kept = given.split(',').filter(|mode| !mode.is_empty() && !UNWANTED_MODES.contains(mode));
    Vec::from_iter(kept.chain(WANTED_MODES)).join(",")
}

/// A time limit goes on applying to writes to the application's tables, where it can be one row's problem. It is
/// lifted for the rest, which it could only stop for good.
pub fn prepare(db: &mut MySql) -> Result<Server> {
    let facts = db.query("SELECT version(), @@sql_mode, @@session.time_zone, @@max_allowed_packet")?.pop();
    let [version, mode, time_zone, max_packet] =
        Native::columns(facts.unwrap_or_default()).map(Native::into_text);
    db.query(Statement::with("SET sql_mode = ?", &[&sql_mode(&mode)]))?;
    let is_mariadb = version.contains("MariaDB");
    let mut write_time_limit = None;
    if is_mariadb {
        let limit = db.query("SELECT @@max_statement_time FROM DUAL WHERE @@max_statement_time > 0")?;
        write_time_limit = limit.into_iter().flatten().map(Native::into_text).next();
        db.script("SET max_statement_time = 0")?;
    } else {
        db.script("SET max_execution_time = 0")?;
    }
    let native_keys = db.query("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")?;
    let cascades_in_sql = native_keys.into_iter().flatten().any(|value| value.into_text() == "OFF");
    Ok(Server {
        cascades_in_sql,
        is_mariadb,
        time_zone,
        max_packet: max_packet.parse().unwrap_or(usize::MAX),
        write_time_limit,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn modes_that_change_values_are_left_out() {
        assert_eq!(sql_mode(""), "STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO");
        assert_eq!(
            sql_mode("ANSI_QUOTES,ORACLE,EMPTY_STRING_IS_NULL,PAD_CHAR_TO_FULL_LENGTH"),
            "ANSI_QUOTES,STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO"
        );
    }
}
