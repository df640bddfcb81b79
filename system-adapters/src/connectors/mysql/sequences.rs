//! MariaDB's sequences, which a column's default can draw on. Unlike AUTO_INCREMENT, one does not see what is written.

use super::MySql;
use crate::Result;
use crate::connectors::sql::{Execute, Introspect, Statement, Syntax};
use crate::mapping::{Column, Native, Table};

/// Each column of a table whose default is just the next number of a sequence, with that sequence's quoted name.
pub fn of_table(db: &mut MySql, table: &str) -> Result<Vec<(String, String)>> {
    if !db.server.is_mariadb {
        return Ok(Vec::new());
    }
    let sql = "SELECT column_name, column_default FROM information_schema.columns
        WHERE table_schema = DATABASE() AND table_name = ? AND column_default LIKE 'nextval(%'";
    let drawn = |row| {
        let [column, default] = Native::columns(row).map(Native::into_text);
        let sequence = default.strip_prefix("nextval(")?.strip_suffix(')')?;
        (!sequence.contains(')')).then(|| (column, sequence.to_owned()))
    };
    Ok(db.query(Statement::with(sql, &[table]))?.into_iter().filter_map(drawn).collect())
}

/// Drawing a number takes the same right as moving the sequence on.
pub fn may_use(db: &mut MySql, sequence: &str) -> Result<bool> {
    let name = sequence.rsplit('.').next().unwrap_or(sequence).trim_matches(['`', '"']);
    Ok(db.missing_rights(Some(name), &["INSERT"])?.is_empty())
}

/// Moves a column's sequence past the numbers in the column, keeping to its steps. The server never moves one back.
pub fn skip_numbers(db: &mut MySql, table: &Table, column: &Column) -> Result<()> {
    let Some(sequence) = &column.sequence else { return Ok(()) };
    let name = MySql::quote(&column.name);
    let table = db.table(&table.name);
    let within = format!("FROM {table} t WHERE t.{name} BETWEEN s.minimum_value AND s.maximum_value");
    let furthest =
        format!("IF(s.increment < 0, (SELECT min(t.{name}) {within}), (SELECT max(t.{name}) {within}))");
    let step = "IF(s.increment = 0, 1, s.increment)";
    let sql = format!(
        "SELECT CAST(s.start_value + FLOOR(({furthest} - s.start_value) / {step}) * {step} AS SIGNED) FROM {sequence} s"
    );
    match db.query_integer(sql)? {
        Some(last) => Ok(db.script(&format!("DO SETVAL({sequence}, {last})"))?),
        None => Ok(()),
    }
}
